"""Orthogonal wavelet transforms."""

from __future__ import annotations

import itertools
import math
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pywt

from gibbsprior.operators.base import Operator
from gibbsprior.results.checks import integer, shape_tuple
from gibbsprior.results.precision import Array

_FAMILIES = ("haar", "db", "sym", "coif")


class Wavelet(Operator):
    """The periodic orthogonal wavelet transform of a signal of any rank.

    The output is flat: the approximation, then the detail bands from coarse to fine, as
    ``pywt.ravel_coeffs(pywt.wavedecn(x, name, "periodization", levels))`` orders them. The last
    sample of an odd length passes unchanged into the approximation, so every shape is allowed.

    Args:
        shape: The shape of the signal.
        name: A PyWavelets name of the Haar, Daubechies, symlet or coiflet families.
        levels: How many. By default up to 4, leaving at least 4 samples along each axis.
    """

    input_shape: tuple[int, ...] = eqx.field(static=True)
    name: str = eqx.field(static=True)
    levels: int = eqx.field(static=True)

    def __init__(self, shape: Any, name: str = "db2", levels: int | None = None) -> None:
        self.input_shape = shape_tuple("shape", shape)
        if not any(name in pywt.wavelist(family) for family in _FAMILIES):
            raise ValueError(
                'name must be that of an orthogonal wavelet, such as "haar", "db2", "sym4" or '
                f'"coif1", but got {name!r}.'
            )
        self.name = name
        most = min(self.input_shape).bit_length() - 1
        self.levels = min(max(most - 2, 1), 4) if levels is None else integer("levels", levels)
        if self.levels > most:
            raise ValueError(
                f"{self.levels} wavelet levels need at least {2**self.levels} samples along each "
                f"axis, but the shape is {self.input_shape}. Use fewer levels or a larger signal."
            )

    @property
    def output_shape(self) -> tuple[int, ...]:
        return (math.prod(self.input_shape),)

    @property
    def band_shapes(self) -> list[tuple[int, ...]]:
        """The shape of each band, in the order of the output."""
        shape, details = self.input_shape, list[tuple[int, ...]]()
        for _ in range(self.levels):
            shape, *finer = itertools.product(*((n - n // 2, n // 2) for n in shape))
            details = finer + details
        return [shape, *details]

    @property
    def band_sizes(self) -> np.ndarray:
        """The number of coefficients in each band."""
        return np.prod(self.band_shapes, axis=1)

    def apply(self, x: Array) -> Array:
        coarse, details = x.reshape(self.input_shape), list[Array]()
        for _ in range(self.levels):
            bands = [coarse]
            for axis in range(coarse.ndim):
                bands = [half for band in bands for half in self._split(band, axis)]
            coarse, details = bands[0], bands[1:] + details
        return jnp.concatenate([band.ravel() for band in (coarse, *details)])

    def adjoint(self, y: Array) -> Array:
        parts = jnp.split(y, np.cumsum(self.band_sizes)[:-1])
        bands = [part.reshape(shape) for part, shape in zip(parts, self.band_shapes, strict=True)]
        rank = len(self.input_shape)
        while len(bands) > 1:
            level, finer = bands[: 2**rank], bands[2**rank :]
            for axis in reversed(range(rank)):
                level = [self._merge(*level[i : i + 2], axis=axis) for i in range(0, len(level), 2)]
            bands = level + finer
        return bands[0].ravel()

    def _taps(self) -> list[tuple[int, int, float, float]]:
        """(shift, phase, low, high): output i takes these weights of x[2(i + shift) + phase]."""
        wavelet = pywt.Wavelet(self.name)
        weights = enumerate(zip(wavelet.dec_lo, wavelet.dec_hi, strict=True))
        return [(*divmod(wavelet.dec_len // 2 - j, 2), low, high) for j, (low, high) in weights]

    def _split(self, x: Array, axis: int) -> tuple[Array, Array]:
        even = x.shape[axis] // 2 * 2
        phases = [jax.lax.slice_in_dim(x, phase, even, 2, axis) for phase in (0, 1)]
        terms = [(jnp.roll(phases[p], -s, axis), low, high) for s, p, low, high in self._taps()]
        coarse = sum(low * term for term, low, _ in terms)
        detail = sum(high * term for term, _, high in terms)
        leftover = jax.lax.slice_in_dim(x, even, None, axis=axis)
        return jax.lax.optimization_barrier((jnp.concatenate([coarse, leftover], axis), detail))

    def _merge(self, coarse: Array, detail: Array, *, axis: int) -> Array:
        coarse, leftover = jnp.split(coarse, [detail.shape[axis]], axis)
        phases = [
            sum(
                jnp.roll(low * coarse + high * detail, shift, axis)
                for shift, phase, low, high in self._taps()
                if phase == wanted
            )
            for wanted in (0, 1)
        ]
        paired = jax.lax.collapse(jnp.stack(phases, axis + 1), axis, axis + 2)
        return jax.lax.optimization_barrier(jnp.concatenate([paired, leftover], axis))

    def inverse(self) -> Operator:
        return _Synthesis(self)

    def log_abs_det(self) -> Array:
        return np.zeros(())

    def gram_spectrum(self) -> np.ndarray:
        return np.ones(())


class _Synthesis(Operator):
    """The signal with given wavelet coefficients."""

    analysis: Wavelet

    @property
    def input_shape(self) -> tuple[int, ...]:
        return self.analysis.output_shape

    @property
    def output_shape(self) -> tuple[int, ...]:
        return self.analysis.input_shape

    def apply(self, x: Array) -> Array:
        return self.analysis.adjoint(x)

    def adjoint(self, y: Array) -> Array:
        return self.analysis.apply(y)

    def inverse(self) -> Operator:
        return self.analysis

    def log_abs_det(self) -> Array:
        return np.zeros(())

    def gram_spectrum(self) -> np.ndarray:
        return np.ones(())
