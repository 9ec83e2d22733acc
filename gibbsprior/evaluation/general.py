"""NUTS and the mode, under any prior density."""

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jax.tree_util import Partial
from scipy.optimize import Bounds

from gibbsprior.core.precision import Array, in_float64, to_jax
from gibbsprior.gauges.rounding import DENSE_LIMIT, colored
from gibbsprior.inference import ellipsoids
from gibbsprior.inference.bounds import Box, read_bounds
from gibbsprior.inference.dispatch import Run, Start
from gibbsprior.inference.problem import Problem
from gibbsprior.modes.multipliers import minimize_smooth
from gibbsprior.projection.sources.base import Source
from gibbsprior.samplers.chains import MarkovRun, State
from gibbsprior.samplers.nuts import Nuts

_MODE_STEPS = 2000


class _Target(eqx.Module):
    """The posterior in coordinates z that whiten a Gaussian approximation of it."""

    source: Source
    problem: Problem
    box: Box
    root: Array
    sd: Array

    def record(self, z: Array, data: State) -> State:
        x, log_jacobian = self.box.squash(data["location"] + colored(self.root, z), self.sd)
        # With a fixed scale a gauge enters the energy as it is, so this stands in for one.
        gauge = -self.source.point_log_density(x) - log_jacobian
        return {"x": x, "gauge": gauge, "misfit": self.problem.misfit(x, data["y"])}

    def potential(self, z: Array, data: State) -> Array:
        point = self.record(z, data)
        return self.problem.energy(point["gauge"], point["misfit"])

    def tempered(self, z: Array, data: State) -> tuple[Array, Array]:
        return self.potential(z, data), jnp.zeros(())


class GeneralPosterior:
    """The posterior under ``source``, with the likelihood and bounds of ``problem``."""

    def __init__(self, source: Source, problem: Problem, y: np.ndarray, seed: int) -> None:
        draws = source.sample(max(16, min(4096, 2**22 // source.dim)), seed)
        low, self.center, high = np.quantile(draws, [0.16, 0.5, 0.84], axis=0)
        root = sd = (high - low) / 2
        self.gain = None
        if ellipsoids.fits_densely(problem, DENSE_LIMIT):
            # Clipping keeps heavy tails from ruling the covariance.
            standard = ((draws - self.center) / sd).clip(-4, 4)
            factor = sd[:, None] * np.linalg.cholesky(
                standard.T @ standard / len(draws) + 1e-8 * np.eye(source.dim)
            )
            weights = problem.likelihood.gaussian_stand_in(y)[0] + np.zeros(y.shape[1])
            seen = weights[:, None] * ellipsoids.dense_forward(problem) @ factor
            triangle = np.linalg.qr(np.vstack([seen, np.eye(source.dim)]), mode="r")
            inner = np.linalg.inv(triangle)
            root = factor @ inner
            self.gain, sd = root @ (seen @ inner).T * weights, np.linalg.norm(root, axis=1)
        self.target = _Target(source, problem, _common_box(source, problem.box), root, sd)

    def start(self, y: np.ndarray, start: Start) -> Run:
        """NUTS chains for each row of standardised y."""
        z = start.rng.standard_normal((start.chains, len(y), len(self.center)))
        data, seed = {"y": y, "location": self._locations(y)}, int(start.rng.integers(2**31))
        return MarkovRun(Nuts(self.target), Nuts.init(z), data, seed, 0, start.warmup)

    @in_float64
    def modes(self, y: np.ndarray) -> np.ndarray:
        """A local search from the Gaussian approximation's mean, for each row."""
        box, sd, target = self.target.box, self.target.sd, to_jax(self.target)
        # The margin keeps the search off edges where the density is zero or infinite.
        lower = np.full_like(sd, -np.inf) if box.lower is None else box.lower / sd + 1e-9
        upper = np.full_like(sd, np.inf) if box.upper is None else box.upper / sd - 1e-9
        found = [
            minimize_smooth(
                Partial(_energy, target, row), start, Bounds(lower, upper), _MODE_STEPS
            )[0]
            for row, start in zip(y, (self._locations(y) / sd).clip(lower, upper), strict=True)
        ]
        return sd * np.array(found)

    def _locations(self, y: np.ndarray) -> np.ndarray:
        problem, x = self.target.problem, np.tile(self.center, (len(y), 1))
        if self.gain is not None:
            targets = problem.likelihood.gaussian_stand_in(y)[1]
            x += (targets - problem.forward.apply_rows(self.center)) @ self.gain.T
        return self.target.box.clip(x)


def _energy(target: _Target, y: Array, scaled: Array) -> Array:
    x, problem = target.sd * scaled, target.problem
    return problem.energy(-target.source.point_log_density(x), problem.misfit(x, y))


def _common_box(source: Source, box: Box) -> Box:
    """The part of the user's bounds that is in the prior's support."""
    if (support := source.box()) is None:
        return box
    lower = support[0] if box.lower is None else np.maximum(support[0], box.lower)
    upper = support[1] if box.upper is None else np.minimum(support[1], box.upper)
    return read_bounds((lower, upper), (source.dim,))
