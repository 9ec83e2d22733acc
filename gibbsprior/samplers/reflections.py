"""A matrix-free move for a Gaussian truncated to a box.

Add a point m that, given x, is Gaussian with the mean x + (cD)⁻¹(b − Qx) and the covariance
(cD)⁻¹ − (cD)⁻¹Q(cD)⁻¹. Given m, the entries of x are then independent: N(m, (cD)⁻¹), truncated.
Reflecting m and x in turn within their conditionals keeps the joint law exactly, and travels like
a leapfrog path that bounces off the walls, with nothing to reject.
"""

import jax
import jax.numpy as jnp
import numpy as np

from gibbsprior.results.precision import Array
from gibbsprior.samplers.chains import State
from gibbsprior.samplers.chebyshev import NODES, apply_functions
from gibbsprior.samplers.latent_gaussian import GaussianMove
from gibbsprior.samplers.matrix_free import MatrixFreePrecision

# c. A larger one shortens the series for the square root, and lengthens the path.
_MARGIN = 2.0


class BoxReflections(GaussianMove):
    """The move. Bounds may be infinite."""

    matrix: MatrixFreePrecision
    lower: Array
    upper: Array

    def noise_size(self, dim: int) -> int:
        return 3 * dim + 1

    def allows(self, z: Array) -> Array:
        return ((self.lower <= z) & (z <= self.upper)).all()

    def __call__(self, noise: Array, z: Array, v: Array, precision: Array, data: State) -> Array:
        stiffness, inverse_mass, duration = self.matrix.dynamics(v, precision, noise[0])
        kick, *pair = noise[1:].reshape(3, -1)
        variance, pull = inverse_mass / _MARGIN, inverse_mass * precision * data["pull"]

        def middle(x: Array) -> Array:
            return x + (pull - stiffness(x)) / _MARGIN

        def reflect(_: Array, carry: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
            # Each entry crosses its slice; the slack is how far the slice lies below the density.
            x, m, slack = carry
            reach = jnp.sqrt((x - m) ** 2 + slack)
            ends = jnp.maximum(m - reach, self.lower) + jnp.minimum(m + reach, self.upper)
            moved = jnp.clip(ends - x, self.lower, self.upper)
            slack = jnp.maximum(slack + (x - moved) * (x + moved - 2 * m), 0)
            return moved, 2 * middle(moved) - m, slack

        root = np.sqrt(1 - NODES / _MARGIN)
        m = middle(z) + apply_functions(stiffness, [root], [jnp.sqrt(variance) * kick])
        steps = jnp.ceil(duration * _MARGIN**0.5 / 2).astype(int)
        slack = variance * (pair[0] ** 2 + pair[1] ** 2)
        return jax.lax.fori_loop(0, steps, reflect, (z, m, slack))[0]
