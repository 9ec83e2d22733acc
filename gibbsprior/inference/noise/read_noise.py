"""A Poisson count plus Gaussian noise, by summing over the count."""

import math

import jax
import numpy as np
from scipy import special

from gibbsprior.core.precision import Array

_HALF_WINDOW = 12
_WIDEST = 2.5


def count_terms(rate: Array, y: Array, variance: Array) -> tuple[Array, Array]:
    """The counts n that matter, along a new first axis, and the log of each one's term.

    The terms are Poisson(n; rate)·exp(−(y − n)²/2·variance). Where they are too many, every few
    stand for the rest, which is the trapezoid rule for a smooth peak.
    """
    in_jax, xp = isinstance(rate, jax.Array), rate.__array_namespace__()
    log_rate = xp.log(rate + 1e-30)
    # The peak m = n + ½ solves m/variance + log m = log rate + (y + ½)/variance.
    peak = variance * _wright_omega(log_rate - xp.log(variance) + (y + 0.5) / variance)
    peak = jax.lax.stop_gradient(peak) if in_jax else peak
    stride = xp.ceil(xp.sqrt(variance * (peak + 1) / (variance + peak + 1)) / _WIDEST)
    first = xp.maximum(xp.floor(peak) - _HALF_WINDOW * stride, 0)
    shift = xp.log(stride) - rate
    if in_jax:
        # Otherwise XLA computes these again for every count.
        log_rate, first, stride, shift = jax.lax.optimization_barrier(
            (log_rate, first, stride, shift)
        )
    n = first + stride * xp.arange(2 * _HALF_WINDOW + 1).reshape(-1, *[1] * first.ndim)
    logs = n * log_rate + shift - _log_factorial(n) - (y - n) ** 2 / (2 * variance)
    return n, jax.lax.optimization_barrier(logs) if in_jax else logs


def log_sum(rate: Array, y: Array, variance: Array) -> Array:
    """The log of the sum of those terms, which is at most 0."""
    if isinstance(rate, jax.Array):
        return jax.nn.logsumexp(count_terms(rate, y, variance)[1], axis=0)
    # In pieces, since the terms take many times the memory of the rates.
    rates, values, variances = np.broadcast_arrays(rate, y, variance)
    flat = (np.array_split(a.ravel(), a.size // 2**14 + 1) for a in (rates, values, variances))
    sums = [special.logsumexp(count_terms(*part)[1], axis=0) for part in zip(*flat, strict=True)]
    return np.concatenate(sums).reshape(rates.shape)


def _log_factorial(n: Array) -> Array:
    """By Stirling's series at n + 3, which errs by under 3e-7 and is far quicker than gammaln."""
    xp, m = n.__array_namespace__(), n + 3
    series = (1 / 12 - (1 / 360 - 1 / (1260 * m**2)) / m**2) / m
    return (m - 0.5) * xp.log(m) - m + series + xp.log(math.sqrt(2 * math.pi) / ((n + 1) * (n + 2)))


def _wright_omega(a: Array) -> Array:
    """The ω with ω + log ω = a, by Newton's method from Winitzki's formula."""
    xp = a.__array_namespace__()
    a = xp.maximum(a, -60)
    soft = xp.logaddexp(a, 0)
    omega = soft * (1 - xp.log1p(soft) / (2 + soft))
    for _ in range(2):
        omega = omega / (1 + omega) * (1 + a - xp.log(omega))
    return omega
