"""Takes the noise out of the axes of an ellipsoid that was fitted to noisy, smooth signals.

A fitted axis is the true one plus white noise, while the true one's power falls with frequency.
"""

from dataclasses import dataclass

import numpy as np
from scipy import fft
from scipy.optimize import isotonic_regression

from gibbsprior.core.space import SignalSpace


@dataclass(frozen=True)
class Smoother:
    """The map from coordinates u, of unit noise, to cosines of rising frequency; and back."""

    forth: np.ndarray
    back: np.ndarray

    @staticmethod
    def of(space: SignalSpace, basis: np.ndarray) -> "Smoother":
        """For the signals basis·u."""
        rank = len(space.grid)
        cosines = fft.dctn(space.planes(basis.T), axes=range(-rank, 0), norm="ortho")
        radii = sum(f**2 for f in np.ix_(*(np.arange(n) / n for n in space.grid)))
        order = np.argsort(np.broadcast_to(radii, cosines.shape[1:]), axis=None, kind="stable")
        forth = cosines.reshape(len(cosines), -1).T[order]
        forth /= np.linalg.norm(forth, axis=1, keepdims=True)
        return Smoother(forth, np.linalg.inv(forth))

    def __call__(self, columns: np.ndarray, count: float) -> np.ndarray:
        """A root of the expected covariance, from orthogonal ``columns`` fitted to ``count``."""
        errors = (1 + 1 / (columns**2).sum(axis=0).clip(0.3)) / count
        cosines = self.forth @ columns
        powers = np.stack(
            [isotonic_regression(c**2, increasing=False).x for c in cosines.T], axis=1
        )
        kept = (1 - errors / (powers + 1e-300)).clip(0)
        # The ramp orders the axes that hold nothing.
        doubts = kept @ errors + np.linspace(1e-3, 1e-4, len(kept)) / count
        return self.back @ np.hstack([kept * cosines, np.diag(np.sqrt(doubts))])
