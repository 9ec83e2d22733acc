"""A weighted ℓ1 norm of orthogonal wavelet coefficients."""

from __future__ import annotations

from typing import Any, cast

import numpy as np

from gibbsprior.bodies.image import ImageBody
from gibbsprior.bodies.lp import LpBall
from gibbsprior.core.checks import positive
from gibbsprior.core.precision import Array
from gibbsprior.operators.base import Product, Scaling
from gibbsprior.operators.wavelet import Wavelet


class WaveletBody(ImageBody):
    """The body with the gauge Σ_bands weight·‖the band's coefficients‖₁."""

    operator: Product

    def __init__(self, transform: Wavelet, band_weights: Any) -> None:
        weights = np.repeat(positive("band_weights", band_weights, 1), transform.band_sizes)
        self.operator = Product(Scaling(weights, transform.output_shape), transform)
        self.body = LpBall(len(weights), 1)

    @property
    def transform(self) -> Wavelet:
        """The wavelet transform."""
        return cast(Wavelet, self.operator.inner)

    @property
    def band_weights(self) -> Array:
        """The weight of each band, from coarse to fine."""
        return cast(Scaling, self.operator.outer).factor[self.transform.band_sizes.cumsum() - 1]

    def resized(self, shape: tuple[int, ...]) -> WaveletBody:
        transform = Wavelet(self._checked_shape(shape), self.transform.name, self.transform.levels)
        return WaveletBody(transform, self.band_weights)
