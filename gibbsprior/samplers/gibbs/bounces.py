"""A move for a small Gaussian truncated to a box: exact Hamiltonian motion (Pakman and Paninski).

Between walls each entry swings as a sinusoid about the mean, so the next impact has a formula.
"""

import jax
import jax.numpy as jnp
from jax.scipy.linalg import solve_triangular
from jax.scipy.special import ndtr

from gibbsprior.core.precision import Array
from gibbsprior.operators.matrix import Invertible
from gibbsprior.samplers.chains import State
from gibbsprior.samplers.gibbs.cholesky import PrecisionCholesky
from gibbsprior.samplers.gibbs.move import GaussianMove
from gibbsprior.samplers.gibbs.reflections import Walls

_MOST_BOUNCES = 3000
_Flight = tuple[Array, Array, Array, Array]


class BoxBounces(GaussianMove):
    """The move, for bounds on x = to_signal(z)."""

    matrix: PrecisionCholesky
    to_signal: Invertible
    walls: Walls

    def noise_size(self, dim: int) -> int:
        return dim + 1

    def allows(self, z: Array) -> Array:
        return self.walls.hold(self.to_signal.apply(z))

    def __call__(self, noise: Array, z: Array, v: Array, precision: Array, data: State) -> Array:
        factor, half = self.matrix.factor(v, precision, data)
        root = solve_triangular(factor, self.to_signal.matrix.T, lower=True).T
        mean = root @ half
        covariance, low, high = root @ root.T, self.walls.lower - mean, self.walls.upper - mean

        def bounce(state: _Flight) -> _Flight:
            gap, velocity, left, count = state
            times = jnp.minimum(_impact(gap, velocity, low), _impact(-gap, -velocity, -high))
            wall = times.argmin()
            time = jnp.minimum(times[wall], left)
            cos, sin = jnp.cos(time), jnp.sin(time)
            gap, velocity = cos * gap + sin * velocity, cos * velocity - sin * gap
            velocity -= 2 * velocity[wall] / covariance[wall, wall] * covariance[wall]
            return gap, velocity, left - time, count + 1

        # Data that press hard on a wall cause many impacts, which only a short flight survives.
        uniform = ndtr(noise[0])
        duration = jnp.where(uniform < 0.3, 2 * jnp.exp(30 * (uniform - 0.3)), 1 + 1.5 * uniform)
        start: _Flight = (self.to_signal.apply(z) - mean, root @ noise[1:], duration, jnp.array(0))
        gap, _, left, _ = jax.lax.while_loop(
            lambda state: (state[2] > 0) & (state[3] < _MOST_BOUNCES), bounce, start
        )
        moved = self.to_signal.inverse_matrix @ jnp.clip(mean + gap, *self.walls)
        # The reverse flight has as many impacts, so giving up on both keeps detailed balance.
        return jnp.where(left > 0, z, moved)


def _impact(gap: Array, velocity: Array, wall: Array) -> Array:
    """When gap·cos t + velocity·sin t next falls through ``wall``."""
    ratio = wall / jnp.hypot(gap, velocity)
    time = jnp.arctan2(velocity, gap) + jnp.arccos(jnp.clip(ratio, -1, 1))
    return jnp.where(ratio > -1, jnp.maximum(time, 0), jnp.inf)
