"""The No-U-Turn sampler, on NumPyro's tree building, for a target that is already whitened."""

from typing import Protocol

import jax
import jax.numpy as jnp
import numpy as np
from numpyro.infer import hmc_util

from gibbsprior.core.precision import Array
from gibbsprior.samplers.chains import Draws, Kernel, State
from gibbsprior.samplers.tuning import initial_tuning, tuned_spread, tuned_step

_GOAL = 0.8


class Density(Protocol):
    """A density on all of R^d, in coordinates z where it is roughly standard normal."""

    def potential(self, z: Array, data: State) -> Array:
        """Minus the log density."""

    def tempered(self, z: Array, data: State) -> tuple[Array, Array]:
        """The potential of an easy stand-in, and what the true potential adds to it."""

    def record(self, z: Array, data: State) -> State:
        """The draw that z stands for."""


class Nuts(Kernel):
    """NUTS, with the step size and a diagonal mass tuned during warm-up."""

    target: Density

    @staticmethod
    def init(z: np.ndarray) -> Draws:
        """States at the points along the last axis."""
        zero = np.zeros(z.shape[:-1])
        statistics = {
            "acceptance_rate": zero,
            "energy": zero,
            "n_steps": zero,
            "diverging": zero > 0,
        }
        return {"z": z, "step_size": zero + z.shape[-1] ** -0.25} | initial_tuning(z) | statistics

    def step(self, key: Array, state: State, data: State, time: Array, warmup: Array) -> State:
        momentum_key, tree_key = jax.random.split(key)
        kinetic, z, spread = hmc_util.euclidean_kinetic_energy, state["z"], state["spread"]
        start, leapfrog = hmc_util.velocity_verlet(
            lambda z: self.target.potential(z, data), kinetic
        )
        momentum = jax.random.normal(momentum_key, z.shape, z.dtype) / spread
        first = start(z, momentum)
        tree = hmc_util.build_tree(
            leapfrog, kinetic, first, spread**2, state["step_size"], tree_key
        )
        # No tree leaves a start of zero density, so the warm-up draws it towards the middle.
        is_lost = (time < warmup) & ~jnp.isfinite(first.potential_energy)
        z = jnp.where(is_lost, z / 2, tree.z_proposal)
        acceptance = tree.sum_accept_probs / tree.num_proposals
        return tuned_spread(state, z, time, warmup) | {
            "z": z,
            "step_size": tuned_step(state["step_size"], acceptance, _GOAL, time, warmup),
            "acceptance_rate": acceptance,
            "energy": tree.z_proposal_energy,
            "n_steps": jnp.asarray(tree.num_proposals, z.dtype),
            "diverging": tree.diverging,
        }

    def record(self, state: State, data: State) -> State:
        names = ("step_size", "acceptance_rate", "energy", "n_steps", "diverging")
        return self.target.record(state["z"], data) | {name: state[name] for name in names}
