"""The star body of a field of experts: a soft union of exponentially many ellipsoids."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import equinox as eqx
import numpy as np

from gibbsprior.bodies.base import StarBody
from gibbsprior.bodies.image import resized_shape
from gibbsprior.core.checks import integer, positive, real_array
from gibbsprior.core.precision import BLOCK_ENTRIES, Array, map_rows
from gibbsprior.core.space import SignalSpace
from gibbsprior.core.verdict import Verdict
from gibbsprior.gauges.convexity import DECIDED_LIMIT
from gibbsprior.structure.experts import Bank, ExpertField

MEAN_WIDTH = 1e5
"""How many times wider the Gaussian along constants is than the widest local one."""

_FEW_ENTRIES = 8
_QUADRATURE_ENTRIES = 2**14
_PLAIN_VIOLATION = 1e-3


class ExpertsBody(StarBody):
    """The body whose Gibbs density has the directions of a field of experts.

    Args:
        banks: The experts. Together they must be blind to nothing but each channel's constants.
        shape: The shape of a signal, with its channel axis if it has one.
        channel_axis: That axis, or None.
        mean_weight: 1/the standard deviation of each channel's mean. By default it is so small
            that no offset of a real signal matters.
        is_complex: Whether signals are. Filters then span the real and imaginary parts.
    """

    banks: tuple[Bank, ...]
    mean_weight: Array
    shape: tuple[int, ...] = eqx.field(static=True)
    channel_axis: int | None = eqx.field(static=True)
    is_complex: bool = eqx.field(static=True)

    def __init__(
        self,
        banks: Sequence[Bank],
        shape: Any,
        channel_axis: int | None = None,
        mean_weight: Any = None,
        is_complex: bool = False,
    ) -> None:
        space = SignalSpace.of(shape, channel_axis, is_complex)
        self.shape, self.channel_axis, self.is_complex = space.shape, space.channel_axis, is_complex
        self.banks = tuple(_checked(bank, len(space.grid), space.plane_count) for bank in banks)
        if mean_weight is None:
            experts = [bank for bank in self.banks if bank.power == 1]
            mean_weight = max(np.abs(b.filters).max() / b.deviations.max() for b in experts)
            mean_weight /= MEAN_WIDTH
        self.mean_weight = positive("mean_weight", mean_weight)

    @property
    def space(self) -> SignalSpace:
        return SignalSpace(self.shape, self.channel_axis, self.is_complex)

    @property
    def dim(self) -> int:
        return self.space.dim

    @property
    def signal_shape(self) -> tuple[int, ...]:
        return self.shape

    @property
    def has_costly_gauge(self) -> bool:
        return self.dim > _FEW_ENTRIES

    def structure(self) -> ExpertField:
        return ExpertField.of(self.banks, self.mean_weight, self.space)

    def point_gauge(self, x: Array) -> Array:
        return self.structure().gauge(x)

    def gauge_rows(self, x: np.ndarray) -> np.ndarray:
        # The responses, and in a small body the quadrature, take far more room than the signal.
        room = max(BLOCK_ENTRIES // (self.structure().operator.shape[0] + _QUADRATURE_ENTRIES), 1)
        return map_rows(self.point_gauge, x, room if x.size > room * self.dim else None)

    def dilate(self, t: Any) -> ExpertsBody:
        t = positive("The dilation t", t)
        banks = [replace(bank, filters=bank.filters / t) for bank in self.banks]
        return ExpertsBody(
            banks, self.shape, self.channel_axis, self.mean_weight / t, self.is_complex
        )

    def resized(self, shape: tuple[int, ...]) -> ExpertsBody:
        shape = resized_shape(self.shape, shape)
        return ExpertsBody(self.banks, shape, self.channel_axis, self.mean_weight, self.is_complex)

    def decide_convexity(self, seed: int) -> Verdict:
        if all(bank.log_weights.shape[1] == bank.power == 1 for bank in self.banks):
            return Verdict(True, True, "every expert is one Gaussian, so the body is an ellipsoid")
        if self.dim <= DECIDED_LIMIT:
            return super().decide_convexity(seed)
        # Such a body reaches far towards signals that are flat in most places, and not their sums.
        noise, places = np.random.default_rng(seed).standard_normal(self.dim), np.arange(self.dim)
        for length in np.unique(np.maximum(self.dim // 2 ** np.arange(1, 7), 1))[::-1]:
            a, b = (noise * (places // length == part) for part in (0, 1))
            excess = self.gauge_rows(a + b) / (self.gauge_rows(a) + self.gauge_rows(b)) - 1
            if excess > _PLAIN_VIOLATION:
                reason = (
                    "the gauge at the midpoint of two signals, each flat where the other is "
                    f"rough, exceeds the mean of their gauges by a fraction {excess:.2g}"
                )
                return Verdict(False, True, reason, (a, b))
        return Verdict(None, False, "a few likely pairs held no witness, which proves nothing")


def _checked(bank: Bank, rank: int, channels: int) -> Bank:
    filters = real_array("filters", bank.filters, rank + 3)
    log_weights = real_array("log_weights", bank.log_weights, 2)
    deviations = real_array("deviations", bank.deviations)
    if filters.shape[2] != channels:
        raise ValueError(
            f"These experts describe signals with {filters.shape[2]} channels, not {channels}."
        )
    expected = (filters.shape[1], *deviations.shape[-1:])
    if log_weights.shape != expected or deviations.shape not in {expected, expected[1:]}:
        raise ValueError(
            f"{filters.shape[1]} groups of filters need log_weights of shape (groups, rungs) and "
            f"a deviation for each rung, but got {log_weights.shape} and {deviations.shape}."
        )
    if (deviations <= 0).any():
        raise ValueError(f"deviations must be positive, but one is {deviations.min()}.")
    dilation, power = integer("dilation", bank.dilation), integer("power", bank.power)
    return Bank(filters, log_weights, deviations, dilation, power)
