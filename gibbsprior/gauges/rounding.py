"""An ellipsoid close to a body, to precondition whatever explores it."""

import math
from typing import TypeVar, overload

import jax
import jax.numpy as jnp
import numpy as np
from jax.tree_util import Partial

from gibbsprior.core.memo import remembered
from gibbsprior.core.precision import Array, map_rows
from gibbsprior.gauges.base import Gauge

ArrayT = TypeVar("ArrayT", np.ndarray, jax.Array)

DENSE_LIMIT = 1024
"""The largest dimension for which the library works with d×d factorisations."""

BLOCK_ROWS = 1024
"""The size of block that rounding a body in few dimensions compiles, for others to reuse."""

_ROUNDS = 12


def _gauge_and_gradient(body: Gauge, x: Array) -> tuple[Array, Array]:
    return jax.value_and_grad(body.point_gauge)(x)


def gauges_and_gradients(
    body: Gauge, x: np.ndarray, size: int | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """The gauge and its gradient along the last axis, as ``map_rows`` evaluates them."""
    return map_rows(Partial(_gauge_and_gradient, body), x, size)


@remembered
def rounding_factor(body: Gauge) -> np.ndarray:
    """L such that p_K is roughly N(0, LLᵀ): a matrix, or its diagonal above ``DENSE_LIMIT``.

    Each round draws from that Gaussian and moves L halfway to making the gauge's gradients
    isotropic, which for an ellipsoid lands on the answer at once. L is then scaled so that the
    Gaussian's mean gauge is d, as under p_K.
    """
    rng = np.random.default_rng(0)
    factor, shape = _start(body.dim)
    for _ in range(_ROUNDS):
        gauges, gradients = gauges_and_gradients(body, colored(factor, rng.standard_normal(shape)))
        if not (np.isfinite(gradients).all() and np.isfinite(gauges).all() and gauges.min() > 0):
            raise ValueError("The gauge must be finite and positive away from the origin.")
        factor, is_settled = _improved(factor, gauges, gradients)
        if is_settled:
            return factor
        if _is_unbounded(factor):
            raise ValueError(
                "The gauge vanishes along some direction, so its body is unbounded (a seminorm is "
                "not a gauge). Add a term that is positive there."
            )
    return factor * body.dim / body.gauge_rows(colored(factor, rng.standard_normal(shape))).mean()


@remembered
def longest_reach(body: Gauge) -> float:
    """The largest ‖z‖ with Lz in the body that a short descent finds, for a dense factor L."""
    factor, rng = rounding_factor(body), np.random.default_rng(0)
    z = rng.standard_normal((BLOCK_ROWS, body.dim))
    # Arms often lie along the axes.
    axes = np.linalg.inv(factor).T[: BLOCK_ROWS // 4]
    z[: 2 * len(axes)] = np.vstack([axes, -axes])
    least = math.inf
    for step in np.geomspace(0.5, 0.002, 30):
        z /= np.linalg.norm(z, axis=1, keepdims=True)
        gauges, gradients = gauges_and_gradients(body, colored(factor, z), BLOCK_ROWS)
        least, sideways = min(least, gauges.min()), gradients @ factor - gauges[:, None] * z
        z -= step * sideways / (np.linalg.norm(sideways, axis=1, keepdims=True) + 1e-300)
    return 1 / least


def traced_rounding_factor(body: Gauge) -> Array:
    """``rounding_factor`` for use inside a trace, where the body's arrays may have no values."""
    start, shape = _start(body.dim)

    def improve(state: tuple[jax.Array, ...]) -> tuple[jax.Array, ...]:
        index, factor, _ = state
        points = colored(factor, jax.random.normal(jax.random.key(index), shape))
        gauges, gradients = jax.vmap(jax.value_and_grad(body.point_gauge))(points)
        return index + 1, *_improved(factor, gauges, gradients)

    state: tuple[jax.Array, ...] = jnp.array(0), jnp.asarray(start, dtype=float), jnp.array(False)
    return jax.lax.while_loop(lambda state: (state[0] < _ROUNDS) & ~state[2], improve, state)[1]


@overload
def colored(factor: np.ndarray, z: np.ndarray) -> np.ndarray: ...
@overload
def colored(factor: Array, z: Array) -> Array: ...
def colored(factor: Array, z: Array) -> Array:
    """Lz along the last axis, for a rounding factor L."""
    return z @ factor.T if factor.ndim == 2 else z * factor


def _start(dim: int) -> tuple[np.ndarray, tuple[int, int]]:
    """The first factor, and the shape of each round's sample."""
    if dim > DENSE_LIMIT:
        return np.ones(dim), (64, dim)
    return np.eye(dim), (min(max(16 * dim, BLOCK_ROWS), 4096), dim)


def _improved(factor: ArrayT, gauges: Array, gradients: Array) -> tuple[ArrayT, ArrayT]:
    """One round, on NumPy or JAX arrays: the next factor, and whether it needs no other."""
    xp, (count, dim), is_dense = factor.__array_namespace__(), gradients.shape, factor.ndim == 2
    factor = factor * (dim / gauges.mean())
    gradients = colored(factor.T, gradients)
    # Cusps give rare, huge gradients that would swamp the rest.
    lengths = xp.linalg.norm(gradients, axis=1, keepdims=True)
    gradients = gradients / xp.maximum(lengths, xp.median(lengths))
    if is_dense:
        squares, axes = xp.linalg.eigh(gradients.T @ gradients)
    else:
        squares = (gradients**2).sum(axis=0)
    spreads = xp.sqrt(xp.maximum(squares / squares.max(), 50 * xp.finfo(squares.dtype).eps))
    # Sampling alone spreads the singular values this far, so a further round would fit noise.
    ratio = math.sqrt(dim / count) if is_dense else 3 / math.sqrt(count)
    is_settled = spreads.min() * 1.5 * (1 + ratio) > 1 - ratio
    rounder = (factor @ axes if is_dense else factor) / xp.sqrt(spreads)
    return xp.where(is_settled, factor, rounder), is_settled


def _is_unbounded(factor: np.ndarray) -> bool:
    if factor.ndim == 1:
        return bool(factor.max() > 1e30 * factor.min())
    sizes = np.abs(factor).max(axis=1)
    balanced = factor / sizes[:, None]
    return bool(sizes.max() > 1e30 * sizes.min() or np.linalg.cond(balanced) > 1e13)
