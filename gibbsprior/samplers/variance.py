"""The one-dimensional posterior behind an ellipsoid prior.

Under the Gibbs prior of the unit ball, z given v is N(0, vI), with v = s²·χ²(d+1). The integral
over log v is taken on a lattice finer than the spread of log v given any z. The trapezoid rule
is then exact to rounding error, for the evidence, the moments and the law of the draws alike.
An unknown noise variance, the level, makes the lattice two-dimensional.
"""

import math
from collections.abc import Callable
from types import ModuleType
from typing import NamedTuple

import jax.scipy.special
import numpy as np
import scipy.special

from gibbsprior.core.precision import BLOCK_ENTRIES, AnyArray
from gibbsprior.structure.scale import RandomScale, ScaleLaw

_NEGLIGIBLE = 40.0
_FINEST = 2.0**-24
_CHILDREN = (np.arange(-1, 2) + 1j * np.arange(-1, 2)[:, None]).ravel()


def log_variance_density(u: AnyArray, scale: ScaleLaw, dim: int) -> AnyArray:
    """The prior log density of u = log v, in NumPy or JAX."""
    xp, special = u.__array_namespace__(), _special(u)
    half = (dim + 1) / 2
    constant = -half * math.log(2) - math.lgamma(half)
    if not isinstance(scale, RandomScale):
        return half * u - xp.exp(u) / 2 + constant
    # What is left is ∫ t^(power−1) exp(−t²/2 − rate·t) dt, taken over log t around its peak.
    power, log_rate = dim + 1 + scale.a, xp.log(scale.b) - u / 2
    rate = xp.exp(log_rate)[..., None]
    peak = 2 * power / (rate + xp.hypot(rate, 2 * xp.sqrt(power)))
    step = 0.3 / xp.sqrt(power + peak**2)
    log_t = xp.log(peak) + step * xp.arange(-150 if dim < 30 else -45, 32)
    t = xp.exp(log_t)
    integral = special.logsumexp(power * log_t - t * t / 2 - rate * t + xp.log(step), axis=-1)
    return integral + scale.a * log_rate - special.gammaln(scale.a) + constant


def log_level_density(t: AnyArray, level: RandomScale) -> AnyArray:
    """The prior log density of the logarithm t of the level, in NumPy or JAX."""
    xp = t.__array_namespace__()
    log_ratio = xp.log(level.b) - t
    return level.a * log_ratio - xp.exp(log_ratio) - _special(t).gammaln(level.a)


def _special(like: AnyArray) -> ModuleType:
    return jax.scipy.special if isinstance(like, jax.Array) else scipy.special


def variance_lattice(
    gains: np.ndarray,
    squares: np.ndarray,
    offsets: np.ndarray,
    log_prior: Callable[[np.ndarray], np.ndarray],
    scale: ScaleLaw,
    dim: int,
) -> tuple[np.ndarray, np.ndarray]:
    """Values of v, and the log of each one's share of ∫ exp(−misfit) dp.

    Args:
        gains: Of shape (ellipsoids, rank).
        squares: The squared data r², of shape (ellipsoids, stack, rank).
        offsets: A log weight of shape (ellipsoids, stack).
        log_prior: The log density of log v.
        scale: The radial law, which sets the lattice's range and spacing.
        dim: The dimension.

    Returns:
        The nodes, and log masses of shape (ellipsoids, stack, nodes).
    """
    low, high = _range(gains, squares, scale, dim)
    spacing, nodes = 1.0, np.arange(math.floor(low), math.ceil(high) + 1)
    while True:
        v = np.exp(nodes * spacing)
        spread = 1 + gains[..., None] ** 2 * v
        shared = log_prior(nodes * spacing) - np.log(spread).sum(axis=1, keepdims=True) / 2
        log_mass = shared + offsets[..., None] - squares @ (0.5 / spread)
        curvature = _curvature(v, scale, dim)
        # A peak between two nodes can exceed both by this much.
        hidden = (curvature + dim / 2) * spacing**2 / 8
        floor = log_mass.max(axis=(0, 2), keepdims=True) - _NEGLIGIBLE - hidden
        keep = (log_mass >= floor).any(axis=(0, 1))
        if spacing <= max(0.7 / math.sqrt(curvature[keep].max()), _FINEST):
            return v[keep], log_mass[..., keep] + math.log(spacing)
        nodes = np.unique(2 * nodes[keep, None] + np.arange(-2, 3))
        spacing /= 2


class UnknownLevel(NamedTuple):
    """The law of the noise variance, and half the number of measurements that it scales."""

    law: RandomScale
    half_count: float


def level_lattice(
    gains: np.ndarray,
    squares: np.ndarray,
    rests: np.ndarray,
    offsets: np.ndarray,
    log_prior: Callable[[np.ndarray], np.ndarray],
    scale: ScaleLaw,
    dim: int,
    level: UnknownLevel,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """As ``variance_lattice`` for one y, over v and the level. It sees every mode of the two.

    ``rests`` holds, for each ellipsoid, the squared part of y that no signal explains.

    Returns:
        The nodes' log(v/level) and log level, and log masses of shape (ellipsoids, nodes).
    """
    power, (low, high) = float(level.law.a + level.half_count), _range(gains, squares, scale, dim)
    least = math.log(level.law.b / (power + 1)) - 5
    # Beyond the size of y and of a typical prediction, the mass falls as level^(−power).
    prediction = (dim + 1) * (scale.typical * gains.max()) ** 2
    largest = level.law.b + squares.sum(axis=1).max() + rests.max() + prediction
    most = min(math.log(largest) + 3 + _NEGLIGIBLE / power, 200)
    # A node is a complex number, which np.unique can sort.
    sides = (
        np.arange(math.floor(a), math.ceil(b) + 1)
        for a, b in [(low + min(least, 0), high), (least, most)]
    )
    spacing, nodes = 1.0, (next(sides)[:, None] + 1j * next(sides)).ravel()
    while True:
        u, t = nodes.real * spacing, nodes.imag * spacing
        log_ratios, at_ratio = np.unique(u - t, return_inverse=True)
        log_spreads, misfits = _given_ratios(gains, squares, np.exp(log_ratios))
        distinct, at_u = np.unique(u, return_inverse=True)
        shared = log_prior(distinct)[at_u] + log_level_density(t, level.law) - level.half_count * t
        log_mass = shared + (offsets[:, None] - log_spreads / 2)[:, at_ratio]
        log_mass -= (misfits + rests[:, None] / 2)[:, at_ratio] * np.exp(-t)
        curvature = _curvature(np.exp(u), scale, dim)
        hidden = (curvature + dim / 2 + 2 * power) * spacing**2 / 8
        keep = log_mass.max(axis=0) >= log_mass.max() - _NEGLIGIBLE - hidden
        if spacing <= max(0.7 / math.sqrt(max(curvature[keep].max(), 6 + power / 2)), _FINEST):
            return (u - t)[keep], t[keep], log_mass[:, keep] + 2 * math.log(spacing)
        nodes, spacing = np.unique(2 * nodes[keep, None] + _CHILDREN), spacing / 2


def _given_ratios(gains: np.ndarray, squares: np.ndarray, ratios: np.ndarray) -> np.ndarray:
    """Σ log(1 + g²ρ) and Σ r²/2(1 + g²ρ), each of shape (ellipsoids, ratios)."""
    size, pieces = max(BLOCK_ENTRIES // max(gains.size, 1), 1), []
    for piece in np.split(ratios, range(size, len(ratios), size)):
        spread = 1 + gains[..., None] ** 2 * piece
        pieces.append([np.log(spread).sum(axis=1), (squares[:, None] @ (0.5 / spread))[:, 0]])
    return np.concatenate(pieces, axis=-1)


def _curvature(v: np.ndarray, scale: ScaleLaw, dim: int) -> np.ndarray:
    """About that of the log density of log v given z."""
    return 6 + ((dim + scale.a) / 4 + 0 * v if isinstance(scale, RandomScale) else v)


def _range(
    gains: np.ndarray, squares: np.ndarray, scale: ScaleLaw, dim: int
) -> tuple[float, float]:
    typical, tail = math.log(dim + 1), 6.0
    if isinstance(scale, RandomScale):
        typical += 2 * math.log(scale.b / scale.a)
        tail += 2 * _NEGLIGIBLE / float(scale.a)
    log_gains = np.log(gains[gains > 0])
    if not log_gains.size:
        return typical - _NEGLIGIBLE, min(typical + tail, 400)
    # The likelihood is flat below the first of these values of log v, and falls above the second.
    flat, falling = -2 * log_gains.max(), np.log1p(squares.max()) - 2 * log_gains.min()
    high = min(max(typical, falling) + tail, 400, flat + 600)
    return min(typical, flat) - _NEGLIGIBLE, high
