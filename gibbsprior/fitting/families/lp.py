"""The family "lp": a square linear image of an ℓp ball. With p = 1 it is ICA."""

from collections.abc import Callable
from dataclasses import dataclass

from gibbsprior.bodies.lp import LpBall
from gibbsprior.core.precision import Array
from gibbsprior.fitting.families.ellipsoids import Ellipsoids
from gibbsprior.fitting.families.square import LARGEST_P, SquareImage, narrowed, try_square_image
from gibbsprior.fitting.problem import Problem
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

    def squares(self, u: Array) -> tuple[Array, Callable[[Array], Array]]:
        return u * u, lambda gradient: 2 * u * gradient


def try_lp(problem: Problem, ellipsoid: Trial[Ellipsoids], convex: bool) -> Trial[SquareImage]:
    """Learn the map and p, which stays at 1 or above if the body must be convex."""
    balls = LpBalls(problem.dim, (1.0 if convex else SMALLEST_P, LARGEST_P))
    return try_square_image(problem, ellipsoid, "lp", balls)


def try_both_lp(problem: Problem, ellipsoid: Trial[Ellipsoids]) -> list[Trial[SquareImage]]:
    """The convex fit, and the free one if that differs."""
    free = try_lp(problem, ellipsoid, convex=False)
    convex = narrowed(problem, free, LpBalls(problem.dim, (1.0, LARGEST_P)))
    return [convex, free] if any(model.p < 1 for model in free.models) else [convex]


def try_l1(problem: Problem, ellipsoid: Trial[Ellipsoids], family: str) -> Trial[SquareImage]:
    """The square case of both the analysis and the dictionary family."""
    return try_square_image(problem, ellipsoid, family, LpBalls(problem.dim, (1.0, 1.0)))
