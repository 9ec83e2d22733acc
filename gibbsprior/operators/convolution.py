"""Convolutions, applied by the FFT."""

import functools
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from scipy import fft

from gibbsprior.core.checks import integer, one_of, positive, real_array, shape_tuple
from gibbsprior.core.precision import Array
from gibbsprior.operators.base import Operator, transposed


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


def wrapped(kernel: np.ndarray, grid: tuple[int, ...]) -> np.ndarray:
    """``kernel`` on a periodic grid, with its entry ``size // 2`` at the origin."""
    places = [(np.arange(k) - k // 2) % n for k, n in zip(kernel.shape, grid, strict=True)]
    result = np.zeros(grid)
    np.add.at(result, np.ix_(*places), kernel)
    return result


def _filtered(signal: Array, transfer: Array, grid: tuple[int, ...]) -> Array:
    return jnp.fft.irfftn(jnp.fft.rfftn(signal, grid) * transfer, grid)


class Convolution(Operator):
    """Convolution of a signal of any rank with a kernel, as ``scipy.ndimage.convolve`` does it.

    Args:
        kernel: An array of the signal's rank. Its entry ``size // 2`` is its centre.
        shape: The shape of the signal, and of the output.
        boundary: ``"periodic"`` wraps the signal around; ``"reflect"`` mirrors it about its edges.

    Example:
        >>> blur = gp.operators.Convolution(gp.operators.gaussian_kernel(1.0), (32, 32))
    """

    kernel: np.ndarray
    transfer: Array  # Real and imaginary parts, since stored arrays are real.
    input_shape: tuple[int, ...] = eqx.field(static=True)
    boundary: str = eqx.field(static=True)

    def __init__(self, kernel: Any, shape: Any, boundary: str = "periodic") -> None:
        self.input_shape = shape_tuple("shape", shape)
        self.boundary = one_of("boundary", boundary, ("periodic", "reflect"))
        self.kernel = real_array("kernel", kernel)
        if self.kernel.ndim != len(self.input_shape) or not self.kernel.size:
            raise ValueError(
                f"kernel must have {len(self.input_shape)} non-empty axes, like a signal of shape "
                f"{self.input_shape}, but has shape {self.kernel.shape}. Give it a length of 1 "
                "along an axis that is not blurred."
            )
        transfer = fft.rfftn(wrapped(self.kernel, self._grid))
        self.transfer = np.stack([transfer.real, transfer.imag])

    @property
    def output_shape(self) -> tuple[int, ...]:
        return self.input_shape

    @property
    def is_circulant(self) -> bool:
        return self.boundary == "periodic"

    @property
    def _margins(self) -> list[int]:
        return [0 if self.is_circulant else size // 2 for size in self.kernel.shape]

    @property
    def _padded_shape(self) -> tuple[int, ...]:
        return tuple(n + 2 * m for n, m in zip(self.input_shape, self._margins, strict=True))

    @property
    def _grid(self) -> tuple[int, ...]:
        if self.is_circulant:
            return self.input_shape
        return tuple(fft.next_fast_len(n, real=True) for n in self._padded_shape)

    def _mirrored(self, x: Array) -> Array:
        return jnp.pad(x.reshape(self.input_shape), [(m, m) for m in self._margins], "symmetric")

    def _cropped(self, padded: Array) -> Array:
        ends = np.add(self._margins, self.input_shape).tolist()
        return jax.lax.slice(padded, self._margins, ends).ravel()

    def apply(self, x: Array) -> Array:
        transfer = self.transfer[0] + 1j * self.transfer[1]
        return self._cropped(_filtered(self._mirrored(x), transfer, self._grid))

    def adjoint(self, y: Array) -> Array:
        transfer = self.transfer[0] - 1j * self.transfer[1]
        padded = _filtered(transposed(self._cropped, self._grid, y), transfer, self._grid)
        return transposed(
            self._mirrored, (self.shape[1],), padded[tuple(map(slice, self._padded_shape))]
        )

    def gram_spectrum(self) -> np.ndarray | None:
        return abs(fft.fftn(wrapped(self.kernel, self._grid))) ** 2 if self.is_circulant else None

    def absolute(self) -> Operator:
        return Convolution(abs(self.kernel), self.input_shape, self.boundary)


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


def at_opposite_frequencies(spectrum: np.ndarray) -> np.ndarray:
    """The values at −k of an array on the ``fftn`` grid."""
    return np.roll(np.flip(spectrum), 1, tuple(range(spectrum.ndim)))
