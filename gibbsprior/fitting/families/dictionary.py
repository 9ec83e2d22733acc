"""The family "dictionary": the polytope with the gauge min{‖z‖₁ : x = Dz}."""

import math

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from gibbsprior.bodies.base import StarBody
from gibbsprior.bodies.linear import LinearImage
from gibbsprior.bodies.lp import LpBall
from gibbsprior.core.checks import integer
from gibbsprior.core.precision import Array
from gibbsprior.fitting.families.ellipsoid import try_ellipsoid
from gibbsprior.fitting.families.lp import try_l1
from gibbsprior.fitting.methods.stochastic import Trainable, Training, spread_directions
from gibbsprior.fitting.problem import DenseProblem
from gibbsprior.fitting.validation import Trial

_RELAXATION = 1.5


class Synthesis(Trainable):
    """The image of a ball under a wide D, with a few Douglas–Rachford steps for its gauge.

    A subclass gives the ball, and ``shrink``.
    """

    D: Array
    ball: StarBody = eqx.field(static=True)
    terms: int = eqx.field(static=True)
    steps: int = eqx.field(static=True)

    @property
    def dim(self) -> int:
        return len(self.D)

    @property
    def has_costly_gauge(self) -> bool:
        return True

    def shrink(self, z: Array, threshold: Array) -> Array:
        """The proximal map of the ball's gauge."""
        return z - jnp.clip(z, -threshold, threshold)

    def point_gauge(self, x: Array) -> Array:
        D, target = jax.lax.stop_gradient((self.D, x))
        lift = jnp.linalg.solve(D @ D.T, D)
        threshold = jnp.linalg.norm(target @ lift) / math.sqrt(self.terms) + 1e-20

        def step(_: Array, w: Array) -> Array:
            z = self.shrink(w, threshold)
            return w + _RELAXATION * (z - w + (target - D @ (2 * z - w)) @ lift)

        w = jax.lax.fori_loop(0, self.steps, step, 2 * target @ lift)
        z = self.shrink(w, threshold)
        slope = (w - z) / threshold
        # The Lagrangian's error is of second order, and it has the gauge's derivatives.
        return slope @ z + (lift @ slope) @ (x - self.D @ z)

    def finished(self, to_signals: np.ndarray, from_signals: np.ndarray) -> LinearImage:
        return LinearImage(self.ball, to_signals @ self.D)


def synthesis_training(problem: DenseProblem, start: Synthesis, batch: int) -> Training:
    """Scale the start so that points of unit entries have gauges near d."""
    points = np.random.default_rng(problem.options.seed).standard_normal((64, problem.dim))
    D = start.D * start.gauge_rows(points).mean() / problem.dim
    # A faster rate throws atoms inside the hull, where they get no gradient.
    rate = 0.05 * math.sqrt(np.mean(D**2))
    start = eqx.tree_at(lambda body: body.D, start, D)
    return Training(try_ellipsoid(problem), start, rate, batch, steps=2 * batch)


def propose(problem: DenseProblem) -> list[Trial]:
    """Learn ``components`` atoms, by default twice the dimension."""
    dim, options = problem.dim, problem.options
    atoms = integer("components, the number of atoms,", options.components or 2 * dim, least=dim)
    if atoms == dim:
        return [try_l1(problem, "dictionary")]
    start = Synthesis(spread_directions(atoms, dim, options.seed).T, LpBall(atoms, 1), atoms, 12)
    return [synthesis_training(problem, start, 128).until_still("dictionary", atoms)]
