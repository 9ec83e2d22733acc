"""Coordinates in which the fitted ellipsoid is a ball, where the other families start.

Those families have no formula for the effect of noise, so it is drawn and added to the examples.
"""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from gibbsprior.fitting.families.ellipsoids import Ellipsoids
from gibbsprior.fitting.problem import Problem
from gibbsprior.fitting.sample import Sample
from gibbsprior.fitting.whitening import Frame


@dataclass(frozen=True)
class Rounding:
    """The map y = matrix · z, whose entries are typically of size 1.

    Attributes:
        matrix: The map from whitened coordinates.
        noise: The symmetric factor that the shrinkage's noise has on y.
        seed: Fixes that noise, so that a loss is the same each time it is evaluated.
    """

    matrix: np.ndarray
    noise: np.ndarray
    seed: int

    def noisy(self, sample: Sample, shrinkage: float) -> Sample:
        """y for whitened examples, with the same noise each time that they are read."""

        def block(z: np.ndarray, part: slice) -> np.ndarray:
            y, rng = z @ self.matrix.T, np.random.default_rng([self.seed, part.start])
            return y + shrinkage * rng.standard_normal(z.shape) @ self.noise if shrinkage else y

        return sample.mapped(block, sample.dim, hold=sample.is_held)

    def from_signals(self, frame: Frame) -> np.ndarray:
        """The map to y from centred signals."""
        return self.matrix @ frame.matrix

    def to_signals(self, frame: Frame) -> np.ndarray:
        """The map from y to centred signals."""
        return frame.inverse_matrix @ np.linalg.inv(self.matrix)


def round_by(problem: Problem, ellipsoid: Ellipsoids) -> Rounding:
    """The rounding that turns the standardised columns least, so that a matrix keeps its layout."""
    _, values, axes = np.linalg.svd(ellipsoid.whiteners[0] @ problem.frame.root)
    symmetric = axes.T * values @ axes / math.sqrt(problem.dim)
    return Rounding(symmetric @ problem.frame.inverse_root, symmetric, problem.seed)
