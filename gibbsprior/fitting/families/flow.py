"""The family "flow": a neural star body with an exact volume."""

import math

import numpy as np

from gibbsprior.bodies.flow import HomogeneousFlow
from gibbsprior.bodies.linear import LinearImage
from gibbsprior.core.checks import require_memory
from gibbsprior.core.precision import Array
from gibbsprior.fitting.families.ellipsoid import try_ellipsoid
from gibbsprior.fitting.methods.stochastic import Trainable, Training
from gibbsprior.fitting.problem import DenseProblem
from gibbsprior.fitting.validation import Trial


class _Flow(Trainable):
    flow: HomogeneousFlow

    @property
    def dim(self) -> int:
        return self.flow.dim

    def point_gauge(self, x: Array) -> Array:
        return math.sqrt(self.dim) * self.flow.point_gauge(x)

    def closed_log_volume(self) -> Array:
        return self.flow.closed_log_volume() - self.dim / 2 * math.log(self.dim)

    def finished(self, to_signals: np.ndarray, from_signals: np.ndarray) -> LinearImage:
        return LinearImage(self.flow, to_signals / math.sqrt(self.dim))


def propose(problem: DenseProblem) -> list[Trial]:
    """Learn ``components`` coupling layers, starting from the ellipsoid."""
    dim, rng = problem.dim, np.random.default_rng(problem.options.seed)
    # In the plane each layer adds only one crease to the boundary.
    layers = problem.options.components or (16 if dim <= 4 else 8)
    width, head = min(max(2 * dim, 16), 256), dim // 2
    require_memory("The flow", (8 * layers, dim + width, dim + 256), "Lower components.")
    flow = HomogeneousFlow(
        np.linalg.qr(rng.standard_normal((layers + 1, dim, dim)))[0],
        rng.standard_normal((layers, width, head)) / math.sqrt(max(head, 1) * width / dim),
        np.zeros((layers, dim - head, width)),
    )
    rate, steps = 0.02 / math.sqrt(dim), min(max(len(problem.folds[0].training) // 32, 2), 200)
    training = Training(try_ellipsoid(problem), _Flow(flow), rate, batch=256, steps=steps)
    return [training.until_overfit("flow", layers)]
