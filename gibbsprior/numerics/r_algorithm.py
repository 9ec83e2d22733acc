"""Local minima of functions of a direction that need not be smooth, by Shor's r-algorithm."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax.tree_util import Partial

from gibbsprior.core.precision import BLOCK_ENTRIES, Array, map_rows

Objective = Callable[[Array, Array], Array]

_State = tuple[Array, ...]

_SHRINK = 1 / 2.5


def minimize_rows(
    objective: Objective, factor: np.ndarray, starts: np.ndarray, given: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """For each row, the least ``objective(x, given)`` met on a descent from ``starts``, and its x.

    The objective is a ``Partial`` that ignores the length of x. ``factor`` is the first metric.
    """
    starts = starts / np.linalg.norm(np.linalg.solve(factor, starts.T), axis=0)[:, None]
    rows = np.concatenate([starts, given], axis=1)
    # Each row carries its own metric.
    size = min(1 << (len(rows) - 1).bit_length(), BLOCK_ENTRIES // factor.size)
    return map_rows(Partial(_minimize, objective, factor), rows, size)


def _minimize(objective: Objective, factor: Array, row: Array) -> tuple[Array, Array]:
    start, given = row[: len(factor)], row[len(factor) :]

    def unit(vector: Array) -> Array:
        return vector / jnp.maximum(jnp.linalg.norm(vector), 1e-300)

    def advance(state: _State) -> _State:
        index, x, metric, old_slope, direction, step, least, best = state
        value, slope = jax.value_and_grad(objective)(x, given)
        least, best = jnp.fmin(least, value), jnp.where(value < least, x, best)
        # Once past the lowest point of a line, squeeze the space across the valley just crossed.
        is_past = slope @ direction >= 0
        across = jnp.where(is_past & (index > 0), unit((slope - old_slope) @ metric), 0)
        metric = metric + (_SHRINK - 1) * jnp.outer(metric @ across, across)
        direction = jnp.where(is_past, -metric @ unit(slope @ metric), direction)
        old_slope = jnp.where(is_past, slope, old_slope)
        step = step * jnp.where(is_past, 0.97, 1.15)
        return index + 1, x + step * direction, metric, old_slope, direction, step, least, best

    def is_moving(state: _State) -> Array:
        index, x, _, _, direction, step, _, _ = state
        is_long = step * jnp.linalg.norm(direction) > 1e-11 * jnp.linalg.norm(x)
        return (index == 0) | (is_long & (index < 300 + 60 * len(factor)))

    zero = jnp.zeros_like(start)
    step, least = jnp.array(0.05), jnp.array(jnp.inf)
    state: _State = jnp.array(0), start, factor, zero, zero, step, least, start
    *_, value, x = jax.lax.while_loop(is_moving, advance, state)
    return value, x
