"""A user's log density, checked and made ready for compiled code."""

import math
import warnings
from collections.abc import Callable

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import ClosedJaxpr

from gibbsprior.core.precision import Array, map_rows
from gibbsprior.operators.detach import call_detached

_BLOCK = 4096


class Potential(eqx.Module):
    """Minus a user's log density, on flat vectors, with NaN read as outside the support."""

    function: Callable[[Array], Array] = eqx.field(static=True)

    def __call__(self, x: Array) -> Array:
        value = call_detached(self.function, x)
        return jnp.where(jnp.isnan(value), jnp.inf, -value).astype(x.dtype)

    def rows(self, x: np.ndarray) -> np.ndarray:
        """The potential along the last axis, on NumPy float64, in blocks of one compiled size."""
        flat = x.reshape(-1, x.shape[-1])
        padded = flat if len(flat) >= _BLOCK else np.resize(flat, (_BLOCK, x.shape[-1]))
        return map_rows(self, padded)[: len(flat)].reshape(x.shape[:-1])

    def trace(self, dim: int) -> tuple[str, list[np.ndarray]]:
        """The function's program, and the arrays that it reads from outside itself."""
        program = jax.make_jaxpr(self.function)(np.zeros(dim))
        return str(program), _constants(program)


def _constants(program: ClosedJaxpr) -> list[np.ndarray]:
    inner = [p for e in program.eqns for p in e.params.values() if isinstance(p, ClosedJaxpr)]
    return [*map(np.asarray, program.consts), *(c for p in inner for c in _constants(p))]


def as_potential(function: Callable[[Array], Array], shape: tuple[int, ...]) -> Potential:
    """Check a user's function of an array of this shape."""
    if not callable(function):
        raise TypeError(f"Expected a JAX function, but got {type(function).__name__}.")
    try:
        result = jax.eval_shape(lambda x: function(x), jax.ShapeDtypeStruct(shape, "float64"))
    except jax.errors.JAXTypeError as error:
        raise TypeError(
            "A log density must be written with jax.numpy, with no Python branch on the point's "
            "values. For a SciPy distribution, pass the frozen distribution itself."
        ) from error
    if getattr(result, "size", None) != 1:
        raise ValueError(
            f"A log density must return one number for an argument of shape {shape}, but returns "
            f"{result}. Sum over the coordinates."
        )
    potential = Potential(lambda x: jnp.reshape(function(x.reshape(shape)), ()).astype(float))
    # Tracing both precisions now fixes the values that the function reads from outside itself.
    for dtype in ("float64", "float32"):
        with jax.enable_x64(dtype == "float64"), warnings.catch_warnings(action="ignore"):
            jax.eval_shape(potential, jax.ShapeDtypeStruct((math.prod(shape),), dtype))
    return potential
