"""Orthogonal wavelet transforms."""

import itertools
import math
from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pywt

from gibbsprior.core.checks import integer
from gibbsprior.core.precision import Array
from gibbsprior.core.space import SignalSpace
from gibbsprior.operators.base import Operator, Rows

_FAMILIES = ("haar", "db", "sym", "coif")

# Up to this length a matrix product is as quick as the filters, and far quicker to compile.
_DENSE_LENGTH = 64


class Wavelet(Operator):
    """The periodic orthogonal wavelet transform of a signal of any rank.

    The output is flat: the approximation, then the detail bands from coarse to fine, as
    ``pywt.ravel_coeffs(pywt.wavedecn(x, name, "periodization", levels))`` orders them. The last
    sample of an odd length passes unchanged into the approximation, so every shape is allowed.

    Args:
        shape: The shape of the signal.
        name: A PyWavelets name of the Haar, Daubechies, symlet or coiflet families.
        levels: How many. By default up to 4, leaving at least 4 samples along each axis.
        channel_axis: The axis of ``shape`` that holds channels. The output then has a column for
            each if that axis is the last, and otherwise a row.

    Example:
        >>> gp.operators.Wavelet(4, "haar", levels=2)(np.ones(4))
        array([2., 0., 0., 0.])
    """

    input_shape: tuple[int, ...] = eqx.field(static=True)
    name: str = eqx.field(static=True)
    levels: int = eqx.field(static=True)
    channel_axis: int | None = eqx.field(static=True)

    def __init__(
        self,
        shape: Any,
        name: str = "db2",
        levels: int | None = None,
        *,
        channel_axis: int | None = None,
    ) -> None:
        space = SignalSpace.of(shape, channel_axis)
        self.input_shape, self.channel_axis = space.shape, space.channel_axis
        if not any(name in pywt.wavelist(family) for family in _FAMILIES):
            raise ValueError(
                'name must be that of an orthogonal wavelet, such as "haar", "db2", "sym4" or '
                f'"coif1", but got {name!r}.'
            )
        self.name = name
        most = min(space.grid).bit_length() - 1
        self.levels = min(max(most - 2, 1), 4) if levels is None else integer("levels", levels)
        if self.levels > most:
            raise ValueError(
                f"{self.levels} wavelet levels need at least {2**self.levels} samples along each "
                f"axis, but the shape is {self.input_shape}. Use fewer levels or a larger signal."
            )

    @property
    def _signals(self) -> SignalSpace:
        return SignalSpace(self.input_shape, self.channel_axis)

    @property
    def _coefficients(self) -> SignalSpace:
        size, signals = math.prod(self._signals.grid), self._signals
        if self.channel_axis in (None, len(signals.grid)):
            return signals.with_grid((size,))
        return SignalSpace((signals.channels, size), 0)

    @property
    def output_shape(self) -> tuple[int, ...]:
        return self._coefficients.shape

    @property
    def _band_shapes(self) -> list[tuple[int, ...]]:
        """The shape of each band, in the order of the output."""
        shape, details = self._signals.grid, list[tuple[int, ...]]()
        for _ in range(self.levels):
            shape, *finer = itertools.product(*((n - n // 2, n // 2) for n in shape))
            details = finer + details
        return [shape, *details]

    @property
    def band_sizes(self) -> np.ndarray:
        """The number of coefficients in each band."""
        return np.prod(self._band_shapes, axis=1)

    def apply_rows(self, x: Rows) -> Rows:
        coarse: Array = self._signals.planes(x)
        batch, axes = coarse.shape[: x.ndim], range(x.ndim - coarse.ndim, 0)
        details = list[Array]()
        for _ in range(self.levels):
            for axis in axes:
                coarse = self._along(self._split, coarse, axis)
            middles = [(coarse.shape[axis] + 1) // 2 for axis in axes]
            boxes = itertools.product(*((slice(m), slice(m, None)) for m in middles))
            coarse, *finer = (_box(coarse, box) for box in boxes)
            details = finer + details
        bands = zip((coarse, *details), self.band_sizes, strict=True)
        flat = [band.reshape(*batch, size) for band, size in bands]
        return self._coefficients.from_planes(coarse.__array_namespace__().concat(flat, axis=-1))

    def adjoint_rows(self, rows: Rows) -> Rows:
        y = self._coefficients.planes(rows)
        xp, batch, rank = y.__array_namespace__(), y.shape[:-1], len(self._signals.grid)
        parts = zip(xp.split(y, self.band_sizes.cumsum()[:-1], -1), self._band_shapes, strict=True)
        bands = [part.reshape(batch + shape) for part, shape in parts]
        while len(bands) > 1:
            level, finer = bands[: 2**rank], bands[2**rank :]
            for axis in range(-1, -rank - 1, -1):
                level = [xp.concat(level[i : i + 2], axis=axis) for i in range(0, len(level), 2)]
            (coarse,) = level
            for axis in range(-rank, 0):
                coarse = self._along(self._merge, coarse, axis)
            bands = [coarse, *finer]
        return self._signals.from_planes(bands[0])

    apply, adjoint = apply_rows, adjoint_rows

    def _along(self, step: Callable[[Array, int], Array], x: Array, axis: int) -> Array:
        if isinstance(x, np.ndarray):
            return step(x, axis)
        if x.shape[axis] > _DENSE_LENGTH:
            return jax.lax.optimization_barrier(step(x, axis))
        matrix = jnp.asarray(step(np.eye(x.shape[axis]), -1), float)
        product = jnp.matmul(jnp.moveaxis(x, axis, -1), matrix, precision="highest")
        return jnp.moveaxis(product, -1, axis)

    def _taps(self) -> list[tuple[int, int, float, float]]:
        """(shift, phase, low, high): output i takes these weights of x[2(i + shift) + phase]."""
        wavelet = pywt.Wavelet(self.name)
        weights = enumerate(zip(wavelet.dec_lo, wavelet.dec_hi, strict=True))
        return [(*divmod(wavelet.dec_len // 2 - j, 2), low, high) for j, (low, high) in weights]

    def _split(self, x: Array, axis: int) -> Array:
        """One level along an axis: the approximation, any odd sample, then the details."""
        xp, even = x.__array_namespace__(), x.shape[axis] // 2 * 2
        phases = [_cut(x, axis, phase, even, 2) for phase in (0, 1)]
        terms = [(xp.roll(phases[p], -s, axis), low, high) for s, p, low, high in self._taps()]
        coarse = sum(low * term for term, low, _ in terms)
        detail = sum(high * term for term, _, high in terms)
        return xp.concat([coarse, _cut(x, axis, even, None), detail], axis=axis)

    def _merge(self, y: Array, axis: int) -> Array:
        """The inverse of ``_split``."""
        xp, half = y.__array_namespace__(), y.shape[axis] // 2
        coarse, leftover, detail = xp.split(y, [half, y.shape[axis] - half], axis)
        phases = [
            sum(
                xp.roll(low * coarse + high * detail, shift, axis)
                for shift, phase, low, high in self._taps()
                if phase == wanted
            )
            for wanted in (0, 1)
        ]
        shape = list(y.shape)
        shape[axis] = 2 * half
        return xp.concat([xp.stack(phases, axis).reshape(shape), leftover], axis=axis)

    def absolute(self) -> Operator:
        return _AbsoluteWavelet(
            self.input_shape, self.name, self.levels, channel_axis=self.channel_axis
        )

    def inverse(self) -> Operator | None:
        return _Synthesis(self)

    def log_abs_det(self) -> Array:
        return np.zeros(())

    def gram_spectrum(self) -> np.ndarray | None:
        return np.ones(())


class _AbsoluteWavelet(Wavelet):
    """The same cascade with the sizes of the taps, which is no longer orthogonal."""

    inverse, gram_spectrum = Operator.inverse, Operator.gram_spectrum

    def _taps(self) -> list[tuple[int, int, float, float]]:
        return [(shift, phase, abs(low), abs(high)) for shift, phase, low, high in super()._taps()]


def _cut(x: Array, axis: int, *limits: int | None) -> Array:
    """A slice along an axis counted from the end."""
    return _box(x, (slice(*limits), *[slice(None)] * (-axis - 1)))


def _box(x: Array, slices: tuple[slice, ...]) -> Array:
    """Slices along the last axes."""
    return x[(slice(None),) * (x.ndim - len(slices)) + slices]


class _Synthesis(Operator):
    """The signal with given wavelet coefficients."""

    analysis: Wavelet

    @property
    def input_shape(self) -> tuple[int, ...]:
        return self.analysis.output_shape

    @property
    def output_shape(self) -> tuple[int, ...]:
        return self.analysis.input_shape

    def apply(self, x: Rows) -> Rows:
        return self.analysis.adjoint_rows(x)

    def adjoint(self, y: Rows) -> Rows:
        return self.analysis.apply_rows(y)

    apply_rows, adjoint_rows = apply, adjoint

    def inverse(self) -> Operator:
        return self.analysis

    def log_abs_det(self) -> Array:
        return np.zeros(())

    def gram_spectrum(self) -> np.ndarray:
        return np.ones(())
