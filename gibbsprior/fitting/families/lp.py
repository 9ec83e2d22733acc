"""The family "lp": a square linear image of an ℓp ball. With p = 1 it is ICA."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from gibbsprior.bodies.lp import LpBall
from gibbsprior.fitting.families.ellipsoid import try_ellipsoid
from gibbsprior.fitting.methods.square import LARGEST_P, try_square_image
from gibbsprior.fitting.problem import DenseProblem
from gibbsprior.fitting.validation import Trial

SMALLEST_P = 0.25
"""Exact zeros among the examples would drive p to 0."""


@dataclass(frozen=True)
class LpBalls:
    """The ℓp balls in ``dim`` dimensions with p within ``bounds``."""

    dim: int
    bounds: tuple[float, float]

    def ball(self, p: float) -> LpBall:
        return LpBall(self.dim, p)

    def squares(self, u: np.ndarray) -> tuple[np.ndarray, Callable[[np.ndarray], np.ndarray]]:
        return u * u, lambda gradient: 2 * u * gradient


def propose(problem: DenseProblem) -> list[Trial]:
    """Learn the map and p, which stays at 1 or above if the body must be convex."""
    return [try_lp(try_ellipsoid(problem), problem.options.convex)]


def try_lp(ellipsoid: Trial, convex: bool) -> Trial:
    """The fit that starts from this ellipsoid."""
    balls = LpBalls(ellipsoid.problem.dim, (1.0 if convex else SMALLEST_P, LARGEST_P))
    return try_square_image(ellipsoid, "lp", balls)


def try_l1(problem: DenseProblem, family: str) -> Trial:
    """The square case of both the analysis and the dictionary family."""
    return try_square_image(try_ellipsoid(problem), family, LpBalls(problem.dim, (1.0, 1.0)))
