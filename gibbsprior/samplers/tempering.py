"""Non-reversible parallel tempering (Syed, Bouchard-Côté, Deligiannidis and Doucet).

A ladder of densities runs from a one-mode stand-in to the target. Each rung takes a Hamiltonian
move, and neighbours then swap in alternating pairs, so points carry modes down the ladder with
the right weights.
"""

import math

import jax
import jax.numpy as jnp
import numpy as np

from gibbsprior.core.precision import Array
from gibbsprior.samplers.chains import Draws, Kernel, State
from gibbsprior.samplers.hamiltonian import hamiltonian_move
from gibbsprior.samplers.nuts import Density
from gibbsprior.samplers.tuning import ends_window, initial_tuning, tuned_spread, tuned_step

_GOAL = 0.7
_MOST_STEPS = 32


def first_ladder(dim: int, covering: float) -> np.ndarray:
    """The target's weight on each rung, where the easy end is ``covering`` times too wide."""
    length = math.log(covering) + 1e-6
    rungs = min(5 + round(math.sqrt(dim) * (0.7 + 0.8 * length)), 24)
    return np.expm1(length * np.linspace(0, 1, rungs)) / math.expm1(length)


class Tempering(Kernel):
    """The kernel. Warm-up tunes each rung's move, and spaces the rungs to swap equally often."""

    target: Density

    @staticmethod
    def init(z: np.ndarray, ladder: np.ndarray) -> Draws:
        """States at points of shape (..., rungs, dim)."""
        zero = np.zeros(z.shape[:-1])
        return initial_tuning(z) | {
            "z": z,
            "step_size": zero + z.shape[-1] ** -0.25,
            "ladder": zero + ladder,
            "refusals": zero[..., 1:],
            "acceptance_rate": zero[..., 0],
            "swap_rate": zero[..., 0],
        }

    def step(self, key: Array, state: State, data: State, time: Array, warmup: Array) -> State:
        ladder, rungs = state["ladder"], len(state["ladder"])
        keys = jax.random.split(key, rungs + 1)
        steps = jnp.clip(jnp.ceil(1.5 / state["step_size"].min()), 3, _MOST_STEPS).astype(int)

        def move(key: Array, z: Array, weight: Array, step_size: Array) -> tuple[Array, Array]:
            def potential(z: Array) -> Array:
                easy, added = self.target.tempered(z, data)
                return easy + weight * added

            return hamiltonian_move(key, potential, z, step_size, steps)

        sizes = state["step_size"][:, None] * state["spread"]
        z, acceptance = jax.vmap(move)(keys[1:], state["z"], ladder, sizes)

        added = jax.vmap(lambda z: self.target.tempered(z, data)[1])(z)
        chance = jnp.exp(jnp.minimum(jnp.diff(ladder) * jnp.diff(added), 0))
        is_turn = jnp.arange(rungs - 1) % 2 == time % 2
        swaps = (is_turn & (jax.random.uniform(keys[0], chance.shape) < chance)).astype(int)
        z = z[jnp.arange(rungs) + jnp.pad(swaps, (0, 1)) - jnp.pad(swaps, (1, 0))]

        refusals, closes = state["refusals"] + 1.01 - chance, ends_window(time, warmup)
        barrier = jnp.pad(jnp.cumsum(refusals), (1, 0))
        respaced = jnp.interp(jnp.linspace(0, barrier[-1], rungs), barrier, ladder).at[-1].set(1)
        sums = {name: state[name] for name in initial_tuning(z)}
        return jax.vmap(tuned_spread, (0, 0, None, None))(sums, z, time, warmup) | {
            "z": z,
            "step_size": tuned_step(state["step_size"], acceptance, _GOAL, time, warmup),
            "ladder": jnp.where(closes, respaced, ladder),
            "refusals": jnp.where(closes, 0, refusals),
            "acceptance_rate": acceptance[-1],
            "swap_rate": chance.mean(),
        }

    def record(self, state: State, data: State) -> State:
        statistics = {name: state[name] for name in ("acceptance_rate", "swap_rate")}
        return self.target.record(state["z"][-1], data) | statistics
