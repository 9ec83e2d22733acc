"""Coordinates in which an ellipsoid is the unit ball and a forward map is diagonal."""

from __future__ import annotations

from typing import Protocol

import equinox as eqx
import jax.numpy as jnp
import numpy as np
import scipy.fft

from gibbsprior.core.precision import AnyArray, Array
from gibbsprior.core.threads import one_blas_thread
from gibbsprior.operators.base import Operator


class Spectrum(Protocol):
    """For x = to_signal(z): the gauge is ‖z‖ and ‖Ax − y‖² = ‖gains·z − r‖² + rest.

    ``gains`` may be shorter than z; the data say nothing about the remaining coordinates.
    """

    dim: int
    gains: np.ndarray
    log_det: Array

    def project(self, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """``r`` and ``rest`` for each row of y."""

    def to_signal(self, z: AnyArray) -> AnyArray:
        """The signals with these coordinates, along the last axis, in NumPy or JAX."""


class DenseSpectrum(eqx.Module):
    """From one singular value decomposition."""

    dim: int = eqx.field(static=True)
    gains: np.ndarray
    log_det: Array
    left: np.ndarray
    basis: np.ndarray

    @staticmethod
    def of(forward: np.ndarray, factor: np.ndarray) -> DenseSpectrum:
        """For the ellipsoid ``factor``·B."""
        rows, dim = forward.shape
        with one_blas_thread(dim <= 256):
            left, gains, right = np.linalg.svd(forward @ factor, full_matrices=rows < dim)
            return DenseSpectrum(dim, gains, np.linalg.slogdet(factor)[1], left, factor @ right.T)

    def project(self, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        r = y @ self.left
        return r, ((y - r @ self.left.T) ** 2).sum(axis=-1)

    def to_signal(self, z: AnyArray) -> AnyArray:
        return z @ self.basis.T


class FourierSpectrum(eqx.Module):
    """For circulant AᵀA and WᵀW, which the Hartley transform diagonalises in real numbers."""

    dim: int = eqx.field(static=True)
    gains: np.ndarray
    log_det: Array
    forward: Operator
    grid: tuple[int, ...] = eqx.field(static=True)
    amplitudes: np.ndarray
    stiffness: np.ndarray

    def __init__(self, forward: Operator, forward_gram: np.ndarray, prior_gram: np.ndarray) -> None:
        self.forward = forward
        self.grid = np.broadcast_shapes(forward_gram.shape, prior_gram.shape) or forward.shape[1:]
        self.amplitudes, self.stiffness = (
            np.sqrt(np.broadcast_to(np.maximum(gram, 0), self.grid)).ravel()
            for gram in (forward_gram, prior_gram)
        )
        # Below this, dividing by an amplitude would only magnify rounding errors.
        self.amplitudes[self.amplitudes < 1e-9 * self.amplitudes.max()] = 0
        self.dim, self.gains = forward.shape[1], self.amplitudes / self.stiffness
        self.log_det = -np.log(self.stiffness).sum()

    def project(self, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        divisors = np.where(self.amplitudes > 0, self.amplitudes, np.inf)
        r = self._hartley(self.forward.adjoint_rows(y)) / divisors
        # At low noise ‖y‖² − ‖r‖² would be all rounding.
        residual = y - self.forward.apply_rows(self._hartley(r / divisors))
        return r, (residual**2).sum(axis=-1)

    def to_signal(self, z: AnyArray) -> AnyArray:
        return self._hartley(z / self.stiffness)

    def _hartley(self, x: AnyArray) -> AnyArray:
        # SciPy's transform of real numbers takes half the time of NumPy's.
        fft = scipy.fft if isinstance(x, np.ndarray) else jnp.fft
        axes = tuple(range(1, len(self.grid) + 1))
        waves = fft.fftn(x.reshape(-1, *self.grid), axes=axes, norm="ortho")
        return (waves.real - waves.imag).reshape(x.shape)


def ellipsoid_factor(whitener: np.ndarray) -> np.ndarray:
    """L such that ‖Wx‖₂ ≤ 1 is L·B, for a square or tall W."""
    is_tall = whitener.shape[0] > whitener.shape[1]
    return np.linalg.inv(np.linalg.qr(whitener, mode="r") if is_tall else whitener)
