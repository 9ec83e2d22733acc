"""Profiles ψ of the densities ψ(‖x‖_L), whose moments have formulas."""

import abc
import math
from typing import ClassVar

import equinox as eqx
import jax
import jax.numpy as jnp
from scipy import special

from gibbsprior.core.precision import Array


class Profile(eqx.Module):
    """An unnormalised function ψ of the gauge t, for a density in ``dim`` dimensions."""

    dim: int = eqx.field(static=True)

    is_continuous: ClassVar[bool] = True

    @abc.abstractmethod
    def log_value(self, t: Array) -> Array:
        """log ψ(t), in JAX."""

    @abc.abstractmethod
    def log_moments(self) -> tuple[float, float]:
        """log ∫ t^n ψ(t) dt for n = dim − 1 and n = dim."""

    @abc.abstractmethod
    def mean_log_value(self) -> float:
        """E log ψ(t) under the density."""

    @abc.abstractmethod
    def draw(self, key: Array, count: int) -> Array:
        """Gauges under the density, whose law is ∝ t^(dim−1) ψ(t)."""

    @property
    def is_log_concave(self) -> bool:
        """Whether ψ is known to be log-concave and never to rise."""
        return False

    def mean(self) -> float:
        """The mean gauge under the density."""
        mass, first = self.log_moments()
        return math.exp(first - mass)


class Stretched(Profile):
    """ψ = exp(−t^k / k): Gibbs and Laplace densities at k = 1, Gaussians at k = 2."""

    k: float = eqx.field(static=True)

    def log_value(self, t: Array) -> Array:
        return -(t**self.k) / self.k

    def log_moments(self) -> tuple[float, float]:
        shapes = (self.dim / self.k, (self.dim + 1) / self.k)
        mass, first = (math.lgamma(a) + (a - 1) * math.log(self.k) for a in shapes)
        return mass, first

    def mean_log_value(self) -> float:
        return -self.dim / self.k

    def draw(self, key: Array, count: int) -> Array:
        logs = jax.random.loggamma(key, self.dim / self.k, (count,))
        return jnp.exp((logs + math.log(self.k)) / self.k)

    @property
    def is_log_concave(self) -> bool:
        return self.k >= 1


class Flat(Profile):
    """ψ = 1 up to t = 1: the uniform density on the body."""

    is_continuous = False
    is_log_concave = True

    def log_value(self, t: Array) -> Array:
        return jnp.where(t <= 1, 0.0, -jnp.inf)

    def log_moments(self) -> tuple[float, float]:
        return -math.log(self.dim), -math.log(self.dim + 1)

    def mean_log_value(self) -> float:
        return 0.0

    def draw(self, key: Array, count: int) -> Array:
        return jnp.exp(-jax.random.exponential(key, (count,)) / self.dim)


class PowerLaw(Profile):
    """ψ = (1 + t^k)^(−(dim + a)/k): Student's t at k = 2, a random scale at k = 1."""

    k: float = eqx.field(static=True)
    a: float = eqx.field(static=True)

    def log_value(self, t: Array) -> Array:
        return -(self.dim + self.a) / self.k * jnp.log1p(t**self.k)

    def log_moments(self) -> tuple[float, float]:
        mass, first = (
            special.betaln((self.dim + n) / self.k, (self.a - n) / self.k) - math.log(self.k)
            if self.a > n
            else math.inf
            for n in (0, 1)
        )
        return mass, first

    def mean_log_value(self) -> float:
        power = (self.dim + self.a) / self.k
        return -power * (special.digamma(power) - special.digamma(self.a / self.k))

    def draw(self, key: Array, count: int) -> Array:
        logs = jax.random.loggamma(key, jnp.array([self.dim, self.a]) / self.k, (count, 2))
        return jnp.exp((logs[:, 0] - logs[:, 1]) / self.k)
