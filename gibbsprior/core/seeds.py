"""Seeds, which may be whole numbers of any size."""

import jax
import numpy as np


def key_of(seed: int) -> jax.Array:
    """A JAX key. JAX takes only 32 bits in either precision, so a larger seed is hashed to that."""
    return jax.random.key(
        seed if seed < 2**32 else np.random.SeedSequence(seed).generate_state(1)[0]
    )
