"""The family "analysis": the gauge ‖Wx‖₁ with more rows than columns."""

import math

import numpy as np

from gibbsprior.bodies.linear import Preimage
from gibbsprior.bodies.lp import LpBall
from gibbsprior.core.checks import integer
from gibbsprior.core.precision import Array
from gibbsprior.fitting.families.descended import spread_directions, try_until_still
from gibbsprior.fitting.families.ellipsoids import Ellipsoids
from gibbsprior.fitting.families.lp import try_l1
from gibbsprior.fitting.families.trainable import Trainable
from gibbsprior.fitting.problem import Problem
from gibbsprior.fitting.validation import Trial


class _Analysis(Trainable):
    W: Array

    @property
    def dim(self) -> int:
        return self.W.shape[1]

    def point_gauge(self, x: Array) -> Array:
        return abs(self.W @ x).sum()

    def finished(self, to_signals: np.ndarray, from_signals: np.ndarray) -> Preimage:
        return Preimage(LpBall(len(self.W), 1), self.W @ from_signals)


def try_analysis(problem: Problem, ellipsoid: Trial[Ellipsoids], components: int | None) -> Trial:
    """Learn ``components`` rows, by default twice the dimension."""
    dim = problem.dim
    rows = integer("components, the number of rows of W,", components or 2 * dim, least=dim)
    if rows == dim:
        return try_l1(problem, ellipsoid, "analysis")
    length = math.sqrt(math.pi / 2) * dim / rows
    start = _Analysis(length * spread_directions(rows, dim, problem.seed))
    return try_until_still(
        problem, ellipsoid, "analysis", rows, start, 0.15 * length / math.sqrt(dim), 192
    )
