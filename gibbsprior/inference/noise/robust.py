"""Gaussian noise with outliers, as a finite mixture of Gaussians."""

import math
from typing import Any

import equinox as eqx
import numpy as np
import numpyro.distributions as dist
from numpy.lib.stride_tricks import sliding_window_view
from scipy import special

from gibbsprior.core.checks import positive, probability
from gibbsprior.core.precision import AnyArray, Array, to_jax
from gibbsprior.inference.box import Box
from gibbsprior.inference.noise.base import (
    NoiseModel,
    diagonal_standardizer,
    given_axes,
    per_measurement,
)
from gibbsprior.operators.base import Operator
from gibbsprior.structure.outliers import DEVIATIONS, OutlierLaw

_SPIKE = 5
_NEIGHBOURS = {1: 5, 2: 3, 3: 3}


class RobustNoise(NoiseModel):
    """Independent Gaussian noise, of which a few values are outliers of any size.

    The result holds, as "outlier", the probability that each measurement is one.

    Args:
        sd: The standard deviation of the good measurements: one number, or one for each.
        share: The share of outliers that is expected beforehand. The data can overrule it.

    >>> noise = gp.RobustNoise(0.02)
    """

    sd: np.ndarray
    law: OutlierLaw
    _grid: tuple[int, ...] = eqx.field(static=True, repr=False)

    def __init__(self, sd: Any, share: float = 0.001, *, _grid: tuple[int, ...] = (-1,)) -> None:
        self.given_axes = given_axes(sd=sd)
        self.sd = positive("The noise's standard deviation", sd, None)
        self.law, self._grid = OutlierLaw(np.asarray(probability("share", share))), _grid

    def flattened(self, shapes: list[tuple[int, ...]], parts: int) -> NoiseModel:
        grid = max(shapes, key=len) if parts == 1 else (-1,)
        sd = per_measurement("sd", self.sd, shapes, parts)
        return RobustNoise(sd, float(self.law.share), _grid=grid if len(grid) < 4 else (-1,))

    def check(self, y: np.ndarray, box: Box) -> None:
        if (huge := abs(y) > DEVIATIONS[-1] * self.sd).any():
            raise ValueError(
                f"y has the value {y[huge][0]:g}, which is too large even for an outlier: over "
                f"{DEVIATIONS[-1]:.0e} times the noise. If it marks a gap, set it to NaN."
            )

    def standardizer(self, observed: np.ndarray) -> tuple[Operator, float]:
        return diagonal_standardizer(self.sd, observed)

    def misfit(self, prediction: AnyArray, y: AnyArray, observed: Array) -> AnyArray:
        return self.law.energies(prediction - y).sum(axis=-1)

    def log_constant(self, y: np.ndarray, observed: np.ndarray) -> np.ndarray:
        return np.full(len(y), observed.sum() * self._log_peak)

    def gaussian_stand_in(self, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        # A good value that starts as an outlier soon returns, but an outlier once fitted may stay.
        usual = self.surroundings(y)[0]
        gaps = np.where(y == 0, np.nan, abs(y - usual) * self.sd)
        # The column of zeros serves a row with nothing in it.
        typical = np.nanquantile(np.c_[gaps, np.zeros(len(y))], 0.7, axis=1, keepdims=True)
        return np.asarray(1.0), np.where(gaps > _SPIKE * typical, usual, y)

    def surroundings(self, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The median around each standardised value, and the median distance from it there."""
        pairs = [_surroundings((row * self.sd).reshape(self._grid)) for row in y]
        medians, distances = np.stack(pairs, axis=1) / self.sd
        return medians, distances

    def scores(self, rng: np.random.Generator, prediction: np.ndarray, y: np.ndarray) -> np.ndarray:
        pairs = zip(self.law.weights, DEVIATIONS, strict=True)
        tail = sum(weight * special.ndtr(-abs(y - prediction) / size) for weight, size in pairs)
        return -np.sign(y - prediction) * special.ndtri(tail)

    def distribution(self, prediction: Array, observed: np.ndarray) -> dist.Distribution:
        parts = dist.Normal(prediction[..., None], to_jax(self.sd[..., None] * DEVIATIONS))
        mixing = dist.Categorical(to_jax(self.law.weights))
        return dist.MixtureSameFamily(mixing, parts).mask(observed)

    def simulate(
        self, rng: np.random.Generator, prediction: np.ndarray, level: np.ndarray | float
    ) -> np.ndarray:
        sizes = self.sd * rng.choice(DEVIATIONS, prediction.shape, p=self.law.weights)
        return prediction + sizes * rng.standard_normal(prediction.shape)

    def pointwise(self, prediction: np.ndarray, y: np.ndarray, level: np.ndarray) -> np.ndarray:
        return self._log_peak - np.log(self.sd) - self.law.energies((y - prediction) / self.sd)

    @property
    def _log_peak(self) -> float:
        return math.log(self.law.heights.sum() / math.sqrt(2 * math.pi))


def _surroundings(y: np.ndarray) -> np.ndarray:
    """The two medians, flat. A 0 stands for a missing value."""
    size, seen, found = _NEIGHBOURS[y.ndim], y != 0, np.zeros((2, y.size))
    if seen.any():
        padded = np.pad(np.where(seen, y, np.nan), size // 2, constant_values=np.nan)
        around = sliding_window_view(padded, (size,) * y.ndim)[seen].reshape(seen.sum(), -1)
        medians = np.nanmedian(around, axis=1)
        found[:, seen.ravel()] = medians, np.nanmedian(abs(around - medians[:, None]), axis=1)
    return found
