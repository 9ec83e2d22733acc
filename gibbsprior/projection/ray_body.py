"""The body L_P of Theorem 3, whose gauge is an integral along each ray."""

import math

import jax
import jax.numpy as jnp
import numpy as np
from scipy import special

from gibbsprior.bodies.base import StarBody
from gibbsprior.core.estimate import Estimate
from gibbsprior.core.precision import Array
from gibbsprior.core.verdict import Verdict
from gibbsprior.gauges.convexity import general_convexity
from gibbsprior.projection.sources.base import Projection, Source, dilated_by_volume
from gibbsprior.projection.sources.plane import converged_fan
from gibbsprior.projection.sources.rays import Rays
from gibbsprior.projection.sources.survey import offsets_from, require_star_body, spread_factor

_BATCH = 2048
_MOST_BATCHES = 8
_DRAW_ERROR = 1e-4


class RayBody(StarBody):
    """The body with ρ(u)^(d+1) = ∫ r^d p(center + r·u) dr.

    Its volume is E_P‖x − center‖ / d, and its directions are P's, weighted by the gauge. So
    draws of P give both, in any dimension and however ill-conditioned P is.

    Attributes:
        source: P.
        center: Where the rays start.
        rays: The integrals.
        units: The size of each coordinate.
        log_ceiling: Keeps the gauge finite where ρ is below about 1e-13 of its usual size.
        steps: The length of the Metropolis chain behind each draw.
    """

    source: Source
    center: np.ndarray
    rays: Rays
    units: np.ndarray
    log_ceiling: np.ndarray
    steps: np.ndarray

    @property
    def dim(self) -> int:
        return self.source.dim

    @property
    def has_costly_gauge(self) -> bool:
        return self.rays.are_costly

    def point_gauge(self, x: Array) -> Array:
        size = jax.lax.stop_gradient(abs(x / self.units).max())
        x = jnp.where(size == 0, self.units, x / jnp.where(size == 0, 1, size))
        log_gauge = -self.rays.log_moments(x)[1] / (self.dim + 1)
        ceiling = self.log_ceiling + jnp.log(abs(x / self.units).max())
        return size * jnp.exp(jnp.minimum(log_gauge, ceiling))

    def gauge_rows(self, x: np.ndarray) -> np.ndarray:
        """As ``point_gauge``, by the quadrature that the projection has compiled already."""
        rows = np.asarray(x, float).reshape(-1, self.dim)
        sizes = abs(rows / self.units).max(axis=1, keepdims=True)
        rows = np.where(sizes == 0, self.units, rows / np.where(sizes == 0, 1, sizes))
        logs = -self.rays.log_moment_rows(rows)[:, 1] / (self.dim + 1)
        return (sizes[:, 0] * np.exp(np.minimum(logs, self.log_ceiling))).reshape(x.shape[:-1])

    def measure_log_volume(self, seed: int) -> Estimate:
        dim = self.dim
        if dim <= 2:
            factor = spread_factor(offsets_from(self.source, self.center))
            fan, error = converged_fan(self.rays, factor, 1 - 1e-4)
            log_mass, log_sum = special.logsumexp(fan.log_moments * [1, dim / (dim + 1)], axis=0)
            error = max(error, abs(log_mass + math.log(fan.weight)))
            if error < 1e-3:
                return Estimate(log_sum + math.log(fan.weight / dim), error, "quadrature over rays")
        logs = np.empty(0)
        for batch_seed in np.random.default_rng(seed).integers(2**31, size=_MOST_BATCHES).tolist():
            offsets = self.source.sample(_BATCH, batch_seed) - self.center
            logs = np.append(logs, _log_mean_gauge(self.rays.log_moment_rows(offsets).T, dim))
            weights = np.exp(logs - logs.max())
            error = weights.std(ddof=1) / weights.mean() / math.sqrt(len(logs))
            if (dim + 1) * error < 5e-3:
                break
        value = logs.max() + math.log(weights.mean() / dim)
        error = math.hypot(error, self.source.normalizer_error)
        return Estimate(value, error, f"mean gauge over {len(logs):,} draws of the source")

    def decide_convexity(self, seed: int) -> Verdict:
        if self.source.is_log_concave:
            return Verdict(True, True, "the source is log-concave, so this is one of Ball's bodies")
        # A hollow is likeliest between two of the source's own modes.
        planes = (self.source.sample(32, seed) - self.center).reshape(16, 2, self.dim)
        tolerance = self.source.tolerance
        return general_convexity(self, seed, planes=planes, tolerance=10 * tolerance)

    def draw(self, key: Array, count: int) -> Array:
        def step(index: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
            point_key, uniform_key = jax.random.split(jax.random.fold_in(key, index + 1))
            points = self.source.draw(point_key, count) - self.center
            logs = jax.vmap(self.rays.log_moments)(points).T
            weights = _log_mean_gauge(logs, self.dim)
            accepted = weights + jax.random.exponential(uniform_key, (count,)) > state[1]
            accepted &= jnp.isfinite(weights)
            points *= jnp.exp(logs[1] / (self.dim + 1))[:, None]
            return jnp.where(accepted[:, None], points, state[0]), jnp.where(
                accepted, weights, state[1]
            )

        start = jnp.zeros((count, self.dim)), jnp.full(count, -jnp.inf, float)
        boundary, _ = jax.lax.fori_loop(0, self.steps + 1, step, start)
        return boundary * jax.random.gamma(jax.random.fold_in(key, 0), self.dim, (count, 1))


def _log_mean_gauge(log_moments: Array, dim: int) -> Array:
    """The log of the mean gauge of P's draws on a ray, which varies less than the gauge does."""
    return log_moments[1] * dim / (dim + 1) - log_moments[0]


def _steps_to_forget(log_weights: np.ndarray) -> int:
    """The steps after which independence Metropolis has all but surely left its start."""
    weights = np.sort(special.softmax(log_weights))
    smaller = np.arange(1, len(weights) + 1)
    rejection = (smaller - np.cumsum(weights) / weights) / len(weights)
    steps = np.arange(1, 257)
    errors = np.maximum(rejection, 0) ** steps[:, None] @ weights
    return 1 + int((errors[:-1] > _DRAW_ERROR).sum())


def ray_projection(source: Source, center: np.ndarray, seed: int) -> Projection:
    """The fitted body of any source that meets the conditions of Theorem 3."""
    offsets, rays = offsets_from(source, center), source.rays(center)
    require_star_body(source, rays, offsets)
    units, probes = abs(offsets).mean(axis=0), offsets[:512]
    logs = rays.log_moment_rows(probes / abs(probes / units).max(axis=1, keepdims=True))
    logs = logs[np.isfinite(logs).all(axis=1)].T
    log_ceiling = np.asarray(30 - np.median(logs[1]) / (source.dim + 1))
    steps = np.asarray(_steps_to_forget(_log_mean_gauge(logs, source.dim)))
    body = RayBody(source, center, rays, units, log_ceiling, steps)
    shared_error = source.normalizer_error if source.dim > 2 else 0.0
    return dilated_by_volume(body, body.log_volume(seed), "integrals along rays", shared_error)
