"""Float64 for top-level calls, with no change to the caller's JAX settings."""

import functools
from collections.abc import Callable
from typing import Any, ParamSpec, TypeAlias, TypeVar

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

P = ParamSpec("P")
T = TypeVar("T")

Array: TypeAlias = np.ndarray | jax.Array
"""NumPy float64 as stored, a JAX array or tracer inside a computation."""

AnyArray = TypeVar("AnyArray", np.ndarray, jax.Array, Array)
"""For functions that give NumPy for NumPy, and JAX for JAX."""

BLOCK_ENTRIES = 2**21
"""Working arrays are cut into blocks of about this many numbers, to bound memory."""

CACHED_ENTRIES = 2**16
"""Hot NumPy loops work on about this many numbers at a time, which stay in the cache."""


def in_float64(function: Callable[P, T]) -> Callable[P, T]:
    """Run ``function`` with JAX in float64."""

    @functools.wraps(function)
    def wrapper(*args: P.args, **kwargs: P.kwargs) -> T:
        with jax.enable_x64(True):
            return function(*args, **kwargs)

    return wrapper


def to_jax(tree: T) -> T:
    """The floating arrays of ``tree`` as JAX arrays of the current precision."""
    # An operator can be large, and stand in several places of one tree.
    arrays = {id(leaf): leaf for leaf in jax.tree.leaves(tree) if eqx.is_inexact_array(leaf)}
    # Without the explicit dtype JAX may reuse the float32 copy from an earlier call.
    copies = {key: jnp.asarray(leaf, dtype=float) for key, leaf in arrays.items()}
    return jax.tree.map(lambda leaf: copies.get(id(leaf), leaf), tree)


def to_numpy(tree: T) -> T:
    """The JAX arrays of ``tree`` as NumPy arrays, which is how the library stores them."""
    return jax.tree.map(lambda leaf: np.array(leaf) if isinstance(leaf, jax.Array) else leaf, tree)


@eqx.filter_jit
def _map_block(function: Callable[[jax.Array], Any], rows: Array) -> Any:
    return jax.vmap(function)(jnp.asarray(rows))


@in_float64
def map_rows(function: Callable[[jax.Array], Any], x: np.ndarray, size: int | None = None) -> Any:
    """Apply a JAX function of one vector along the last axis of ``x``: NumPy in, NumPy out.

    Pass a method of a module or a ``jax.tree_util.Partial``, so that its arrays are arguments
    and the compilation is reused. With a ``size`` for its blocks of rows, one compilation serves
    any x.
    """
    rows = np.asarray(x, float).reshape(-1, x.shape[-1])
    # Powers of two keep the number of compiled shapes small.
    size = size or 1 << max(len(rows) - 1, 0).bit_length()
    size = min(size, 4096, max(BLOCK_ENTRIES // x.shape[-1], 1))
    function = to_jax(function)
    blocks = [
        to_numpy(_map_block(function, np.resize(rows[start : start + size], (size, x.shape[-1]))))
        for start in range(0, max(len(rows), 1), size)
    ]
    return jax.tree.map(
        lambda *parts: np.concatenate(parts)[: len(rows)].reshape(
            x.shape[:-1] + parts[0].shape[1:]
        ),
        *blocks,
    )
