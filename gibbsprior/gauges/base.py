"""What the general routes need of a body, and its gauge on many points."""

from collections.abc import Callable
from typing import Protocol

import jax
import jax.numpy as jnp
import numpy as np

from gibbsprior.core.devices import piece_entries
from gibbsprior.core.precision import Array


class Gauge(Protocol):
    """A pytree with these members of ``StarBody``."""

    @property
    def dim(self) -> int: ...

    @property
    def has_costly_gauge(self) -> bool: ...

    def point_gauge(self, x: Array) -> Array: ...

    def gauge_rows(self, x: np.ndarray) -> np.ndarray: ...


def in_blocks(function: Callable[[Array], Array], rows: Array, body: Gauge) -> jax.Array:
    """A JAX function of rows, on as many at a time as the body's gauge has memory for."""
    # A solver keeps about a matrix for each point, and a block waits for its slowest point.
    entries = max(body.dim**2, 8192) if body.has_costly_gauge else body.dim
    blocks = -(-len(rows) // max(piece_entries() // entries, 1))
    if blocks <= 1:
        return jnp.asarray(function(rows))
    size = -(-len(rows) // blocks)
    padded = jnp.resize(rows, (blocks, size, *rows.shape[1:]))
    return jax.lax.collapse(jax.lax.map(function, padded), 0, 2)[: len(rows)]
