"""Dual Brunn–Minkowski theory: dual mixed volumes, Lutwak's inequality, and sums of bodies."""

import math
from typing import Any

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from scipy import special

from gibbsprior.bodies.base import StarBody, numpy_draws
from gibbsprior.bodies.parts import gauges_in_turn, same_dimension
from gibbsprior.bodies.radial import RadialMean
from gibbsprior.core.checks import integer, positive, real_array
from gibbsprior.core.estimate import Estimate
from gibbsprior.core.precision import BLOCK_ENTRIES, Array, in_float64
from gibbsprior.gauges.quadrature import QUADRATURE_LIMIT
from gibbsprior.gauges.volume import annealing_effort


class _GeometricMean(StarBody):
    """The body with ρ^d = ρ_K^i · ρ_L^(d−i), whose volume is a dual mixed volume."""

    K: StarBody
    L: StarBody
    i: float = eqx.field(static=True)

    @property
    def dim(self) -> int:
        return self.K.dim

    def point_gauge(self, x: Array) -> Array:
        at_origin = (x == 0).all()
        first, second = gauges_in_turn((self.K, self.L), jnp.where(at_origin, 1, x))
        return jnp.where(at_origin, 0, second * (first / second) ** (self.i / self.dim))

    @property
    def has_costly_gauge(self) -> bool:
        return self.K.has_costly_gauge or self.L.has_costly_gauge


def log_dual_mixed_volume(K: StarBody, L: StarBody, i: float = -1, *, seed: int = 0) -> Estimate:
    """log Ṽ_i(K, L), where Ṽ_i(K, L) = ∫ ρ_K^i ρ_L^(d−i) du / d over the unit sphere.

    Args:
        K: A body.
        L: A body of the same dimension.
        i: Any real number.
        seed: The seed of the estimate.

    Returns:
        The value, with its standard error.

    Example:
        >>> mixed = gp.geometry.log_dual_mixed_volume(gp.LpBall(2, 1), gp.LpBall(2, 2))
    """
    same_dimension([K, L])
    i, seed = float(real_array("i", i, 0)), integer("seed", seed, 0)
    moment = _sampled_log_moment(K, L, i, seed)
    if moment is None:
        return _GeometricMean(K, L, i).log_volume(seed)
    return moment + L.log_volume(seed + 1)


def lutwak_gap(K: StarBody, L: StarBody, *, seed: int = 0) -> Estimate:
    """d·log Ṽ₋₁(K, L) + log vol(K) − (d+1)·log vol(L), which is 0 for dilates and else positive.

    Args:
        K: A body.
        L: A body of the same dimension.
        seed: The seed of the estimate.

    Returns:
        If L is a source's optimal body, the nats of cross-entropy that K's best dilate loses on it.

    Example:
        >>> gap = gp.geometry.lutwak_gap(gp.LpBall(2, 1), gp.LpBall(2, 2))
    """
    same_dimension([K, L])
    moment = _sampled_log_moment(K, L, -1, integer("seed", seed, 0))
    # The volumes take different seeds, so that their errors are independent.
    volume = L.log_volume(seed + 1)
    if moment is not None:
        return moment * K.dim + K.log_volume(seed + 2) - volume
    mixed = _GeometricMean(K, L, -1).log_volume(seed)
    return mixed * K.dim + K.log_volume(seed + 2) - volume * (K.dim + 1)


def radial_sum(bodies: Any) -> StarBody:
    """Add bodies along each ray.

    Args:
        bodies: One or more bodies of one dimension.

    Returns:
        The body whose radial function is the sum of theirs.

    Example:
        >>> body = gp.geometry.radial_sum([gp.LpBall(2, 1), gp.LpBall(2, 2)])
    """
    bodies = same_dimension(bodies)
    return RadialMean(bodies, np.zeros(len(bodies)), 1)


def harmonic_blaschke(bodies: Any, weights: Any = None, *, seed: int = 0) -> StarBody:
    """The optimal body of a mixture, from its components' optimal bodies.

    Args:
        bodies: One or more bodies of one dimension.
        weights: The positive w_i, by default 1.
        seed: The seed of any estimated volume, whose error the result's size inherits.

    Returns:
        The body with ρ^(d+1)/vol = Σ w_i ρ_i^(d+1)/vol_i.

    Example:
        >>> body = gp.geometry.harmonic_blaschke([gp.LpBall(2, 1), gp.LpBall(2, 2)])
    """
    bodies = same_dimension(bodies)
    weights = np.ones(len(bodies)) if weights is None else positive("weights", weights, 1)
    if len(weights) != len(bodies):
        raise ValueError(f"weights must have length {len(bodies)}, but has {len(weights)}.")
    power = bodies[0].dim + 1
    log_weights = np.log(weights) - [body.log_volume(seed).value for body in bodies]
    # Dilating by t multiplies ρ^(d+1)/vol by t, so the dilate needed is the sum's own volume.
    log_dilate = RadialMean(bodies, log_weights, power).log_volume(seed).value
    return RadialMean(bodies, log_weights + power * log_dilate, power)


@in_float64
def _sampled_log_moment(K: StarBody, L: StarBody, i: float, seed: int) -> Estimate | None:
    """log E[(‖x‖_L/‖x‖_K)^i] under p_L, or None where quadrature or annealing would do better."""
    if L.dim <= QUADRATURE_LIMIT:
        return None
    is_exact = L.has_independent_draws
    count = min(2**16, max(2 * BLOCK_ENTRIES // L.dim, 64)) if is_exact else annealing_effort(L)[0]
    x = numpy_draws(L, seed, count)
    logs = i * np.log(L.gauge_rows(x) / K.gauge_rows(x))
    relative_variance = (count * special.softmax(logs)).var()
    if relative_variance > 3:
        return None
    # Markov chains that never moved would add their pool's error, which is of the same size.
    error = math.sqrt(relative_variance / count * (1 if is_exact else 2))
    method = "Monte Carlo" if is_exact else "Markov chain Monte Carlo"
    return Estimate(special.logsumexp(logs) - math.log(count), max(error, 1e-15), method)
