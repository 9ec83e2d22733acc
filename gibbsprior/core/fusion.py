"""A fence against XLA's habit of recomputing a costly expression inside each of its uses."""

from collections.abc import Callable
from typing import TypeVar

import jax
import jax.numpy as jnp

from gibbsprior.core.precision import Array

T = TypeVar("T")


def computed_once(function: Callable[[], T], number: Array) -> T:
    """``function()``, with its inputs and outputs stored. ``number`` is any that is not NaN.

    The compiler cannot tell that the branch is always taken. On a CPU it ignores
    ``optimization_barrier``.
    """

    def spoiled() -> T:
        shapes = jax.eval_shape(function)
        return jax.tree.map(lambda like: jnp.full(like.shape, jnp.nan, like.dtype), shapes)

    return jax.lax.cond(jnp.isnan(number), spoiled, function)
