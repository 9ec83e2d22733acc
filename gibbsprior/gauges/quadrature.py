"""The volume of a body in up to three dimensions, by adaptive quadrature."""

import itertools
import math

import numpy as np

from gibbsprior.core.estimate import Estimate
from gibbsprior.gauges.base import Gauge
from gibbsprior.gauges.rounding import BLOCK_ROWS, gauges_and_gradients, rounding_factor

QUADRATURE_LIMIT = 3
"""The largest dimension in which volumes come from quadrature."""

_EVALUATIONS = 400_000
_TOLERANCE = {2: 1e-12, 3: 1e-6}

# Lobatto's nodes include a cell's ends, so no kink can hide between the last node and the edge.
_NODES = np.array([-1, -math.sqrt(3 / 7), 0, math.sqrt(3 / 7), 1])
_WEIGHTS = np.array([9, 49, 64, 49, 9]) / 90


def quadrature_log_volume(body: Gauge) -> Estimate:
    """log vol(K), where vol(K) = ∫ ‖x‖^(−d) dx / d over the surface of a cube.

    The cube is fitted to the body's rounding ellipsoid. The cells whose halves disagree most with
    the whole are split, and the error reported is the sum of those disagreements.
    """
    dim = body.dim
    if dim == 1:
        length = (1 / body.gauge_rows(np.array([[1.0], [-1.0]]))).sum()
        return Estimate(math.log(length), method="length of an interval")
    factor = rounding_factor(body)
    nodes = np.array(list(itertools.product(_NODES, repeat=dim - 1)))
    weights = np.prod(list(itertools.product(_WEIGHTS, repeat=dim - 1)), axis=1)
    corners = np.array(list(itertools.product([-1, 1], repeat=dim - 1)))

    # A cell is a matrix: its centre, then the half edges.
    def split(cells: np.ndarray) -> np.ndarray:
        halves = np.repeat(cells[:, None], len(corners), axis=1)
        halves[:, :, 1:] /= 2
        halves[:, :, 0] += corners @ cells[:, 1:] / 2
        return halves.reshape(-1, dim, dim)

    def integrate(cells: np.ndarray) -> np.ndarray:
        points = (cells[:, :1] + nodes @ cells[:, 1:]) @ factor.T
        gauges = gauges_and_gradients(body, points, BLOCK_ROWS)[0]
        return gauges**-dim @ weights * abs(np.linalg.det(cells))

    def assess(cells: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        values = integrate(split(cells)).reshape(len(cells), -1).sum(axis=1)
        return values, abs(values - integrate(cells))

    cells = np.array([sign * np.roll(np.eye(dim), i, 0) for i in range(dim) for sign in (1, -1)])
    for _ in range(5 if dim == 2 else 2):
        cells = split(cells)
    values, errors = assess(cells)
    most_cells = _EVALUATIONS / (len(nodes) * (len(corners) + 1))
    while errors.sum() > _TOLERANCE[dim] * values.sum() and len(cells) < most_cells:
        worst = errors >= np.sort(errors)[-min(max(len(cells) // 16, 32), len(cells))]
        halves = split(cells[worst])
        cells, values, errors = (
            np.concatenate([old[~worst], new])
            for old, new in zip((cells, values, errors), (halves, *assess(halves)), strict=True)
        )
    log_volume = math.log(values.sum() / dim) + np.linalg.slogdet(factor)[1]
    return Estimate(log_volume, max(errors.sum() / values.sum(), 1e-13), "adaptive quadrature")
