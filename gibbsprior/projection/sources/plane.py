"""Sums over the directions of the plane."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from gibbsprior.projection.sources.rays import Rays


class Fan(NamedTuple):
    """Rays x with weights: ∫ g(x) du ≈ weight·Σ g(x) for any g homogeneous of degree −d."""

    points: np.ndarray
    log_moments: np.ndarray
    weight: float


def circle(count: int) -> np.ndarray:
    """Evenly spaced unit vectors, from the first axis."""
    angles = 2 * np.pi * np.arange(count) / count
    return np.stack([np.cos(angles), np.sin(angles)], axis=1)


def fans(rays: Rays, factor: np.ndarray) -> Iterator[Fan]:
    """Ever finer fans, evenly spaced around the ellipse factor·B. On the line there is one."""
    area = abs(np.linalg.det(factor))
    if len(factor) == 1:
        points = np.concatenate([factor, -factor])
        yield from 2 * [Fan(points, rays.log_moment_rows(points), area)]
        return
    logs = rays.log_moment_rows(circle(512) @ factor.T)
    for count in (2**power for power in range(9, 15)):
        points = circle(count) @ factor.T
        if count > len(logs):
            logs = np.stack([logs, rays.log_moment_rows(points[1::2])], axis=1).reshape(-1, 2)
        yield Fan(points, logs, 2 * np.pi * area / count)


def converged_fan(rays: Rays, factor: np.ndarray, least_mass: float = 0.0) -> tuple[Fan, float]:
    """A fan that resolves the density, with the relative change at its last refinement.

    A coarse fan that holds less than ``least_mass`` has missed a spike, and is refined.
    """
    previous = np.full(2, np.inf)
    for fan in fans(rays, factor):
        mass, first = np.exp(fan.log_moments.T + np.log(fan.weight))
        totals = np.array([mass.sum(), (first ** (1 - 1 / (len(factor) + 1))).sum()])
        totals[1] *= fan.weight ** (1 / (len(factor) + 1))
        change, previous = abs(previous / totals - 1).max(), totals
        if change < 1e-7 and totals[0] > least_mass:
            break
    return fan, max(change, 1e-9)
