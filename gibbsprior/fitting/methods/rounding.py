"""Coordinates in which the fitted ellipsoid is a ball, where the other families start.

Those families have no formula for the effect of noise, so it is drawn and added to the examples.
"""

import math
from dataclasses import dataclass

import numpy as np

from gibbsprior.fitting.methods.scatter import Ellipsoids
from gibbsprior.fitting.sample import Sample, map_blocks
from gibbsprior.fitting.whitening import Frame


@dataclass(frozen=True)
class Rounding:
    """The map y = matrix · z of whitened signals, whose entries are typically of size 1."""

    frame: Frame
    matrix: np.ndarray
    noise: np.ndarray  # The symmetric factor that the shrinkage's noise has on y.
    seed: int

    def noisy(self, sample: Sample, shrinkage: float) -> Sample:
        """y for whitened examples, with the same noise each time, so that a loss is repeatable."""

        def read(part: slice) -> np.ndarray:
            y = sample.read(part) @ self.matrix.T
            rng = np.random.default_rng([self.seed, part.start])
            return y + shrinkage * rng.standard_normal(y.shape) @ self.noise if shrinkage else y

        if not sample.is_held:
            return Sample(read, sample.shares, sample.dim)
        rows = np.concatenate(list(map_blocks(read, len(sample), sample.dim)))
        return Sample.held(rows, sample.shares)

    @property
    def from_signals(self) -> np.ndarray:
        """The map to y from centred signals."""
        return self.matrix @ self.frame.matrix

    @property
    def to_signals(self) -> np.ndarray:
        """The map from y to centred signals."""
        return self.frame.inverse_matrix @ np.linalg.inv(self.matrix)

    @property
    def log_determinant(self) -> float:
        """That of ``from_signals``."""
        return float(np.linalg.slogdet(self.matrix)[1]) + self.frame.log_determinant


def round_by(ellipsoid: Ellipsoids, seed: int) -> Rounding:
    """The rounding that turns the standardised columns least, so that a matrix keeps its layout."""
    _, values, axes = np.linalg.svd(ellipsoid.whiteners[0] @ ellipsoid.frame.root)
    symmetric = axes.T * values @ axes / math.sqrt(len(values))
    return Rounding(ellipsoid.frame, symmetric @ ellipsoid.frame.inverse_root, symmetric, seed)
