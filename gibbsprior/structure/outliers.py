"""Unit Gaussian noise with outliers: a mixture of Gaussians on a ladder of sizes."""

import equinox as eqx
import jax.numpy as jnp
import numpy as np

from gibbsprior.core.precision import AnyArray, Array

DEVIATIONS = np.r_[1, 8 * 4.0 ** np.arange(15)]
"""The standard deviation on each rung. The first is that of the good measurements."""

_HALVES = 0.5 ** np.arange(1, len(DEVIATIONS))
_OUTLYING = np.r_[0, _HALVES / _HALVES.sum()]


class OutlierLaw(eqx.Module):
    """The rungs above the first have this ``share`` between them, each half of the one below."""

    share: Array

    @property
    def weights(self) -> Array:
        """The probability of each rung."""
        return self.share * _OUTLYING + (1 - self.share) * (DEVIATIONS == 1)

    @property
    def heights(self) -> Array:
        """Each rung's part of the density at 0, times √(2π)."""
        return self.weights / DEVIATIONS

    def energies(self, residuals: AnyArray) -> AnyArray:
        """Minus the log density of each residual, over that of 0."""
        xp, halves = residuals.__array_namespace__(), residuals**2 / 2
        heights, widest = self.heights / self.heights.sum(), DEVIATIONS[-1] ** -2
        # With the widest Gaussian taken out, the sum cannot underflow.
        terms = (heights[j] * xp.exp((widest - s**-2) * halves) for j, s in enumerate(DEVIATIONS))
        return widest * halves - xp.log(sum(terms))

    def chances(self, residuals: np.ndarray) -> np.ndarray:
        """The probability that each residual is an outlier."""
        good = self.heights[0] / self.heights.sum()
        return (1 - good * np.exp(self.energies(residuals) - residuals**2 / 2)).clip(0, 1)

    def draw(self, uniform: Array, residuals: Array, variances: Array | None = None) -> Array:
        """The precision behind each residual, which holds this much other variance too."""
        totals = DEVIATIONS[:, None] ** 2 + (0 if variances is None else variances)
        exponents = residuals**2 / 2 * (1 / totals[-1] - 1 / totals)
        odds = self.weights[:, None] / jnp.sqrt(totals) * jnp.exp(exponents)
        sums = jnp.tri(len(DEVIATIONS), dtype=odds.dtype) @ odds
        return jnp.asarray(DEVIATIONS**-2, odds.dtype)[(sums[:-1] < uniform * sums[-1]).sum(axis=0)]
