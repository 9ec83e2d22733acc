"""Gaussian moves by a Cholesky factorisation, of the precision or in the space of the data."""

import math

import jax
import jax.numpy as jnp
from jax.scipy.linalg import solve_triangular

from gibbsprior.core.precision import Array
from gibbsprior.samplers.chains import State
from gibbsprior.samplers.gibbs.move import GaussianMove

# Adler's over-relaxation: z' = μ − α(z − μ) + √(1 − α²)·noise keeps the Gaussian invariant and
# crosses it faster. A larger α slows the mixing of the tails.
_ALPHA = 0.6
NOISE_GAIN = math.sqrt((1 - _ALPHA) / (1 + _ALPHA))


def overrelax(z: Array, perturbed_mean: Array) -> Array:
    """The next z, from the mean plus ``NOISE_GAIN`` times a draw of the Gaussian's noise."""
    return (1 + _ALPHA) * perturbed_mean - _ALPHA * z


def lower_factor(matrix: Array) -> Array:
    """The Cholesky factor, from the lower triangle alone."""
    return jax.lax.linalg.cholesky(jnp.asarray(matrix), symmetrize_input=False)


class PrecisionCholesky(GaussianMove):
    """Factorises Q itself, at a cost of d³/3.

    Attributes:
        gram: AᵀA.
        rows: W, or None for the identity.
    """

    gram: Array
    rows: Array | None

    def noise_size(self, dim: int) -> int:
        return dim

    def factor(self, v: Array, precision: Array) -> Array:
        """The lower Cholesky factor of Q."""
        prior = jnp.diag(1 / v) if self.rows is None else (self.rows.T / v) @ self.rows
        return lower_factor(precision * self.gram + prior)

    def __call__(self, noise: Array, z: Array, v: Array, precision: Array, data: State) -> Array:
        factor = self.factor(v, precision)
        half = solve_triangular(factor, precision * data["backprojection"], lower=True)
        return overrelax(
            z, solve_triangular(factor, half + NOISE_GAIN * noise, lower=True, trans=1)
        )


class DataCholesky(GaussianMove):
    """For W = I, factorises an m×m matrix (Bhattacharya, Chakraborty and Mallick).

    Attributes:
        forward: A.
    """

    forward: Array

    def noise_size(self, dim: int) -> int:
        return dim + len(self.forward)

    def __call__(self, noise: Array, z: Array, v: Array, precision: Array, data: State) -> Array:
        forward, dim = self.forward, len(z)
        prior_draw = NOISE_GAIN * jnp.sqrt(v) * noise[:dim]
        gap = data["y"] - forward @ prior_draw + NOISE_GAIN * noise[dim:] / jnp.sqrt(precision)
        factor = lower_factor((forward * v) @ forward.T + jnp.eye(len(forward)) / precision)
        return overrelax(
            z, prior_draw + v * (jax.scipy.linalg.cho_solve((factor, True), gap) @ forward)
        )
