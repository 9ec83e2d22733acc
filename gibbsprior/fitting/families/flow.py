"""The family "flow": a neural star body with an exact volume."""

import math

import numpy as np

from gibbsprior.bodies.flow import HomogeneousFlow
from gibbsprior.bodies.linear import LinearImage
from gibbsprior.core.checks import require_memory
from gibbsprior.core.precision import Array
from gibbsprior.fitting.families.descended import Descended, try_until_overfit
from gibbsprior.fitting.families.ellipsoids import Ellipsoids
from gibbsprior.fitting.families.trainable import Trainable
from gibbsprior.fitting.problem import Problem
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


def try_flow(
    problem: Problem, ellipsoid: Trial[Ellipsoids], components: int | None
) -> Trial[Descended]:
    """Learn ``components`` coupling layers, starting from the ellipsoid."""
    dim, rng = problem.dim, np.random.default_rng(problem.seed)
    # In the plane each layer adds only one crease to the boundary.
    layers = components or (16 if dim <= 4 else 8)
    width, head = min(max(2 * dim, 16), 256), dim // 2
    require_memory("The flow", (8 * layers, dim + width, dim + 256), "Lower components.")
    flow = HomogeneousFlow(
        np.linalg.qr(rng.standard_normal((layers + 1, dim, dim)))[0],
        rng.standard_normal((layers, width, head)) / math.sqrt(max(head, 1) * width / dim),
        np.zeros((layers, dim - head, width)),
    )
    return try_until_overfit(problem, ellipsoid, "flow", layers, _Flow(flow), 0.02 / math.sqrt(dim))
