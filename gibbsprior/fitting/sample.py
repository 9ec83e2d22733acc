"""Weighted examples, read in blocks that bound the memory."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np
from jaxtyping import Float

from gibbsprior.core.precision import BLOCK_ENTRIES
from gibbsprior.core.threads import on_all_cores

T = TypeVar("T")

_BLOCK_ROWS = 4096
_BLOCKS_IN_FLIGHT = 16


def blocks(count: int, width: int) -> list[slice]:
    """Equal slices of ``count`` rows, each small enough for working arrays of this width."""
    pieces = math.ceil(count / max(min(_BLOCK_ROWS, BLOCK_ENTRIES // width), 1))
    return [slice(count * i // pieces, count * (i + 1) // pieces) for i in range(pieces)]


def map_blocks(function: Callable[[slice], T], count: int, width: int) -> Iterator[T]:
    """Apply a NumPy function to each block of rows on several cores, and yield in order."""
    # Results wait in memory for their turn, so only some blocks are in flight. Wide blocks give
    # large results, and BLAS shares them among the cores by itself.
    parts, size = blocks(count, width), _BLOCKS_IN_FLIGHT if width <= 512 else 1
    for start in range(0, len(parts), size):
        yield from on_all_cores(function, parts[start : start + size])


@dataclass(frozen=True)
class Sample:
    """Weighted examples, which may be made only as they are read."""

    read: Callable[[Any], Float[np.ndarray, "rows dim"]]  # From a slice or an array of indices.
    shares: Float[np.ndarray, " n"]  # The weights, which sum to 1.
    dim: int
    is_held: bool = False  # Whether all of them are in memory.

    @staticmethod
    def held(rows: Float[np.ndarray, "n dim"], shares: np.ndarray) -> Sample:
        """Float64 rows in memory."""
        return Sample(rows.__getitem__, shares, rows.shape[1], True)

    def __len__(self) -> int:
        return len(self.shares)

    @property
    def rows(self) -> Float[np.ndarray, "n dim"]:
        """All the examples."""
        return self.read(slice(0, len(self)))

    @property
    def quick_dtype(self) -> type:
        """The precision of large products. Whitened examples need few digits."""
        return np.float32 if len(self) * self.dim > 2**15 else np.float64

    def take(self, index: slice | np.ndarray) -> Sample:
        """Some of the examples, in memory."""
        return Sample.held(self.read(index), self.shares[index] / self.shares[index].sum())

    def some(self, index: np.ndarray) -> Sample:
        """Some of the examples, which are still read only as they are needed."""
        shares = self.shares[index]
        return Sample(lambda part: self.read(index[part]), shares / shares.sum(), self.dim)

    def mapped(self, function: Callable[[np.ndarray], np.ndarray], dim: int) -> Sample:
        """The examples after a map of their rows, which runs each time that they are read."""
        return Sample(lambda index: function(self.read(index)), self.shares, dim)

    def sweep(self, function: Callable[[np.ndarray, np.ndarray], T]) -> Iterator[T]:
        """``function(rows, shares)`` of each block, in order."""
        return map_blocks(lambda i: function(self.read(i), self.shares[i]), len(self), self.dim)

    def total(self, function: Callable[[np.ndarray, np.ndarray], np.ndarray]) -> np.ndarray:
        """The sum of ``function(rows, shares)`` over the blocks."""
        return functools.reduce(np.add, self.sweep(function))

    def measure(self, function: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
        """A NumPy function of rows, for every example."""
        return np.concatenate(list(self.sweep(lambda rows, _: function(rows))))

    def measure_in_turn(self, function: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
        """``measure`` for a function that may call JAX, which has threads of its own."""
        return np.concatenate([function(self.read(part)) for part in blocks(len(self), self.dim)])
