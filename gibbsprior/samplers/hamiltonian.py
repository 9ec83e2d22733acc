"""One Metropolis-corrected Hamiltonian move, the local step of annealing and tempering."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax.scipy.special import ndtr

from gibbsprior.results.precision import Array


def hamiltonian_move(
    key: Array, potential: Callable[[Array], Array], z: Array, step_size: Array, steps: Array
) -> tuple[Array, Array]:
    """A move of one point that leaves exp(−potential) invariant, and its acceptance probability.

    ``step_size`` is one number, or one for each coordinate (a diagonal mass). It is jittered, so
    that no trajectory length resonates.
    """
    noise = jax.random.normal(key, (len(z) + 2,), z.dtype)
    return driven_move(noise, lambda z: (potential(z),) * 2, z, step_size, steps)[:2]


def driven_move(
    noise: Array,
    potential: Callable[[Array], tuple[Array, ...]],
    z: Array,
    step_size: Array,
    steps: Array,
) -> tuple[Array, Array, Array]:
    """That move, from ``len(z) + 2`` standard normal numbers.

    ``potential`` returns a second number too, whose value at the result is returned last.
    """
    momentum, (jitter, threshold) = noise[2:], ndtr(noise[:2])
    size = step_size * (0.6 + 0.8 * jitter)

    # The first pass stays put, so that the potential is compiled only once.
    def leapfrog(index: Array, state: tuple[Array, ...]) -> tuple[Array, ...]:
        x, velocity, first, _ = state
        x = jnp.where(index == 0, x, x + size * velocity)
        values, slope = jax.value_and_grad(potential, has_aux=True)(x)
        last = jnp.array(values, z.dtype)
        kick = jnp.where((index == 0) | (index == steps), size / 2, size) * slope
        return x, velocity - kick, jnp.where(index == 0, last, first), last

    unknown = jnp.zeros_like(z, shape=2)
    start = z, momentum, unknown, unknown
    end, velocity, first, last = jax.lax.fori_loop(0, steps + 1, leapfrog, start)
    change = first[0] - last[0] + (momentum @ momentum - velocity @ velocity) / 2
    acceptance = jnp.exp(jnp.minimum(jnp.nan_to_num(change, nan=-jnp.inf), 0))
    is_accepted = threshold < acceptance
    return jnp.where(is_accepted, end, z), acceptance, jnp.where(is_accepted, last[1], first[1])
