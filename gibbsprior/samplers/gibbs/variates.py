"""A sweep's random numbers, from one call of the generator, since each call is slow to compile."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from gibbsprior.core.precision import Array
from gibbsprior.numerics.gamma import gamma_attempts

# Over 95% of attempts succeed, so all of these fail less often than rounding would show.
_ATTEMPTS = 12

GAMMA_SIZES = (_ATTEMPTS + 1, _ATTEMPTS)
"""How many uniform and normal numbers ``standard_gamma`` takes."""


def random_numbers(
    key: Array, sizes: list[tuple[int, int]], dtype: Any, time: Array
) -> list[tuple[Array, Array]]:
    """Uniform numbers on [0, 1) and normal numbers, for each pair of sizes."""
    uniform_ends, normal_ends = np.cumsum(sizes, axis=0).T
    count = int(uniform_ends[-1] + normal_ends[-1])
    # On a CPU this generator runs over twice as fast as the default.
    key = jax.random.wrap_key_data(jnp.resize(jax.random.key_data(key), (4,)), impl="threefry4x32")
    # The branch is always taken. Without it XLA copies the generator into each use of its output.
    numbers = jax.lax.cond(
        time >= 0, lambda: jax.random.uniform(key, (count,), dtype), lambda: jnp.zeros(count, dtype)
    )
    *uniform, rest = jnp.split(numbers, uniform_ends)
    normal = 2**0.5 * jax.lax.erf_inv(2 * rest - 1 + jnp.finfo(dtype).eps)
    return list(zip(uniform, jnp.split(normal, normal_ends[:-1]), strict=True))


def standard_gamma(uniform: Array, normal: Array, shape: Array) -> Array:
    """One gamma number: Marsaglia and Tsang's draw for shape + 1, scaled down to ``shape``."""
    attempts = gamma_attempts(uniform[1:], normal, shape)
    return attempts[jnp.argmax(attempts > 0)] * (1 - uniform[0]) ** (1 / shape)


def unit_variances(norms: Array, normal: Array, uniform: Array) -> Array:
    """The variances behind groups of these norms, whose inverses are inverse Gaussian."""
    # Michael, Schucany and Haas's two roots, written for v so that a zero norm is harmless.
    half_square = normal**2 / 2
    large = norms + half_square + jnp.sqrt(half_square * (half_square + 2 * norms))
    return jnp.where(uniform * (large + norms) <= large, large, norms**2 / large)


def choice(uniform: Array, weights: Array) -> Array:
    """An index, with chances in proportion to ``weights``."""
    sums = jnp.cumsum(weights)
    return (sums[:-1] <= uniform * sums[-1]).sum()
