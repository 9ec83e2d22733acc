"""A field of experts: p(x) = exp(−Σ_g ψ_g(‖(Wx)_g‖)), where each exp(−ψ) mixes Gaussians.

Its body has the gauge ‖x‖^(−d) = ∫ r^(d−1) p(rx) dr / Γ(d). The body's Gibbs density has the
directions of p, and the same normaliser.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import reduce
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from gibbsprior.core.fusion import computed_once
from gibbsprior.core.precision import Array
from gibbsprior.core.space import SignalSpace
from gibbsprior.numerics.ray_integral import Profile, Terms, ray_profile
from gibbsprior.operators.base import Operator
from gibbsprior.operators.filter_bank import FilterBanks, cut


class Bank(eqx.Module):
    """Experts whose filters have one window. Each is a group of filters that share a variance.

    Attributes:
        filters: Of shape (group size, groups, planes, *window), where the planes are the
            channels of a signal, and if it is complex their real and then imaginary parts.
        log_weights: Of shape (groups, rungs): the weights of the Gaussians, up to a factor.
        deviations: Their standard deviations, of that shape or (rungs,).
        dilation: The distance between a filter's taps.
    """

    filters: Array
    log_weights: Array
    deviations: Array
    dilation: int = eqx.field(static=True, default=1)


class Potentials(eqx.Module):
    """ψ(t) = −log Σ_j exp(log_heights_j − precisions_j·t²/2) for several experts, with ψ(0) = 0.

    Both arrays have shape (rungs, groups, 1). Methods take t², of shape (groups, places).
    """

    log_heights: Array
    precisions: Array

    @staticmethod
    def of(bank: Bank) -> Potentials:
        """A bank's potentials, in NumPy if it is stored and in JAX if it is traced."""
        xp = jnp if isinstance(bank.log_weights + bank.deviations, jax.Array) else np
        deviations = xp.broadcast_to(bank.deviations, bank.log_weights.shape).T[..., None]
        heights = bank.log_weights.T[..., None] - len(bank.filters) * xp.log(deviations)
        heights -= heights.max(axis=0)
        return Potentials(heights - xp.log(xp.exp(heights).sum(axis=0)), deviations**-2.0)

    def __call__(self, squares: Array) -> Array:
        """ψ."""
        top, shares = self._shares(squares)
        return -top - jnp.log(sum(shares))

    def draw_precision(self, squares: Array, uniform: Array) -> Array:
        """The precision of a Gaussian drawn given the response, from one uniform number each."""
        alike = jax.tree.map(lambda array: array.astype(squares.dtype), self)
        shares = alike._shares(squares)[1]
        left, chosen = uniform * sum(shares), jnp.broadcast_to(alike.precisions[0], squares.shape)
        for share, precision in zip(shares, alike.precisions[1:], strict=False):
            left -= share
            chosen = jnp.where(left >= 0, precision, chosen)
        return chosen

    def _shares(self, squares: Array) -> tuple[Array, list[Array]]:
        # A list of rungs fuses into one pass over the responses; an axis of rungs would not.
        pairs = zip(self.log_heights, self.precisions, strict=True)
        logs = [height - precision / 2 * squares for height, precision in pairs]
        top = jax.lax.stop_gradient(reduce(jnp.maximum, logs))
        return top, [jnp.exp(log - top) for log in logs]


class Responses(NamedTuple):
    """Wx in multiples of ``unit``, cut into blocks (size, groups, places)."""

    parts: list[Array]
    unit: Array

    def inner_product(self, other: Responses, precisions: list[Array]) -> Array:
        """(Wx)ᵀ diag(precisions) Wx′, for one precision for each group and place."""
        blocks = zip(self.parts, other.parts, precisions, strict=True)
        sums = [sum(own * _products(p, q)).astype(self.unit.dtype).sum() for p, q, own in blocks]
        return self.unit * other.unit * sum(sums)


def _products(first: Array, second: Array) -> Array:
    """Their products, summed within each group. Unlike a reduction, this fuses with what follows."""
    return reduce(jnp.add, map(jnp.multiply, first, second))


class ExpertField(eqx.Module):
    """The density p, and the gauge of its body.

    Attributes:
        operator: W, with no null space.
        potentials: Those of each block.
        blocks: Shapes (size, groups, places) that cut W's rows in order. The ``size`` rows of a
            group at one place share a variance.
    """

    operator: Operator
    potentials: tuple[Potentials, ...]
    blocks: tuple[tuple[int, int, int], ...] = eqx.field(static=True)

    @staticmethod
    def of(banks: Sequence[Bank], mean_weight: Array, space: SignalSpace) -> ExpertField:
        """The field of these banks, times a standard Gaussian in mean_weight·(each plane's mean).

        It checks nothing, so the banks may be traced.
        """
        filters, dilations = zip(*((bank.filters, bank.dilation) for bank in banks), strict=True)
        operator = FilterBanks(filters, mean_weight, dilations, space)
        gaussian = Potentials(np.zeros((1, 1, 1)), np.ones((1, 1, 1)))
        return ExpertField(operator, (*map(Potentials.of, banks), gaussian), operator.blocks)

    @property
    def count(self) -> int:
        """The number of variances."""
        return sum(groups * places for _, groups, places in self.blocks)

    def responses(self, x: Array) -> list[Array]:
        """Wx, cut into ``blocks``."""
        if isinstance(self.operator, FilterBanks):
            return self.operator.responses(x)
        return cut(self.operator.apply(x), self.blocks)

    def single_responses(self, x: Array) -> Responses:
        """The same, in float32 where that is quicker."""
        if isinstance(self.operator, FilterBanks):
            return Responses(*self.operator.single_responses(x))
        return Responses(self.responses(x), jnp.ones((), x.dtype))

    def energy(self, x: Array) -> Array:
        """−log p(x), where p(0) = 1."""
        pairs = zip(self.potentials, self.responses(x), strict=True)
        return sum(psi(_products(part, part)).sum() for psi, part in pairs)

    def draw_precisions(self, responses: Responses, uniform: Array, scale: Array) -> list[Array]:
        """A draw of 1/variance for each group and place of Wx/scale, from ``count`` numbers."""
        # Probabilities need no more digits than this, and take a fraction of the time.
        factor = ((responses.unit / scale) ** 2).astype(np.float32)
        squares = [factor * _products(part, part).astype(np.float32) for part in responses.parts]
        numbers = cut(uniform.astype(np.float32), [block[1:] for block in self.blocks])
        return computed_once(
            lambda: list(map(Potentials.draw_precision, self.potentials, squares, numbers)), factor
        )

    def per_row(self, values: list[Array]) -> Array:
        """One value for each group and place, repeated for each of the group's rows."""
        parts = zip(values, self.blocks, strict=True)
        return jnp.concatenate([jnp.broadcast_to(part, block).ravel() for part, block in parts])

    def gauge(self, x: Array) -> Array:
        """The gauge of one point."""
        size = jax.lax.stop_gradient(abs(x).max())
        # Filters in any units give responses whose squares stay within float32.
        parts = self.responses(jnp.where(size > 0, x / jnp.where(size > 0, size, 1), 1))
        peak = jax.lax.stop_gradient(reduce(jnp.maximum, [abs(part).max() for part in parts]))
        unit = Responses([part / peak for part in parts], jnp.ones((), peak.dtype))
        return size * peak * self.gauge_of(self.profile(unit))

    def profile(self, responses: Responses) -> Profile:
        """The energy along the ray of the point with these responses."""
        pairs = zip(self.potentials, responses.parts, strict=True)
        terms = [Terms(_products(part, part), psi, psi.precisions) for psi, part in pairs]
        profile = ray_profile(terms, self.operator.shape[1])
        return profile._replace(first=profile.first - jnp.log(responses.unit))

    def gauge_of(self, profile: Profile) -> Array:
        """The gauge of the point with this profile."""
        dim = self.operator.shape[1]
        return jnp.exp((math.lgamma(dim) - profile.log_integral(dim)) / dim)

    def after(self, inner: Operator) -> ExpertField | None:
        """The structure of the gauge x ↦ ‖inner(x)‖."""
        if inner.shape[0] != inner.shape[1]:
            return None  # A section keeps the old exponent, which is not its own dimension.
        return ExpertField(self.operator.after(inner), self.potentials, self.blocks)
