"""Checks of examples and their weights, which never copy a whole array."""

import math
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import numpy as np

from gibbsprior.results.checks import numeric_array, real_array
from gibbsprior.results.precision import BLOCK_ENTRIES
from gibbsprior.results.threads import on_all_cores

T = TypeVar("T")

_BLOCK_ROWS = 4096
_BLOCKS_IN_FLIGHT = 16


def blocks(count: int, width: int) -> list[slice]:
    """Equal slices of ``count`` rows, each small enough for working arrays of this width."""
    pieces = math.ceil(count / max(min(_BLOCK_ROWS, BLOCK_ENTRIES // width), 1))
    return [slice(count * i // pieces, count * (i + 1) // pieces) for i in range(pieces)]


def map_blocks(function: Callable[[slice], T], count: int, width: int) -> Iterator[T]:
    """Apply a NumPy function to each block of rows on several cores, and yield in order."""
    parts = blocks(count, width)
    # Results wait in memory for their turn, so only some blocks are in flight. Wide blocks give
    # large results, and BLAS shares them among the cores by itself.
    size = _BLOCKS_IN_FLIGHT if width <= 512 else 1
    for start in range(0, len(parts), size):
        yield from on_all_cores(function, parts[start : start + size])


def flat_rows(examples: np.ndarray, index: slice | np.ndarray) -> np.ndarray:
    """Some of the examples as flat float64 rows."""
    return np.asarray(examples[index], float).reshape(-1, math.prod(examples.shape[1:]))


def check_examples(X: Any) -> np.ndarray:
    """Finite real examples of shape (n, *signal shape). A plain array is not copied or cast."""
    is_plain = isinstance(X, np.ndarray) and not np.ma.isMaskedArray(X) and X.dtype.kind in "biufc"
    examples = np.asarray(X) if is_plain else numeric_array("X", X)
    if examples.ndim < 2 or examples.size == 0:
        raise ValueError(
            f"X must hold examples along its first axis, with shape (n, *signal shape), but has "
            f"shape {examples.shape}. Pass X[None] for one signal, or X[:, None] for n numbers."
        )
    dim = math.prod(examples.shape[1:])
    for part in blocks(len(examples), dim):
        block = examples[part].reshape(-1, dim)
        bad = ~np.isfinite(block) | (block.imag != 0 if np.iscomplexobj(block) else False)
        if bad.any():
            row, column = np.argwhere(bad)[0]
            raise ValueError(
                f"X must be finite and real, but is {block[row, column]} at row "
                f"{part.start + row}, column {column}. Fill or remove missing values, and give "
                "complex signals as real and imaginary parts along a new axis."
            )
    return examples.real


def check_weights(weights: Any, count: int) -> np.ndarray | None:
    """One weight for each example, none negative and not all zero."""
    if weights is None:
        return None
    weights = real_array("weights", weights, 1)
    if len(weights) != count:
        raise ValueError(
            f"weights must have one entry for each of {count} examples, not {len(weights)}."
        )
    if weights.min() < 0 or weights.max() == 0:
        raise ValueError(
            "weights must be at least 0 and not all 0, but range from "
            f"{weights.min():g} to {weights.max():g}."
        )
    return weights / weights.max()


def check_center(center: Any, shape: tuple[int, ...]) -> np.ndarray | None:
    """The flat centre that was asked for, or None for "auto"."""
    dim = math.prod(shape)
    if isinstance(center, str):
        if center != "auto":
            raise ValueError(f"center must be 'auto', None or a signal, but got {center!r}.")
        return None
    center = real_array("center", 0.0 if center is None else center)
    if center.shape not in {(), shape, (dim,)}:
        raise ValueError(f"center must be one number or have shape {shape}, not {center.shape}.")
    return center.ravel() + np.zeros(dim)
