"""Whatever a user gives as a linear map, as an ``Operator``."""

import math
from typing import Any

import numpy as np

from gibbsprior.operators.base import Operator
from gibbsprior.operators.matrix import Matrix, invertible, require_full_rank
from gibbsprior.results.checks import is_traced, numeric_array, require_finite


def as_operator(A: Any, input_shape: tuple[int, ...] | None = None, name: str = "A") -> Operator:
    """``A`` as an operator on signals of ``input_shape``."""
    operator = A if isinstance(A, Operator) else _from_array(name, A)
    if input_shape is not None and operator.shape[1] != math.prod(input_shape):
        raise ValueError(
            f"{name} has shape {operator.shape}, so it acts on {operator.shape[1]} numbers, but "
            f"the signal has shape {input_shape}. Give it {math.prod(input_shape)} columns."
        )
    return operator


def as_injective(W: Any, name: str = "W") -> Operator:
    """``W`` as a real operator with no null space, which declares its inverse if it is square."""
    operator = as_operator(W, name=name)
    if operator.is_complex:
        raise TypeError(f"{name} must be real, but is complex.")
    if operator.inverse() is not None:
        return operator
    if operator.shape[0] == operator.shape[1]:
        return invertible(name, operator.dense())
    if not is_traced(operator):
        require_full_rank(name, operator.dense())
    return operator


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
