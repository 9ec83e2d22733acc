"""The caller's examples, and checks of them that never copy a whole array."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from gibbsprior.core.checks import finite_array, numeric_array, real_array
from gibbsprior.core.labels import align
from gibbsprior.core.space import SignalSpace
from gibbsprior.fitting.sample import Sample, map_blocks


@dataclass(frozen=True)
class Examples:
    """What the caller says about the signals."""

    sample: Sample
    space: SignalSpace
    center: np.ndarray | None  # Flat, or None to leave it to the family.


def check_examples(X: Any, weights: Any, center: Any, channel_axis: Any = None) -> Examples:
    """The arguments of ``fit`` that describe the signals. A plain array is not copied or cast."""
    X, axes = align("X", X, (), "X")
    values = _check_values(X)
    space = SignalSpace.of(values.shape[1:], channel_axis, np.iscomplexobj(values))
    space, weights = replace(space, axes=axes[1:]), align("weights", weights, axes[:1], "X")[0]
    center = align("center", center, space.axes, "X")[0]
    shares, kind = check_weights(weights, len(values)), complex if space.is_complex else float
    sample = Sample(lambda index: space.flatten(np.asarray(values[index], kind)), shares, space.dim)
    if space.is_complex and not isinstance(center, str | None):
        signal = finite_array("center", center)
        center = space.flatten(signal if signal.ndim else np.full(space.shape, signal))
    return Examples(sample, space, check_center(center, space.real_shape))


def _check_values(X: Any) -> np.ndarray:
    is_plain = isinstance(X, np.ndarray) and not np.ma.isMaskedArray(X) and X.dtype.kind in "biufc"
    examples = np.asarray(X) if is_plain else numeric_array("X", X)
    if examples.ndim < 2 or examples.size == 0:
        raise ValueError(
            f"X must hold examples along its first axis, with shape (n, *signal shape), but has "
            f"shape {examples.shape}. Pass X[None] for one signal, or X[:, None] for n numbers."
        )
    dim = math.prod(examples.shape[1:])

    def first_fault(part: slice) -> int:
        bad = ~np.isfinite(examples[part])
        return part.start * dim + int(bad.argmax()) if bad.any() else examples.size

    row, column = divmod(min(map_blocks(first_fault, len(examples), dim)), dim)
    if row < len(examples):
        raise ValueError(
            f"X must be finite or NaN, but is {examples[row].flat[column]} at row {row}, column "
            f"{column}."
        )
    return examples if np.iscomplexobj(examples) and examples.imag.any() else examples.real


def check_weights(weights: Any, count: int) -> np.ndarray:
    """Each example's share of the weights, which are at least 0 and not all 0."""
    if weights is None:
        return np.full(count, 1 / count)
    weights = real_array("weights", weights, 1)
    if len(weights) != count:
        raise ValueError(
            f"weights must have one entry for each of {count} examples, not {len(weights)}."
        )
    if weights.min() < 0 or weights.max() == 0:
        raise ValueError(
            "weights must be at least 0 and not all zero, but range from "
            f"{weights.min():g} to {weights.max():g}."
        )
    weights = weights / weights.max()
    return weights / weights.sum()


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
