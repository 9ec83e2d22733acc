"""Maps that keep part of a signal, or of its spectrum."""

import math
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from gibbsprior.core.checks import one_of, real_array, shape_tuple
from gibbsprior.core.precision import Array
from gibbsprior.core.space import SignalSpace
from gibbsprior.operators.base import Operator
from gibbsprior.operators.convolution import at_opposite_frequencies


def boolean_mask(mask: Any) -> np.ndarray:
    """A user's mask, which keeps something."""
    array = real_array("mask", mask)
    if not array.ndim or not np.isin(array, (0, 1)).all():
        raise ValueError(
            "mask must be an array of the signal's shape that holds only True and False, but got "
            f"shape {array.shape} with values from {array.min():g} to {array.max():g}."
        )
    if not array.any():
        raise ValueError("mask must keep at least one entry, but is False everywhere.")
    return array > 0


def places_of(kept: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """Where each entry of a signal stands among the kept ones, or their count if it is not kept."""
    places = np.full(shape, len(kept), np.int32)
    places.flat[kept] = np.arange(len(kept))
    return places


def spread(values: Array, places: Array) -> Array:
    """Kept values along the last axis at their ``places``, with zeros between."""
    # A gather, since XLA's scatter is several times slower.
    return jnp.pad(values, [(0, 0)] * (values.ndim - 1) + [(0, 1)])[..., places]


class Mask(Operator):
    """x ↦ x[mask], as in inpainting.

    Args:
        mask: Booleans of the signal's shape.

    Example:
        >>> gp.operators.Mask([True, False, True])([1, 2, 3])
        array([1., 3.])
    """

    kept: Array
    places: Array

    def __init__(self, mask: Any) -> None:
        mask = boolean_mask(mask)
        self.kept = np.flatnonzero(mask).astype(np.int32)
        self.places = places_of(self.kept, mask.shape)

    @property
    def input_shape(self) -> tuple[int, ...]:
        return self.places.shape

    @property
    def output_shape(self) -> tuple[int, ...]:
        return self.kept.shape

    def apply(self, x: Array) -> Array:
        return jnp.asarray(x)[self.kept]

    def adjoint(self, y: Array) -> Array:
        return spread(y, self.places.ravel())

    def gram_spectrum(self) -> np.ndarray | None:
        return np.asarray(1.0) if self.kept.size == self.places.size else None

    def absolute(self) -> Operator:
        return self


class SubsampledFourier(Operator):
    """x ↦ ``fftn(x, norm="ortho")[mask]``: complex measurements, as in MRI or interferometry.

    MRI's convention, ``fftshift(fftn(ifftshift(x)))``, is ``centered=True, origin="center"``.

    Args:
        mask: Booleans of the signal's shape, on the grid of ``fftn``.
        centered: The mask is on the grid of ``fftshift(fftn(x))``, with frequency 0 in the middle.
        origin: Where phases are measured from: the signal's first entry, ``"corner"``, or its entry
            ``shape // 2``, ``"center"``. The wrong one rolls the result by half its size.
        channel_axis: The axis of the mask that holds channels, which is not transformed.

    Example:
        >>> gp.operators.SubsampledFourier([True, False, False, False])(np.ones(4))
        array([2.+0.j])
    """

    halves: Array  # Where each measurement, or its conjugate, stands in the output of rfftn.
    signs: Array  # −1 where it is the conjugate.
    places: Array
    origin: str = eqx.field(static=True)
    channel_axis: int | None = eqx.field(static=True)

    is_complex = True

    def __init__(
        self,
        mask: Any,
        *,
        centered: bool = False,
        origin: str = "corner",
        channel_axis: int | None = None,
    ) -> None:
        mask = boolean_mask(mask)
        space = SignalSpace.of(mask.shape, channel_axis)
        self.origin = one_of("origin", origin, ("corner", "center"))
        self.channel_axis, axes = space.channel_axis, space.spatial_axes
        grid = np.arange(mask.size).reshape(mask.shape)
        kept = (np.fft.fftshift(grid, axes) if centered else grid)[mask]
        half_shape = space.with_grid((*space.grid[:-1], space.grid[-1] // 2 + 1)).shape
        is_stored = np.unravel_index(kept, mask.shape)[axes[-1]] < half_shape[axes[-1]]
        stored = np.where(is_stored, kept, at_opposite_frequencies(grid, axes).flat[kept])
        halves = np.ravel_multi_index(np.unravel_index(stored, mask.shape), half_shape)
        self.halves = np.asarray(halves, np.int32)
        self.signs = np.where(is_stored, 1.0, -1.0)
        places = places_of(kept, mask.shape)
        self.places = np.stack([places, at_opposite_frequencies(places, axes)])

    @property
    def input_shape(self) -> tuple[int, ...]:
        return self.places.shape[1:]

    @property
    def output_shape(self) -> tuple[int, ...]:
        return self.halves.shape

    def apply(self, x: Array) -> Array:
        axes = SignalSpace(self.input_shape, self.channel_axis).spatial_axes
        signal = x.reshape(self.input_shape)
        signal = jnp.fft.ifftshift(signal, axes) if self.origin == "center" else signal
        values = jnp.fft.rfftn(signal, axes=axes, norm="ortho").ravel()[self.halves]
        return jnp.concatenate([values.real, self.signs * values.imag])

    def adjoint(self, y: Array) -> Array:
        space, (real, imaginary) = (
            SignalSpace(self.input_shape, self.channel_axis),
            y.reshape(2, -1),
        )
        grid, axes = space.grid, space.spatial_axes
        places = jax.lax.slice_in_dim(self.places, 0, grid[-1] // 2 + 1, axis=1 + axes[-1])
        here, opposite = spread(real + 1j * imaginary, places)
        signal = jnp.fft.irfftn((here + opposite.conj()) / 2, grid, axes, norm="ortho")
        return (jnp.fft.fftshift(signal, axes) if self.origin == "center" else signal).ravel()

    def gram_spectrum(self) -> np.ndarray | None:
        spectrum = (np.asarray(self.places) < len(self.halves)).mean(axis=0)
        differs = self.channel_axis is not None and np.ptp(spectrum, self.channel_axis).any()
        return None if differs else spectrum


class Downsampling(Operator):
    """A signal at a lower resolution.

    Args:
        factor: The side of a block: one whole number, or one for each spatial axis.
        shape: The shape of the signal, which the blocks must tile.
        method: ``"mean"`` averages each block; ``"first"`` keeps its first entry.
        channel_axis: The axis of ``shape`` that holds channels, which are all kept.

    Example:
        >>> gp.operators.Downsampling(2, 4)([1, 3, 5, 7])
        array([2., 6.])
    """

    factors: tuple[int, ...] = eqx.field(static=True)
    input_shape: tuple[int, ...] = eqx.field(static=True)
    method: str = eqx.field(static=True)

    def __init__(
        self, factor: Any, shape: Any, method: str = "mean", *, channel_axis: int | None = None
    ) -> None:
        space = SignalSpace.of(shape, channel_axis)
        factors = shape_tuple("factor", factor) * (1 if np.ndim(factor) else len(space.grid))
        self.input_shape, self.method = space.shape, one_of("method", method, ("mean", "first"))
        if len(factors) != len(space.grid) or np.mod(space.grid, factors).any():
            raise ValueError(
                f"factor must divide each length of shape {space.grid}, but is {factor}. Crop the "
                "signal, give one factor for each spatial axis, or name the channel_axis."
            )
        by_axis = dict(zip(space.spatial_axes, factors, strict=True))
        self.factors = tuple(by_axis.get(axis, 1) for axis in range(len(space.shape)))

    @property
    def output_shape(self) -> tuple[int, ...]:
        return tuple(n // k for n, k in zip(self.input_shape, self.factors, strict=True))

    def apply(self, x: Array) -> Array:
        sides = [n for pair in zip(self.output_shape, self.factors, strict=True) for n in pair]
        blocks = x.reshape(sides)
        if self.method == "first":
            return blocks[(slice(None), 0) * len(self.factors)].ravel()
        return blocks.sum(tuple(range(1, len(sides), 2))).ravel() / math.prod(self.factors)

    def absolute(self) -> Operator:
        return self
