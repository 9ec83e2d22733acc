"""A matrix-free move for a Gaussian truncated to a box.

Add a point m that, given x, is Gaussian with the mean x + (cD)⁻¹(b − Qx) and the covariance
(cD)⁻¹ − (cD)⁻¹Q(cD)⁻¹. Given m, the entries of x are then independent: N(m, (cD)⁻¹), truncated.
Reflecting m and x in turn within their conditionals keeps the joint law exactly, and travels like
a leapfrog path that bounces off the walls, with nothing to reject.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from gibbsprior.core.precision import Array
from gibbsprior.samplers.chains import State
from gibbsprior.samplers.gibbs.chebyshev import NODES, apply_functions
from gibbsprior.samplers.gibbs.matrix_free import MatrixFreePrecision
from gibbsprior.samplers.gibbs.move import GaussianMove

LEAST_MARGIN = 2.0
"""c. A larger one shortens the series for the square root, and lengthens the path."""


class Walls(NamedTuple):
    """Bounds on each entry. They may be infinite."""

    lower: Array
    upper: Array

    def hold(self, x: Array) -> Array:
        """Whether x lies between them."""
        return jnp.all((self.lower <= x) & (x <= self.upper))


class BoxReflections(GaussianMove):
    """The move."""

    matrix: MatrixFreePrecision
    walls: Walls

    def noise_size(self, dim: int) -> int:
        return 3 * dim + 1

    def allows(self, z: Array) -> Array:
        return self.walls.hold(z)

    def __call__(self, noise: Array, z: Array, v: Array, precision: Array, data: State) -> Array:
        stiffness, inverse_mass, duration = self.matrix.dynamics(v, precision, noise[0])
        kick, *pair = noise[1:].reshape(3, -1)
        variance, drift = (
            inverse_mass / LEAST_MARGIN,
            inverse_mass * precision * data["backprojection"],
        )

        def middle(x: Array) -> Array:
            return x + (drift - stiffness(x)) / LEAST_MARGIN

        root = np.sqrt(1 - NODES / LEAST_MARGIN)
        gap = apply_functions(stiffness, [root], [jnp.sqrt(variance) * kick])
        steps = jnp.ceil(duration * LEAST_MARGIN**0.5 / 2).astype(int)
        slack = variance * (pair[0] ** 2 + pair[1] ** 2)
        return reflections(middle, self.walls, z, gap, slack, steps)[0]


def reflections(
    middle: Callable[[Array], Array], walls: Walls, x: Array, gap: Array, slack: Array, steps: Array
) -> tuple[Array, Array, Array]:
    """x, the gap from m's mean ``middle(x)`` to m, and the slack, after ``steps`` pairs."""

    def reflect(_: Array, carry: tuple[Array, ...]) -> tuple[Array, ...]:
        x, mean, gap, slack = carry
        m = mean + gap
        moved, slack = crossed(x, m, slack, walls)
        mean = middle(moved)
        return moved, mean, mean - m, slack

    x, _, gap, slack = jax.lax.fori_loop(0, steps, reflect, (x, middle(x), gap, slack))
    return x, gap, slack


def crossed(x: Array, mean: Array, slack: Array, walls: Walls) -> tuple[Array, Array]:
    """Each entry of x, mirrored across a slice of its truncated Gaussian, and the slack left.

    The slack is how far the slice lies below the density, in units of x².
    """
    reach = jnp.sqrt((x - mean) ** 2 + slack)
    ends = jnp.maximum(mean - reach, walls.lower) + jnp.minimum(mean + reach, walls.upper)
    moved = jnp.clip(ends - x, *walls)
    return moved, jnp.maximum(slack + (x - moved) * (x + moved - 2 * mean), 0)
