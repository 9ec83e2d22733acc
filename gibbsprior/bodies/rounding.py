"""An ellipsoid close to a body, to precondition whatever explores it."""

from __future__ import annotations

from typing import TYPE_CHECKING

import jax
import numpy as np
from jax.tree_util import Partial

from gibbsprior.results.memo import remembered
from gibbsprior.results.precision import Array, map_rows

if TYPE_CHECKING:
    from gibbsprior.bodies.base import StarBody

DENSE_LIMIT = 1024
"""The largest dimension for which the library works with d×d factorisations."""

_ROUNDS = 12


def _gauge_and_gradient(body: StarBody, x: Array) -> tuple[Array, Array]:
    return jax.value_and_grad(body.point_gauge)(x)


def gauges_and_gradients(body: StarBody, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The gauge and its gradient along the last axis, on NumPy float64."""
    return map_rows(Partial(_gauge_and_gradient, body), x)


@remembered
def rounding_factor(body: StarBody) -> np.ndarray:
    """L such that p_K is roughly N(0, LLᵀ): a matrix, or its diagonal above ``DENSE_LIMIT``.

    Each round draws from that Gaussian and moves L halfway to making the gauge's gradients
    isotropic, which for an ellipsoid lands on the answer at once. L is then scaled so that the
    Gaussian's mean gauge is d, as under p_K.
    """
    dim, rng = body.dim, np.random.default_rng(0)
    is_dense = dim <= DENSE_LIMIT
    count = max(16 * dim, 1024) if dim <= 256 else 4096 if is_dense else 64
    factor = np.eye(dim) if is_dense else np.ones(dim)
    # Sampling alone spreads the singular values this far, so a further round would fit noise.
    ratio = np.sqrt(dim / count) if is_dense else 3 / np.sqrt(count)
    settled = 1.5 * (1 + ratio) / (1 - ratio)
    for _ in range(_ROUNDS):
        noise = rng.standard_normal((count, dim))
        gauges, gradients = gauges_and_gradients(
            body, noise @ factor.T if is_dense else noise * factor
        )
        if not (np.isfinite(gradients).all() and np.isfinite(gauges).all() and gauges.min() > 0):
            raise ValueError("The gauge must be finite and positive away from the origin.")
        factor = factor * dim / gauges.mean()
        gradients = gradients @ factor if is_dense else gradients * factor
        # Cusps give rare, huge gradients that would swamp the rest.
        lengths = np.linalg.norm(gradients, axis=1, keepdims=True)
        gradients /= np.maximum(lengths, np.median(lengths))
        if is_dense:
            squares, axes = np.linalg.eigh(gradients.T @ gradients)
        else:
            squares = (gradients**2).sum(axis=0)
        spreads = np.sqrt(np.maximum(squares / squares.max(), 1e-14))
        if spreads.min() * settled > 1:
            return factor
        factor = (factor @ axes if is_dense else factor) / np.sqrt(spreads)
        if _is_unbounded(factor):
            raise ValueError(
                "The gauge vanishes along some direction, so its body is unbounded (a seminorm is "
                "not a gauge). Add a term that is positive there."
            )
    noise = rng.standard_normal((count, dim))
    return factor * dim / body.gauge_rows(noise @ factor.T if is_dense else noise * factor).mean()


def _is_unbounded(factor: np.ndarray) -> bool:
    if factor.ndim == 1:
        return bool(factor.max() > 1e30 * factor.min())
    sizes = np.abs(factor).max(axis=1)
    balanced = factor / sizes[:, None]
    return bool(sizes.max() > 1e30 * sizes.min() or np.linalg.cond(balanced) > 1e13)
