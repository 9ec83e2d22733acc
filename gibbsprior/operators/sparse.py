"""Sparse matrices, laid out so that both products are gathers."""

from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float, Int
from scipy import sparse

from gibbsprior.core.precision import Array
from gibbsprior.operators.base import Operator, with_absolute_arrays
from gibbsprior.operators.matrix import Matrix

# XLA's scatter costs about this many gathers for each entry.
_SCATTER_COST = 4


class PackedRows(eqx.Module):
    """A sparse matrix whose rows are cut into pieces of one width, padded with zeros.

    ``owners`` holds the row of each piece, and is None when each row is one piece.
    """

    values: Float[Array, "pieces width"]
    columns: Int[Array, "pieces width"]
    owners: Array | None
    shape: tuple[int, int] = eqx.field(static=True)

    def times(self, x: Array) -> Array:
        """The product with one vector."""
        gathered = (
            jnp.asarray(x)
            .at[self.columns]
            .get(mode="promise_in_bounds", wrap_negative_indices=False)
        )
        sums = (self.values * gathered).sum(axis=1)
        if self.owners is None:
            return sums
        return jax.ops.segment_sum(sums, self.owners, self.shape[0], indices_are_sorted=True)

    def to_scipy(self) -> sparse.csr_array:
        """The matrix, on these very arrays. Its padding is stored as repeated zeros."""
        (pieces, width), rows = self.values.shape, np.arange(self.shape[0] + 1)
        firsts = rows if self.owners is None else np.searchsorted(self.owners, rows)
        starts = (width * firsts).astype(np.int32 if pieces * width < 2**31 else np.int64)
        return sparse.csr_array((np.ravel(self.values), np.ravel(self.columns), starts), self.shape)

    def times_rows(self, x: np.ndarray) -> np.ndarray:
        """The product along the last axis, in SciPy, which needs no copy of the matrix."""
        products = self.to_scipy() @ x.reshape(-1, self.shape[1]).T
        return products.T.reshape(*x.shape[:-1], self.shape[0])


def _packed(matrix: sparse.csr_array) -> PackedRows:
    lengths = np.diff(matrix.indptr)
    longest = max(int(lengths.max()), 1)
    costs = {w: np.ceil(lengths / w).sum() * (w + _SCATTER_COST) for w in (1, 2, 4, 8, 16, 32)}
    width = min(costs, key=costs.__getitem__)
    is_whole = longest * len(lengths) <= max(costs[width], len(lengths))
    width = longest if is_whole else width
    counts = np.ones_like(lengths) if is_whole else -(-lengths // width)
    filled = np.arange(width) < _piece_lengths(lengths, counts, width)[:, None]
    values, columns = np.zeros(filled.shape), np.zeros(filled.shape, np.int32)
    values[filled], columns[filled] = matrix.data, matrix.indices
    owners = None if is_whole else np.repeat(np.arange(len(lengths), dtype=np.int32), counts)
    return PackedRows(values, columns, owners, (int(matrix.shape[0]), int(matrix.shape[1])))


def _piece_lengths(lengths: np.ndarray, counts: np.ndarray, width: int) -> np.ndarray:
    """How many entries of its row are left at the start of each piece."""
    ends = (np.cumsum(counts) - counts) * np.int64(width) + lengths
    return np.repeat(ends, counts) - width * np.arange(counts.sum())


class Packed(Operator):
    """A map held as a sparse matrix and its transpose."""

    rows: PackedRows
    columns: PackedRows
    input_shape: tuple[int, ...] = eqx.field(static=True)
    output_shape: tuple[int, ...] = eqx.field(static=True)

    def __init__(
        self, matrix: Any, input_shape: tuple[int, ...], output_shape: tuple[int, ...]
    ) -> None:
        self.rows = _packed(sparse.csr_array(matrix))
        self.columns = _packed(sparse.csr_array(matrix.T))
        self.input_shape, self.output_shape = input_shape, output_shape

    @property
    def is_complex(self) -> bool:
        return bool(self.rows.shape[0] > np.prod(self.output_shape))

    def apply(self, x: Array) -> Array:
        return self.rows.times(x)

    def adjoint(self, y: Array) -> Array:
        return self.columns.times(y)

    def apply_rows(self, x: np.ndarray) -> np.ndarray:
        return self.rows.times_rows(x)

    def adjoint_rows(self, y: np.ndarray) -> np.ndarray:
        return self.columns.times_rows(y)

    def dense(self) -> np.ndarray:
        self._require_dense_memory()
        return self.rows.to_scipy().toarray()

    def absolute(self) -> Operator:
        return with_absolute_arrays(self)


class Sparse(Packed):
    """A SciPy sparse matrix. A complex one has its imaginary rows below its real ones."""

    def __init__(self, name: str, A: Any) -> None:
        if A.ndim != 2 or 0 in A.shape:
            raise ValueError(f"{name} must be a matrix with entries, but has shape {A.shape}.")
        entries = sparse.coo_array(A)
        if not np.isfinite(entries.data).all():
            first = np.argmin(np.isfinite(entries.data))
            index = (int(entries.row[first]), int(entries.col[first]))
            raise ValueError(
                f"{name} must be finite, but is {entries.data[first]} at index {index}."
            )
        matrix = (
            sparse.vstack([entries.real, entries.imag]) if np.iscomplexobj(entries) else entries
        )
        super().__init__(matrix.astype(float), (int(A.shape[1]),), (int(A.shape[0]),))


def compact(matrix: np.ndarray) -> Operator:
    """The quicker form of a matrix, once entries too small to change a row's sum are dropped."""
    matters = abs(matrix) > 1e-17 * abs(matrix).max(axis=1, keepdims=True)
    return (
        Sparse("A", sparse.csr_array(matrix * matters)) if matters.mean() < 0.1 else Matrix(matrix)
    )
