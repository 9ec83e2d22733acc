"""Gamma numbers by Marsaglia and Tsang's method.

``jax.random.gamma`` splits keys for each entry, which makes it far slower to compile and run.
"""

import jax
import jax.numpy as jnp
from jax.scipy.special import ndtr

from gibbsprior.core.precision import Array


def gamma_attempts(uniform: Array, normal: Array, a: Array | float) -> jax.Array:
    """For each pair of numbers a draw of Gamma(a + 1), or 0 for the under 5% that are refused."""
    middle = a + 2 / 3
    step = normal / jnp.sqrt(9 * middle)
    excess = step * (3 + step * (3 + step))
    # A step below −1 gives NaN, which refuses it.
    log_acceptance = normal**2 / 2 + middle * (3 * jnp.log1p(step) - excess)
    return jnp.where(jnp.log(uniform) < log_acceptance, middle * (1 + excess), 0)


def gamma_draws(key: Array, a: float, shape: tuple[int, ...]) -> jax.Array:
    """An array of Gamma(a + 1) draws."""

    def retry(state: tuple[int, jax.Array]) -> tuple[int, jax.Array]:
        index, draws = state
        normal, other = jax.random.normal(jax.random.fold_in(key, index), (2, *shape))
        return index + 1, jnp.where(draws > 0, draws, gamma_attempts(ndtr(other), normal, a))

    return jax.lax.while_loop(lambda state: (state[1] <= 0).any(), retry, (0, jnp.zeros(shape)))[1]
