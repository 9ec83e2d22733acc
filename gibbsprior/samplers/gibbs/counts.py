"""A matrix-free move for a Gaussian prior in a box, under a smooth misfit such as that of counts.

It proposes by the reflections of ``reflections.py`` with the true force. They are reversible and
keep volume under any force, and keep the energy exactly where the misfit is its quadratic
approximation. A Metropolis test corrects what is left, so the steps can stay long.
"""

from collections.abc import Callable

import jax.numpy as jnp
import numpy as np
from jax.scipy.special import log_ndtr

from gibbsprior.core.precision import Array
from gibbsprior.samplers.chains import Draws, State
from gibbsprior.samplers.gibbs.chebyshev import NODES, apply_functions
from gibbsprior.samplers.gibbs.matrix_free import Dynamics, MatrixFreePrecision, prior_precision
from gibbsprior.samplers.gibbs.move import Clock, Fit, Move
from gibbsprior.samplers.gibbs.reflections import LEAST_MARGIN, Walls, reflections
from gibbsprior.samplers.tuning import tuned_step

_GOAL = 0.75
_MOST_STEPS = 512


class CorrectedReflections(Move):
    """The move.

    Attributes:
        matrix: The precision, with a local bound on A.
        walls: The box.
        fit: The misfit of Az, a sum of one convex term for each measurement.
    """

    matrix: MatrixFreePrecision
    walls: Walls
    fit: Fit

    def init(self, z: np.ndarray) -> Draws:
        return first_state(z)

    def noise_size(self, dim: int) -> int:
        return 3 * dim + 2

    def allows(self, z: Array) -> Array:
        return self.walls.hold(z)

    def misfit(self, prediction: Array, y: Array) -> Array:
        return self.fit.misfit(prediction, y)

    def advance(
        self, noise: Array, state: State, v: Array, precision: Array, data: State, clock: Clock
    ) -> State:
        forward, rows = self.matrix.forward, self.matrix.rows
        # The approximation is taken at the warm-up's mean, since it may not depend on z.
        slope, curvature = self.fit.slope_near(forward.apply(state["anchor"]), data["y"])
        prior = prior_precision(rows, self.matrix.rows_bound, v)[0]

        def force(z: Array) -> Array:
            return forward.adjoint(slope(forward.apply(z))) + prior(z)

        def potential(z: Array) -> Array:
            return (rows.apply(z) ** 2 / v).sum() / 2 + self.misfit(forward.apply(z), data["y"])

        dynamics = self.matrix.dynamics(v, curvature, noise[0])
        return corrected(noise[1:], state, potential, force, dynamics, self.walls, clock)


def first_state(z: np.ndarray) -> Draws:
    """What ``corrected`` needs in the state."""
    zero = np.zeros(z.shape[:-1])
    return {"anchor": z, "step_size": zero + 0.3, "acceptance_rate": zero}


def corrected(
    noise: Array,
    state: State,
    potential: Callable[[Array], Array],
    force: Callable[[Array], Array],
    dynamics: Dynamics,
    walls: Walls,
    clock: Clock,
) -> State:
    """A move of "z" that leaves exp(−potential) invariant, from 3·len(z) + 1 normal numbers.

    ``force`` need only be near the potential's gradient, and ``dynamics`` near its curvature.
    """
    z, shrink, (stiffness, inverse_mass, duration) = state["z"], state["step_size"] ** 2, dynamics
    variance, (kick, *pair) = shrink * inverse_mass, noise[1:].reshape(3, -1)

    def energy(x: Array, kick: Array, slack: Array) -> Array:
        return (kick**2 + slack / variance).sum() / 2 + potential(x)

    root, slack = jnp.sqrt(1 - shrink * NODES), variance * (pair[0] ** 2 + pair[1] ** 2)
    gap = apply_functions(stiffness, [root], [jnp.sqrt(variance) * kick])
    steps = jnp.minimum(jnp.ceil(duration / state["step_size"] / 2), _MOST_STEPS).astype(int)
    x, last_gap, last_slack = reflections(
        lambda x: x - variance * force(x), walls, z, gap, slack, steps
    )
    last_kick = apply_functions(stiffness, [1 / root], [last_gap]) / jnp.sqrt(variance)
    gain = energy(z, kick, slack) - energy(x, last_kick, last_slack)
    acceptance = jnp.exp(jnp.minimum(jnp.nan_to_num(gain, nan=-jnp.inf), 0))
    step_size = tuned_step(state["step_size"], acceptance, _GOAL, *clock)
    return {
        "z": jnp.where(log_ndtr(noise[0]) < gain, x, z),
        "step_size": jnp.minimum(step_size, LEAST_MARGIN**-0.5),
        "acceptance_rate": acceptance,
    }
