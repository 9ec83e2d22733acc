"""An ellipsoid that is diagonal in the Fourier basis."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy import ndimage

from gibbsprior.bodies.image import ImageBody
from gibbsprior.bodies.lp import LpBall
from gibbsprior.core.checks import positive
from gibbsprior.core.precision import Array
from gibbsprior.operators.convolution import FourierMultiplier, at_opposite_frequencies


class StationaryBody(ImageBody):
    """The ellipsoid whose Gibbs density is periodic and stationary, with a given power spectrum.

    Args:
        spectrum: E|fftn(x, norm="ortho")|², of the signal's shape. It is averaged over ±k.
    """

    operator: FourierMultiplier

    def __init__(self, spectrum: Any) -> None:
        spectrum = positive("spectrum", spectrum, None)
        spectrum = (spectrum + at_opposite_frequencies(spectrum)) / 2
        # Each coordinate has the variance d + 1 under the Euclidean ball's Gibbs density.
        self.operator = FourierMultiplier(np.sqrt((spectrum.size + 1) / spectrum))
        self.body = LpBall(spectrum.size, 2)

    @property
    def spectrum(self) -> Array:
        """The power spectrum at a fixed scale, on the grid of ``fftn``."""
        return (self.dim + 1) / self.operator.gains**2

    def resized(self, shape: tuple[int, ...]) -> StationaryBody:
        """The same spectrum as a function of cycles per pixel, interpolated in its logarithm."""
        pairs = zip(self.signal_shape, self._checked_shape(shape), strict=True)
        places = np.meshgrid(*(np.arange(new) * old / new for old, new in pairs), indexing="ij")
        logs = ndimage.map_coordinates(np.log(self.spectrum), places, order=1, mode="grid-wrap")
        return StationaryBody(np.exp(logs))
