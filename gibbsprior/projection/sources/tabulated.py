"""Independent coordinates whose densities are NumPy functions, as tables that JAX can read."""

import warnings
from collections.abc import Callable
from types import ModuleType
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from gibbsprior.core.checks import require_memory
from gibbsprior.core.precision import Array, to_jax
from gibbsprior.projection.sources.base import Box, Source
from gibbsprior.projection.sources.quadrature import require_ray_dimension

_KNOTS, _STEP = np.linspace(-24, 24, 2**15 + 1, retstep=True)
_FLOOR = -1e30


class Axis(eqx.Module):
    """A map of each coordinate's support onto the line, under which power laws become linear."""

    lower: np.ndarray
    upper: np.ndarray
    middle: np.ndarray
    width: np.ndarray

    def _ends(self, xp: ModuleType) -> tuple[Array, Array, Array, Array]:
        below, above = xp.isfinite(self.lower), xp.isfinite(self.upper)
        lower = xp.where(below, self.lower, self.middle - 1)
        return below, above, lower, xp.where(above, self.upper, self.middle + 1)

    def position(self, x: Array) -> Array:
        """The place on the line of a point inside the support; the median goes to 0."""
        below, above, lower, upper = self._ends(jnp)
        rise = jnp.where(below, (x - lower) / (self.middle - lower), 1)
        fall = jnp.where(above, (upper - x) / (upper - self.middle), 1)
        free = (x - self.middle) / self.width
        return jnp.arcsinh(jnp.where(below | above, jnp.log(rise / fall) / self.width, free))

    def point(self, z: Array, xp: ModuleType) -> Array:
        """The inverse of ``position``."""
        below, above, lower, upper = self._ends(xp)
        free = self.width * xp.sinh(z)
        odds = xp.exp(xp.clip(free, -80, 80))
        left, right = (self.middle - lower) * odds, upper - self.middle
        between = lower + (upper - lower) * left / (left + right)
        one_sided = xp.where(below, lower + left, upper - right / odds)
        return xp.where(
            below & above, between, xp.where(below | above, one_sided, self.middle + free)
        )


class Tabulated(Source):
    """A product of densities whose logarithms are interpolated, to about 1e-6."""

    axis: Axis
    log_densities: np.ndarray
    cumulative: np.ndarray
    mean: np.ndarray
    log_concave: bool = eqx.field(static=True)

    tolerance = 1e-5
    is_continuous = True

    def point_log_density(self, x: Array) -> Array:
        inside = (x > self.axis.lower) & (x < self.axis.upper)
        place = (self.axis.position(jnp.where(inside, x, self.axis.middle)) - _KNOTS[0]) / _STEP
        knot = jnp.clip(jnp.floor(place), 0, len(_KNOTS) - 2).astype(int)
        table, rows = jnp.asarray(self.log_densities), jnp.arange(self.dim)
        left, right = table[rows, knot], table[rows, knot + 1]
        logs = left + (place - knot) * (right - left)
        return jnp.where(inside & (logs > _FLOOR / 1e9), logs, -jnp.inf).sum()

    def draw(self, key: Array, count: int) -> Array:
        levels = jax.random.uniform(key, (self.dim, count))
        places = jax.vmap(jnp.interp, (0, 0, None))(levels, self.cumulative, to_jax(_KNOTS))
        return self.axis.point(places.T, jnp)

    def sample(self, count: int, seed: int) -> np.ndarray:
        rng = np.random.default_rng(seed)
        places = [np.interp(rng.uniform(size=count), levels, _KNOTS) for levels in self.cumulative]
        return np.asarray(self.axis.point(np.transpose(places), np))

    def known_mean(self) -> np.ndarray:
        return self.mean

    @property
    def is_log_concave(self) -> bool:
        return self.log_concave

    def box(self) -> Box | None:
        limits = self.axis.lower, self.axis.upper
        return limits if np.isfinite(limits).any() else None


def tabulated(
    P: Any, quantile: Callable[[float], Any], is_log_concave: bool, for_rays: bool
) -> Tabulated:
    """Tabulate a univariate SciPy distribution, or an array of them."""
    quartiles = np.array([quantile(level) for level in (0.25, 0.5, 0.75)], float)
    if not np.isfinite(quartiles).all():
        raise ValueError("This SciPy distribution has invalid parameters: its median is NaN.")
    shape = quartiles.shape[1:]
    if for_rays:
        require_ray_dimension(quartiles[0].size)
    require_memory(
        "The tables of this distribution", (8, len(_KNOTS), *shape), "Use its NumPyro equivalent."
    )
    first, middle, third = quartiles.reshape(3, -1)
    lower, upper = (np.broadcast_to(end, shape).astype(float).ravel() for end in P.support())
    with np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
        below, above = np.isfinite(lower), np.isfinite(upper)
        log_odds = np.where(below, np.log((third - lower) / (first - lower)), 0)
        log_odds += np.where(above, np.log((upper - first) / (upper - third)), 0)
        axis = Axis(lower, upper, middle, np.where(below | above, log_odds, third - first))
        points = axis.point(_KNOTS[:, None], np)
        logs = P.logpdf(points.reshape(-1, *shape)).reshape(points.shape)
        logs = np.maximum(np.nan_to_num(logs, nan=_FLOOR, posinf=_FLOOR), _FLOOR)
        masses = np.exp((logs[1:] + logs[:-1]) / 2) * np.diff(points, axis=0)
        mean = np.broadcast_to(P.mean(), shape).astype(float).ravel()
    totals = masses.sum(axis=0)
    if not np.allclose(totals, 1, atol=1e-3):
        raise ValueError(
            "This SciPy density is too irregular to tabulate: the table integrates to "
            f"{totals[np.argmax(abs(totals - 1))]:.4g}. Give it as a NumPyro distribution instead."
        )
    cumulative = np.pad(np.cumsum(masses / totals, axis=0), ((1, 0), (0, 0)))
    tables = np.ascontiguousarray((logs - np.log(totals)).T), np.ascontiguousarray(cumulative.T)
    return Tabulated(shape or (1,), axis, *tables, mean, is_log_concave)
