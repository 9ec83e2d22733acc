"""The scale laws of a mixture's parts, from the moments of the log of their scale."""

import math

import equinox as eqx
import numpy as np
from scipy import special

from gibbsprior.fitting.dilate import fit_dilate
from gibbsprior.structure.mixtures import EllipsoidMixture
from gibbsprior.structure.scale import FixedScale, RandomScale, ScaleLaw

_LEAST_A, _LARGEST_A = 0.5, 1e3
_POOLED_EXAMPLES = 10
_FEW_DIMENSIONS = 4


def trigamma(x: np.ndarray | float) -> np.ndarray:
    """The variance of the log of a Gamma(x) number."""
    return special.zeta(2, x)


def inverse_trigamma(variances: np.ndarray) -> np.ndarray:
    """By Newton's method on the reciprocal, which is nearly linear."""
    x = 0.5 + 1 / variances
    for _ in range(4):
        x += trigamma(x) * (trigamma(x) / variances - 1) / (2 * special.zeta(3, x))
    return x


def log_moments(law: ScaleLaw) -> tuple[np.ndarray, np.ndarray]:
    """The mean and the variance of log s."""
    if not isinstance(law, RandomScale):
        return np.zeros(()), np.zeros(())
    return np.log(law.b) - special.digamma(law.a), trigamma(law.a)


def log_variance_moments(law: ScaleLaw, dim: int) -> tuple[np.ndarray, np.ndarray]:
    """Those of log v, where v = s²·χ²(d + 1) is the variance given which a part is Gaussian."""
    (mean, variance), half = log_moments(law), (dim + 1) / 2
    return 2 * mean + special.digamma(half) + math.log(2), 4 * variance + trigamma(half)


def scale_moments(
    gauges: np.ndarray, weights: np.ndarray, dim: int
) -> tuple[np.ndarray, np.ndarray]:
    """The mean and the variance of log s, from each column of weighted gauges."""
    shares = weights / weights.sum(axis=0)
    if dim < _FEW_DIMENSIONS:
        # Here points near a centre would rule the moments of the logs.
        fits = [fit_dilate(g, s, dim, True) for g, s in zip(gauges.T, shares.T, strict=True)]
        means, variances = np.array([log_moments(fit.law) for fit in fits]).T
        return means + np.log([fit.factor for fit in fits]), variances
    logs = np.log(gauges)
    means = (shares * logs).sum(axis=0)
    return means - special.digamma(dim), (shares * (logs - means) ** 2).sum(axis=0) - trigamma(dim)


def matched_laws(
    counts: np.ndarray, means: np.ndarray, variances: np.ndarray, is_random: bool
) -> tuple[np.ndarray, ScaleLaw]:
    """Each part's dilate, and a law with b = a, for these moments of log s over its examples.

    A small part's variance leans on that of all the parts.
    """
    if not is_random:
        return np.exp(means + np.maximum(variances, 0) / 2), FixedScale()
    pooled = _POOLED_EXAMPLES * counts @ variances / counts.sum()
    variances = (counts * variances + pooled) / (counts + _POOLED_EXAMPLES)
    a = inverse_trigamma(variances.clip(trigamma(_LARGEST_A), trigamma(_LEAST_A)))
    law = eqx.tree_at(lambda law: (law.a, law.b), RandomScale(1, 1), (a, a))
    return np.exp(means - log_moments(law)[0]), law


def mixture_of(
    counts: np.ndarray, centers: np.ndarray, whiteners: np.ndarray, law: ScaleLaw
) -> EllipsoidMixture:
    """From each part's number of examples, and its triangular whitener."""
    log_determinants = np.log(abs(whiteners.diagonal(axis1=1, axis2=2))).sum(axis=1)
    log_weights = np.log((counts + 1) / (counts + 1).sum())
    return EllipsoidMixture(log_weights, centers, whiteners, log_determinants, law)
