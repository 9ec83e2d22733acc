"""Convolutions, applied by the FFT."""

import functools
import math
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from scipy import fft

from gibbsprior.core.checks import integer, one_of, positive, real_array
from gibbsprior.core.errors import warn
from gibbsprior.core.precision import Array
from gibbsprior.core.space import SignalSpace
from gibbsprior.operators.base import Operator, transposed, with_fields


def gaussian_kernel(sigma: Any, ndim: int = 2) -> np.ndarray:
    """A Gaussian blur that sums to 1 and is cut at four standard deviations.

    Args:
        sigma: Its standard deviation in pixels: one number, or one for each axis.
        ndim: The number of axes, when ``sigma`` is one number.

    Returns:
        The kernel, with an odd length along each axis.

    Example:
        >>> gp.operators.gaussian_kernel(1.0).shape
        (9, 9)
    """
    sigmas = positive("sigma", sigma, min(np.ndim(sigma), 1))
    sigmas = sigmas if sigmas.ndim else np.full(integer("ndim", ndim), sigmas)
    radii = (4 * sigmas + 0.5).astype(int)
    profiles = [
        np.exp(-0.5 * (np.arange(-r, r + 1) / s) ** 2) for r, s in zip(radii, sigmas, strict=True)
    ]
    kernel = functools.reduce(np.multiply.outer, profiles)
    return kernel / kernel.sum()


def _wrapped(kernel: np.ndarray, grid: tuple[int, ...]) -> np.ndarray:
    """``kernel`` on a periodic grid along its last axes, with entry ``size // 2`` at the origin."""
    lead, sizes = kernel.shape[: -len(grid)], kernel.shape[-len(grid) :]
    places = [(np.arange(k) - k // 2) % n for k, n in zip(sizes, grid, strict=True)]
    result = np.zeros(lead + grid)
    index: Any = ..., *np.ix_(*places)
    np.add.at(result, index, kernel)
    return result


def _filtered(signal: Array, transfer: Array, grid: tuple[int, ...]) -> Array:
    axes = range(-len(grid), 0)
    return jnp.fft.irfftn(jnp.fft.rfftn(signal, grid, axes) * transfer, grid, axes)


def _mirrored(planes: Array, margins: Any) -> Array:
    return jnp.pad(planes, [(0, 0), *((m, m) for m in margins)], "symmetric")


def _cropped(planes: Array, starts: Any, grid: tuple[int, ...]) -> Array:
    return jax.lax.slice(planes, [0, *starts], [len(planes), *np.add(starts, grid).tolist()])


def _fast_grid(grid: tuple[int, ...], margins: Any) -> tuple[int, ...]:
    return tuple(fft.next_fast_len(n + 2 * m, True) for n, m in zip(grid, margins, strict=True))


class Convolution(Operator):
    """Convolution of a signal of any rank with a kernel, as ``scipy.ndimage.convolve`` does it.

    Args:
        kernel: An array with the signal's spatial axes. Its entry ``size // 2`` is its centre. If
            it also has the channel axis, each channel has its own kernel.
        shape: The shape of the output, and of the signal unless the boundary is open.
        boundary: ``"reflect"`` mirrors the signal about its edges, and ``"periodic"`` wraps it
            around. With ``"open"`` the scene goes on beyond the frame, as a camera's does: the
            signal is larger than ``shape`` by the kernel's reach, and ``x[blur.frame]`` is the part
            in view.
        channel_axis: The axis of ``shape`` that holds channels, which are not mixed.

    Example:
        >>> blur = gp.operators.Convolution(gp.operators.gaussian_kernel(1.0), (32, 32), "open")
        >>> blur.input_shape, np.ones(blur.input_shape)[blur.frame].shape
        ((40, 40), (32, 32))
    """

    kernel: np.ndarray  # Led by the channels, if each has its own.
    transfer: Array  # Real and imaginary parts, since stored arrays are real.
    gram_transfer: Array | None  # That of AᵀA, where one mirrored convolution gives it.
    input_shape: tuple[int, ...] = eqx.field(static=True)
    boundary: str = eqx.field(static=True)
    channel_axis: int | None = eqx.field(static=True)

    def __init__(
        self, kernel: Any, shape: Any, boundary: str = "reflect", *, channel_axis: int | None = None
    ) -> None:
        frame = SignalSpace.of(shape, channel_axis)
        self.boundary = one_of("boundary", boundary, ("periodic", "reflect", "open"))
        self.kernel, self.channel_axis = _checked_kernel(kernel, frame), frame.channel_axis
        reach = np.subtract(self.kernel.shape[-len(frame.grid) :], 1) * (boundary == "open")
        self.input_shape = frame.with_grid(tuple((frame.grid + reach).tolist())).shape
        self.transfer, self.gram_transfer = self._transfers(self.kernel)

    def _transfers(self, kernel: np.ndarray) -> tuple[np.ndarray, np.ndarray | None]:
        axes = tuple(range(-len(self._grid), 0))
        transfer, wide = fft.rfftn(_wrapped(kernel, self._grid), axes=axes), self._gram_grid
        is_even = all(kernel.shape[a] % 2 and (kernel == np.flip(kernel, a)).all() for a in axes)
        # Such a map is diagonal in the cosine basis, so doing it twice is again a mirrored one.
        if self.boundary == "reflect" and is_even and math.prod(wide) < 2 * math.prod(self._grid):
            squared = fft.rfftn(_wrapped(kernel, wide), axes=axes).real ** 2
            return np.stack([transfer.real, transfer.imag]), squared
        return np.stack([transfer.real, transfer.imag]), None

    @property
    def _scenes(self) -> SignalSpace:
        return SignalSpace(self.input_shape, self.channel_axis)

    @property
    def _sizes(self) -> tuple[int, ...]:
        return self.kernel.shape[-len(self._scenes.grid) :]

    @property
    def _frames(self) -> SignalSpace:
        reach = np.subtract(self._sizes, 1) * (self.boundary == "open")
        return self._scenes.with_grid(tuple((self._scenes.grid - reach).tolist()))

    @property
    def output_shape(self) -> tuple[int, ...]:
        return self._frames.shape

    @property
    def frame(self) -> tuple[Any, ...]:
        """The index that cuts signals, or a stack of them, down to the part that is in view."""
        sides = zip(self.input_shape, self.output_shape, strict=True)
        return ..., *(slice((whole - n) // 2, (whole - n) // 2 + n) for whole, n in sides)

    @property
    def is_circulant(self) -> bool:
        return self.boundary == "periodic" and self.kernel.shape == self._sizes

    @property
    def _margins(self) -> list[int]:
        return [size // 2 * (self.boundary == "reflect") for size in self._sizes]

    @property
    def _grid(self) -> tuple[int, ...]:
        grid = self._scenes.grid
        return grid if self.boundary == "periodic" else _fast_grid(grid, self._margins)

    @property
    def _gram_grid(self) -> tuple[int, ...]:
        return _fast_grid(self._scenes.grid, [2 * margin for margin in self._margins])

    def _extended(self, x: Array) -> Array:
        return _mirrored(self._scenes.planes(x), self._margins)

    def _in_view(self, planes: Array) -> Array:
        starts = [(k - 1) // 2 for k in self._sizes] if self.boundary == "open" else self._margins
        return self._frames.from_planes(_cropped(planes, starts, self._frames.grid))

    def apply(self, x: Array) -> Array:
        transfer = self.transfer[0] + 1j * self.transfer[1]
        return self._in_view(_filtered(self._extended(x), transfer, self._grid))

    def adjoint(self, y: Array) -> Array:
        transfer, scenes = self.transfer[0] - 1j * self.transfer[1], self._scenes
        planes = transposed(self._in_view, (scenes.channels, *self._grid), y)
        extent = tuple(n + 2 * m for n, m in zip(scenes.grid, self._margins, strict=True))
        planes = _cropped(_filtered(planes, transfer, self._grid), [0] * len(extent), extent)
        return transposed(self._extended, (scenes.dim,), planes)

    def gram(self, x: Array) -> Array:
        if self.gram_transfer is None:
            return super().gram(x)
        scenes, margins = self._scenes, [2 * margin for margin in self._margins]
        wide = _filtered(_mirrored(scenes.planes(x), margins), self.gram_transfer, self._gram_grid)
        return scenes.from_planes(_cropped(wide, margins, scenes.grid))

    def gram_spectrum(self) -> np.ndarray | None:
        if not self.is_circulant:
            return None
        return on_every_plane(abs(fft.fftn(_wrapped(self.kernel, self._grid))) ** 2, self._scenes)

    def absolute(self) -> Operator:
        transfer, squared = self._transfers(kernel := abs(self.kernel))
        return with_fields(self, kernel=kernel, transfer=transfer, gram_transfer=squared)


def _checked_kernel(value: Any, frame: SignalSpace) -> np.ndarray:
    kernel, rank, axis = real_array("kernel", value), len(frame.grid), frame.channel_axis
    if axis is not None and kernel.ndim == rank + 1 and kernel.shape[axis] in (1, frame.channels):
        kernel = kernel.squeeze(axis) if kernel.shape[axis] == 1 else np.moveaxis(kernel, axis, 0)
    elif kernel.ndim != rank:
        kernel = kernel[:0] if kernel.ndim else np.zeros(0)
    if not kernel.size:
        raise ValueError(
            f"kernel must have {rank} non-empty axes, like a signal of shape {frame.grid}, but has "
            f"shape {np.shape(value)}. Give it a length of 1 along an axis that is not blurred, or "
            "name that axis as channel_axis."
        )
    if _is_centred_on_corner(abs(kernel).reshape(-1, *kernel.shape[-rank:]).sum(axis=0)):
        warn(
            "The kernel's weight lies at its corner, but its centre is taken to be its entry "
            "size // 2, so the result will be shifted. If it is in the layout of an FFT, pass "
            "np.fft.fftshift(kernel); if it is one-sided, pad it with zeros in front.",
            UserWarning,
        )
    return kernel


def _is_centred_on_corner(weights: np.ndarray) -> bool:
    """Whether the peak is at a corner, and the kernel far more compact about it than its centre."""
    offsets = np.ix_(*(np.arange(n) - n // 2 for n in weights.shape))
    squares, shifted = np.array(sum(offset**2 for offset in offsets)), np.fft.fftshift(weights)
    is_compact = (squares * shifted**2).sum() < (squares * weights**2).sum() / 3
    return bool(max(weights.shape) >= 5 and is_compact and squares.flat[shifted.argmax()] <= 3)


def on_every_plane(values: np.ndarray, space: SignalSpace) -> np.ndarray:
    """An array over the spatial axes, repeated to the space's ``real_shape``."""
    planes = np.broadcast_to(values, (space.plane_count, *space.grid))
    return space.from_planes(planes).reshape(space.real_shape)


class FourierMultiplier(Operator):
    """An invertible, symmetric, periodic convolution.

    Attributes:
        gains: Its eigenvalues on the ``fftn`` grid: positive, and equal at opposite frequencies.
    """

    gains: Array

    is_circulant = True

    @property
    def input_shape(self) -> tuple[int, ...]:
        return self.gains.shape

    output_shape = input_shape

    def apply(self, x: Array) -> Array:
        grid = self.input_shape
        return _filtered(x.reshape(grid), self.gains[..., : grid[-1] // 2 + 1], grid).ravel()

    adjoint = apply

    def inverse(self) -> Operator:
        return FourierMultiplier(1 / self.gains)

    def log_abs_det(self) -> Array:
        return self.gains.__array_namespace__().log(self.gains).sum()

    def gram_spectrum(self) -> np.ndarray:
        return np.asarray(self.gains) ** 2

    def scaled(self, factor: Any) -> Operator:
        return FourierMultiplier(factor * self.gains)


def at_opposite_frequencies(spectrum: np.ndarray, axes: Any = None) -> np.ndarray:
    """The values at −k of an array on the ``fftn`` grid of these axes, by default all."""
    axes = tuple(range(spectrum.ndim)) if axes is None else axes
    return np.roll(np.flip(spectrum, axes), 1, axes)
