"""L-BFGS within bounds, as a step of one evaluation that NumPy or a compiled loop can repeat."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from gibbsprior.core.precision import Array
from gibbsprior.fitting.arrays import branch, namespace

MOST_STEPS = 1000

_MEMORY = 10
_PATIENCE = 5
_MOST_TRIES = 12
_FLAT = 1e-5


class Limits(NamedTuple):
    """The bounds of each coordinate, and the least gain in a few steps that is worth having."""

    low: Array
    high: Array
    tolerance: Array


class _Line(NamedTuple):
    """A search for a length that meets the weak Wolfe conditions."""

    direction: Array
    length: Array = np.float64(1)
    too_short: Array = np.float64(0)
    too_long: Array = np.float64(np.inf)
    tries: Array = np.int64(0)


class Search(NamedTuple):
    """Where a minimisation stands. ``values`` and ``memory`` hold the newest last."""

    x: Array
    gradient: Array
    values: Array
    memory: tuple[tuple[Array, Array, Array], ...]  # Each move s, change of gradient y, and 1/s·y.
    scale: Array
    line: _Line
    steps: Array
    is_done: Array


def start_search(x: np.ndarray) -> Search:
    """The state before the first evaluation, which is at ``x``."""
    zeros, values = np.zeros_like(x), np.full(_PATIENCE + 1, np.inf)
    memory = ((zeros, zeros, np.float64(0)),) * _MEMORY
    return Search(x, zeros, values, memory, np.float64(0), _Line(zeros), np.int64(0), np.False_)


def search_step(
    loss: Callable[[Array], tuple[Array, Array]], limits: Limits, state: Search
) -> Search:
    """Evaluate the loss and its gradient at one more point; move there, or try another length."""
    xp, line = namespace(state.x), state.line
    x = xp.clip(state.x + line.length * line.direction, limits.low, limits.high)
    value, gradient = loss(x)
    move = x - state.x
    slope = xp.minimum(state.gradient @ move, 0)
    has_fallen = value <= state.values[-1] + 1e-4 * slope
    is_last = line.tries >= _MOST_TRIES

    def try_again() -> Search:
        short = xp.where(has_fallen, line.length, line.too_short)
        long = xp.where(has_fallen, line.too_long, line.length)
        length = xp.where(xp.isinf(long), 4 * short, short + (long - short) / 3)
        tried = _Line(line.direction, length, short, long, line.tries + 1)
        return state._replace(line=tried, is_done=is_last)

    def move_on() -> Search:
        change = xp.where(move == 0, 0, gradient - state.gradient)
        curvature, size = move @ change, change @ change
        memory, scale = branch(
            curvature > 1e-12 * size,
            lambda: ((*state.memory[1:], (move, change, 1 / curvature)), curvature / size),
            lambda: (state.memory, state.scale),
        )
        is_held = ((x <= limits.low) & (gradient > 0)) | ((x >= limits.high) & (gradient < 0))
        free = xp.where(is_held, 0, gradient)
        first_scale = 1 / xp.maximum(xp.linalg.norm(free), _FLAT)
        direction = -_inverse_hessian(memory, xp.where(scale > 0, scale, first_scale), free)
        values, steps = xp.append(state.values[1:], value), state.steps + 1
        has_settled = (values[0] - value < limits.tolerance) | (abs(free).max() < _FLAT)
        fresh = _Line(xp.where(is_held, 0, direction))
        is_done = has_settled | (steps >= MOST_STEPS)
        return Search(x, gradient, values, memory, scale, fresh, steps, is_done)

    return branch(has_fallen & ((gradient @ move >= 0.9 * slope) | is_last), move_on, try_again)


def _inverse_hessian(memory: tuple, scale: Array, vector: Array) -> Array:
    """The two-loop recursion."""
    weights = []
    for move, change, inverse in reversed(memory):
        weights.append(inverse * (move @ vector))
        vector = vector - weights[-1] * change
    vector = scale * vector
    for (move, change, inverse), weight in zip(memory, reversed(weights), strict=True):
        vector = vector + (weight - inverse * (change @ vector)) * move
    return vector
