"""Noise models.

Each has the form log p(y | x) = constant − level.energy(misfit, count/2), with a misfit of at
least 0, after a linear map has standardised the measurements and zeroed the missing ones.
"""

import abc
import math
from typing import Any, ClassVar

import equinox as eqx
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import scipy.linalg
from scipy import stats

from gibbsprior.core.checks import positive, real_array
from gibbsprior.core.precision import Array, to_jax
from gibbsprior.inference.bounds import Box
from gibbsprior.operators.base import Operator, Scaling
from gibbsprior.operators.matrix import Matrix
from gibbsprior.structure.scale import FixedScale, RandomScale, ScaleLaw


class Likelihood(eqx.Module):
    """How measurements scatter around Ax. Arrays are flat, with the measurements last."""

    is_gaussian: ClassVar[bool] = True

    @property
    def level(self) -> ScaleLaw:
        """The law of the factor on the noise's variance."""
        return FixedScale()

    @abc.abstractmethod
    def flattened(self, shapes: list[tuple[int, ...]], parts: int) -> "Likelihood":
        """This model for flat measurements, given the shapes that one may have."""

    @property
    def unit(self) -> float:
        """The standard deviation at a ``level`` of 1, or 1 if it differs between measurements."""
        return 1.0

    def check(self, y: np.ndarray, box: Box) -> None:
        """Refuse measurements or bounds that this model cannot have."""

    @abc.abstractmethod
    def standardizer(self, observed: np.ndarray) -> tuple[Operator, float]:
        """The standardising map, and the log of its Jacobian on the observed entries."""

    def misfit(self, prediction: Array, y: Array, observed: Array) -> Array:
        """The misfit of standardised values."""
        return ((prediction - y) ** 2).sum(axis=-1) / 2

    def finite_misfit(self, prediction: Array, y: Array, observed: Array, softness: Array) -> Array:
        """The misfit, with a wall to descend where that is infinite; the softer, the gentler."""
        return self.misfit(prediction, y, observed)

    def log_constant(self, y: np.ndarray, observed: np.ndarray) -> np.ndarray:
        """The constant, for each row of standardised values."""
        return np.full(len(y), -observed.sum() / 2 * math.log(2 * math.pi))

    def gaussian_stand_in(self, y: np.ndarray) -> tuple[Array, np.ndarray]:
        """Weights w and values t such that the misfit is roughly ‖w·(prediction − t)‖²/2."""
        return 1.0, y

    @abc.abstractmethod
    def distribution(self, prediction: Array, observed: np.ndarray) -> dist.Distribution:
        """The law of the observed entries, inside a NumPyro model."""

    @abc.abstractmethod
    def simulate(
        self, rng: np.random.Generator, prediction: np.ndarray, level: Array
    ) -> np.ndarray:
        """Measurements, where ``level`` is the factor on the noise's variance."""

    @abc.abstractmethod
    def pointwise(self, prediction: np.ndarray, y: np.ndarray, level: Array) -> np.ndarray:
        """log p(y_i | the other y, x, level), for a y with NaN where it is missing."""


def _per_measurement(name: str, value: Array, shapes: list[tuple[int, ...]], parts: int) -> Array:
    if value.shape not in [(), *shapes]:
        raise ValueError(
            f"{name} must be one number, or one for each measurement (shape {shapes[0]}), but has "
            f"shape {value.shape}."
        )
    # Equal entries stay one number, which keeps a circulant problem circulant.
    return np.asarray(value.flat[0]) if np.ptp(value) == 0 else np.tile(value.ravel(), parts)


def _diagonal_standardizer(sd: Array, observed: np.ndarray) -> tuple[Operator, float]:
    factor = 1 / sd if observed.all() else observed / sd
    return Scaling(factor, observed.shape), -float((observed * np.log(sd)).sum())


class GaussianNoise(Likelihood):
    """Gaussian noise of known size. For complex y, it describes each of the two parts.

    Args:
        sd: The standard deviation: one number, or one for each measurement.
        covariance: Or the covariance matrix of the flattened measurements.
    """

    sd: Array
    covariance: Array | None

    def __init__(self, sd: Any = None, *, covariance: Any = None) -> None:
        if (sd is None) == (covariance is None):
            raise TypeError("Give the noise either a standard deviation or a covariance.")
        self.sd = None if sd is None else positive("The noise's standard deviation", sd, None)
        self.covariance = None if covariance is None else _covariance(covariance)

    def flattened(self, shapes: list[tuple[int, ...]], parts: int) -> Likelihood:
        if self.covariance is None:
            return GaussianNoise(_per_measurement("noise", self.sd, shapes, parts))
        if len(self.covariance) != math.prod(shapes[0]):
            raise ValueError(
                f"The noise's covariance has shape {self.covariance.shape}, but there are "
                f"{math.prod(shapes[0])} measurements."
            )
        return GaussianNoise(covariance=np.kron(np.eye(parts), self.covariance))

    def standardizer(self, observed: np.ndarray) -> tuple[Operator, float]:
        if self.covariance is None:
            return _diagonal_standardizer(self.sd, observed)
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
        self, rng: np.random.Generator, prediction: np.ndarray, level: Array
    ) -> np.ndarray:
        noise = rng.standard_normal(prediction.shape)
        if self.covariance is None:
            return prediction + self.sd * noise
        return prediction + noise @ np.linalg.cholesky(self.covariance).T

    def pointwise(self, prediction: np.ndarray, y: np.ndarray, level: Array) -> np.ndarray:
        if self.covariance is None:
            return stats.norm.logpdf(y, prediction, self.sd)
        whitener = self.standardizer(~np.isnan(y))[0].dense()
        precision = whitener.T @ whitener
        sd = np.where(np.isnan(y), np.nan, np.diag(precision)) ** -0.5
        return stats.norm.logpdf(np.nan_to_num(y - prediction) @ precision * sd**2, scale=sd)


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


class UnknownNoise(Likelihood):
    """Independent Gaussian noise whose level is inferred along with the signal.

    The standard deviation is ``guess`` times a factor whose square is
    InverseGamma(weight/2, weight/2). The draws hold it as "noise" (the factor, where the
    guess differs between measurements).

    Args:
        guess: A rough standard deviation: one number, or one for each measurement. Too low a
            guess does less harm than too high a one.
        weight: How many measurements the guess is worth.
    """

    guess: Array
    weight: Array

    def __init__(self, guess: Any, weight: float = 0.5) -> None:
        self.guess = positive("The guess at the noise", guess, None)
        self.weight = positive("The weight of the guess", weight)

    @property
    def level(self) -> ScaleLaw:
        return RandomScale(self.weight / 2, self.weight / 2)

    @property
    def unit(self) -> float:
        return 1.0 if self.guess.ndim else float(self.guess)

    def flattened(self, shapes: list[tuple[int, ...]], parts: int) -> Likelihood:
        return UnknownNoise(_per_measurement("guess", self.guess, shapes, parts), self.weight)

    def standardizer(self, observed: np.ndarray) -> tuple[Operator, float]:
        return _diagonal_standardizer(self.guess, observed)

    def distribution(self, prediction: Array, observed: np.ndarray) -> dist.Distribution:
        law = dist.Gamma(float(self.weight) / 2, float(self.weight) / 2)
        precision = numpyro.sample("noise_precision", law.expand(observed.shape[:-1]).to_event())
        sd = to_jax(self.guess) / jnp.sqrt(precision)[..., None]
        return dist.Normal(prediction, sd).mask(observed)

    def simulate(
        self, rng: np.random.Generator, prediction: np.ndarray, level: Array
    ) -> np.ndarray:
        return prediction + self.guess * np.sqrt(level) * rng.standard_normal(prediction.shape)

    def pointwise(self, prediction: np.ndarray, y: np.ndarray, level: Array) -> np.ndarray:
        return stats.norm.logpdf(y, prediction, self.guess * np.sqrt(level))


class PoissonCounts(Likelihood):
    """Counts y ~ Poisson(Ax + background). It needs ``bounds`` that keep the rate positive.

    Args:
        background: The expected count with no signal: one number, or one for each measurement.
    """

    background: Array

    is_gaussian = False

    def __init__(self, background: Any = 0.0) -> None:
        self.background = real_array("background", background)
        if (self.background < 0).any():
            raise ValueError(f"background must not be negative, but got {self.background.min():g}.")

    def flattened(self, shapes: list[tuple[int, ...]], parts: int) -> Likelihood:
        if parts > 1:
            raise TypeError("Poisson counts need a real A, but this one is complex.")
        return PoissonCounts(_per_measurement("background", self.background, shapes, parts))

    def check(self, y: np.ndarray, box: Box) -> None:
        if (wrong := (y < 0) | (y % 1 > 0)).any():
            raise ValueError(
                f"Poisson counts must be whole numbers from 0, but y has {y[wrong][0]:g}."
            )
        if box.lower is None:
            raise ValueError("Poisson rates cannot be negative, so pass bounds=(0, None) too.")

    def standardizer(self, observed: np.ndarray) -> tuple[Operator, float]:
        return _diagonal_standardizer(np.asarray(1.0), observed)

    def misfit(self, prediction: Array, y: Array, observed: Array) -> Array:
        xp, rate = prediction.__array_namespace__(), prediction + observed * self.background
        usable = (y > 0) & (rate > 0)
        terms = rate - y - y * xp.log(xp.where(usable, rate, 1) / xp.where(usable, y, 1))
        # The allowance is for rounding in an FFT of a dark region.
        is_possible = xp.where(y > 0, rate > 0, rate > -1e-9)
        return xp.where(is_possible, terms, xp.inf).sum(axis=-1)

    def finite_misfit(self, prediction: Array, y: Array, observed: Array, softness: Array) -> Array:
        xp, floor = prediction.__array_namespace__(), softness * y - observed * self.background
        short = xp.where(prediction < floor, floor - prediction, 0)
        # The linear term continues the logarithm's slope.
        wall = short * ((y > 0) / softness - 1) + short**2 / softness
        return self.misfit(prediction + short, y, observed) + wall.sum(axis=-1)

    def log_constant(self, y: np.ndarray, observed: np.ndarray) -> np.ndarray:
        return stats.poisson.logpmf(y, y).sum(axis=-1)

    def gaussian_stand_in(self, y: np.ndarray) -> tuple[Array, np.ndarray]:
        # The noisiest row sets the weights, so that the stand-in is never the narrower.
        return (y.max(axis=0) + 1) ** -0.5, y + 0.5 - self.background

    def distribution(self, prediction: Array, observed: np.ndarray) -> dist.Distribution:
        rate = jnp.maximum(prediction + to_jax(self.background), jnp.finfo(prediction.dtype).tiny)
        return dist.Poisson(rate).mask(observed)

    def simulate(
        self, rng: np.random.Generator, prediction: np.ndarray, level: Array
    ) -> np.ndarray:
        return rng.poisson(np.maximum(prediction + self.background, 0)).astype(float)

    def pointwise(self, prediction: np.ndarray, y: np.ndarray, level: Array) -> np.ndarray:
        return stats.poisson.logpmf(y, np.maximum(prediction + self.background, 0))


def as_likelihood(noise: Any) -> Likelihood:
    """A likelihood object, or Gaussian noise of these standard deviations."""
    return noise if isinstance(noise, Likelihood) else GaussianNoise(noise)
