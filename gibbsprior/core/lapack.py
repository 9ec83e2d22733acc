"""The guard against a deadlock of JAX on a CPU: batched LAPACK calls must take turns.

XLA spreads such a batch over the threads that also wait for it, so two at once can hang. They can
meet inside one compiled program, or in two programs that different threads run.
"""

import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax.custom_batching import sequential_vmap
from jax.extend.core import Jaxpr, subjaxprs

from gibbsprior.core.devices import is_accelerated, mesh
from gibbsprior.core.precision import Array

_FACTORIZATIONS = {"cholesky", "eig", "eigh", "geqrf", "lu", "qr", "svd"}
_LAPACK = {*_FACTORIZATIONS, "householder_product", "triangular_solve"}


def waiting_for(result: Array, x: Array) -> Array:
    """x, which the same compiled program cannot use until ``result`` is known."""
    return x + 0 * jax.lax.stop_gradient(jnp.minimum(result, 1))


def unbatched(function: Callable) -> Callable:
    """A function of one matrix that ``vmap`` runs in turn where CPU devices share their threads."""
    is_shared = mesh().size > 1 and not is_accelerated()
    return sequential_vmap(lambda matrix: function(matrix)) if is_shared else function


def must_run_alone(jaxpr: Jaxpr) -> bool:
    """Whether a program has such a call, even in a user's gauge, so no other may run beside it."""
    matrices = (call.invars[0].aval for call in jaxpr.eqns if call.primitive.name in _LAPACK)
    return any(
        isinstance(matrix, jax.core.ShapedArray) and math.prod(matrix.shape[:-2]) > 1
        for matrix in matrices
    ) or any(map(must_run_alone, subjaxprs(jaxpr)))
