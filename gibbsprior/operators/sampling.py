"""Maps that keep part of a signal, or of its spectrum."""

import math
from typing import Any

import equinox as eqx
import jax.numpy as jnp
import numpy as np

from gibbsprior.core.checks import one_of, real_array, shape_tuple
from gibbsprior.core.precision import Array
from gibbsprior.operators.base import Operator
from gibbsprior.operators.convolution import at_opposite_frequencies


def _boolean(mask: Any) -> np.ndarray:
    array = real_array("mask", mask)
    if not array.ndim or not np.isin(array, (0, 1)).all():
        raise ValueError(
            "mask must be an array of the signal's shape that holds only True and False, but got "
            f"shape {array.shape} with values from {array.min():g} to {array.max():g}."
        )
    if not array.any():
        raise ValueError("mask must keep at least one entry, but is False everywhere.")
    return array > 0


def _places(kept: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """Where each entry of a signal stands among the kept ones, or their count if it is not kept."""
    places = np.full(shape, len(kept), np.int32)
    places.flat[kept] = np.arange(len(kept))
    return places


def _spread(values: Array, places: Array) -> Array:
    # A gather, since XLA's scatter is several times slower.
    return jnp.pad(values, (0, 1))[places]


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
        mask = _boolean(mask)
        self.kept = np.flatnonzero(mask).astype(np.int32)
        self.places = _places(self.kept, mask.shape)

    @property
    def input_shape(self) -> tuple[int, ...]:
        return self.places.shape

    @property
    def output_shape(self) -> tuple[int, ...]:
        return self.kept.shape

    def apply(self, x: Array) -> Array:
        return jnp.asarray(x)[self.kept]

    def adjoint(self, y: Array) -> Array:
        return _spread(y, self.places.ravel())

    def gram_spectrum(self) -> np.ndarray | None:
        return np.asarray(1.0) if self.kept.size == self.places.size else None

    def absolute(self) -> Operator:
        return self


class SubsampledFourier(Operator):
    """x ↦ ``fftn(x, norm="ortho")[mask]``: complex measurements of a real signal, as in MRI.

    Args:
        mask: Booleans of the signal's shape, on the grid of ``fftn``.
        centered: The mask is on the grid of ``fftshift(fftn(x))``, with frequency 0 in the middle.

    Example:
        >>> gp.operators.SubsampledFourier([True, False, False, False])(np.ones(4))
        array([2.+0.j])
    """

    halves: Array  # Where each measurement, or its conjugate, stands in the output of rfftn.
    signs: Array  # −1 where it is the conjugate.
    places: Array

    is_complex = True

    def __init__(self, mask: Any, *, centered: bool = False) -> None:
        mask = _boolean(mask)
        grid = np.arange(mask.size).reshape(mask.shape)
        kept = (np.fft.fftshift(grid) if centered else grid)[mask]
        half_shape = (*mask.shape[:-1], mask.shape[-1] // 2 + 1)
        is_stored = kept % mask.shape[-1] < half_shape[-1]
        stored = np.where(is_stored, kept, at_opposite_frequencies(grid).flat[kept])
        halves = np.ravel_multi_index(np.unravel_index(stored, mask.shape), half_shape)
        self.halves = np.asarray(halves, np.int32)
        self.signs = np.where(is_stored, 1.0, -1.0)
        places = _places(kept, mask.shape)
        self.places = np.stack([places, at_opposite_frequencies(places)])

    @property
    def input_shape(self) -> tuple[int, ...]:
        return self.places.shape[1:]

    @property
    def output_shape(self) -> tuple[int, ...]:
        return self.halves.shape

    def apply(self, x: Array) -> Array:
        values = jnp.fft.rfftn(x.reshape(self.input_shape), norm="ortho").ravel()[self.halves]
        return jnp.concatenate([values.real, self.signs * values.imag])

    def adjoint(self, y: Array) -> Array:
        real, imaginary = y.reshape(2, -1)
        here, opposite = _spread(
            real + 1j * imaginary, self.places[..., : self.input_shape[-1] // 2 + 1]
        )
        half = (here + opposite.conj()) / 2
        return jnp.fft.irfftn(half, self.input_shape, norm="ortho").ravel()

    def gram_spectrum(self) -> np.ndarray:
        return (np.asarray(self.places) < len(self.halves)).mean(axis=0)


class Downsampling(Operator):
    """A signal at a lower resolution.

    Args:
        factor: The side of a block: one whole number, or one for each axis.
        shape: The shape of the signal, which the blocks must tile.
        method: ``"mean"`` averages each block; ``"first"`` keeps its first entry.

    Example:
        >>> gp.operators.Downsampling(2, 4)([1, 3, 5, 7])
        array([2., 6.])
    """

    factors: tuple[int, ...] = eqx.field(static=True)
    input_shape: tuple[int, ...] = eqx.field(static=True)
    method: str = eqx.field(static=True)

    def __init__(self, factor: Any, shape: Any, method: str = "mean") -> None:
        self.input_shape = shape = shape_tuple("shape", shape)
        self.factors = shape_tuple("factor", factor) * (1 if np.ndim(factor) else len(shape))
        self.method = one_of("method", method, ("mean", "first"))
        if len(self.factors) != len(shape) or np.mod(shape, self.factors).any():
            raise ValueError(
                f"factor must divide each length of shape {shape}, but is {factor}. Crop the "
                "signal, or give one factor for each axis."
            )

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
