"""Linear maps held as dense matrices."""

from __future__ import annotations

import math

import equinox as eqx
import jax.numpy as jnp
import numpy as np

from gibbsprior.core.checks import is_traced
from gibbsprior.core.precision import Array
from gibbsprior.operators.base import Operator, as_stored, with_absolute_arrays


class _Dense(Operator):
    matrix: Array

    @property
    def input_shape(self) -> tuple[int, ...]:
        return (self.matrix.shape[1],)

    @property
    def output_shape(self) -> tuple[int, ...]:
        return (self.matrix.shape[0] // (1 + self.is_complex),)

    def apply(self, x: Array) -> Array:
        return self.matrix @ x

    def adjoint(self, y: Array) -> Array:
        return y @ self.matrix

    def adjoint_rows(self, y: np.ndarray) -> np.ndarray:
        return y @ self.matrix

    def apply_rows(self, x: np.ndarray) -> np.ndarray:
        return x @ self.matrix.T

    def dense(self) -> np.ndarray:
        return self.matrix.__array_namespace__().asarray(self.matrix)

    def absolute(self) -> Operator:
        return with_absolute_arrays(Matrix(self.matrix, self.is_complex))


class Matrix(_Dense):
    """A real matrix. With ``stacks_complex`` its lower half gives the imaginary parts."""

    stacks_complex: bool = eqx.field(static=True, default=False)

    @property
    def is_complex(self) -> bool:
        return self.stacks_complex

    def scaled(self, factor: Array) -> Operator:
        return Matrix(factor * self.matrix, self.stacks_complex)


class ShapedMatrix(_Dense):
    """A matrix between signals of any rank. With complex output it has twice as many rows."""

    signal_shape: tuple[int, ...] = eqx.field(static=True)
    measurement_shape: tuple[int, ...] = eqx.field(static=True)

    @property
    def input_shape(self) -> tuple[int, ...]:
        return self.signal_shape

    @property
    def output_shape(self) -> tuple[int, ...]:
        return self.measurement_shape

    @property
    def is_complex(self) -> bool:
        return len(self.matrix) > math.prod(self.measurement_shape)


class Invertible(_Dense):
    """A square matrix kept with its inverse and determinant, which float32 could not recover."""

    inverse_matrix: Array
    log_determinant: Array

    def inverse(self) -> Invertible:
        return Invertible(self.inverse_matrix, self.matrix, as_stored(-self.log_determinant))

    def log_abs_det(self) -> Array:
        return self.log_determinant

    def scaled(self, factor: Array) -> Operator:
        log_factor = jnp.log(jnp.abs(factor)) if is_traced(factor) else np.log(np.abs(factor))
        log_determinant = as_stored(self.log_determinant + len(self.matrix) * log_factor)
        return Invertible(factor * self.matrix, self.inverse_matrix / factor, log_determinant)


def require_full_rank(name: str, matrix: np.ndarray) -> None:
    """Refuse a matrix whose columns are dependent, whatever the units of rows and columns."""
    balanced = matrix
    for axis in (0, 1, 0, 1):
        sizes = np.abs(balanced).max(axis=axis, keepdims=True)
        balanced = balanced / np.where(sizes > 0, sizes, 1)
    rank = np.linalg.matrix_rank(balanced)
    if rank < matrix.shape[1]:
        raise ValueError(
            f"{name} must have rank {matrix.shape[1]}, but has rank {rank}, so the body would be "
            "flat or unbounded (a seminorm is not a gauge). Complete it on the missing directions."
        )


def invertible(name: str, matrix: Array) -> Invertible:
    """Invert a square matrix, refusing a singular one unless it is traced."""
    if is_traced(matrix):
        return Invertible(matrix, jnp.linalg.inv(matrix), jnp.linalg.slogdet(matrix)[1])
    matrix = np.asarray(matrix)
    sign, log_determinant = np.linalg.slogdet(matrix)
    inverse = np.linalg.inv(matrix) if sign else matrix
    # The rank needs an SVD, which a bound on the condition number usually saves.
    if not (sign and len(matrix) * float(abs(matrix).max()) * float(abs(inverse).max()) < 1e10):
        require_full_rank(name, matrix)
    return Invertible(matrix, inverse, np.asarray(log_determinant))
