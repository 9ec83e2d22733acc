"""A Gaussian move in time linear in d, where the precision is a band but for a few rows of W.

That is so for a local blur of a 1-D signal under differences. The band is cut into a block
tridiagonal matrix, and the wide rows are then conditioned on as if they were measurements.
"""

from __future__ import annotations

import math

import jax
import jax.numpy as jnp
import numpy as np
import scipy.linalg
from jax.scipy.linalg import solve_triangular
from scipy import sparse
from scipy.sparse.csgraph import reverse_cuthill_mckee

from gibbsprior.core.precision import Array
from gibbsprior.operators.base import Operator
from gibbsprior.samplers.chains import State
from gibbsprior.samplers.gibbs.cholesky import NOISE_GAIN, lower_factor, overrelax
from gibbsprior.samplers.gibbs.move import GaussianMove

ROUNDING = 1e-15
"""Entries of AᵀA below this share of their diagonal are within the error of computing them."""

_LEAST_BLOCK = 12
_MOST_WIDE_ROWS = 4


class BandedCholesky(GaussianMove):
    """The move, for a chain that runs on z = coordinates(x).

    Attributes:
        order: The order of x's entries in which the band is narrow.
        gram: AᵀA, as each diagonal block above the block that lies below it.
        terms: The narrow rows' part of Wᵀ diag(1/v) W: places in ``gram``, rows, and factors.
        wide_rows: The other rows' indices.
        wide: Those rows, as columns.
    """

    coordinates: Operator
    order: Array
    gram: Array
    terms: tuple[Array, Array, Array]
    wide_rows: Array
    wide: Array

    @staticmethod
    def of(
        gram: np.ndarray, rows: np.ndarray, typical: float, coordinates: Operator, widest: int
    ) -> BandedCholesky | None:
        """The move for AᵀA and W, if the band is at most ``widest`` and safe at v = typical."""
        dim, sizes = len(gram), np.sqrt(np.diag(gram))
        is_wide = np.count_nonzero(rows, axis=1) > widest
        matters = abs(gram) > ROUNDING * np.outer(sizes, sizes)
        if is_wide.sum() > _MOST_WIDE_ROWS or matters.sum() > dim * (2 * widest + 1):
            return None
        data, narrow = sparse.csr_array(gram * matters), sparse.csr_array(rows * ~is_wide[:, None])
        pattern = abs(data) + abs(narrow.T) @ abs(narrow)
        orders = [np.arange(dim), reverse_cuthill_mckee(pattern, symmetric_mode=True)]
        width, best = min((_width(pattern[o][:, o]), index) for index, o in enumerate(orders))
        # Round sizes let problems that miss different entries share a compilation.
        order, size = orders[best], max(4 * math.ceil(width / 4), _LEAST_BLOCK)
        data, narrow = data[order][:, order].tocoo(), narrow[:, order]
        if width > widest or not _is_well_conditioned(data + narrow.T @ narrow / typical, width):
            return None
        blocks = np.zeros((-(-dim // size), 2 * size, size))
        # Entries that only fill the last block are independent standard normals.
        spare = np.arange(dim, len(blocks) * size)
        blocks.flat[_places(spare, spare, size)[0]] = 1
        places, kept = _places(data.row, data.col, size)
        blocks.flat[places] = data.data[kept]
        wide = np.pad(rows[is_wide][:, order].T, ((0, len(spare)), (0, 0)))
        terms = _outer_products(narrow, size)
        return BandedCholesky(coordinates, order, blocks, terms, np.flatnonzero(is_wide), wide)

    def noise_size(self, dim: int) -> int:
        return sum(self.wide.shape)

    def __call__(self, noise: Array, z: Array, v: Array, precision: Array, data: State) -> Array:
        (places, rows, factors), wide = self.terms, self.wide
        blocks = jnp.ravel(precision * self.gram).at[places].add(factors / v[rows])
        information = self.coordinates.adjoint(precision * data["backprojection"])[self.order]
        sides = jnp.column_stack([jnp.pad(information, (0, len(wide) - len(z))), wide])
        kicks = jnp.zeros_like(sides).at[:, 0].set(NOISE_GAIN * noise[: len(wide)])
        solved = _solve(blocks.reshape(self.gram.shape), sides, kicks)
        x, responses, variances = solved[:, 0], solved[:, 1:], v[self.wide_rows]
        gaps = x @ wide + NOISE_GAIN * jnp.sqrt(variances) * noise[len(wide) :]
        x -= responses @ jnp.linalg.solve(wide.T @ responses + jnp.diag(variances), gaps)
        x = jnp.zeros_like(z).at[self.order].set(x[: len(z)], unique_indices=True)
        moved = overrelax(z, self.coordinates.apply(x))
        # Whether a factorisation fails depends on v alone, so staying put keeps the Gaussian.
        return jnp.where(jnp.isfinite(moved).all(), moved, z)


def _solve(blocks: Array, sides: Array, kicks: Array) -> Array:
    """L⁻ᵀ(L⁻¹·sides + kicks), for the Cholesky factor L of the block tridiagonal matrix."""
    count, _, size = blocks.shape

    def down(spent: jax.Array, given: tuple[Array, Array]) -> tuple[jax.Array, tuple[Array, Array]]:
        block, side = given
        factor = lower_factor(block[:size] - spent[:, :size])
        both = jnp.hstack([block[size:].T, side - spent[:, size:]])
        both = solve_triangular(factor, both, lower=True)
        return both[:, :size].T @ both, (factor, both)

    def up(later: Array, given: tuple[Array, Array, Array]) -> tuple[Array, Array]:
        factor, both, kick = given
        side = both[:, size:] + kick - both[:, :size] @ later
        solved = solve_triangular(factor, side, lower=True, trans=1)
        return solved, solved

    sides, kicks = sides.reshape(count, size, -1), kicks.reshape(count, size, -1)
    _, halves = jax.lax.scan(down, 0 * jnp.hstack([blocks[0, :size], sides[0]]), (blocks, sides))
    _, solved = jax.lax.scan(up, 0 * sides[0], (*halves, kicks), reverse=True)
    return solved.reshape(count * size, -1)


def _width(matrix: sparse.csr_array) -> int:
    return int(abs(np.subtract(*matrix.nonzero())).max(initial=0))


def _is_well_conditioned(matrix: sparse.csr_array, width: int) -> bool:
    """Without its wide rows, a precision may be singular where the data say nothing."""
    band = np.stack([np.pad(matrix.diagonal(-k), (0, k)) for k in range(width + 1)])
    least = scipy.linalg.eigvals_banded(band, lower=True, select="i", select_range=(0, 0))
    return bool(least[0] > 1e-9 * band[0].max())


def _places(row: np.ndarray, column: np.ndarray, size: int) -> tuple[np.ndarray, np.ndarray]:
    """The flat places of entries among the blocks, and which are not above the diagonal blocks."""
    block, within = np.divmod(column, size)
    below = row - block * size
    return ((2 * block * size + below) * size + within)[below >= 0], below >= 0


def _outer_products(rows: sparse.csr_array, size: int) -> tuple[Array, Array, Array]:
    entries = rows.tocoo()
    members = sparse.csr_array((np.ones(entries.nnz), (np.arange(entries.nnz), entries.row)))
    first, second = (members @ members.T).nonzero()
    places, kept = _places(entries.col[first], entries.col[second], size)
    return places, entries.row[first][kept], (entries.data[first] * entries.data[second])[kept]
