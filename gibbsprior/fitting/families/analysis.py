"""The family "analysis": the gauge ‖Wx‖₁ with more rows than columns."""

import math

import jax.numpy as jnp
import numpy as np

from gibbsprior.bodies.linear import Preimage
from gibbsprior.bodies.lp import LpBall
from gibbsprior.core.checks import integer
from gibbsprior.core.precision import Array
from gibbsprior.fitting.families.ellipsoid import try_ellipsoid
from gibbsprior.fitting.families.lp import try_l1
from gibbsprior.fitting.methods.stochastic import Trainable, Training, spread_directions
from gibbsprior.fitting.problem import DenseProblem
from gibbsprior.fitting.validation import Trial


class _Analysis(Trainable):
    W: Array

    @property
    def dim(self) -> int:
        return self.W.shape[1]

    def point_gauge(self, x: Array) -> Array:
        return jnp.abs(self.W @ x).sum()

    def finished(self, to_signals: np.ndarray, from_signals: np.ndarray) -> Preimage:
        return Preimage(LpBall(len(self.W), 1), self.W @ from_signals)


def propose(problem: DenseProblem) -> list[Trial]:
    """Learn ``components`` rows, by default twice the dimension."""
    dim, options = problem.dim, problem.options
    rows = integer("components, the number of rows of W,", options.components or 2 * dim, least=dim)
    if rows == dim:
        return [try_l1(problem, "analysis")]
    length = math.sqrt(math.pi / 2) * dim / rows
    start = _Analysis(length * spread_directions(rows, dim, options.seed))
    rate = 0.15 * length / math.sqrt(dim)
    training = Training(try_ellipsoid(problem), start, rate, batch=192, steps=384)
    return [training.until_still("analysis", rows)]
