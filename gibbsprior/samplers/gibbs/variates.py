"""A sweep's random numbers, from one call of the generator, since each call is slow to compile."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.random import threefry_2x32

from gibbsprior.core.fusion import computed_once
from gibbsprior.core.precision import Array
from gibbsprior.numerics.gamma import gamma_attempts

# Over 95% of attempts succeed, so all of these fail less often than rounding would show.
_ATTEMPTS = 12

GAMMA_SIZES = (_ATTEMPTS + 1, _ATTEMPTS)
"""How many uniform and normal numbers ``standard_gamma`` takes."""


def random_numbers(
    key: Array, sizes: list[tuple[int, int]], dtype: Any, time: Array
) -> list[tuple[Array, Array]]:
    """Uniform numbers on (0, 1) and normal numbers, for each pair of sizes.

    They have 23 random bits each, which takes a third of the time of 52.
    """
    uniform_ends, normal_ends = np.cumsum(sizes, axis=0).T
    count = int(uniform_ends[-1] + normal_ends[-1])

    def draw() -> tuple[Array, Array]:
        words = jnp.arange(count + count % 2, dtype=np.uint32)
        bits = threefry_2x32(jax.random.key_data(key)[:2], words)[:count]
        numbers = ((bits >> 9).astype(np.float32) + 0.5) * 2.0**-23
        uniform, rest = jnp.split(numbers, uniform_ends[-1:])
        return uniform, 2**0.5 * jax.lax.erf_inv(2 * rest - 1)

    uniform, normal = (part.astype(dtype) for part in computed_once(draw, time * np.float32(1)))
    parts = jnp.split(uniform, uniform_ends[:-1]), jnp.split(normal, normal_ends[:-1])
    return list(zip(*parts, strict=True))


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
