"""The body L_P of Theorem 3, whose gauge is an integral along each ray."""

import math

import jax
import jax.numpy as jnp
import numpy as np
from scipy import special

from gibbsprior.bodies.base import StarBody
from gibbsprior.core.estimate import Estimate
from gibbsprior.core.precision import Array, to_jax
from gibbsprior.core.verdict import Verdict
from gibbsprior.gauges.convexity import general_convexity
from gibbsprior.numerics.importance import log_mean
from gibbsprior.projection.sources.base import (
    NoProjection,
    Projection,
    Rays,
    Source,
    dilated_by_volume,
)
from gibbsprior.projection.sources.quadrature import (
    angular_grid,
    direction,
    offsets_from,
    on_circle,
    rays_of,
    scatter_factor,
)

_PROBES = 256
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
            factor = scatter_factor(offsets_from(self.source, self.center))
            grid = angular_grid(self.rays, factor, 1 - 1e-4)
            log_mass, log_volume = np.log(grid.totals)
            if (error := max(grid.error, abs(log_mass))) < 1e-3:
                return Estimate(log_volume, error, "quadrature over rays")
        logs = np.empty(0)
        for batch_seed in np.random.default_rng(seed).integers(2**31, size=_MOST_BATCHES).tolist():
            offsets = self.source.sample(_BATCH, batch_seed) - self.center
            logs = np.append(logs, _log_mean_gauge(self.rays.log_moment_rows(offsets).T, dim))
            mean = log_mean(logs, f"mean gauge over {len(logs):,} draws of the source")
            if (dim + 1) * mean.stderr < 5e-3:
                break
        return mean - Estimate(math.log(dim), self.source.normalizer_error, mean.method)

    def decide_convexity(self, seed: int) -> Verdict:
        if self.source.is_log_concave:
            return Verdict(True, True, "the source is log-concave, so this is one of Ball's bodies")
        # A hollow is likeliest between two of the source's own modes.
        planes = (self.source.sample(32, seed) - self.center).reshape(16, 2, self.dim)
        tolerance = self.source.tolerance
        return general_convexity(self, seed, planes=planes, tolerance=10 * tolerance)

    def draw(self, key: Array, count: int) -> Array:
        rays, center = to_jax((self.rays, self.center))

        def step(index: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
            point_key, uniform_key = jax.random.split(jax.random.fold_in(key, index + 1))
            points = self.source.draw(point_key, count) - center
            logs = jax.vmap(rays.log_moments)(points).T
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


def _mixing_steps(log_weights: np.ndarray) -> int:
    """The steps after which independence Metropolis has all but surely left its start."""
    weights = np.sort(special.softmax(log_weights))
    smaller = np.arange(1, len(weights) + 1)
    rejection = (smaller - np.cumsum(weights) / weights) / len(weights)
    steps = np.arange(1, 257)
    errors = np.maximum(rejection, 0) ** steps[:, None] @ weights
    return 1 + int((errors[:-1] > _DRAW_ERROR).sum())


def ray_projection(source: Source, center: np.ndarray, seed: int) -> Projection:
    """The fitted body of any source that meets the conditions of Theorem 3."""
    offsets, rays = offsets_from(source, center), rays_of(source, center)
    _require_star_body(source, rays, offsets)
    units, probes = abs(offsets).mean(axis=0), offsets[:512]
    logs = rays.log_moment_rows(probes / abs(probes / units).max(axis=1, keepdims=True))
    logs = logs[np.isfinite(logs).all(axis=1)].T
    log_ceiling = np.asarray(30 - np.median(logs[1]) / (source.dim + 1))
    steps = np.asarray(_mixing_steps(np.asarray(_log_mean_gauge(logs, source.dim))))
    body = RayBody(source, center, rays, units, log_ceiling, steps)
    shared_error = source.normalizer_error if source.dim > 2 else 0.0
    return dilated_by_volume(body, body.log_volume(seed), "integrals along rays", shared_error)


def _require_star_body(source: Source, rays: Rays, offsets: np.ndarray) -> None:
    """Refuse rays on which ρ_P is found to vanish or to jump. A search can miss either."""
    dim, rng = source.dim, np.random.default_rng(0)
    factor = scatter_factor(offsets)
    planes = np.eye(2)[None] if dim == 2 else rng.standard_normal((4 * (dim > 2), 2, dim))
    planes = planes @ factor.T if dim > 1 else planes
    turns = np.linspace(0, 2 * np.pi, _PROBES) + 0.1
    circles = [on_circle(plane, turns) for plane in planes]
    rows = np.concatenate([-offsets[:_PROBES], np.eye(dim), -np.eye(dim), *circles])
    empty = ~np.isfinite(rays.log_moment_rows(rows)[:, 1])
    if empty.any():
        raise NoProjection(
            "Theorem 3 needs ρ_P positive, but this distribution has no mass in the direction "
            f"{direction(rows[empty][0])} from the centre. Choose a centre inside its support."
        )
    if source.is_continuous or source.is_log_concave:
        return
    for plane in planes:
        if (row := _jump_on(rays, plane, turns)) is not None:
            raise NoProjection(
                "Theorem 3 needs ρ_P continuous, but it jumps in the direction "
                f"{direction(row)}: an edge of the density lies along a ray from the centre. "
                "Choose another centre, or use convex=True."
            )


def _jump_on(rays: Rays, plane: np.ndarray, angles: np.ndarray) -> np.ndarray | None:
    """A direction where the largest step on a circle survives magnification."""
    jumps = []
    for _ in range(4):
        steps = abs(np.diff(rays.log_moment_rows(on_circle(plane, angles))[:, 1]))
        jumps.append(steps.max())
        if jumps[-1] < 0.1:
            return None
        angles = np.linspace(angles[steps.argmax()], angles[steps.argmax() + 1], _PROBES)
    sides = on_circle(plane, angles[[0, -1]])
    # A ray that grazes the support loses its chord between two nodes, which is no true jump.
    is_real = (
        jumps[-1] > 0.9 * jumps[-2] and np.ptp(rays.refined().log_moment_rows(sides)[:, 1]) > 0.1
    )
    return sides[0] if is_real else None
