"""Functions of a matrix that is known only by its products, as Chebyshev series."""

from collections.abc import Callable
from functools import reduce
from operator import add

import jax
import jax.numpy as jnp
import numpy as np

from gibbsprior.core.precision import Array

TOLERANCE = 1e-7
"""A series stops where its coefficients fall below this share of the largest."""

_ANGLES = np.pi * (np.arange(256) + 0.5) / 256

NODES = np.cos(_ANGLES / 2) ** 2
"""The points of (0, 1) at which ``apply_functions`` needs each function's values."""


def apply_functions(
    matrix: Callable[[Array], Array], values: list[Array], vectors: list[Array]
) -> Array:
    """Σ f_i(S)·vector_i for a map S with its spectrum in [0, 1], by one Clenshaw recurrence."""
    degrees = np.arange(len(NODES))
    series = (np.cos(np.outer(degrees, _ANGLES)) * (2 / len(NODES))) @ jnp.stack(values, axis=1)
    matters = (abs(series) > TOLERANCE * abs(series).max(axis=0)).any(axis=1)
    degree = jnp.max(jnp.where(matters, degrees, 1))

    def term(index: Array | int) -> Array:
        return reduce(add, (series[index, which] * vector for which, vector in enumerate(vectors)))

    def descend(done: Array, later: tuple[Array, Array]) -> tuple[Array, Array]:
        first, second = later
        # Halving the last step inside the loop compiles the product only once.
        share = jnp.where(done == degree, 0.5, 1).astype(first.dtype)
        return share * (term(degree - done) + 4 * matrix(first) - 2 * first) - second, first

    return jax.lax.fori_loop(1, degree + 1, descend, (term(degree), 0 * term(0)))[0]
