"""Filtering a small signal that is held as its cosine coefficients.

A crop has the shape (channels, *space) and a window (channels, *taps); windows slide over space
only. Cosines continue beyond the edges as their mirror images, so one product an axis both leaves
the cosine basis and pads. On the flat padded crop every shift is then one contiguous slice.
"""

import math
from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np

from gibbsprior.core.precision import Array


def cosines(size: int, before: int = 0, after: int = 0) -> np.ndarray:
    """The orthonormal cosine basis as columns, with rows for some places beyond the edges."""
    places, waves = np.arange(-before, size + after) + 0.5, np.arange(size)
    basis = np.cos(np.pi * np.outer(places, waves) / size) * np.sqrt((2 - (waves == 0)) / size)
    return basis.astype(np.float32)


def along_axes(matrices: list[np.ndarray], array: Array) -> jax.Array:
    """Apply one matrix to each of the last axes."""
    for axis, matrix in enumerate(matrices, -len(matrices)):
        if matrix.shape != (1, 1):
            array = (
                jnp.moveaxis(jnp.tensordot(matrix, array, (1, axis)), 0, axis)
                if axis < -1
                else array @ matrix.T
            )
    return jnp.asarray(array)


@dataclass(frozen=True)
class Crops:
    """The geometry of crops of one shape under windows of one shape."""

    shape: tuple[int, ...]
    window: tuple[int, ...]

    @property
    def inside(self) -> np.ndarray:
        """1 for each column of ``patches`` that is the window of an entry, and 0 for the rest."""
        ones = np.pad(np.ones(self.shape[1:], np.float32), [(0, k - 1) for k in self.window[1:]])
        return np.pad(np.trim_zeros(ones.ravel()), self.window[-1] - 1)

    def transform(self, crops: Array) -> jax.Array:
        """The cosine coefficients."""
        return along_axes([cosines(n).T for n in self.shape], crops)

    def patches(self, coefficients: Array) -> jax.Array:
        """The windows as the columns of a matrix, each flattened with its last axis first."""
        flat = along_axes(self._padding, coefficients).reshape(self.shape[0], -1)
        flat, length = jnp.pad(flat, [(0, 0), (self.window[-1] - 1,) * 2]), len(self.inside)
        taps = self.window[-1]
        rows = jnp.stack([flat[c, start : start + length + taps - 1] for c, start in self._rows])
        return jnp.concatenate([rows[:, k : k + length] for k in range(taps)])

    def fold(self, columns: jax.Array) -> jax.Array:
        """The adjoint of ``patches``, for columns that are zero where ``inside`` is.

        Those zeros let slices stand in for most of the padding that differentiation would use,
        which is ten times as slow.
        """
        taps, size = self.window[-1], math.prod(self._padded)
        columns = columns.reshape(taps, -1, columns.shape[-1])
        length = columns.shape[-1] - taps + 1
        rows = sum(columns[k, :, taps - 1 - k :][:, :length] for k in range(taps))
        rows = jax.lax.optimization_barrier(rows)
        flat: list[Array] = [np.zeros((), np.float32)] * self.shape[0]
        for row, (c, start) in zip(rows, self._rows, strict=True):
            flat[c] += jnp.pad(row, (start, size - start - length))
        padded = jnp.stack(flat).reshape(-1, *self._padded)
        return along_axes([matrix.T for matrix in self._padding], padded)

    def power(self, filters: Array) -> jax.Array:
        """Σ over filters of the mean squared response to each cosine, ignoring the edges."""
        filters = filters.reshape(-1, *self.window)
        filters = jnp.einsum("kc...,cd->kd...", filters, cosines(self.shape[0]))
        # Each tap's cosine and sine: their squares average over the frequency's mirror images.
        waves = []
        for n, k in zip(self.shape[1:], self.window[1:], strict=True):
            angles = np.pi * np.outer(np.arange(n), np.arange(k)) / n
            waves.append(np.concatenate([np.cos(angles), np.sin(angles)]).astype(np.float32))
        squares = (along_axes(waves, filters) ** 2).sum(0)
        squares = squares.reshape(self.shape[0], *(m for n in self.shape[1:] for m in (2, n)))
        return squares.sum(range(1, squares.ndim, 2))

    def step_power(self, lag: int) -> np.ndarray:
        """The same for steps of this length, averaged over the axes."""
        waves = [4 * np.sin(np.pi * lag * np.arange(n) / (2 * n)) ** 2 for n in self.shape[1:]]
        return np.array(sum(np.ix_(*waves)) / sum(n > 1 for n in self.shape[1:]), np.float32)

    @property
    def _padded(self) -> tuple[int, ...]:
        return tuple(n + k - 1 for n, k in zip(self.shape[1:], self.window[1:], strict=True))

    @property
    def _padding(self) -> list[np.ndarray]:
        pairs = zip(self.shape[1:], self.window[1:], strict=True)
        return [cosines(self.shape[0]), *(cosines(n, (k - 1) // 2, k // 2) for n, k in pairs)]

    @property
    def _rows(self) -> list[tuple[int, int]]:
        """The channel and the flat offset of each row of a window."""
        return [
            (c, int(np.ravel_multi_index((*place, 0), self._padded)))
            for c, *place in np.ndindex(self.window[:-1])
        ]
