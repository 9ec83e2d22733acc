"""Counts of the photons that pass through an object."""

from typing import Any

import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import scipy

from gibbsprior.core.checks import positive
from gibbsprior.core.precision import AnyArray, Array, to_jax
from gibbsprior.inference.box import Box
from gibbsprior.inference.noise.base import NoiseModel, given_axes, per_measurement
from gibbsprior.inference.noise.counts import poisson_scores

_LEAST_DEPTH = -60.0
"""A search may try an attenuation this far below 0. Beyond it the rate would overflow."""


class TransmissionCounts(NoiseModel):
    """Counts y ~ Poisson(flux·exp(−Ax)), as in X-ray tomography. Pass the counts, not their log.

    Args:
        flux: The expected count with no object: one number, or one for each measurement.

    >>> noise = gp.TransmissionCounts(1e4)
    """

    flux: np.ndarray

    is_log_concave = True

    def __init__(self, flux: Any) -> None:
        self.given_axes = given_axes(flux=flux)
        self.flux = positive("flux", flux, None)

    def flattened(self, shapes: list[tuple[int, ...]], parts: int) -> NoiseModel:
        if parts > 1:
            raise TypeError("Poisson counts need a real A, but this one is complex.")
        return TransmissionCounts(per_measurement("flux", self.flux, shapes, parts))

    def check(self, y: np.ndarray, box: Box) -> None:
        if (wrong := (y < 0) | (y % 1 > 0)).any():
            raise ValueError(
                f"Transmitted counts must be whole numbers from 0, but y has {y[wrong][0]:g}. Pass "
                "photons, rounded if need be, and not their ratio to the flux or its logarithm."
            )

    def misfit(self, prediction: AnyArray, y: AnyArray, observed: Array) -> AnyArray:
        xp = prediction.__array_namespace__()
        rate = observed * self.flux * xp.exp(-xp.maximum(prediction, _LEAST_DEPTH))
        log_ratio = prediction + xp.log(xp.where(y > 0, y, 1) / self.flux)
        # The exponential goes on as its tangent, which keeps the misfit convex.
        return (rate * (1 + xp.maximum(_LEAST_DEPTH - prediction, 0)) - y + y * log_ratio).sum(-1)

    def log_constant(self, y: np.ndarray, observed: np.ndarray) -> np.ndarray:
        return scipy.stats.poisson.logpmf(y, y).sum(axis=-1)

    def scores(self, rng: np.random.Generator, prediction: np.ndarray, y: np.ndarray) -> np.ndarray:
        return poisson_scores(rng, np.maximum(self._rate(prediction), 1e-12), y)

    def gaussian_stand_in(self, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        # The darkest row sets the weights, so that the stand-in is never the narrower.
        return np.sqrt(y.min(axis=0) + 0.5), np.log(self.flux / (y + 0.5))

    def distribution(self, prediction: Array, observed: np.ndarray) -> dist.Distribution:
        rate = to_jax(self.flux) * jnp.exp(-jnp.maximum(prediction, _LEAST_DEPTH))
        return dist.Poisson(jnp.maximum(rate, jnp.finfo(rate.dtype).tiny)).mask(observed)

    def simulate(
        self, rng: np.random.Generator, prediction: np.ndarray, level: np.ndarray | float
    ) -> np.ndarray:
        # A missing measurement's rate can be anything, and NumPy's counts end at 9e18.
        return rng.poisson(np.minimum(self._rate(prediction), 1e18)).astype(float)

    def pointwise(self, prediction: np.ndarray, y: np.ndarray, level: np.ndarray) -> np.ndarray:
        return scipy.stats.poisson.logpmf(y, self._rate(prediction))

    def _rate(self, prediction: np.ndarray) -> np.ndarray:
        return self.flux * np.exp(-np.maximum(prediction, _LEAST_DEPTH))
