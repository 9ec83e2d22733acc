"""The data term: how far a signal is from explaining the measurements."""

import math

import equinox as eqx
import numpy as np

from gibbsprior.core.memo import remembered
from gibbsprior.core.precision import AnyArray, Array
from gibbsprior.gauges.rounding import DENSE_LIMIT
from gibbsprior.inference.baseline import Baseline, Deflation
from gibbsprior.inference.box import Box
from gibbsprior.inference.noise.base import NoiseModel
from gibbsprior.inference.noise.gaussian import Gaussian
from gibbsprior.inference.noise.robust import RobustNoise
from gibbsprior.operators.base import Operator, Product
from gibbsprior.samplers.chains import Draws
from gibbsprior.structure.scale import ScaleLaw

SVD_LIMIT = 4096
"""The largest dimension for which a dense factorisation is worth its cost."""


class DataTerm(eqx.Module):
    """The energy ``level.energy(misfit(x, y), half_count)``, for y that miss the same entries.

    It holds everything but y, so that its factorisations serve every y.

    Attributes:
        forward: The map from a flat signal to standardised measurements.
        baseline: An unknown baseline. Under Gaussian noise the standardizer integrates it out.
    """

    noise: NoiseModel
    level: ScaleLaw
    forward: Operator
    standardizer: Operator
    observed: np.ndarray
    half_count: np.ndarray
    log_jacobian: np.ndarray
    baseline: Baseline | None

    def __init__(
        self,
        A: Operator,
        noise: NoiseModel,
        observed: np.ndarray,
        baseline: np.ndarray | None = None,
    ) -> None:
        self.noise, self.level, self.observed = noise, noise.level, observed
        standardizer, log_jacobian = noise.standardizer(observed)
        forward, count = standardizer.after(A), observed.sum()
        self.baseline = None if baseline is None else Baseline(baseline, standardizer)
        if self.baseline is not None:
            log_jacobian += self.baseline.log_jacobian
        if self.baseline is not None and isinstance(noise, Gaussian):
            deflation, size = Deflation(self.baseline.basis), self.baseline.size
            standardizer, forward = Product(deflation, standardizer), Product(deflation, forward)
            count, log_jacobian = count - size, log_jacobian + size / 2 * math.log(2 * math.pi)
        self.standardizer, self.forward = standardizer, forward
        self.half_count, self.log_jacobian = np.asarray(count / 2), np.asarray(log_jacobian)

    @property
    def is_deflated(self) -> bool:
        """Whether there is a baseline that is integrated out."""
        return self.baseline is not None and isinstance(self.noise, Gaussian)

    @property
    def parameter_count(self) -> int:
        """Hook: the length of u, which samplers move along with x."""
        return 0

    @property
    def has_traps(self) -> bool:
        """Hook: whether a search for the mode should start from a draw of the posterior."""
        return isinstance(self.noise, RobustNoise)

    def standardize(self, values: np.ndarray) -> np.ndarray:
        """Rows of measurements in the units of ``forward``."""
        return self.standardizer.apply_rows(np.nan_to_num(values))

    def predict(self, x: Array, u: Array | None = None) -> Array:
        """Hook: the standardised measurements of one signal, in JAX, at the parameters u."""
        return self.forward.apply(x)

    def predict_rows(self, x: np.ndarray, u: np.ndarray | None = None) -> np.ndarray:
        """Hook: the same along the last axis, in NumPy."""
        return self.forward.apply_rows(x)

    def parameter_energies(self, u: np.ndarray | None) -> np.ndarray | float:
        """Hook: minus the log prior density of u, along the last axis."""
        return 0.0

    def draw_parameters(self, rng: np.random.Generator, count: int) -> np.ndarray:
        """Hook: draws of u from its prior, with any baseline at 0."""
        return np.zeros((count, 0))

    def at(self, x: np.ndarray, u: np.ndarray | None) -> "DataTerm":
        """Hook: this term with its parameters held, and ``forward`` as its derivative at x."""
        return self

    def point_misfit(self, x: Array, y: Array) -> Array:
        """The misfit of one signal, in JAX."""
        return self.noise.misfit(self.predict(x), y, self.observed)

    def misfit_rows(self, x: np.ndarray, y: np.ndarray, u: np.ndarray | None = None) -> np.ndarray:
        """The misfit along the last axis, in NumPy."""
        return self.noise.misfit(self.predict_rows(x, u), y, self.observed)

    def energy(self, misfit: AnyArray) -> AnyArray:
        """Minus the log likelihood at this misfit, but for ``log_constant``."""
        return self.level.energy(misfit, self.half_count)

    def log_constant(self, y: np.ndarray) -> np.ndarray:
        """The log likelihood plus the energy, for each row of standardised y."""
        return self.noise.log_constant(y, self.observed) + self.log_jacobian

    def log_likelihood(
        self, x: np.ndarray, y: np.ndarray, u: np.ndarray | None = None
    ) -> np.ndarray:
        """log p(y | x) along the last axis of x, for a stack of one y."""
        return self.log_constant(y)[0] - self.energy(self.misfit_rows(x, y[0], u))

    def log_likelihood_ceiling(self, y: np.ndarray) -> float:
        """An upper bound on ``log_likelihood`` over x."""
        return float(self.log_constant(y)[0] - self.energy(self.least_misfit(y))[0])

    def require_ceiling(self) -> None:
        """Hook: refuse if ``log_likelihood_ceiling`` is not known to hold."""

    def least_misfit(self, y: np.ndarray) -> np.ndarray:
        """Hook: a lower bound on the misfit, for each row."""
        return np.zeros(len(y))

    def least_curvature(self) -> float:
        """Hook: a lower bound on the misfit's curvature, where it is convex."""
        return 0.0

    def midpoint_excess(self, points: np.ndarray, y: np.ndarray) -> np.ndarray:
        """Hook: at least how far the energy at each middle lies above the chord of its ends.

        ``points`` holds triples of two ends and their middle.
        """
        return chord_excess(self.energy(self.misfit_rows(points, y)))

    def scores(self, rng: np.random.Generator, draws: Draws, y: np.ndarray) -> np.ndarray:
        """Residuals at posterior draws, which are standard normal if the model is right."""
        prediction = self.predict_rows(draws["x"], draws.get("unconstrained"))
        scores = self.noise.scores(rng, prediction, y)
        if self.level.is_random:
            scores *= self.noise.unit / draws["noise"][..., None]
        if self.baseline is not None and self.is_deflated:
            basis = self.baseline.basis
            scores += rng.standard_normal((*scores.shape[:-1], basis.shape[1])) @ basis.T
        return scores

    def most_scatter(self, y: np.ndarray) -> np.ndarray:
        """Hook: the largest noise, relative to the stated one, that each y alone allows."""
        return np.full(len(y), np.inf)

    @property
    def unknowns(self) -> tuple[str, ...]:
        """The names of what is inferred besides x, from ``latents`` or from the sampler."""
        names = ("noise",) * self.level.is_random + ("baseline",) * (self.baseline is not None)
        return names + ("outlier",) * isinstance(self.noise, RobustNoise)

    def latents(self, rng: np.random.Generator, misfit: np.ndarray) -> dict[str, np.ndarray]:
        """Draws, given x, of the variables that the energy integrates out."""
        if not self.level.is_random:
            return {}
        return {"noise": np.sqrt(self.level.draw(rng, misfit, self.half_count)) * self.noise.unit}

    def inferred(
        self, rng: np.random.Generator, draws: Draws, A: Operator, values: np.ndarray
    ) -> Draws:
        """The other ``unknowns``, given draws with their ``latents``, and y in the user's units."""
        if self.baseline is not None and self.is_deflated:
            c = np.nan_to_num(values - self.response_rows(A, draws)) @ self.baseline.readout.T
            sd = draws["noise"][..., None] / self.noise.unit if self.level.is_random else 1
            c += sd * rng.standard_normal(c.shape)
            return {"baseline": c @ self.baseline.to_coefficients.T}
        if isinstance(self.noise, RobustNoise):
            residuals = self.standardize(values - self.expected_rows(A, draws))
            return {"outlier": self.observed * self.noise.law.chances(residuals)}
        return {}

    def response_rows(self, A: Operator, draws: Draws) -> np.ndarray:
        """Hook: Ax at each draw, in the user's units."""
        return A.apply_rows(draws["x"])

    def expected_rows(self, A: Operator, draws: Draws) -> np.ndarray:
        """That, with the baseline."""
        added = 0 if self.baseline is None else draws["baseline"] @ self.baseline.matrix.T
        return self.response_rows(A, draws) + added

    def concavity_faults(self, box: Box) -> list[str]:
        """Hook: why the likelihood may not be log-concave in x, if it may not."""
        faults = {
            "the noise level is unknown": self.level.is_random and self.half_count > 0,
            "the likelihood is not known to be log-concave": not self.noise.is_log_concave,
            "a rate may be negative": not self.noise.is_log_concave_below_zero
            and (self.baseline is not None or self.positive_share(box) < 1 - 1e-12),
        }
        return [fault for fault, applies in faults.items() if applies]

    def positive_share(self, box: Box) -> float:
        """The least ratio of a row's sum to that of its sizes, or −1 if x can be negative."""
        absolute, ones = self.forward.absolute(), np.ones(self.forward.shape[1])
        if absolute is None or np.any(box.about(np.zeros(()))[0] < 0):
            return -1.0
        sums, sizes = self.forward.apply_rows(ones), absolute.apply_rows(ones)
        is_seen = sizes > 1e-12 * sizes.max()
        return float((sums[is_seen] / sizes[is_seen]).min(initial=1))

    def fits_densely(self, limit: int) -> bool:
        """Whether to work with matrices, at up to ``limit`` unknowns."""
        return self.forward.shape[1] <= limit and math.prod(self.forward.shape) <= 2 * SVD_LIMIT**2

    @remembered
    def matrix(self) -> np.ndarray:
        """``forward`` as a matrix."""
        return self.forward.dense()


class LinearGaussian(DataTerm):
    """The structure that most routes need: the misfit is ‖forward(x) − y‖²/2."""

    def least_misfit(self, y: np.ndarray) -> np.ndarray:
        if not self.fits_densely(DENSE_LIMIT):
            return super().least_misfit(y)
        # Even a rank-deficient A has its range inside the span of Q, so this errs low.
        basis = np.linalg.qr(self.matrix())[0]
        return ((y - y @ basis @ basis.T) ** 2).sum(axis=1) / 2

    def most_scatter(self, y: np.ndarray) -> np.ndarray:
        squares = (y**2).sum(axis=1)
        return np.sqrt(np.where(squares > 0, squares, np.inf) / max(2 * self.half_count, 1))

    def least_curvature(self) -> float:
        if not self.fits_densely(DENSE_LIMIT) or self.forward.shape[0] < self.forward.shape[1]:
            return 0.0
        gains = np.linalg.svd(self.matrix(), compute_uv=False)
        return gains[-1] ** 2 if gains[-1] > 1e-12 * gains[0] else 0.0

    def midpoint_excess(self, points: np.ndarray, y: np.ndarray) -> np.ndarray:
        if self.level.is_random:
            return super().midpoint_excess(points, y)
        # A quadratic's dip has a closed form, which a large misfit cannot drown in rounding.
        return -(self.forward.apply_rows(points[:, 0] - points[:, 1]) ** 2).sum(axis=1) / 8


@np.errstate(invalid="ignore")
def chord_excess(energies: np.ndarray) -> np.ndarray:
    """How far each third energy lies above the mean of the first two, beyond rounding."""
    return energies @ [-0.5, -0.5, 1] - 1e-12 * abs(energies).max(axis=1)
