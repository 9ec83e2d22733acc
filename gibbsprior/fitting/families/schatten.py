"""The family "schatten": a linear image of a Schatten ball, the semidefinite regulariser."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import jax.numpy as jnp
import numpy as np

from gibbsprior.bodies.schatten import SchattenBall
from gibbsprior.core.checks import integer
from gibbsprior.core.lapack import unbatched
from gibbsprior.core.precision import Array
from gibbsprior.fitting.families.dictionary import Synthesis, synthesis_training
from gibbsprior.fitting.families.ellipsoid import try_ellipsoid
from gibbsprior.fitting.methods.square import LARGEST_P, try_square_image
from gibbsprior.fitting.methods.stochastic import spread_directions
from gibbsprior.fitting.problem import DenseProblem
from gibbsprior.fitting.validation import Trial


@dataclass(frozen=True)
class _SchattenBalls:
    shape: tuple[int, ...]
    bounds: tuple[float, float] = (1.0, LARGEST_P)

    def ball(self, p: float) -> SchattenBall:
        return SchattenBall(self.shape, p)

    def squares(self, u: np.ndarray) -> tuple[np.ndarray, Callable[[np.ndarray], np.ndarray]]:
        is_tall = self.shape[0] > self.shape[1]
        U = u.reshape(-1, *self.shape).mT if is_tall else u.reshape(-1, *self.shape)
        squares, axes = np.linalg.eigh(U @ U.mT)

        def pull_back(gradient: np.ndarray) -> np.ndarray:
            by_U = (axes * (2 * gradient[:, None])) @ (axes.mT @ U)
            return (by_U.mT if is_tall else by_U).reshape(u.shape)

        return abs(squares), pull_back


class _NuclearSynthesis(Synthesis):
    def shrink(self, z: Array, threshold: Array) -> Array:
        Z = z.reshape(self.terms, self.terms)
        squares, axes = unbatched(jnp.linalg.eigh)(Z @ Z.T)
        kept = 1 - threshold / jnp.maximum(jnp.sqrt(abs(squares)), threshold)
        return (axes * kept @ (axes.T @ Z)).ravel()


def propose(problem: DenseProblem) -> list[Trial]:
    """Learn the map from matrices with ``components`` rows and columns.

    By default the matrices have the signal's shape if it is a matrix, and otherwise are the
    smallest square ones that are large enough. A square map has an exact volume, and p ≥ 1 is
    learned with it. A wide one keeps to the nuclear norm.
    """
    dim, components = problem.dim, problem.options.components
    least = math.isqrt(dim - 1) + 1
    side = integer("components, the side of the matrices,", components or least, least=least)
    is_matrix = components is None and len(problem.shape) == 2 and min(problem.shape) > 1
    shape = problem.shape if is_matrix else (side, side)
    if math.prod(shape) > dim:
        D = spread_directions(side**2, dim, problem.options.seed).T
        start = _NuclearSynthesis(D, SchattenBall(shape, 1), side, 8)
        return [synthesis_training(problem, start, 64).until_still("schatten", side)]
    balls = _SchattenBalls(shape)
    if balls.ball(1).closed_log_volume() is None:
        raise ValueError(
            f"The family 'schatten' needs a formula for the volume, and the shape {shape} is too "
            "large for it. Use smaller signals, or fit the dilate of SchattenBall(shape, p)."
        )
    return [try_square_image(try_ellipsoid(problem), "schatten", balls, 2 if dim <= 16 else 0)]
