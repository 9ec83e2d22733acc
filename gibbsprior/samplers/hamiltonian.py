"""One Metropolis-corrected Hamiltonian move, the local step of annealing and tempering."""

from collections.abc import Callable

import jax
import jax.numpy as jnp

from gibbsprior.results.precision import Array


def hamiltonian_move(
    key: Array, potential: Callable[[Array], Array], z: Array, step_size: Array, steps: Array
) -> tuple[Array, Array]:
    """A move of one point that leaves exp(−potential) invariant, and its acceptance probability.

    ``step_size`` is one number, or one for each coordinate (a diagonal mass). It is jittered, so
    that no trajectory length resonates.
    """
    momentum_key, uniform_key = jax.random.split(key)
    momentum = jax.random.normal(momentum_key, z.shape, z.dtype)
    jitter, threshold = jax.random.uniform(uniform_key, (2,), z.dtype)
    size = step_size * (0.6 + 0.8 * jitter)
    slope = jax.grad(potential)

    def leapfrog(_: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
        middle = state[0] + size / 2 * state[1]
        kicked = state[1] - size * slope(middle)
        return middle + size / 2 * kicked, kicked

    end, end_momentum = jax.lax.fori_loop(0, steps, leapfrog, (z, momentum))
    before, after = jax.vmap(potential)(jnp.stack([z, end]))
    change = before - after + (momentum @ momentum - end_momentum @ end_momentum) / 2
    acceptance = jnp.exp(jnp.minimum(jnp.nan_to_num(change, nan=-jnp.inf), 0))
    return jnp.where(threshold < acceptance, end, z), acceptance
