"""Passes over examples on the host, in blocks that bound the memory."""

import functools
import math
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import jax
import numpy as np
from jax.experimental.multihost_utils import process_allgather

from gibbsprior.core.devices import mesh
from gibbsprior.core.precision import BLOCK_ENTRIES
from gibbsprior.core.threads import on_all_cores

T = TypeVar("T")

SMALL_ENTRIES = 2**18
"""Examples with fewer numbers than this are fitted on the host before devices could compile."""

_BLOCK_ROWS = 4096
_BLOCKS_IN_FLIGHT = 16


def blocks(count: int, width: int) -> list[slice]:
    """Equal slices of ``count`` rows, each small enough for working arrays of this width."""
    pieces = math.ceil(count / max(min(_BLOCK_ROWS, BLOCK_ENTRIES // width), 1))
    return [slice(count * i // pieces, count * (i + 1) // pieces) for i in range(pieces)]


def is_small(count: int, width: int) -> bool:
    """Whether these rows are too few to be worth sharing among devices or processes."""
    return count * width < SMALL_ENTRIES


def map_blocks(function: Callable[[slice], T], parts: list[slice], width: int) -> Iterator[T]:
    """Apply a NumPy function to each block of rows on several cores, and yield in order."""
    # Results wait in memory for their turn, so only some blocks are in flight. Wide blocks give
    # large results, and BLAS shares them among the cores by itself.
    size = _BLOCKS_IN_FLIGHT if width <= 512 else 1
    for start in range(0, len(parts), size):
        yield from on_all_cores(function, parts[start : start + size])


def reduce_blocks(
    function: Callable[[slice], Any], count: int, width: int, combine: Callable[..., Any] = np.add
) -> Any:
    """Combine the array that a NumPy function gives for each block. Each process reads its own."""
    parts, processes = blocks(count, width), jax.process_count()
    is_shared = mesh().is_multi_process and len(parts) >= processes and not is_small(count, width)
    if is_shared:
        start, stop = (len(parts) * (jax.process_index() + i) // processes for i in (0, 1))
        parts = parts[start:stop]
    result = functools.reduce(combine, map_blocks(function, parts, width))
    return functools.reduce(combine, process_allgather(np.asarray(result))) if is_shared else result


def flat_rows(examples: np.ndarray, index: slice | np.ndarray) -> np.ndarray:
    """Some of the examples as flat float64 rows."""
    return np.asarray(examples[index], float).reshape(-1, math.prod(examples.shape[1:]))
