"""An ellipsoid that is diagonal in the Fourier basis."""

import math

import numpy as np
from scipy import fft

from gibbsprior.bodies.stationary import StationaryBody
from gibbsprior.learning.images.training import NOISE_FLOOR, Learned, Training, fixed_point

# Neighbouring frequencies share one power until about this many periodogram values estimate it.
_POOLED_VALUES = 64


def learn_stationary(training: Training) -> Learned:
    """Maximum likelihood by the iteration S ∝ Σ |fft(x_j)|² / ‖x_j‖, on cells of the grid."""
    shape, count = training.shape, 1 / (training.shares**2).sum()
    width = math.ceil((_POOLED_VALUES / count) ** (1 / len(shape)) - 1e-9)
    bins = np.meshgrid(*(_bins(n, width) for n in shape), indexing="ij")
    cells = np.ravel_multi_index(tuple(bins), [axis.max() + 1 for axis in bins]).ravel()
    sizes = np.bincount(cells)
    lowest = [cells[math.prod(shape[axis + 1 :])] for axis, n in enumerate(shape) if n > 1]

    def periodograms(rows: np.ndarray) -> np.ndarray:
        spectra = fft.fftn(rows.reshape(-1, *shape), shape, norm="ortho").reshape(rows.shape)
        return spectra.real**2 + spectra.imag**2

    def update(powers: np.ndarray) -> np.ndarray:
        precisions = 1 / powers[cells]
        gauges = np.sqrt(training.measure(lambda rows: periodograms(rows) @ precisions))
        weights = training.influences(gauges) / np.maximum(gauges, 1e-9 * gauges.max())
        total = sum(weights[part] @ periodograms(rows) for part, rows in training.centered_blocks())
        powers = np.bincount(cells, total) / sizes
        # The centre absorbs the mean of a lone example, so the lowest frequencies lend it one.
        powers[0] = (count * powers[0] + powers[lowest].mean()) / (count + 1)
        return np.maximum(powers / np.average(powers, weights=sizes), NOISE_FLOOR**2)

    powers, steps, converged = fixed_point(update, np.ones(len(sizes)))
    return Learned(StationaryBody(powers[cells].reshape(shape)), None, steps, converged)


def _bins(length: int, width: int) -> np.ndarray:
    """The bin of each frequency of an axis. Bins narrow towards 0, where spectra are steep."""
    edges = [0]
    while edges[-1] <= length // 2:
        edges.append(edges[-1] + min(max(edges[-1] // 2, 1), width))
    frequencies = np.round(fft.fftfreq(length) * length)
    bins = np.sign(frequencies) * (np.searchsorted(edges, abs(frequencies), "right") - 1)
    # The Nyquist frequency is its own opposite, so it joins neither side.
    bins[2 * frequencies == -length] = length
    return np.unique(bins % (2 * length), return_inverse=True)[1]
