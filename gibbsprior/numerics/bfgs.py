"""BFGS with a weak Wolfe line search, which also converges at kinks (Lewis and Overton).

The usual strong Wolfe search stalls there, since no step makes the slope small.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp

from gibbsprior.core.precision import Array

_TRIALS = 50
_PATIENCE = 30


class _Point(NamedTuple):
    z: jax.Array
    value: jax.Array
    gradient: jax.Array


_Search = tuple[jax.Array, jax.Array, jax.Array, int, jax.Array, _Point]
_Descent = tuple[_Point, jax.Array, int, jax.Array]


def minimize(function: Callable[[Array], Array], z: Array) -> tuple[Array, Array, Array]:
    """A local minimiser, its value, and whether progress had stopped at rounding error."""
    dim, evaluate = len(z), jax.value_and_grad(function)

    def search(point: _Point, direction: jax.Array) -> tuple[_Point, jax.Array]:
        slope = point.gradient @ direction

        def attempt(carry: _Search) -> _Search:
            low, high, size, trials, _, best = carry
            trial = _Point(point.z + size * direction, *evaluate(point.z + size * direction))
            lower = trial.value < point.value + 1e-4 * size * slope
            flatter = trial.gradient @ direction > 0.5 * slope
            low, high = jnp.where(lower, size, low), jnp.where(lower, high, size)
            size = jnp.where(jnp.isinf(high), 2 * size, (low + high) / 2)
            best = jax.tree.map(lambda new, old: jnp.where(lower, new, old), trial, best)
            return low, high, size, trials + 1, lower & flatter, best

        *_, found, best = jax.lax.while_loop(
            lambda carry: ~carry[4] & (carry[3] < _TRIALS),
            attempt,
            (jnp.array(0.0), jnp.array(jnp.inf), jnp.array(1.0), 0, jnp.array(False), point),
        )
        return best, found

    def iterate(carry: _Descent) -> _Descent:
        point, inverse, steps, stalls = carry
        new, found = search(point, -inverse @ point.gradient)
        step, change = new.z - point.z, new.gradient - point.gradient
        weight = jnp.where(found, 1 / (step @ change), 0)
        image = inverse @ change
        mixed = weight * ((1 + weight * change @ image) / 2 * step - image)
        inverse += jnp.outer(step, mixed) + jnp.outer(mixed, step)
        gained = point.value - new.value > 1e-13 * (1 + abs(new.value))
        stalls = jnp.where(new.value < point.value, jnp.where(gained, 0, stalls + 1), _PATIENCE)
        return new, inverse, steps + 1, stalls

    point, _, _, stalls = jax.lax.while_loop(
        lambda carry: (carry[3] < _PATIENCE) & (carry[2] < 1000 + 200 * dim),
        iterate,
        (_Point(jnp.asarray(z), *evaluate(z)), jnp.eye(dim), 0, jnp.array(0)),
    )
    return point.z, point.value, stalls >= _PATIENCE
