"""A field of experts: p(x) = exp(−Σ_g ψ_g(‖(Wx)_g‖)), where each exp(−ψ) mixes Gaussians.

Its body has the gauge ‖x‖^(−d) = ∫ r^(d−1) p(rx) dr / Γ(d). The body's Gibbs density has the
directions of p, and the same normaliser.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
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
        power: n. Above 1 the bank is a cap: its one Gaussian, whose energy would be d·c/2, has the
            energy d·cⁿ/2n. That costs little up to some contrast of the whole signal, and much
            beyond it. A field has at most one.
    """

    filters: Array
    log_weights: Array
    deviations: Array
    dilation: int = eqx.field(static=True, default=1)
    power: int = eqx.field(static=True, default=1)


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


def _squares(part: Array) -> Array:
    """Those of each group's norm. Unlike a reduction, this fuses with what follows."""
    return reduce(jnp.add, [row**2 for row in part])


class ExpertField(eqx.Module):
    """The density p, and the gauge of its body.

    Attributes:
        operator: W, with no null space.
        potentials: Those of each block.
        blocks: Shapes (size, groups, places) that cut W's rows in order. The ``size`` rows of a
            group at one place share a variance.
        cap: The index of the block that is a cap, if any.
        cap_power: Its power.
    """

    operator: Operator
    potentials: tuple[Potentials, ...]
    blocks: tuple[tuple[int, int, int], ...] = eqx.field(static=True)
    cap: int | None = eqx.field(static=True)
    cap_power: int = eqx.field(static=True)

    @staticmethod
    def of(banks: Sequence[Bank], mean_weight: Array, space: SignalSpace) -> ExpertField:
        """The field of these banks, times a standard Gaussian in mean_weight·(each plane's mean).

        It checks nothing, so the banks may be traced.
        """
        filters, dilations = zip(*((bank.filters, bank.dilation) for bank in banks), strict=True)
        operator = FilterBanks(filters, mean_weight, dilations, space)
        gaussian = Potentials(np.zeros((1, 1, 1)), np.ones((1, 1, 1)))
        cap, power = next(((i, b.power) for i, b in enumerate(banks) if b.power > 1), (None, 1))
        potentials = *map(Potentials.of, banks), gaussian
        return ExpertField(operator, potentials, operator.blocks, cap, power)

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
        responses = Responses(self.responses(x), jnp.ones((), x.dtype))
        capped = len(x) / 2 * self.cap_size(responses) ** self.cap_power / self.cap_power
        return capped + sum(term.potential(term.squares).sum() for term in self._terms(responses))

    def cap_size(self, responses: Responses) -> Array:
        """The cap's c, or 0."""
        if self.cap is None:
            return jnp.zeros_like(responses.unit)
        total = _squares(responses.parts[self.cap]).astype(responses.unit.dtype).sum()
        precision = self.potentials[self.cap].precisions.sum() * responses.unit**2
        return precision * total / self.operator.shape[1]

    def cap_slope(self, responses: Responses, scale: Array) -> Array:
        """At Wx/scale, the factor by which the cap's tangent multiplies its Gaussian's energy."""
        return (self.cap_size(responses) / scale**2) ** (self.cap_power - 1)

    def draw_precisions(
        self, responses: Responses, uniform: Array, scale: Array, cap_slope: Array
    ) -> list[Array]:
        """A draw of 1/variance for each group and place of Wx/scale, from ``count`` numbers."""
        # Probabilities need no more digits than this, and take a fraction of the time.
        factor = ((responses.unit / scale) ** 2).astype(np.float32)
        squares = [factor * _squares(part).astype(np.float32) for part in responses.parts]
        numbers = cut(uniform.astype(np.float32), [block[1:] for block in self.blocks])
        drawn = computed_once(
            lambda: list(map(Potentials.draw_precision, self.potentials, squares, numbers)), factor
        )
        return [cap_slope * part if i == self.cap else part for i, part in enumerate(drawn)]

    def _terms(self, responses: Responses) -> list[Terms]:
        pairs = enumerate(zip(self.potentials, responses.parts, strict=True))
        return [
            Terms(_squares(part), psi, psi.precisions) for i, (psi, part) in pairs if i != self.cap
        ]

    def per_row(self, values: list[Array]) -> Array:
        """One value for each group and place, repeated for each of the group's rows."""
        parts = zip(values, self.blocks, strict=True)
        return jnp.concatenate([jnp.broadcast_to(part, block).ravel() for part, block in parts])

    def gauge(self, x: Array) -> Array:
        """The gauge of one point."""
        size = jax.lax.stop_gradient(jnp.abs(x).max())
        # Filters in any units give responses whose squares stay within float32.
        parts = self.responses(jnp.where(size > 0, x / jnp.where(size > 0, size, 1), 1))
        peak = jax.lax.stop_gradient(reduce(jnp.maximum, [jnp.abs(part).max() for part in parts]))
        unit = Responses([part / peak for part in parts], jnp.ones((), peak.dtype))
        return size * peak * self.gauge_of(self.profile(unit))

    def profile(self, responses: Responses) -> Profile:
        """The energy along the ray of the point with these responses."""
        cap = self.cap_size(responses._replace(unit=jnp.ones_like(responses.unit)))
        profile = ray_profile(self._terms(responses), self.operator.shape[1], cap, self.cap_power)
        return profile._replace(first=profile.first - jnp.log(responses.unit))

    def gauge_of(self, profile: Profile) -> Array:
        """The gauge of the point with this profile."""
        dim = self.operator.shape[1]
        return jnp.exp((math.lgamma(dim) - profile.log_integral(dim)) / dim)

    def after(self, inner: Operator) -> ExpertField | None:
        """The structure of the gauge x ↦ ‖inner(x)‖."""
        if inner.shape[0] != inner.shape[1]:
            return None  # A section keeps the old exponent, which is not its own dimension.
        return replace(self, operator=self.operator.after(inner))
