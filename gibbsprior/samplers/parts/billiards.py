"""A Hamiltonian move in a box: leapfrog steps whose straight flights bounce off the walls."""

from collections.abc import Callable

import jax
import jax.numpy as jnp

from gibbsprior.core.precision import Array
from gibbsprior.samplers.gibbs.reflections import Walls

_Flight = tuple[Array, Array, Array, Array]


def billiard_path(
    potential: Callable[[Array], Array],
    walls: Walls,
    root: Array,
    x: Array,
    momentum: Array,
    step_size: Array,
    steps: Array,
) -> tuple[Array, Array]:
    """The end of a path, and the energy lost on it, for the velocity root·momentum."""
    most_bounces = 100 + 10 * len(x)

    def bounce(flight: _Flight) -> _Flight:
        x, momentum, left, count = flight
        velocity = root @ momentum
        room = jnp.where(velocity > 0, walls.upper - x, x - walls.lower)
        times = jnp.where(velocity == 0, jnp.inf, room / jnp.abs(velocity))
        time, normal = jnp.minimum(times.min(), left), root[times.argmin()]
        is_hit = time < left
        momentum -= is_hit * 2 * (normal @ momentum) / (normal @ normal) * normal
        return jnp.clip(x + time * velocity, *walls), momentum, left - time, count + is_hit

    # The first pass stays put, so that the potential is compiled only once.
    def leapfrog(index: Array, state: tuple[Array, ...]) -> tuple[Array, ...]:
        x, momentum, count, first, _ = state
        x, momentum, _, count = jax.lax.while_loop(
            lambda flight: (flight[2] > 0) & (flight[3] < most_bounces),
            bounce,
            (x, momentum, step_size * (index > 0), count),
        )
        value, slope = jax.value_and_grad(potential)(x)
        kick = step_size * jnp.where((index == 0) | (index == steps), 0.5, 1) * (slope @ root)
        return x, momentum - kick, count, jnp.where(index == 0, value, first), value

    zero = jnp.zeros((), x.dtype)
    start = x, momentum, jnp.array(0), zero, zero
    end, last_momentum, count, first, last = jax.lax.fori_loop(0, steps + 1, leapfrog, start)
    loss = first - last + (momentum @ momentum - last_momentum @ last_momentum) / 2
    # The reverse path has as many bounces, so giving up on both keeps detailed balance.
    return end, jnp.where(count < most_bounces, loss, -jnp.inf)
