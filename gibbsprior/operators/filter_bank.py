"""Banks of small convolutions, completed by the mean."""

import math
from collections.abc import Iterator, Sequence
from functools import reduce
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from gibbsprior.core.precision import Array
from gibbsprior.core.space import SignalSpace
from gibbsprior.operators.base import Operator, as_stored, with_absolute_arrays


def patches(signal: Array, window: tuple[int, ...], mode: str, dilation: int = 1) -> Array:
    """The patch around each entry, as the columns of a matrix; ``mode`` extends the signal.

    The window slides along the last axes. A patch holds all of any axes before those, which vary
    slowest down a column.
    """
    lead, grid = signal.shape[: -len(window)], signal.shape[-len(window) :]
    padded = jnp.pad(signal, [(0, 0)] * len(lead) + margins(window, dilation), mode)
    shifts = [shifted(padded, dilation * np.array(tap), grid) for tap in np.ndindex(window)]
    return jnp.stack(shifts, axis=len(lead)).reshape(-1, math.prod(grid))


def margins(window: tuple[int, ...], dilation: int) -> list[tuple[int, int]]:
    """How far a window reaches before and after its middle, along each axis."""
    return [(dilation * ((size - 1) // 2), dilation * (size // 2)) for size in window]


def shifted(array: Array, start: Any, grid: tuple[int, ...]) -> Array:
    """The part of this shape that begins at ``start``, along the last axes."""
    box: Any = ..., *(slice(first, first + n) for first, n in zip(start, grid, strict=True))
    return array[box]


def cut(values: Array, shapes: Sequence[tuple[int, ...]]) -> list[Array]:
    """A flat vector as consecutive arrays of these shapes."""
    ends = np.cumsum([0, *map(math.prod, shapes)])
    return [values[a:b].reshape(shape) for a, b, shape in zip(ends, ends[1:], shapes, strict=False)]


class FilterBank(Operator):
    """x ↦ (the correlation of x with each filter, then mean_weight·mean x), with mirrored edges.

    Attributes:
        filters: Of shape (size, groups, *window). The rows follow that order.
    """

    filters: Array
    mean_weight: Array
    input_shape: tuple[int, ...] = eqx.field(static=True)

    @property
    def blocks(self) -> tuple[tuple[int, int], ...]:
        """The rows as (size, count) blocks: each group of filters at each pixel, then the mean."""
        size, groups = self.filters.shape[:2]
        return (size, groups * math.prod(self.input_shape)), (1, 1)

    @property
    def output_shape(self) -> tuple[int, ...]:
        return (math.prod(self.blocks[0]) + 1,)

    def apply(self, x: Array) -> Array:
        columns = patches(x.reshape(self.input_shape), self.filters.shape[2:], "symmetric")
        responses = self.filters.reshape(-1, len(columns)) @ columns
        return jnp.append(responses.ravel(), self.mean_weight * x.mean())

    def absolute(self) -> Operator:
        return with_absolute_arrays(self)

    def scaled(self, factor: Any) -> Operator:
        mean_weight = as_stored(factor * self.mean_weight)
        return FilterBank(factor * self.filters, mean_weight, self.input_shape)


class FilterBanks(Operator):
    """x ↦ (the responses to each bank in turn, then mean_weight·the mean of each plane).

    Filters span the planes of ``space``, and the edges are mirrored.

    Attributes:
        filters: For each bank, of shape (size, groups, planes, *window).
        dilations: For each bank, the distance between its taps.
    """

    filters: tuple[Array, ...]
    mean_weight: Array
    dilations: tuple[int, ...] = eqx.field(static=True)
    space: SignalSpace = eqx.field(static=True)

    @property
    def input_shape(self) -> tuple[int, ...]:
        return self.space.real_shape

    @property
    def blocks(self) -> tuple[tuple[int, int, int], ...]:
        """The rows, as arrays of shape (size, groups, places): each bank's, then the means."""
        places = math.prod(self.space.grid)
        banks = [(bank.shape[0], bank.shape[1], places) for bank in self.filters]
        return *banks, (1, 1, self.space.plane_count)

    @property
    def output_shape(self) -> tuple[int, ...]:
        return (sum(map(math.prod, self.blocks)),)

    @property
    def largest_tap(self) -> Array:
        """The unit in which any filters fit into float32."""
        return reduce(jnp.maximum, [jnp.abs(bank).max() for bank in self.filters])

    @property
    def is_blind(self) -> Array:
        """Whether the filters ignore a constant in any plane."""
        sums = [abs(bank.reshape(*bank.shape[:3], -1).sum(axis=-1)).max() for bank in self.filters]
        return reduce(jnp.maximum, sums) <= 1e-12 * self.largest_tap

    def levelled(self, planes: Array) -> Array:
        """The planes less what the filters ignore, which would only use up their digits."""
        return planes - self.is_blind * planes.mean(tuple(range(1, planes.ndim)), keepdims=True)

    def responses(self, x: Array) -> list[Array]:
        """The image of x, cut into ``blocks``."""
        planes = self.space.planes(x)
        return [*self._filtered(self.filters, planes), self._means(planes)]

    def single_responses(self, x: Array) -> tuple[list[Array], Array]:
        """``responses`` in float32, which is several times as quick, and the unit of those."""
        planes = self.space.planes(x)
        local, means = self.levelled(planes) * self.largest_tap, self._means(planes)
        unit = jnp.maximum(jnp.abs(local).max(), 1e-15 * jnp.abs(means).max())
        unit = jnp.where(unit > 0, unit, 1)
        filters = [(bank / self.largest_tap).astype(np.float32) for bank in self.filters]
        parts = self._filtered(filters, (local / unit).astype(np.float32))
        return [*parts, (means / unit).astype(np.float32)], unit

    def _filtered(self, filters: Sequence[Array], planes: Array) -> Iterator[Array]:
        for bank, dilation in zip(filters, self.dilations, strict=True):
            columns = patches(planes, bank.shape[3:], "symmetric", dilation)
            yield (bank.reshape(-1, len(columns)) @ columns).reshape(*bank.shape[:2], -1)

    def _means(self, planes: Array) -> Array:
        return self.mean_weight * planes.reshape(1, 1, len(planes), -1).mean(axis=-1)

    def apply(self, x: Array) -> Array:
        return jnp.concatenate([part.ravel() for part in self.responses(x)])

    def absolute(self) -> Operator:
        return with_absolute_arrays(self)

    def scaled(self, factor: Any) -> Operator:
        return jax.tree.map(lambda leaf: as_stored(factor * leaf), self)
