"""Each entry's law under one ellipsoid, which is a mixture of Gaussians over the lattice."""

import numpy as np
from scipy import special

from gibbsprior.core.precision import CACHED_ENTRIES
from gibbsprior.core.threads import on_all_cores
from gibbsprior.samplers.ellipsoid import EllipsoidPosterior

_NEGLIGIBLE = 1e-6
_MOST_STEPS = 100


def marginals(posterior: EllipsoidPosterior, basis: np.ndarray, level: float) -> np.ndarray:
    """The sd of x = basis·z and the ends of its interval, of shape (3, stack, dim)."""
    weights, own = posterior.weights[0], posterior.variances(posterior.v)
    variances, information = own @ basis.T**2, posterior.information()
    count = int((weights > _NEGLIGIBLE).sum(axis=1).max())
    size = max(CACHED_ENTRIES // (count * posterior.dim), 1)

    def describe(start: int) -> np.ndarray:
        rows = slice(start, start + size)
        nodes = np.argsort(-weights[rows])[:, :count]
        shares = np.take_along_axis(weights[rows], nodes, 1)[:, None]
        means = (own[nodes] * information[rows, None]) @ basis.T
        mean = shares @ means
        sd = np.sqrt((weights[rows] @ variances)[:, None] + shares @ (means - mean) ** 2)
        parts = shares, means - mean, np.sqrt(variances[nodes])
        ends = [mean + _quantile(*parts, sd, (1 + side * level) / 2) for side in (-1, 1)]
        return np.stack([sd, *ends])[:, :, 0]

    return np.hstack(on_all_cores(describe, range(0, len(weights), size)))


def _quantile(
    shares: np.ndarray, means: np.ndarray, sds: np.ndarray, sd: np.ndarray, level: float
) -> np.ndarray:
    """By Newton's steps, or by bisection where those leave the range of the parts' quantiles."""
    own = means + sds * special.ndtri(level)
    low, high = own.min(axis=1, keepdims=True), own.max(axis=1, keepdims=True)
    x, shares = (sd * special.ndtri(level)).clip(low, high), shares / shares.sum(2, keepdims=True)
    for _ in range(_MOST_STEPS):
        scores = (x - means) / sds
        excess = shares @ special.ndtr(scores) - level
        density = shares @ (np.exp(-(scores**2) / 2) / sds) / np.sqrt(2 * np.pi)
        low, high = np.where(excess < 0, x, low), np.where(excess > 0, x, high)
        x = x - excess / np.maximum(density, 1e-300)
        x = np.where((low <= x) & (x <= high), x, (low + high) / 2)
        if abs(excess).max() < 2e-3 * min(level, 1 - level):
            break
    return x
