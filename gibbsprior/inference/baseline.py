"""An unknown baseline Bβ in the measurements, with a flat prior on β."""

from typing import Any

import equinox as eqx
import numpy as np

from gibbsprior.core.checks import numeric_array, one_of, require_finite
from gibbsprior.core.precision import Array
from gibbsprior.operators.base import Operator


def read_baseline(baseline: Any, shapes: list[tuple[int, ...]], parts: int) -> np.ndarray | None:
    """The user's baseline as a real matrix, with a row for each flat real measurement."""
    if baseline is None:
        return None
    if isinstance(baseline, str):
        one_of("baseline", baseline, ["constant"])
        baseline = np.ones(shapes[0]) * (1 + 0j if parts == 2 else 1)
    matrix = numeric_array("baseline", baseline)
    require_finite("baseline", matrix)
    matrix = matrix[..., None] if matrix.shape in shapes else matrix
    if matrix.shape[:-1] not in shapes or not matrix.size:
        raise ValueError(
            f"baseline must have the shape of one y, {shapes[0]}, and then an axis for its "
            f"curves, but has shape {matrix.shape}. Put each curve in a column."
        )
    matrix = matrix.reshape(-1, matrix.shape[-1])
    if parts == 1 and np.iscomplexobj(matrix):
        raise TypeError("baseline is complex, but A is real.")
    if parts == 1:
        return matrix
    # Complex measurements have complex coefficients: their real parts, then the imaginary ones.
    return np.block([[matrix.real, -matrix.imag], [matrix.imag, matrix.real]])


class Baseline(eqx.Module):
    """B, and coordinates c in which the standardised baseline is basis·c.

    Attributes:
        matrix: B, in the user's units.
        basis: Orthonormal columns.
        to_coefficients: The map from c to β.
        readout: The map from a residual in the user's units to its c.
    """

    matrix: np.ndarray
    basis: np.ndarray
    to_coefficients: np.ndarray
    readout: np.ndarray

    def __init__(self, matrix: np.ndarray, standardizer: Operator) -> None:
        columns = standardizer.apply_rows(matrix.T).T
        sizes = np.linalg.norm(columns, axis=0)
        rank = np.linalg.matrix_rank(columns / np.where(sizes > 0, sizes, 1))
        if rank < len(sizes):
            raise ValueError(
                f"The baseline's {len(sizes)} curves must be independent where y is present, but "
                f"only {rank} are. Use fewer curves."
            )
        self.matrix, (self.basis, triangle) = matrix, np.linalg.qr(columns)
        self.to_coefficients = np.linalg.inv(triangle)
        self.readout = standardizer.adjoint_rows(self.basis.T)

    @property
    def size(self) -> int:
        """The number of curves."""
        return self.basis.shape[1]

    @property
    def log_jacobian(self) -> float:
        """log |dβ/dc|."""
        return float(np.log(abs(np.diag(self.to_coefficients))).sum())


class Deflation(Operator):
    """The projection that takes the span of orthonormal columns out of a vector."""

    basis: Array

    @property
    def input_shape(self) -> tuple[int, ...]:
        return (len(self.basis),)

    output_shape = input_shape

    def apply(self, x: Array) -> Array:
        return x - x @ self.basis @ self.basis.T

    def apply_rows(self, x: np.ndarray) -> np.ndarray:
        return x - x @ self.basis @ self.basis.T

    adjoint, adjoint_rows = apply, apply_rows
