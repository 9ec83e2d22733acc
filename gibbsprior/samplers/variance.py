"""The one-dimensional posterior behind an ellipsoid prior.

Under the Gibbs prior of the unit ball, z given v is N(0, vI), with v = s²·χ²(d+1). The integral
over log v is taken on a lattice finer than the spread of log v given any z. The trapezoid rule
is then exact to rounding error, for the evidence, the moments and the law of the draws alike.
"""

import math
from collections.abc import Callable

import numpy as np
from scipy.special import logsumexp

from gibbsprior.structure.scale import RandomScale, ScaleLaw

_NEGLIGIBLE = 40.0
_FINEST = 2.0**-24


def log_variance_density(u: np.ndarray, scale: ScaleLaw, dim: int) -> np.ndarray:
    """The prior log density of u = log v."""
    half = (dim + 1) / 2
    constant = -half * math.log(2) - math.lgamma(half)
    if not isinstance(scale, RandomScale):
        return half * u - np.exp(u) / 2 + constant
    # What is left is ∫ t^(power−1) exp(−t²/2 − rate·t) dt, taken over log t around its peak.
    power, log_rate = dim + 1 + scale.a, np.log(scale.b) - u / 2
    rate = np.exp(log_rate)[:, None]
    peak = 2 * power / (rate + np.hypot(rate, 2 * np.sqrt(power)))
    step = 0.3 / np.sqrt(power + peak**2)
    log_t = np.log(peak) + step * np.arange(-150 if dim < 30 else -45, 32)
    t = np.exp(log_t)
    integral = logsumexp(power * log_t - t * t / 2 - rate * t + np.log(step), axis=1)
    return integral + scale.a * log_rate - math.lgamma(scale.a) + constant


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
        curvature = 6 + ((dim + scale.a) / 4 + 0 * v if isinstance(scale, RandomScale) else v)
        # A peak between two nodes can exceed both by this much.
        hidden = (curvature + dim / 2) * spacing**2 / 8
        floor = log_mass.max(axis=(0, 2), keepdims=True) - _NEGLIGIBLE - hidden
        keep = (log_mass >= floor).any(axis=(0, 1))
        if spacing <= max(0.7 / math.sqrt(curvature[keep].max()), _FINEST):
            return v[keep], log_mass[..., keep] + math.log(spacing)
        nodes = np.unique(2 * nodes[keep, None] + np.arange(-2, 3))
        spacing /= 2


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
