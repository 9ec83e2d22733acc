"""The family "stationary": an ellipsoid that is diagonal in the Fourier basis."""

import math

import numpy as np
from scipy import fft, sparse

from gibbsprior.bodies.stationary import StationaryBody
from gibbsprior.fitting.methods.bands import fit_scales
from gibbsprior.fitting.problem import Problem
from gibbsprior.fitting.sample import Sample
from gibbsprior.fitting.validation import Learned

# Neighbouring frequencies share one power until about this many periodogram values estimate it.
_POOLED_VALUES = 64
_HELD_ENTRIES = 2**23


def learn(problem: Problem, sample: Sample) -> Learned:
    """Maximum likelihood by the iteration S ∝ Σ |fft(x_j)|² / ‖x_j‖, on cells of the grid."""
    shape, count = problem.shape, 1 / (sample.shares**2).sum()
    width = math.ceil((_POOLED_VALUES / count) ** (1 / len(shape)) - 1e-9)
    bins = np.meshgrid(*(_bins(n, width) for n in shape), indexing="ij")
    grid = [axis.max() + 1 for axis in bins]
    cells = np.ravel_multi_index(tuple(bins), grid).ravel()
    sizes = np.bincount(cells)
    # A cell of few values can come out near 0, as the lone example's mean does once it is centred.
    # So its neighbours count as one more value.
    smoothing = 1 / (count * sizes.reshape(grid) + 1)
    pooling = sparse.csr_array((np.ones(len(cells)), (cells, np.arange(len(cells)))))

    def periodograms(rows: np.ndarray) -> np.ndarray:
        spectra = fft.fftn(rows.reshape(-1, *shape), shape, norm="ortho").reshape(rows.shape)
        return (pooling @ (spectra.real**2 + spectra.imag**2).T).T

    if len(sample) * len(sizes) <= _HELD_ENTRIES:
        totals = Sample.held(sample.measure(periodograms), sample.shares)
    else:
        totals = sample.mapped(periodograms, len(sizes))
    powers, outcome = fit_scales(problem, totals, sizes, 2, smoothing)
    return Learned("stationary", StationaryBody(powers[cells].reshape(shape)), None, outcome)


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
