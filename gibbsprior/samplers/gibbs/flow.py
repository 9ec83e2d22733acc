"""A matrix-free Gaussian move: the exact Hamiltonian flow.

After time T the flow has moved the point by f(S)·force + g(S)·velocity, where S = D⁻¹Q,
f(λ) = (1 − cos T√λ)/λ and g(λ) = sin(T√λ)/√λ. Both are entire, so their Chebyshev series converge
faster than geometrically beyond degree T/2. Nothing is rejected, and no system is solved.
"""

from collections.abc import Callable

import jax.numpy as jnp
import numpy as np

from gibbsprior.core.precision import Array
from gibbsprior.samplers.chains import State
from gibbsprior.samplers.gibbs.chebyshev import NODES, apply_functions
from gibbsprior.samplers.gibbs.matrix_free import MatrixFreePrecision
from gibbsprior.samplers.gibbs.move import GaussianMove


class HamiltonianFlow(GaussianMove):
    """The move."""

    matrix: MatrixFreePrecision

    def noise_size(self, dim: int) -> int:
        return dim + 1

    def __call__(self, noise: Array, z: Array, v: Array, precision: Array, data: State) -> Array:
        stiffness, inverse_mass, duration = self.matrix.dynamics(v, precision, noise[0])
        force = inverse_mass * precision * data["backprojection"] - stiffness(z)
        return z + flow(stiffness, force, jnp.sqrt(inverse_mass) * noise[1:], duration)


def flow(
    stiffness: Callable[[Array], Array], force: Array, velocity: Array, duration: Array
) -> Array:
    """The displacement after ``duration``."""
    roots = np.sqrt(NODES)
    values = [2 * (jnp.sin(duration * roots / 2) / roots) ** 2, jnp.sin(duration * roots) / roots]
    return apply_functions(stiffness, values, [force, velocity])
