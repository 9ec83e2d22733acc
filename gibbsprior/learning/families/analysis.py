"""The family "analysis": the gauge ‖Wx‖₁ with more rows than columns."""

import math

import numpy as np

from gibbsprior.bodies.linear import Preimage
from gibbsprior.bodies.lp import LpBall
from gibbsprior.learning.families.descended import spread_directions, try_until_still
from gibbsprior.learning.families.ellipsoids import Ellipsoids
from gibbsprior.learning.families.lp import try_l1
from gibbsprior.learning.families.trainable import Trainable
from gibbsprior.learning.problem import Problem
from gibbsprior.learning.validation import Trial
from gibbsprior.results.checks import integer
from gibbsprior.results.precision import Array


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
