"""The mode under an ellipsoid prior, which lies on the path of ridge regression."""

import math

import numpy as np

from gibbsprior.structure.spectrum import Spectrum


def ellipsoid_mode(spectrum: Spectrum, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The minimiser of gauge + ‖Ax − y‖²/2, and the minimum, for each row of y.

    It is the centre, or else the ridge solution z whose variance v equals ‖z‖.
    """
    gains, (r, rest) = spectrum.gains, spectrum.project(y)
    slope = np.linalg.norm(gains * r, axis=1, keepdims=True)
    # ‖z‖/v falls as v grows, from the misfit's slope at v = 0.
    low = np.full(slope.shape, -2 * math.log(gains.max() or 1) - 60)
    high = low + 260
    for _ in range(60):
        middle = (low + high) / 2
        z = gains * r / (np.exp(-middle) + gains**2)
        is_short = np.exp(middle) < np.linalg.norm(z, axis=1, keepdims=True)
        low, high = np.where(is_short, middle, low), np.where(is_short, high, middle)
    z = np.where(slope > 1, z, 0)
    energy = np.linalg.norm(z, axis=1) + (((gains * z - r) ** 2).sum(axis=1) + rest) / 2
    return spectrum.to_signal(np.pad(z, ((0, 0), (0, spectrum.dim - len(gains))))), energy
