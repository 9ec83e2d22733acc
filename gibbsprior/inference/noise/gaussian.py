"""Gaussian noise, of known or unknown size."""

import math
from typing import Any

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import scipy.linalg

from gibbsprior.core.checks import positive, real_array
from gibbsprior.core.precision import AnyArray, Array, to_jax
from gibbsprior.inference.noise.base import (
    NoiseModel,
    diagonal_standardizer,
    given_axes,
    per_measurement,
)
from gibbsprior.operators.base import Operator
from gibbsprior.operators.matrix import Matrix
from gibbsprior.structure.scale import RandomScale, ScaleLaw


class Gaussian(NoiseModel):
    """Noise that is standard normal once standardised, given its level."""

    is_log_concave = True

    def misfit(self, prediction: AnyArray, y: AnyArray, observed: Array) -> AnyArray:
        return ((prediction - y) ** 2).sum(axis=-1) / 2

    def log_constant(self, y: np.ndarray, observed: np.ndarray) -> np.ndarray:
        return np.full(len(y), -observed.sum() / 2 * math.log(2 * math.pi))

    def scores(self, rng: np.random.Generator, prediction: np.ndarray, y: np.ndarray) -> np.ndarray:
        return y - prediction


class GaussianNoise(Gaussian):
    """Gaussian noise of known size. For complex y, it describes each of the two parts.

    Args:
        sd: The standard deviation: one number, or one for each measurement.
        covariance: Or the covariance matrix of the flattened measurements.

    >>> noise = gp.GaussianNoise(covariance=[[1.0, 0.5], [0.5, 1.0]])
    """

    sd: np.ndarray
    covariance: np.ndarray | None

    def __init__(self, sd: Any = None, *, covariance: Any = None) -> None:
        if (sd is None) == (covariance is None):
            raise TypeError("Give the noise either a standard deviation or a covariance.")
        self.sd = positive("The noise's standard deviation", 1 if sd is None else sd, None)
        self.given_axes = given_axes(sd=sd, covariance=covariance)
        self.covariance = None if covariance is None else _covariance(covariance)

    def flattened(self, shapes: list[tuple[int, ...]], parts: int) -> NoiseModel:
        if self.covariance is None:
            return GaussianNoise(per_measurement("noise", self.sd, shapes, parts))
        if len(self.covariance) != math.prod(shapes[0]):
            raise ValueError(
                f"The noise's covariance has shape {self.covariance.shape}, but there are "
                f"{math.prod(shapes[0])} measurements."
            )
        return GaussianNoise(covariance=np.kron(np.eye(parts), self.covariance))

    def standardizer(self, observed: np.ndarray) -> tuple[Operator, float]:
        if self.covariance is None:
            return diagonal_standardizer(self.sd, observed)
        block, matrix = np.ix_(observed, observed), np.zeros_like(self.covariance)
        factor = np.linalg.cholesky(self.covariance[block])
        matrix[block] = scipy.linalg.solve_triangular(factor, np.eye(len(factor)), lower=True)
        return Matrix(matrix), -float(np.log(np.diag(factor)).sum())

    def distribution(self, prediction: Array, observed: np.ndarray) -> dist.Distribution:
        if self.covariance is None:
            return dist.Normal(prediction, to_jax(self.sd)).mask(observed)
        # A missing entry is made independent of the others, so its term is a constant.
        both = observed[..., :, None] & observed[..., None, :]
        covariance = np.where(both, self.covariance, np.eye(len(self.covariance)))
        factor = to_jax(np.linalg.cholesky(covariance))
        return dist.MultivariateNormal(jnp.where(observed, prediction, 0), scale_tril=factor)

    def simulate(
        self, rng: np.random.Generator, prediction: np.ndarray, level: np.ndarray | float
    ) -> np.ndarray:
        noise = rng.standard_normal(prediction.shape)
        if self.covariance is None:
            return prediction + self.sd * noise
        return prediction + noise @ np.linalg.cholesky(self.covariance).T

    def pointwise(self, prediction: np.ndarray, y: np.ndarray, level: np.ndarray) -> np.ndarray:
        if self.covariance is None:
            return scipy.stats.norm.logpdf(y, prediction, self.sd)
        whitener = self.standardizer(~np.isnan(y))[0].dense()
        precision = whitener.T @ whitener
        sd = np.where(np.isnan(y), np.nan, np.diag(precision)) ** -0.5
        return scipy.stats.norm.logpdf(np.nan_to_num(y - prediction) @ precision * sd**2, scale=sd)


def _covariance(value: Any) -> np.ndarray:
    matrix = real_array("The noise's covariance", value, 2)
    sizes = np.sqrt(np.abs(np.diag(matrix)))
    if (
        matrix.shape != matrix.T.shape
        or (abs(matrix - matrix.T) > 1e-6 * np.outer(sizes, sizes)).any()
    ):
        raise ValueError(f"The noise's covariance, of shape {matrix.shape}, must be symmetric.")
    try:
        np.linalg.cholesky(matrix)
    except np.linalg.LinAlgError:
        raise ValueError(
            "The noise's covariance must be positive definite. Add a small diagonal to it."
        ) from None
    return matrix


class UnknownNoise(Gaussian):
    """Independent Gaussian noise whose level is inferred along with the signal.

    The standard deviation is ``guess`` times a factor whose square is
    InverseGamma(weight/2, weight/2). The draws hold it as "noise" (the factor, where the
    guess differs between measurements).

    Args:
        guess: A rough standard deviation: one number, or one for each measurement. Too low a
            guess does less harm than too high a one.
        weight: How many measurements the guess is worth.

    >>> noise = gp.UnknownNoise(0.05)
    """

    guess: np.ndarray
    weight: np.ndarray

    def __init__(self, guess: Any, weight: float = 0.5) -> None:
        self.guess = positive("The guess at the noise", guess, None)
        self.given_axes = given_axes(guess=guess)
        self.weight = positive("The weight of the guess", weight)

    @property
    def level(self) -> ScaleLaw:
        return RandomScale(float(self.weight) / 2, float(self.weight) / 2)

    @property
    def unit(self) -> float:
        return 1.0 if self.guess.ndim else float(self.guess)

    def flattened(self, shapes: list[tuple[int, ...]], parts: int) -> NoiseModel:
        return UnknownNoise(per_measurement("guess", self.guess, shapes, parts), float(self.weight))

    def standardizer(self, observed: np.ndarray) -> tuple[Operator, float]:
        return diagonal_standardizer(self.guess, observed)

    def distribution(self, prediction: Array, observed: np.ndarray) -> dist.Distribution:
        law = dist.Gamma(float(self.weight) / 2, float(self.weight) / 2)
        precision = numpyro.sample("noise_precision", law.expand(observed.shape[:-1]).to_event())
        sd = to_jax(self.guess) / jnp.sqrt(precision)[..., None]
        return dist.Normal(prediction, sd).mask(observed)

    def simulate(
        self, rng: np.random.Generator, prediction: np.ndarray, level: np.ndarray | float
    ) -> np.ndarray:
        return prediction + self.guess * np.sqrt(level) * rng.standard_normal(prediction.shape)

    def pointwise(self, prediction: np.ndarray, y: np.ndarray, level: np.ndarray) -> np.ndarray:
        return scipy.stats.norm.logpdf(y, prediction, self.guess * np.sqrt(level))


def as_noise(noise: Any) -> NoiseModel:
    """A noise model, or Gaussian noise of these standard deviations."""
    return noise if isinstance(noise, NoiseModel) else GaussianNoise(noise)
