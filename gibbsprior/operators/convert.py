"""Whatever a user gives as a linear map, as an ``Operator``."""

import math
import numbers
from typing import Any

import numpy as np
from scipy import sparse

from gibbsprior.core.checks import (
    is_traced,
    numeric_array,
    real_array,
    require_finite,
)
from gibbsprior.core.space import SignalSpace
from gibbsprior.operators.base import Operator, Scaling
from gibbsprior.operators.foreign import from_function, from_linear_operator
from gibbsprior.operators.matrix import Matrix, invertible, require_full_rank
from gibbsprior.operators.null_space import require_no_null_vector
from gibbsprior.operators.sparse import Sparse

# The rank of a map with more entries than this is checked without its matrix.
_DENSE_ENTRIES = 2**21


def as_operator(A: Any, input_shape: Any = None, name: str = "A") -> Operator:
    """``A`` as an operator, without forming its matrix if that is large.

    Args:
        A: A dense or SciPy sparse matrix, which acts on signals flattened by rows; a SciPy or
            PyLops ``LinearOperator``; a linear JAX function of one signal; a number, for that
            multiple of the identity; or an operator.
        input_shape: The shape of a signal. A function or a number needs it.
        name: What error messages call ``A``.

    Returns:
        The operator. Code is first tested to be linear, with the right adjoint.

    Example:
        >>> gp.operators.as_operator(2, input_shape=(4, 4)).shape
        (16, 16)
    """
    is_read = isinstance(input_shape, SignalSpace | None)
    space = input_shape if is_read else SignalSpace.of(input_shape)
    operator = _converted(name, A, space)
    if space is None:
        return operator
    columns, size = math.prod(operator.input_shape), math.prod(space.shape)
    if columns != size:
        raise ValueError(
            f"{name} has shape {operator.shape}, so it acts on {columns} numbers, but the signal "
            f"has shape {space.shape}. Give it {size} columns."
        )
    return operator.complexified() if space.is_complex else operator


def shaped_operator(A: Any) -> Any:
    """``A`` as an operator if it knows the shape of its signals, and otherwise as it is."""
    return from_linear_operator("A", A) if hasattr(A, "matvec") and hasattr(A, "dims") else A


def as_injective(W: Any, name: str = "W") -> Operator:
    """``W`` as a real operator with no null space. A square matrix declares its inverse."""
    operator = as_operator(W, name=name)
    if operator.is_complex:
        raise TypeError(f"{name} must be real, but is complex.")
    if operator.inverse() is not None:
        return operator
    is_dense = isinstance(operator, Matrix) or math.prod(operator.shape) <= _DENSE_ENTRIES
    if is_dense and operator.shape[0] == operator.shape[1]:
        return invertible(name, operator.dense())
    if is_traced(operator):
        return operator
    if is_dense:
        require_full_rank(name, operator.dense())
    else:
        require_no_null_vector(name, operator)
    return operator


def _converted(name: str, A: Any, space: SignalSpace | None) -> Operator:
    if isinstance(A, Operator):
        return A
    if sparse.issparse(A):
        return Sparse(name, A)
    if hasattr(A, "matvec"):
        return from_linear_operator(name, A)
    if callable(A):
        return from_function(name, A, space)
    if space is not None and (isinstance(A, numbers.Number) or getattr(A, "ndim", 1) == 0):
        return Scaling(real_array(name, A), space.shape)
    return _from_array(name, A)


def _from_array(name: str, A: Any) -> Matrix:
    matrix = A
    if not is_traced(A):
        matrix = numeric_array(name, A)
        require_finite(name, matrix)
    if matrix.ndim != 2 or 0 in matrix.shape:
        raise ValueError(f"{name} must be a matrix with entries, but has shape {matrix.shape}.")
    if np.iscomplexobj(matrix):
        return Matrix(np.concatenate([matrix.real, matrix.imag]), stacks_complex=True)
    return Matrix(matrix)
