"""A user's JAX function, made safe to use in both precisions."""

from collections.abc import Callable

import jax
import numpy as np
from jax.extend.core import Jaxpr

from gibbsprior.core.memo import remembered
from gibbsprior.core.precision import Array


def call_detached(function: Callable[[Array], Array], x: Array) -> Array:
    """``function(x)``, on its own copies of the arrays that it closes over.

    While any trace holds a NumPy array, JAX reuses that trace's conversion of it, which loses
    digits or fails to compile in the other precision.
    """
    jaxpr, constants = _traced(function, x.shape, x.dtype, jax.enable_x64.value)
    return jax.core.eval_jaxpr(jaxpr, constants, x)[0]


@remembered
def _traced(
    function: Callable[[Array], Array], shape: tuple[int, ...], dtype: np.dtype, x64: bool
) -> tuple[Jaxpr, list[np.ndarray]]:
    closed = jax.make_jaxpr(lambda x: function(x))(jax.ShapeDtypeStruct(shape, dtype))
    return closed.jaxpr, [np.array(constant) for constant in closed.consts]
