"""Unit balls of the ℓp norms and quasi-norms."""

import math
import numbers
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from gibbsprior.bodies.base import StarBody, with_gibbs_radii
from gibbsprior.bodies.programs import GroupBarrier, LinearProgram, Program, power_program
from gibbsprior.core.checks import integer
from gibbsprior.core.precision import Array
from gibbsprior.core.verdict import Verdict
from gibbsprior.numerics.gamma import gamma_draws
from gibbsprior.operators.base import Scaling
from gibbsprior.structure.groups import GroupSum
from gibbsprior.structure.powers import LpNorm
from gibbsprior.structure.unions import Structure


def exponent(p: Any) -> float:
    """Check an exponent 0 < p ≤ ∞."""
    if (not isinstance(p, numbers.Real) and np.shape(p) != ()) or isinstance(p, str):
        raise TypeError(f"p must be a number, but got {p!r}.")
    if not float(p) > 0:
        raise ValueError(f"p must be above 0, or infinite, but got {p}.")
    return float(p)


def factored(x: Array) -> tuple[Array, Array]:
    """The size of x's largest entry, as a constant, and x over it, whose powers cannot overflow."""
    largest = jax.lax.stop_gradient(jnp.abs(x).max())
    return largest, x / jnp.where(largest == 0, 1, largest)


def lp_norm(x: Array, p: float) -> Array:
    """‖x‖_p of one vector, with no overflow and a finite gradient at zero entries."""
    sizes = jnp.abs(x)
    if p == 1:
        return sizes.sum()
    if p == math.inf:
        return sizes.max()
    largest, ratios = factored(sizes)
    ratios = jnp.where(sizes == 0, 1, ratios)
    total = jnp.where(sizes == 0, 0, ratios * ratios if p == 2 else ratios**p).sum()
    return largest * jnp.where(largest == 0, 1, total) ** (1 / p)


class LpBall(StarBody):
    """The set ‖x‖_p ≤ 1. It is convex when p ≥ 1.

    Args:
        dim: The dimension.
        p: The exponent, with 0 < p ≤ ∞.

    Example:
        >>> float(gp.LpBall(2, 2).gauge([3, 4]))
        5.0
    """

    dim: int = eqx.field(static=True)
    p: float = eqx.field(static=True)

    has_independent_draws = True

    def __init__(self, dim: int, p: float) -> None:
        self.dim = integer("dim", dim)
        self.p = exponent(p)

    def point_gauge(self, x: Array) -> Array:
        return lp_norm(x, self.p)

    def gauge_rows(self, x: np.ndarray) -> np.ndarray:
        largest = abs(x).max(axis=-1, keepdims=True).astype(float)
        ratios = x / np.where(largest == 0, 1, largest)
        return np.asarray(largest[..., 0] * np.linalg.norm(ratios, self.p, axis=-1))

    def closed_radii(self) -> tuple[float, float]:
        diagonal = self.dim ** (1 / 2 - 1 / self.p)
        return min(diagonal, 1), max(diagonal, 1)

    def closed_log_volume(self) -> float:
        side = math.log(2) + math.lgamma(1 + 1 / self.p)
        return self.dim * side - math.lgamma(1 + self.dim / self.p)

    def decide_convexity(self, seed: int) -> Verdict:
        if self.p >= 1:
            return Verdict(True, True, f"the gauge is built on the ℓ{self.p:g} norm")
        a, b = np.eye(2, self.dim)
        reason = f"ℓ{self.p:g} has p < 1, so the midpoint of two of the body's tips lies outside it"
        return Verdict(False, True, reason, (a, b))

    def draw(self, key: Array, count: int) -> Array:
        first, second, third = jax.random.split(key, 3)
        shape = (count, self.dim)
        if self.p == 1:
            return jax.random.laplace(first, shape)
        if self.p == 2:
            return with_gibbs_radii(self, second, jax.random.normal(first, shape))
        # Uniform(−1, 1)·Gamma(1 + 1/p)^(1/p) has the density ∝ exp(−|z|^p).
        points = jax.random.uniform(first, shape, minval=-1, maxval=1)
        if self.p < math.inf:
            logs = jnp.log(gamma_draws(third, 1 / self.p, shape)) / self.p
            points *= jnp.exp(logs - logs.max(axis=1, keepdims=True))
        return with_gibbs_radii(self, second, points)

    def as_image(self) -> tuple[Program, None] | None:
        if self.p <= 1:
            return (LinearProgram(signed=True), None) if self.p == 1 else None
        box = GroupBarrier(np.arange(self.dim))
        return power_program(self.p, box, lambda q: LpBall(self.dim, q)), None

    def structure(self) -> Structure | None:
        identity = Scaling(1.0, (self.dim,))
        if self.p == 2 or self.dim == 1:
            return GroupSum(identity, ((self.dim, 1),))
        if self.p < 1:
            return LpNorm(identity, self.p)
        return GroupSum(identity, ((1, self.dim),)) if self.p == 1 else None
