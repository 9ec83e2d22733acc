"""The user's y, as a stack of flat real vectors with their missing entries marked."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from gibbsprior.core.checks import numeric_array, require_finite
from gibbsprior.core.precision import AnyArray
from gibbsprior.operators.base import Operator


@dataclass(frozen=True)
class Measurements:
    """Measurements in the operator's real, flat layout.

    Attributes:
        values: Of shape (stack, count), with NaN where missing.
        shape: The shape of one measurement; complex ones have a leading axis of two parts.
        is_stack: Whether the user gave a stack.
        parts: 2 for complex measurements, else 1.
    """

    values: np.ndarray
    shape: tuple[int, ...]
    is_stack: bool
    parts: int

    @property
    def observed(self) -> np.ndarray:
        """False where a value is missing."""
        return ~np.isnan(self.values)

    @property
    def missing(self) -> int:
        """How many measurements are missing; a complex one counts once."""
        return int((~self.observed).sum()) // self.parts

    def unstack(self, array: AnyArray, axis: int = 0) -> AnyArray:
        """Drop the stack's axis if the user gave no stack."""
        return array if self.is_stack else array.squeeze(axis)

    def groups(self) -> list[np.ndarray]:
        """The rows of the stack, grouped by which entries they miss."""
        if self.missing == 0:
            return [np.arange(len(self.values))]
        rows: dict[bytes, list[int]] = {}
        for row, pattern in enumerate(self.observed):
            rows.setdefault(pattern.tobytes(), []).append(row)
        return [np.array(group) for group in rows.values()]


def layouts(operator: Operator, signal_shape: tuple[int, ...]) -> list[tuple[int, ...]]:
    """The shapes in which one measurement may be given."""
    flat = (math.prod(operator.output_shape),)
    is_like_signal = operator.output_shape == flat == (math.prod(signal_shape),)
    return list(dict.fromkeys([operator.output_shape, flat, *[signal_shape] * is_like_signal]))


def read_measurements(y: Any, operator: Operator, signal_shape: tuple[int, ...]) -> Measurements:
    """Check y against the operator."""
    values, shapes = np.atleast_1d(numeric_array("y", y)), layouts(operator, signal_shape)
    is_stack = values.shape not in shapes
    if is_stack and (values.shape[1:] not in shapes or len(values) == 0):
        raise ValueError(
            f"y has shape {values.shape}, but A gives measurements of shape "
            f"{' or '.join(map(str, shapes))}. Pass one of those, or a stack of them along the "
            f"first axis.{operator.layout_advice(values.shape)}"
        )
    if np.iscomplexobj(values) and not operator.is_complex:
        raise TypeError(
            "y is complex, but A is real. Pass y.real, a complex A, or a prior with complex=True."
        )
    missing = np.isnan(values)
    require_finite("y, where it is not missing (NaN),", np.where(missing, 0, values))
    shape = values.shape[1:] if is_stack else values.shape
    parts = [values.real, values.imag] if operator.is_complex else [values]
    flat = [np.where(missing, np.nan, part).reshape(-1, math.prod(shape)) for part in parts]
    return Measurements(np.hstack(flat), (2,) * operator.is_complex + shape, is_stack, len(parts))


def as_given(values: np.ndarray, operator: Operator) -> np.ndarray:
    """Flat real rows as a stack of the operator's outputs, which may be complex."""
    if operator.is_complex:
        real, imaginary = np.split(values, 2, axis=1)
        values = real + 1j * imaginary
    return values.reshape(-1, *operator.output_shape)
