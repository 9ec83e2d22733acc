"""The data term: how far a signal is from explaining the measurements."""

import math

import equinox as eqx
import numpy as np

from gibbsprior.core.memo import remembered
from gibbsprior.core.precision import AnyArray, Array
from gibbsprior.gauges.rounding import DENSE_LIMIT
from gibbsprior.inference.noise.base import NoiseModel
from gibbsprior.inference.noise.gaussian import Gaussian
from gibbsprior.operators.base import Operator
from gibbsprior.samplers.chains import Draws
from gibbsprior.structure.scale import ScaleLaw

SVD_LIMIT = 4096
"""The largest dimension for which a dense factorisation is worth its cost."""


class DataTerm(eqx.Module):
    """The energy ``level.energy(misfit(x, y), half_count)``, for y that miss the same entries.

    It holds everything but y, so that its factorisations serve every y.

    Attributes:
        forward: The map from a flat signal to standardised measurements.
    """

    noise: NoiseModel
    level: ScaleLaw
    forward: Operator
    standardizer: Operator
    observed: np.ndarray
    half_count: np.ndarray
    log_jacobian: np.ndarray

    def __init__(self, A: Operator, noise: NoiseModel, observed: np.ndarray) -> None:
        self.noise, self.level = noise, noise.level
        self.standardizer, log_jacobian = noise.standardizer(observed)
        self.forward = self.standardizer.after(A)
        self.observed, self.half_count = observed, np.asarray(observed.sum() / 2)
        self.log_jacobian = np.asarray(log_jacobian)

    def standardize(self, values: np.ndarray) -> np.ndarray:
        """Rows of measurements in the units of ``forward``."""
        return self.standardizer.apply_rows(np.nan_to_num(values))

    def point_misfit(self, x: Array, y: Array) -> Array:
        """The misfit of one signal, in JAX."""
        return self.noise.misfit(self.forward.apply(x), y, self.observed)

    def misfit_rows(self, x: np.ndarray, y: np.ndarray) -> np.ndarray:
        """The misfit along the last axis, in NumPy."""
        return self.noise.misfit(self.forward.apply_rows(x), y, self.observed)

    def energy(self, misfit: AnyArray) -> AnyArray:
        """Minus the log likelihood at this misfit, but for ``log_constant``."""
        return self.level.energy(misfit, self.half_count)

    def log_constant(self, y: np.ndarray) -> np.ndarray:
        """The log likelihood plus the energy, for each row of standardised y."""
        return self.noise.log_constant(y, self.observed) + self.log_jacobian

    def log_likelihood(self, x: np.ndarray, y: np.ndarray) -> np.ndarray:
        """log p(y | x) along the last axis of x, for a stack of one y."""
        return self.log_constant(y)[0] - self.energy(self.misfit_rows(x, y[0]))

    def log_likelihood_ceiling(self, y: np.ndarray) -> float:
        """An upper bound on ``log_likelihood`` over x."""
        return float(self.log_constant(y)[0] - self.energy(self.least_misfit(y))[0])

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
        scores = self.noise.scores(rng, self.forward.apply_rows(draws["x"]), y)
        if self.level.is_random:
            scores *= self.noise.unit / draws["noise"][..., None]
        return scores

    def most_scatter(self, y: np.ndarray) -> np.ndarray:
        """Hook: the largest noise, relative to the stated one, that each y alone allows."""
        return np.full(len(y), np.inf)

    @property
    def unknowns(self) -> tuple[str, ...]:
        """The names of what is inferred besides x, from ``latents`` or from the sampler."""
        return ("noise",) * self.level.is_random

    def latents(self, rng: np.random.Generator, misfit: np.ndarray) -> dict[str, np.ndarray]:
        """Draws, given x, of the variables that the energy integrates out."""
        if not self.level.is_random:
            return {}
        return {"noise": np.sqrt(self.level.draw(rng, misfit, self.half_count)) * self.noise.unit}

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
        return np.sqrt(np.where(squares > 0, squares, np.inf) / max(self.observed.sum(), 1))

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


def data_term(A: Operator, noise: NoiseModel, observed: np.ndarray) -> DataTerm:
    """The term for these measurements, with the most structure that it can declare."""
    kind: type[DataTerm] = LinearGaussian if isinstance(noise, Gaussian) else DataTerm
    return kind(A, noise, observed)


@np.errstate(invalid="ignore")
def chord_excess(energies: np.ndarray) -> np.ndarray:
    """How far each third energy lies above the mean of the first two, beyond rounding."""
    return energies @ [-0.5, -0.5, 1] - 1e-12 * abs(energies).max(axis=1)
