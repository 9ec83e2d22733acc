"""What NumPy and traced JAX spell differently, so that a fit's step is written once for both."""

from collections.abc import Callable
from types import ModuleType
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax.custom_batching import sequential_vmap
from scipy.linalg import lapack

from gibbsprior.core.devices import is_accelerated, mesh
from gibbsprior.core.precision import Array

T = TypeVar("T")


def namespace(x: Any) -> ModuleType:
    """``jax.numpy`` for a JAX array, and otherwise ``numpy``."""
    return jnp if isinstance(x, jax.Array) else np


def branch(condition: Array, if_true: Callable[[], T], if_false: Callable[[], T]) -> T:
    """One of two trees of arrays. JAX computes both."""
    if namespace(condition) is np:
        return if_true() if condition else if_false()
    return jax.tree.map(lambda a, b: jnp.where(condition, a, b), if_true(), if_false())


def repeat(is_due: Callable[[T], Array], step: Callable[[T], T], state: T) -> T:
    """Step for as long as one is due, in JAX if the state holds a JAX array."""
    if any(namespace(leaf) is jnp for leaf in jax.tree.leaves(state)):
        return jax.lax.while_loop(is_due, step, state)
    while is_due(state):
        state = step(state)
    return state


def unbatched(function: Callable[[Array], T]) -> Callable[[Array], T]:
    """A JAX function that calls LAPACK, made safe to map over a stack."""
    # Batched LAPACK on several CPU devices at once can deadlock their shared threads.
    is_shared = mesh().size > 1 and not is_accelerated()
    return sequential_vmap(lambda x: function(x)) if is_shared else function


def each(function: Callable[[Array], T], stack: Array) -> T:
    """A JAX function, which may call LAPACK, of each item of a stack."""
    return jax.vmap(unbatched(function))(stack)


def eigenpairs(matrices: Array) -> tuple[Array, Array]:
    """The eigenvalues and eigenvectors of a stack of symmetric matrices."""
    if namespace(matrices) is np:
        return np.linalg.eigh(matrices)
    return each(jnp.linalg.eigh, matrices)


def cholesky_factors(matrices: Array) -> Array:
    """The lower triangular factors of a stack of positive definite matrices."""
    if namespace(matrices) is np:
        return np.linalg.cholesky(matrices)
    return each(jnp.linalg.cholesky, matrices)


def triangular_inverses(factors: Array) -> Array:
    """The inverses of a stack of lower triangular matrices."""
    if namespace(factors) is np:
        return np.stack([lapack.dtrtri(factor, lower=True)[0] for factor in factors])
    identity = jnp.eye(factors.shape[1])
    return each(lambda L: jax.scipy.linalg.solve_triangular(L, identity, lower=True), factors)


def weighted_scatters(rows: Array, weights: Array) -> Array:
    """Σ w zzᵀ over the rows z, for each row of weights. NumPy skips the weights that are 0."""
    if namespace(rows) is jnp:
        return jax.lax.map(lambda w: rows.T @ (w[:, None] * rows), weights)
    matrices = np.empty((len(weights), rows.shape[1], rows.shape[1]))
    for matrix, w in zip(matrices, weights, strict=True):
        kept = np.flatnonzero(w > 0)
        scaled = rows.take(kept, axis=0)
        scaled *= np.sqrt(w[kept])[:, None]
        matrix[:] = scaled.T @ scaled
    return matrices
