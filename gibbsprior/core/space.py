"""The space that signals live in. Everything inside the library works on their flat vectors."""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from gibbsprior.core.checks import finite_array, integer, real_array, shape_tuple
from gibbsprior.core.labels import Axes, Axis, align
from gibbsprior.core.precision import AnyArray


@dataclass(frozen=True)
class SignalSpace:
    """Arrays of one shape, flattened by rows: if complex, the real parts and then the imaginary.

    A *plane* is one real array over the spatial axes: a channel, or a part of a complex channel.

    Attributes:
        shape: The shape of a signal, with its channel axis.
        channel_axis: The axis that is not space, counted from 0, or None.
        is_complex: Whether the entries are complex.
        axes: The name and labels of each axis of a signal, if any are known. Spaces are equal
            whatever these are, so that other labels compile nothing new.
    """

    shape: tuple[int, ...]
    channel_axis: int | None = None
    is_complex: bool = False
    axes: Axes = field(default=(), compare=False, repr=False)

    @staticmethod
    def of(shape: Any, channel_axis: Any = None, is_complex: Any = False) -> SignalSpace:
        """The space that a user's arguments describe."""
        shape = shape_tuple("shape", shape)
        if not isinstance(is_complex, bool | np.bool_):
            raise TypeError(f"complex must be True or False, but got {is_complex!r}.")
        if channel_axis is not None:
            rank = len(shape)
            if rank < 2 or integer("channel_axis", channel_axis, -rank) >= rank:
                raise ValueError(
                    f"channel_axis={channel_axis} must be one axis of the shape {shape}, beside at "
                    "least one spatial axis. Give the shape with its channels, such as (64, 64, 3)."
                )
            channel_axis = int(channel_axis) % rank
        return SignalSpace(shape, channel_axis, bool(is_complex))

    @property
    def dim(self) -> int:
        """The number of real unknowns."""
        return math.prod(self.real_shape)

    @property
    def real_shape(self) -> tuple[int, ...]:
        """The shape of a flat vector as a real array, led by two parts if it is complex."""
        return (2,) * self.is_complex + self.shape

    @property
    def spatial_axes(self) -> tuple[int, ...]:
        """The axes of a signal along which entries have neighbours."""
        return tuple(axis for axis in range(len(self.shape)) if axis != self.channel_axis)

    @property
    def grid(self) -> tuple[int, ...]:
        """The shape of one plane."""
        return tuple(self.shape[axis] for axis in self.spatial_axes)

    @property
    def channels(self) -> int:
        """The number of channels."""
        return 1 if self.channel_axis is None else self.shape[self.channel_axis]

    @property
    def plane_count(self) -> int:
        """The number of planes."""
        return self.channels * (1 + self.is_complex)

    @property
    def unplaced_axes(self) -> Axes:
        """The axes without the labels of places, for a prior that is the same everywhere."""
        return tuple(a if i == self.channel_axis else Axis(a.name) for i, a in enumerate(self.axes))

    def with_grid(self, grid: tuple[int, ...]) -> SignalSpace:
        """The same channels over other spatial axes. Channels that were last stay last."""
        if self.channel_axis is None:
            return SignalSpace(grid, None, self.is_complex)
        is_last = self.channel_axis == len(self.grid)
        axis = len(grid) if is_last else min(self.channel_axis, len(grid))
        return SignalSpace((*grid[:axis], self.channels, *grid[axis:]), axis, self.is_complex)

    def aligned(self, name: str, signals: Any) -> Any:
        """A user's signals in this space's order, if they have labels."""
        return align(name, signals, self.axes, "the prior")[0]

    def read(self, name: str, signals: Any) -> np.ndarray:
        """A user's signals as finite flat vectors."""
        signals = self.aligned(name, signals)
        return self.flatten((finite_array if self.is_complex else real_array)(name, signals))

    def flatten(self, signals: AnyArray) -> AnyArray:
        """Signals as flat vectors, refusing any other shape."""
        shape, rank = signals.shape, len(self.shape)
        if shape[-rank:] != self.shape:
            raise ValueError(
                f"This prior describes signals of shape {self.shape}, but got shape {shape}."
            )
        flat = signals.reshape(*shape[:-rank], math.prod(self.shape))
        if not self.is_complex:
            return flat
        return flat.__array_namespace__().concat([flat.real, flat.imag], axis=-1)

    def unflatten(self, vectors: AnyArray) -> AnyArray:
        """Flat vectors along the last axis, as signals."""
        if not self.is_complex:
            return vectors.reshape(vectors.shape[:-1] + self.shape)
        real, imaginary = self.parts(vectors)
        return real + 1j * imaginary

    def parts(self, vectors: AnyArray) -> AnyArray:
        """Flat vectors as real signals, led by an axis of their one or two parts."""
        split = vectors.reshape(*vectors.shape[:-1], 1 + self.is_complex, *self.shape)
        return split.__array_namespace__().moveaxis(split, vectors.ndim - 1, 0)

    def planes(self, vectors: AnyArray) -> AnyArray:
        """Flat vectors with shape (..., plane_count, *grid). Real parts precede imaginary ones."""
        batch, (before, after) = vectors.shape[:-1], self._around_channels
        split = vectors.reshape(*batch, 1 + self.is_complex, before, self.channels, after)
        return split.swapaxes(-3, -2).reshape(*batch, self.plane_count, *self.grid)

    def from_planes(self, planes: AnyArray) -> AnyArray:
        """The inverse of ``planes``."""
        batch, (before, after) = planes.shape[: -len(self.grid) - 1], self._around_channels
        split = planes.reshape(*batch, 1 + self.is_complex, self.channels, before, after)
        return split.swapaxes(-3, -2).reshape(*batch, self.dim)

    @property
    def _around_channels(self) -> tuple[int, int]:
        axis = self.channel_axis or 0
        return math.prod(self.grid[:axis]), math.prod(self.grid[axis:])
