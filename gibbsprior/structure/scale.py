"""Radial laws: how a prior's density falls with the gauge."""

import abc
from collections.abc import Callable
from functools import partial
from typing import ClassVar

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import gammaln
from scipy import special

from gibbsprior.core.checks import positive
from gibbsprior.core.precision import Array


class ScaleLaw(eqx.Module):
    """The law of the dilate s in p(x) = E[exp(−‖x‖/s) / s^d] / (vol(K) Γ(d+1))."""

    is_random: ClassVar[bool]

    @abc.abstractmethod
    def energy(self, gauge: Array, dim: int) -> Array:
        """−log E[exp(−gauge/s) / s^dim], on NumPy or JAX arrays."""

    @abc.abstractmethod
    def slope(self, gauge: Array, dim: int) -> Array:
        """The derivative of ``energy`` in the gauge, which is E[1/s | x]."""

    def draw(self, key: Array, gauge: Array = 0.0, dim: int = 0) -> Array:
        """Draw s given a point with this gauge in ``dim`` dimensions; by default, from its law.

        ``key`` is a JAX key or a NumPy generator.
        """
        is_numpy = isinstance(key, np.random.Generator)
        gamma = key.standard_gamma if is_numpy else partial(jax.random.gamma, key)
        return self.given(lambda shape: gamma(shape, jnp.shape(gauge)), gauge, dim)

    @abc.abstractmethod
    def given(self, gamma: Callable[[Array], Array], gauge: Array, dim: int) -> Array:
        """``draw``, from a function that draws standard gamma numbers of a given shape."""


class FixedScale(ScaleLaw):
    """s = 1: the density exp(−‖x‖) of the paper."""

    is_random = False

    def energy(self, gauge: Array, dim: int) -> Array:
        return gauge

    def slope(self, gauge: Array, dim: int) -> Array:
        return 0 * gauge + 1

    def given(self, gamma: Callable[[Array], Array], gauge: Array, dim: int) -> Array:
        return 0 * gauge + 1


class RandomScale(ScaleLaw):
    """A dilate s ~ InverseGamma(a, b), so that signals differ in contrast.

    The density falls as (b + ‖x‖)^(−d−a). Its mean needs a > 1 and its variance a > 2.
    """

    a: Array
    b: Array

    is_random = True

    def __init__(self, a: float, b: float) -> None:
        self.a = positive("The random scale's a", a)
        self.b = positive("The random scale's b", b)

    def energy(self, gauge: Array, dim: int) -> Array:
        in_jax = any(isinstance(value, jax.Array) for value in (gauge, self.a, self.b))
        xp, log_gamma = (jnp, gammaln) if in_jax else (np, special.gammaln)
        constant = dim * xp.log(self.b) + log_gamma(self.a) - log_gamma(dim + self.a)
        return (dim + self.a) * xp.log1p(gauge / self.b) + constant

    def slope(self, gauge: Array, dim: int) -> Array:
        return (dim + self.a) / (self.b + gauge)

    def given(self, gamma: Callable[[Array], Array], gauge: Array, dim: int) -> Array:
        return (self.b + gauge) / gamma(self.a + dim)

    def __repr__(self) -> str:
        return f"RandomScale(a={self.a}, b={self.b})"
