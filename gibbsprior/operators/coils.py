"""Parallel MRI."""

import math
from typing import Any

import equinox as eqx
import jax.numpy as jnp
import numpy as np

from gibbsprior.core.checks import finite_array
from gibbsprior.core.precision import Array
from gibbsprior.core.space import SignalSpace
from gibbsprior.operators.base import Operator, with_fields
from gibbsprior.operators.sampling import boolean_mask, places_of, spread


class MultiCoil(Operator):
    """The k-space of each coil: ``fftshift(fftn(ifftshift(map * x), norm="ortho"))[mask]``.

    The output is complex, of shape (coils, entries of the mask). The signal is complex if the
    prior is.

    Args:
        mask: Booleans of the signal's shape, with frequency 0 in the middle.
        maps: The coils' sensitivities, of shape (coils, *signal shape).

    Example:
        >>> gp.operators.MultiCoil(np.eye(4) > 0, np.ones((3, 4, 4))).output_shape
        (3, 4)
    """

    maps: Array  # Real and imaginary parts, with the image's middle moved to its corner.
    kept: Array
    places: Array
    on_complex: bool = eqx.field(static=True)

    is_complex = True

    def __init__(self, mask: Any, maps: Any) -> None:
        mask, maps = boolean_mask(mask), finite_array("maps", maps)
        if maps.shape[1:] != mask.shape or not maps.size:
            raise ValueError(
                f"maps must have shape (coils, {str(mask.shape).strip('(,)')}), with the coils "
                f"first and then the mask's shape, but has shape {maps.shape}."
            )
        maps = np.fft.ifftshift(maps, range(1, maps.ndim))
        self.maps = np.stack([maps.real, maps.imag])
        self.kept = np.fft.fftshift(np.arange(mask.size, dtype=np.int32).reshape(mask.shape))[mask]
        self.places, self.on_complex = places_of(self.kept, mask.shape), False

    @property
    def input_shape(self) -> tuple[int, ...]:
        return self.places.shape

    @property
    def output_shape(self) -> tuple[int, ...]:
        return self.maps.shape[1], len(self.kept)

    @property
    def takes_complex(self) -> bool:
        return self.on_complex

    def complexified(self) -> Operator:
        return with_fields(self, on_complex=True)

    @property
    def _signals(self) -> SignalSpace:
        return SignalSpace(self.input_shape, is_complex=self.on_complex)

    @property
    def _axes(self) -> tuple[int, ...]:
        return tuple(range(1, self.places.ndim + 1))

    def _spectra(self, x: Array) -> Array:
        image = jnp.fft.ifftshift(self._signals.unflatten(x))
        seen = (self.maps[0] + 1j * self.maps[1]) * image
        return jnp.fft.fftn(seen, axes=self._axes, norm="ortho")

    def _combined(self, spectra: Array) -> Array:
        seen = jnp.fft.ifftn(spectra, axes=self._axes, norm="ortho")
        image = jnp.fft.fftshift(((self.maps[0] - 1j * self.maps[1]) * seen).sum(axis=0))
        return self._signals.flatten(image if self.on_complex else image.real)

    def apply(self, x: Array) -> Array:
        values = self._spectra(x).reshape(-1, math.prod(self.input_shape))[:, self.kept]
        return SignalSpace(self.output_shape, is_complex=True).flatten(values)

    def adjoint(self, y: Array) -> Array:
        values = SignalSpace(self.output_shape, is_complex=True).unflatten(y)
        return self._combined(spread(values, self.places))

    def gram(self, x: Array) -> Array:
        return self._combined(jnp.where(self.places < len(self.kept), self._spectra(x), 0))
