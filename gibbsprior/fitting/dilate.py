"""The dilate of a body, fixed or random, that best explains the gauges of examples."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from gibbsprior.core.precision import Array
from gibbsprior.fitting.arrays import branch, namespace, repeat
from gibbsprior.structure.scale import FixedScale, RandomScale, ScaleLaw

SHAPE_BOUNDS = (0.2, 1e6)
"""The range of a random scale's a. The upper end cannot be told from a fixed scale."""

# Examples at the centre drive b to 0, so the dilate stays above this part of a typical one.
_DILATE_BOUNDS = (1e-3, 1e3)
_MOST_STEPS = 100


@dataclass(frozen=True)
class Dilation:
    """The prior ``GibbsPrior(body.dilate(factor), scale=law)``.

    Only b·K is identified under a random scale, so b is set to a, which makes E[1/s] = 1.

    Attributes:
        factor: The dilate.
        a: The shape of the random scale, infinite for a fixed one.
        limits: A sentence for each lower bound that the fit reached.
    """

    factor: float
    a: float = math.inf
    limits: tuple[str, ...] = ()

    @property
    def law(self) -> ScaleLaw:
        """The law of the scale, for the dilated body."""
        return scale_law(self.a, self.a < math.inf)

    def energy(self, gauges: np.ndarray, dim: int) -> np.ndarray:
        """−log p + const at gauges of the body before dilation; add its log(vol Γ(d+1))."""
        return self.law.energy(gauges / self.factor, dim) + dim * math.log(self.factor)

    def slope(self, gauges: np.ndarray, dim: int) -> np.ndarray:
        """The derivative of ``energy``."""
        return self.law.slope(gauges / self.factor, dim) / self.factor


def scale_law(a: Array, random: bool) -> ScaleLaw:
    """The law whose mean of 1/s is 1, for an ``a`` that may be traced."""
    return RandomScale(a, a) if random else FixedScale()


def fit_dilate(
    gauges: np.ndarray,
    dim: int,
    *,
    random: bool = False,
    weights: np.ndarray | None = None,
    start: Dilation | None = None,
) -> Dilation:
    """Maximise the likelihood of examples with these gauges over the dilate. It needs no volume.

    Args:
        gauges: The examples' gauges, of shape (n,).
        dim: The body's dimension.
        random: Whether to fit a random scale too. Otherwise the mean gauge becomes ``dim``.
        weights: One for each example.
        start: A nearby answer, to speed up the search for a random scale.
    """
    gauges = np.asarray(gauges, float)
    shares = np.ones(len(gauges)) if weights is None else np.asarray(weights, float)
    shares = shares / shares.sum()
    mean = float(shares @ gauges)
    if not mean > 0:
        raise ValueError(
            "Every example lies at the center, so there is no spread to learn. Give examples that "
            "differ, or another center."
        )
    if not random:
        return Dilation(mean / dim)
    is_warm = start is not None and start.a < math.inf
    guess = (start.a, start.factor) if start and is_warm else (3.0, None)
    a, factor, is_lowest = _best_random_scale(gauges, shares, dim, *guess)
    sentences = (
        f"The random scale's a is at its lower bound of {SHAPE_BOUNDS[0]}.",
        "The random scale's b is at its lower bound, as many examples lie near the center.",
    )
    limits = tuple(s for s, low in zip(sentences, is_lowest, strict=True) if low)
    return Dilation(float(factor), float(a), limits)


def best_dilate(
    gauges: Array, shares: Array, dim: int, random: bool, a: Array, factor: Array = None
) -> tuple[Array, Array]:
    """The a and the factor of ``fit_dilate`` inside a step, on NumPy or JAX, from nearby ones."""
    if random:
        return _best_random_scale(gauges, shares, dim, a, factor)[:2]
    return a, shares @ gauges / dim


class _Newton(NamedTuple):
    logs: Array  # Of a, and of the dilate over a typical one.
    value: Array
    move: Array
    gain: Array  # What the move should gain.
    steps: Array


def _best_random_scale(
    gauges: Array, shares: Array, dim: int, a: Array, factor: Array
) -> tuple[Array, Array, Array]:
    """a, the dilate, and which of them is at its lower bound, by a damped Newton's method."""
    xp, typical = namespace(gauges), _upper_quartile(gauges, shares) / dim
    low, high = np.log([SHAPE_BOUNDS, _DILATE_BOUNDS]).T
    gauges = gauges / typical

    def step(state: _Newton) -> _Newton:
        logs = xp.clip(state.logs + state.move, low, high)
        value, slope, (aa, at, tt) = _derivatives(gauges, shares, dim, logs)

        def move_on() -> _Newton:
            is_free = ~(((logs <= low) & (slope > 0)) | ((logs >= high) & (slope < 0)))
            by_a, by_t = slope * is_free
            lean = is_free.all() * at / tt
            # The loss is convex in the dilate. In a, the curvature's size alone gives a descent.
            a_move = xp.clip((lean * by_t - by_a) / (abs(aa - lean * at) + 1e-14), -2, 2)
            move = xp.stack([a_move, -by_t / tt - lean * a_move])
            move = move / xp.maximum(abs(move[1]) / 2, 1)
            return _Newton(logs, value, move, -slope @ move, state.steps + 1)

        def shorten() -> _Newton:
            return state._replace(move=state.move / 4, gain=state.gain / 4, steps=state.steps + 1)

        return branch(value <= state.value, move_on, shorten)

    guess = xp.log(xp.asarray([a, 0.5 if factor is None else factor / typical]))
    infinity = np.float64(np.inf)
    start = _Newton(guess, infinity, xp.zeros(2), infinity, np.int64(0))
    end = repeat(lambda s: (s.gain > 1e-12 * dim) & (s.steps < _MOST_STEPS), step, start)
    logs = xp.clip(end.logs + end.move, low, high)
    return xp.exp(logs[0]), typical * xp.exp(logs[1]), logs <= low


def _derivatives(gauges: Array, shares: Array, dim: int, logs: Array) -> tuple[Array, Array, tuple]:
    """The loss, its gradient in the two logs, and the three entries of its Hessian."""
    xp = namespace(gauges)
    a, ratios = xp.exp(logs[0]), gauges * xp.exp(-logs.sum())
    outside = 1 / (1 + ratios)
    inside = ratios * outside
    spread, pull, bend = (shares @ x for x in (xp.log1p(ratios), inside, inside * outside))
    # As d is whole, Γ(a + d)/Γ(a) is a product, which keeps its digits at a large a.
    terms = xp.arange(dim) / a
    parts = terms / (1 + terms)
    value = (dim + a) * spread + dim * logs[1] - xp.log1p(terms).sum()
    slope = xp.stack([a * spread + parts.sum(), dim]) - (dim + a) * pull
    tt = (dim + a) * bend + 1e-300
    return value, slope, (a * (spread - 2 * pull) + tt - parts @ (1 - parts), tt - a * pull, tt)


def _upper_quartile(gauges: Array, shares: Array) -> Array:
    """That of the gauges above 0, to a few per cent, by bisection: shards need only sums."""
    xp, least = namespace(gauges), 1e-9 * (shares @ gauges)
    quarter = shares @ (gauges > least) / 4
    for halving in range(10):
        higher = least * math.exp(16 / 2**halving)
        least = xp.where(shares @ (gauges > higher) > quarter, higher, least)
    return least
