"""Metropolis jumps between known modes, around a kernel that cannot cross between them."""

import jax
import jax.numpy as jnp
from jax.scipy.linalg import solve_triangular

from gibbsprior.core.precision import Array
from gibbsprior.samplers.chains import Kernel, State
from gibbsprior.samplers.nuts import Nuts
from gibbsprior.samplers.tempering import Tempering

_TRIES = 4


class Jumps(Kernel):
    """A jump maps one of several Gaussians onto another, with or without a reflection.

    ``data`` holds their "modes" and their upper triangular "mode_roots". On a ladder, the rung of
    the target jumps.
    """

    kernel: Nuts | Tempering

    def step(self, key: Array, state: State, data: State, time: Array, warmup: Array) -> State:
        own_key, key = jax.random.split(key)
        means, roots, points = data["modes"], data["mode_roots"], jnp.atleast_2d(state["z"])
        log_sizes = jnp.log(abs(jnp.diagonal(roots, 0, 1, 2))).sum(axis=1)

        def attempt(carry: tuple[Array, Array], uniform: Array) -> tuple[tuple[Array, Array], None]:
            (z, energy), (source, goal) = carry, (uniform[:2] * len(means)).astype(int)
            scores = solve_triangular(roots[source], z - means[source])
            moved = means[goal] + roots[goal] @ jnp.where(uniform[2] < 0.5, scores, -scores)
            # The first attempt stands still, to find the current energy.
            moved = jnp.where(jnp.isnan(energy), z, moved)
            new_energy = self.kernel.target.potential(moved, data)
            gain = energy - new_energy + log_sizes[goal] - log_sizes[source]
            accept = (jnp.log(uniform[3]) < gain) | jnp.isnan(energy)
            return (jnp.where(accept, moved, z), jnp.where(accept, new_energy, energy)), None

        uniform = jax.random.uniform(own_key, (_TRIES + 1, 4), points.dtype)
        start: tuple[Array, Array] = points[-1], jnp.full((), jnp.nan, points.dtype)
        z = jax.lax.scan(attempt, start, uniform)[0][0]
        state = state | {"z": points.at[-1].set(z).reshape(state["z"].shape)}
        return self.kernel.step(key, state, data, time, warmup)

    def record(self, state: State, data: State) -> State:
        return self.kernel.record(state, data)
