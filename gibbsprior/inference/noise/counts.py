"""Counts of photons or other events."""

from typing import Any

import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from scipy import special, stats

from gibbsprior.core.checks import real_array
from gibbsprior.core.precision import AnyArray, Array, to_jax
from gibbsprior.inference.box import Box
from gibbsprior.inference.noise.base import NoiseModel, per_measurement


class PoissonCounts(NoiseModel):
    """Counts y ~ Poisson(Ax + background). It needs ``bounds`` that keep the rate positive.

    Args:
        background: The expected count with no signal: one number, or one for each measurement.

    >>> noise = gp.PoissonCounts(background=2)
    """

    background: np.ndarray

    is_log_concave = True

    def __init__(self, background: Any = 0.0) -> None:
        self.background = real_array("background", background)
        if (self.background < 0).any():
            raise ValueError(f"background must not be negative, but got {self.background.min():g}.")

    def flattened(self, shapes: list[tuple[int, ...]], parts: int) -> NoiseModel:
        if parts > 1:
            raise TypeError("Poisson counts need a real A, but this one is complex.")
        return PoissonCounts(per_measurement("background", self.background, shapes, parts))

    def check(self, y: np.ndarray, box: Box) -> None:
        if (wrong := (y < 0) | (y % 1 > 0)).any():
            raise ValueError(
                f"Poisson counts must be whole numbers from 0, but y has {y[wrong][0]:g}."
            )
        if box.lower is None:
            raise ValueError("Poisson rates cannot be negative, so pass bounds=(0, None) too.")

    def misfit(self, prediction: AnyArray, y: AnyArray, observed: Array) -> AnyArray:
        xp, rate = prediction.__array_namespace__(), prediction + observed * self.background
        usable = (y > 0) & (rate > 0)
        terms = rate - y - y * xp.log(xp.where(usable, rate, 1) / xp.where(usable, y, 1))
        # The allowance is for rounding in an FFT of a dark region.
        is_possible = xp.where(y > 0, rate > 0, rate > -1e-9)
        return xp.where(is_possible, terms, xp.inf).sum(axis=-1)

    def finite_misfit(
        self, prediction: AnyArray, y: AnyArray, observed: Array, softness: Array | float
    ) -> AnyArray:
        xp, floor = prediction.__array_namespace__(), softness * y - observed * self.background
        short = xp.where(prediction < floor, floor - prediction, 0)
        # The linear term continues the logarithm's slope.
        wall = short * ((y > 0) / softness - 1) + short**2 / softness
        return self.misfit(prediction + short, y, observed) + wall.sum(axis=-1)

    def log_constant(self, y: np.ndarray, observed: np.ndarray) -> np.ndarray:
        return stats.poisson.logpmf(y, y).sum(axis=-1)

    def scores(self, rng: np.random.Generator, prediction: np.ndarray, y: np.ndarray) -> np.ndarray:
        # The deviance takes over where the randomised quantile would round to 0 or 1.
        rate = np.maximum(prediction + self.background, 1e-12)
        below = np.where(y > 0, special.pdtr(y - 1, rate), 0)
        level = below + rng.random(rate.shape) * (special.pdtr(y, rate) - below)
        deviance = np.sign(y - rate) * np.sqrt(2 * special.kl_div(y, rate).clip(0))
        return np.where(abs(level - 0.5) < 0.5 - 1e-12, special.ndtri(level), deviance)

    def gaussian_stand_in(self, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        # The noisiest row sets the weights, so that the stand-in is never the narrower.
        return (y.max(axis=0) + 1) ** -0.5, y + 0.5 - self.background

    def distribution(self, prediction: Array, observed: np.ndarray) -> dist.Distribution:
        rate = jnp.maximum(prediction + to_jax(self.background), jnp.finfo(prediction.dtype).tiny)
        return dist.Poisson(rate).mask(observed)

    def simulate(
        self, rng: np.random.Generator, prediction: np.ndarray, level: np.ndarray | float
    ) -> np.ndarray:
        return rng.poisson(np.maximum(prediction + self.background, 0)).astype(float)

    def pointwise(self, prediction: np.ndarray, y: np.ndarray, level: np.ndarray) -> np.ndarray:
        return stats.poisson.logpmf(y, np.maximum(prediction + self.background, 0))
