"""Differences between neighbouring entries, completed by the mean."""

import itertools
import math
from dataclasses import replace
from typing import Any

import equinox as eqx
import jax.numpy as jnp
import numpy as np

from gibbsprior.core.precision import Array
from gibbsprior.operators.base import Operator, Rows, as_stored, with_absolute_arrays

Window = tuple[slice, ...]


class Differences(Operator):
    """x ↦ weight·(the forward differences along each axis, then mean_weight·mean x).

    Nothing wraps around the edges and no row is zero. The mean removes the null space.

    Attributes:
        by_pixel: Order the rows so that ``blocks`` groups the differences that start at one pixel.
        sign: −1 for differences; +1 for the sums that make up ``absolute``.
    """

    weight: Array
    mean_weight: Array
    input_shape: tuple[int, ...] = eqx.field(static=True)
    by_pixel: bool = eqx.field(static=True, default=False)
    sign: int = eqx.field(static=True, default=-1)

    def _regions(self) -> list[tuple[Window, tuple[int, ...]]]:
        """Boxes of pixels, each with the axes along which it is differenced."""
        rank = len(self.input_shape)
        long_axes = [axis for axis, n in enumerate(self.input_shape) if n > 1]
        # A pixel on a far edge has fewer differences, so each edge is a box of its own.
        sizes, rest = (range(rank, 0, -1), slice(-1, None)) if self.by_pixel else ([1], slice(None))
        return [
            (tuple(slice(-1) if axis in axes else rest for axis in range(rank)), axes)
            for size in sizes
            for axes in itertools.combinations(long_axes, size)
        ]

    @property
    def blocks(self) -> tuple[tuple[int, int], ...]:
        """The rows as (size, count) blocks of groups, with the single rows last."""
        pixels = np.broadcast_to(0, self.input_shape)
        blocks = [(len(axes), pixels[box].size) for box, axes in self._regions()]
        singles = sum(count for size, count in blocks if size == 1) + 1
        return (*(block for block in blocks if block[0] > 1), (1, singles))

    @property
    def output_shape(self) -> tuple[int, ...]:
        return (sum(size * count for size, count in self.blocks),)

    def _pairs(self) -> list[tuple[Any, Any]]:
        """The indices of the two ends of each box of differences, in the order of the rows."""
        return [
            ((..., *box[:axis], slice(1, None), *box[axis + 1 :]), (..., *box))
            for box, axes in self._regions()
            for axis in axes
        ]

    def apply_rows(self, x: Rows) -> Rows:
        batch = x.shape[:-1]
        signal = x.reshape(batch + self.input_shape)
        parts = [signal[ahead] + self.sign * signal[here] for ahead, here in self._pairs()]
        parts.append(self.mean_weight * x.mean(axis=-1))
        flat = [
            (self.weight * part).reshape(*batch, math.prod(part.shape[len(batch) :]))
            for part in parts
        ]
        return flat[0].__array_namespace__().concat(flat, axis=-1)

    apply = apply_rows

    def adjoint_rows(self, y: np.ndarray) -> np.ndarray:
        signal, start = np.zeros(y.shape[:-1] + self.input_shape), 0
        for ahead, here in self._pairs():
            shape = signal[here].shape
            end = start + math.prod(shape[y.ndim - 1 :])
            signal[ahead] += y[..., start:end].reshape(shape)
            signal[here] += self.sign * y[..., start:end].reshape(shape)
            start = end
        flat = signal.reshape(*y.shape[:-1], self.shape[1])
        return (flat + y[..., -1:] * self.mean_weight / self.shape[1]) * self.weight

    def bonds(self, values: Array) -> list[tuple[int, Array]]:
        """For each axis, its stride, and a flat signal with each row's value at its start."""
        shape, start, fields = self.input_shape, 0, dict[int, Any]()
        for box, axes in self._regions():
            spans = [range(n)[part] for n, part in zip(shape, box, strict=True)]
            sides = [(span.start, n - span.stop) for n, span in zip(shape, spans, strict=True)]
            for axis in axes:
                part = values[start : (start := start + math.prod(map(len, spans)))]
                fields[axis] = fields.get(axis, 0) + jnp.pad(part.reshape(*map(len, spans)), sides)
        return [(math.prod(shape[axis + 1 :]), field.ravel()) for axis, field in fields.items()]

    def inverse(self) -> Operator | None:
        is_chain = max(self.input_shape) == math.prod(self.input_shape)
        return _RunningSum(self) if is_chain and self.sign < 0 else None

    def log_abs_det(self) -> Array:
        xp = self.weight.__array_namespace__()
        return self.shape[1] * xp.log(abs(self.weight)) + xp.log(self.mean_weight)

    def absolute(self) -> Operator:
        return replace(with_absolute_arrays(self), sign=1)

    def scaled(self, factor: Any) -> Operator:
        return replace(self, weight=as_stored(factor * self.weight))


class _RunningSum(Operator):
    """The inverse of the differences along a chain."""

    differences: Differences

    @property
    def input_shape(self) -> tuple[int, ...]:
        return self.differences.output_shape

    @property
    def output_shape(self) -> tuple[int, ...]:
        return self.differences.input_shape

    def apply_rows(self, x: Rows) -> Rows:
        steps, mean = x[..., :-1], x[..., -1:] / self.differences.mean_weight
        path = x.__array_namespace__().concat([0 * mean, steps], axis=-1).cumsum(axis=-1)
        return (path - path.mean(axis=-1, keepdims=True) + mean) / self.differences.weight

    apply = apply_rows

    def adjoint_rows(self, y: np.ndarray) -> np.ndarray:
        steps = (y.mean(axis=-1, keepdims=True) - y).cumsum(axis=-1)
        steps[..., -1] = y.sum(axis=-1) / self.differences.mean_weight
        return steps / self.differences.weight

    def inverse(self) -> Operator:
        return self.differences

    def log_abs_det(self) -> Array:
        return -self.differences.log_abs_det()
