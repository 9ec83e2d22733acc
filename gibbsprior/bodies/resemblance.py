"""The ellipsoid whose Gibbs prior resembles that of a body."""

import math

import numpy as np

from gibbsprior.bodies.base import StarBody
from gibbsprior.gauges.rounding import rounding_factor
from gibbsprior.structure.groups import GroupSum


def similar_ellipsoid(body: StarBody) -> np.ndarray:
    """Its matrix L. The prior's covariance is then about (d + 1)·LLᵀ."""
    if isinstance(penalty := body.structure(), GroupSum):
        # A sum of n like terms is about √n times their root sum of squares.
        return penalty.ellipsoid_factor() / math.sqrt(1 + 0.64 * (penalty.count - 1))
    return rounding_factor(body) / math.sqrt(body.dim + 1)
