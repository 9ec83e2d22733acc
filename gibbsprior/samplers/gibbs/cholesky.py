"""Gaussian moves by a Cholesky factorisation, of the precision or in the space of the data."""

import math

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.linalg import solve_triangular

from gibbsprior.core.precision import Array
from gibbsprior.samplers.chains import State
from gibbsprior.samplers.gibbs.factor import stable_factor
from gibbsprior.samplers.gibbs.move import GaussianMove

# Adler's over-relaxation: z' = μ − α(z − μ) + √(1 − α²)·noise keeps the Gaussian invariant and
# crosses it faster. A larger α slows the mixing of the tails.
_ALPHA = 0.6
_WIDE, _MOST_WIDE = 1e4, 16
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
        forward: A.
        rows: W, or None for the identity.
    """

    forward: Array
    rows: Array | None
    gram: Array

    def __init__(self, forward: Array, rows: Array | None) -> None:
        self.forward, self.rows, self.gram = forward, rows, forward.T @ forward

    def noise_size(self, dim: int) -> int:
        return dim

    def factor(self, v: Array, precision: Array, data: State) -> tuple[Array, Array]:
        """The lower Cholesky factor L of Q, and Lᵀ times the mean."""
        prior = jnp.diag(1 / v) if self.rows is None else (self.rows.T / v) @ self.rows

        def stacked() -> Array:
            rows = (jnp.eye(len(v)) if self.rows is None else self.rows) / jnp.sqrt(v)[:, None]
            seen = jnp.sqrt(precision) * jnp.c_[self.forward, data["y"]]
            return jnp.vstack([seen, jnp.c_[rows, 0 * v]])

        gram = precision * self.gram + prior
        return stable_factor(gram, precision * data["backprojection"], stacked)

    def __call__(self, noise: Array, z: Array, v: Array, precision: Array, data: State) -> Array:
        factor, half = self.factor(v, precision, data)
        return overrelax(
            z, solve_triangular(factor, half + NOISE_GAIN * noise, lower=True, trans=1)
        )


class DataCholesky(GaussianMove):
    """For W = I, factorises an m×m matrix (Bhattacharya, Chakraborty and Mallick).

    Attributes:
        forward: A.
        wide: The few columns that dwarf the rest, as that of a free mean does. They would round
            the others out of the matrix, so their unknowns are drawn first, by themselves.
    """

    forward: Array
    wide: Array

    def __init__(self, forward: np.ndarray) -> None:
        sizes = abs(forward).max(axis=0)
        wide = np.flatnonzero(sizes > _WIDE * np.median(sizes))
        self.forward, self.wide = forward, wide if len(wide) <= _MOST_WIDE else wide[:0]

    def noise_size(self, dim: int) -> int:
        return dim + len(self.forward)

    def __call__(self, noise: Array, z: Array, v: Array, precision: Array, data: State) -> Array:
        forward, wide, dim = jnp.asarray(self.forward), self.wide, len(z)
        narrow = jnp.asarray(v).at[wide].set(0)
        factor = lower_factor((forward * narrow) @ forward.T + jnp.eye(len(forward)) / precision)
        draw = NOISE_GAIN * jnp.sqrt(narrow) * noise[:dim]
        if len(wide):
            sides = jnp.column_stack([forward[:, wide], data["y"]])
            white = solve_triangular(factor, sides, lower=True)
            products = white[:, :-1].T @ white
            root = lower_factor(products[:, :-1] + jnp.diag(1 / v[wide]))
            half = solve_triangular(root, products[:, -1], lower=True) + NOISE_GAIN * noise[wide]
            draw = draw.at[wide].set(solve_triangular(root, half, lower=True, trans=1))
        gap = data["y"] - forward @ draw + NOISE_GAIN * noise[dim:] / jnp.sqrt(precision)
        return overrelax(
            z, draw + narrow * (jax.scipy.linalg.cho_solve((factor, True), gap) @ forward)
        )
