"""Proposals for a Gaussian in a box, one entry at a time (Geweke, Hajivassiliou and Keane).

Each entry is drawn given those before it, between its own walls. The walls of the entries still to
come are felt through their sites, which keeps the weights even when many bounds are active.
"""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.scipy.special import ndtr, ndtri

from gibbsprior.core.precision import Array

_FAR = 5.0


class Guide(NamedTuple):
    """A Gaussian that stands in for a truncated one, with its entries in the reverse of the draws'.

    Attributes:
        order: The place of each entry in the signal.
        factor: The lower Cholesky factor of the precision.
        mean: The mean.
        sites: The precisions and the places of the sites that stand in for the walls.
        walls: The lower and the upper bounds.
    """

    order: Array
    factor: Array
    mean: Array
    sites: Array
    walls: Array


def sequential_draws(guide: Guide, uniform: Array, given: Array) -> tuple[Array, Array]:
    """Signals from ``uniform`` numbers of shape (dim, count), and the log density of each.

    Unless it is NaN, the signal ``given`` takes the place of the first.
    """
    dim, (precisions, places) = len(uniform), guide.sites
    pivots = jnp.diag(guide.factor)
    bare = jnp.maximum(pivots**2 - precisions, 1e-6 * pivots**2)
    pull, sds = precisions / bare, bare**-0.5
    slopes = -(1 + pull)[:, None] * jnp.tril(guide.factor / pivots, -1).T
    shifts, walls = pull * (guide.mean - places), guide.walls - guide.mean
    forced = jnp.full_like(uniform, jnp.nan).at[:, 0].set(given[guide.order] - guide.mean)

    def draw(step: Array, gaps: Array) -> Array:
        i = dim - 1 - step
        middle = slopes[i] @ gaps + shifts[i]
        low, high = (walls[:, i, None] - middle) / sds[i]
        own = middle + sds[i] * _quantile(low, high, uniform[i])
        return jnp.asarray(gaps).at[i].set(jnp.where(jnp.isnan(forced[i]), own, forced[i]))

    gaps = jax.lax.fori_loop(0, dim, draw, jnp.zeros_like(uniform)).T
    middles = gaps @ slopes.T + shifts
    lows, highs = (walls[:, None] - middles) / sds
    logs = _log_density(lows, highs, (gaps - middles) / sds) - jnp.log(sds)
    x = jnp.clip(guide.mean + gaps, *guide.walls)
    return x[:, jnp.argsort(guide.order)], logs.sum(axis=1)


def _upper_side(low: Array, high: Array) -> tuple[Array, Array, Array]:
    """The sign that turns an interval towards the upper tail, and its ends once turned."""
    is_turned = low < -high
    return 1 - 2 * is_turned, jnp.where(is_turned, -high, low), jnp.where(is_turned, -low, high)


def _quantile(low: Array, high: Array, uniform: Array) -> Array:
    """That of a truncated normal. Far in a tail, which would underflow, Rayleigh's stands in."""
    sign, low, high = _upper_side(low, high)
    near = -ndtri(ndtr(-high) + uniform * (ndtr(-low) - ndtr(-high)))
    far = jnp.sqrt(low**2 - 2 * jnp.log1p(uniform * jnp.expm1((low - high) * (low + high) / 2)))
    return sign * jnp.clip(jnp.where(low > _FAR, far, near), low, high)


def _log_density(low: Array, high: Array, z: Array) -> Array:
    """That of the law behind ``_quantile``."""
    _, low, high = _upper_side(low, high)
    near = -(z**2 + math.log(2 * math.pi)) / 2 - jnp.log(ndtr(-low) - ndtr(-high))
    far = (
        jnp.log(jnp.abs(z) / -jnp.expm1((low - high) * (low + high) / 2))
        - (z - low) * (z + low) / 2
    )
    return jnp.where(low > _FAR, far, near)
