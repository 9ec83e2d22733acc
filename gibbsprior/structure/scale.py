"""Radial laws: how a prior's density falls with the gauge."""

import abc
from collections.abc import Callable
from functools import partial
from typing import Any, ClassVar, TypeAlias

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import gammaln
from scipy import special

from gibbsprior.core.checks import positive
from gibbsprior.core.precision import AnyArray, Array

Degrees: TypeAlias = float | Array
"""The power of s in the density: the dimension, or half the count for a noise variance."""


class ScaleLaw(eqx.Module):
    """The law of the dilate s in p(x) = E[exp(−‖x‖/s) / s^d] / (vol(K) Γ(d+1))."""

    is_random: ClassVar[bool]

    @abc.abstractmethod
    def energy(self, gauge: AnyArray, dim: Degrees) -> AnyArray:
        """−log E[exp(−gauge/s) / s^dim], on NumPy or JAX arrays."""

    @abc.abstractmethod
    def slope(self, gauge: AnyArray, dim: Degrees) -> AnyArray:
        """The derivative of ``energy`` in the gauge, which is E[1/s | x]."""

    @property
    def typical(self) -> float:
        """1 / E[1/s]."""
        return 1 / float(self.slope(np.zeros(()), 0))

    def draw(self, key: Any, gauge: AnyArray, dim: Degrees = 0) -> AnyArray:
        """Draw s given a point with this gauge in ``dim`` dimensions; by default, from its law.

        ``key`` is a JAX key or a NumPy generator.
        """
        is_numpy = isinstance(key, np.random.Generator)
        gamma: Callable[..., Any] = (
            key.standard_gamma if is_numpy else partial(jax.random.gamma, key)
        )
        return self.given(lambda shape: gamma(shape, jnp.shape(gauge)), gauge, dim)

    @abc.abstractmethod
    def gauge_quantiles(self, tail: float, dim: int) -> np.ndarray:
        """The gauges of prior draws that have this share below them, and above them."""

    @abc.abstractmethod
    def given(self, gamma: Callable[[Any], AnyArray], gauge: AnyArray, dim: Degrees) -> AnyArray:
        """``draw``, from a function that draws standard gamma numbers of a given shape."""


class FixedScale(ScaleLaw):
    """s = 1: the density exp(−‖x‖) of the paper."""

    is_random = False

    def energy(self, gauge: AnyArray, dim: Degrees) -> AnyArray:
        return gauge

    def slope(self, gauge: AnyArray, dim: Degrees) -> AnyArray:
        return 0 * gauge + 1

    def given(self, gamma: Callable[[Any], AnyArray], gauge: AnyArray, dim: Degrees) -> AnyArray:
        return 0 * gauge + 1

    def gauge_quantiles(self, tail: float, dim: int) -> np.ndarray:
        return special.gammaincinv(dim, np.array([tail, 1 - tail]))


class RandomScale(ScaleLaw):
    """A dilate s ~ InverseGamma(a, b), so that signals differ in contrast.

    The density falls as (b + ‖x‖)^(−d−a). Its mean needs a > 1 and its variance a > 2.

    Args:
        a: The shape. The smaller, the more the contrast varies.
        b: The scale. A typical dilate is b/a.

    >>> prior = gp.GibbsPrior(gp.LpBall(3, 1), scale=gp.RandomScale(a=3, b=2))
    """

    a: np.ndarray
    b: np.ndarray

    is_random = True

    def __init__(self, a: float | Array, b: float | Array) -> None:
        self.a = positive("The random scale's a", a)
        self.b = positive("The random scale's b", b)

    def energy(self, gauge: AnyArray, dim: Degrees) -> AnyArray:
        in_jax = any(isinstance(value, jax.Array) for value in (gauge, self.a, self.b))
        xp, log_gamma = (jnp, gammaln) if in_jax else (np, special.gammaln)
        constant = dim * xp.log(self.b) + log_gamma(self.a) - log_gamma(dim + self.a)
        return (dim + self.a) * xp.log1p(gauge / self.b) + constant

    def slope(self, gauge: AnyArray, dim: Degrees) -> AnyArray:
        return (dim + self.a) / (self.b + gauge)

    def given(self, gamma: Callable[[Any], AnyArray], gauge: AnyArray, dim: Degrees) -> AnyArray:
        return (self.b + gauge) / gamma(self.a + dim)

    @np.errstate(divide="ignore", over="ignore")
    def gauge_quantiles(self, tail: float, dim: int) -> np.ndarray:
        # b/(b + gauge) is Beta(a, dim).
        return self.b * (1 / special.betaincinv(self.a, dim, np.array([1 - tail, tail])) - 1)

    def __repr__(self) -> str:
        return f"RandomScale(a={self.a}, b={self.b})"


class VagueScale(RandomScale):
    """A scale whose logarithm is nearly uniform above b, so that no units are preferred.

    A posterior sets b to the gauge of the faintest feature that its instrument can detect.
    """

    def __init__(self, a: float | Array = 0.01, b: float | Array = 1e-30) -> None:
        super().__init__(a, b)
