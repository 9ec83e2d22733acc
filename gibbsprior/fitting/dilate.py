"""The dilate of a body, fixed or random, that best explains the gauges of examples."""

import math
from dataclasses import dataclass

import numpy as np
from jaxtyping import Float

from gibbsprior.structure.scale import FixedScale, RandomScale, ScaleLaw

SHAPE_BOUNDS = (0.2, 1e6)
"""The range of a random scale's a. The upper end cannot be told from a fixed scale."""

# Examples at the centre drive b to 0, so the dilate stays above this part of a typical one.
_LOW, _HIGH = np.log([SHAPE_BOUNDS, (1e-3, 1e3)]).T
_MOST_STEPS = 100


@dataclass(frozen=True)
class Dilation:
    """The prior ``GibbsPrior(body.dilate(factor), scale=law)``.

    Only b·K is identified under a random scale, so b is set to a, which makes E[1/s] = 1.
    """

    factor: float
    a: float = math.inf  # Infinite for a fixed scale.
    limits: tuple[str, ...] = ()  # A sentence for each lower bound that the fit reached.

    @property
    def law(self) -> ScaleLaw:
        """The law of the scale, for the dilated body."""
        return RandomScale(self.a, self.a) if self.a < math.inf else FixedScale()

    def energy(self, gauges: np.ndarray, dim: int) -> np.ndarray:
        """−log p + const at gauges of the body before dilation; add its log(vol Γ(d+1))."""
        # This is ``law.energy``. Making a pytree at every step would cost more than the step.
        if self.a == math.inf:
            return gauges / self.factor + dim * math.log(self.factor)
        a, b = self.a, self.a * self.factor
        constant = dim * math.log(b) + math.lgamma(a) - math.lgamma(dim + a)
        return (dim + a) * np.log1p(gauges / b) + constant

    def slope(self, gauges: np.ndarray, dim: int) -> np.ndarray:
        """The derivative of ``energy``."""
        return (1 + dim / self.a) / (self.factor + gauges / np.float64(self.a))


def fit_dilate(
    gauges: Float[np.ndarray, " n"],
    shares: Float[np.ndarray, " n"],
    dim: int,
    random: bool,
    start: Dilation | None = None,
) -> Dilation:
    """Maximise the likelihood of examples with these gauges over the dilate. It needs no volume.

    At a fixed scale the mean gauge becomes ``dim``. A nearby ``start`` speeds up a random one.
    """
    mean = float(shares @ gauges)
    if not mean > 0:
        raise ValueError(
            "Every example lies at the center, so there is no spread to learn. Give examples that "
            "differ, or another center."
        )
    if not random:
        return Dilation(mean / dim)
    typical = _upper_quartile(gauges, shares) / dim
    guess = (start.a, start.factor / typical) if start and start.a < math.inf else (3.0, 0.5)
    logs = _newton(gauges / typical, shares, dim, np.log(guess))
    sentences = (
        f"The random scale's a is at its lower bound of {SHAPE_BOUNDS[0]}.",
        "The random scale's b is at its lower bound, as many examples lie near the center.",
    )
    limits = tuple(s for s, is_low in zip(sentences, logs <= _LOW, strict=True) if is_low)
    return Dilation(typical * math.exp(logs[1]), math.exp(logs[0]), limits)


def scale_gains(gauges: np.ndarray, shares: np.ndarray, dim: int) -> np.ndarray:
    """The nats that each example gains under the best random scale over the best fixed one."""
    fixed, random = (fit_dilate(gauges, shares, dim, r).energy(gauges, dim) for r in (False, True))
    return fixed - random


def varies(gauges: np.ndarray, shares: np.ndarray, dim: int) -> bool:
    """Whether the gauges call for a random scale, by Schwarz's criterion for its one parameter.

    A standard error would not do: a lone outlier raises it as much as it raises the gain.
    """
    count = len(gauges)
    return bool(count * shares @ scale_gains(gauges, shares, dim) > math.log(count) / 2)


def _newton(gauges: np.ndarray, shares: np.ndarray, dim: int, logs: np.ndarray) -> np.ndarray:
    """The logs of a and of the dilate, by a damped Newton's method. Fits call it at every step."""
    lowest, gain, move = math.inf, math.inf, np.zeros(2)
    for _ in range(_MOST_STEPS):
        tried = np.clip(logs + move, _LOW, _HIGH)
        value, slope, (aa, at, tt) = _derivatives(gauges, shares, dim, tried)
        if value <= lowest:
            is_free = ~(((tried <= _LOW) & (slope > 0)) | ((tried >= _HIGH) & (slope < 0)))
            by_a, by_t = slope * is_free
            coupling = is_free.all() * at / tt
            # The loss is convex in the dilate. In a, the curvature's size alone gives a descent.
            a_move = np.clip((coupling * by_t - by_a) / (abs(aa - coupling * at) + 1e-14), -2, 2)
            move = np.array([a_move, -by_t / tt - coupling * a_move])
            move /= max(abs(move[1]) / 2, 1)
            logs, lowest, gain = tried, value, float(-slope @ move)
        else:
            move, gain = move / 4, gain / 4
        if gain <= 1e-12 * dim:
            break
    return np.clip(logs + move, _LOW, _HIGH)


def _derivatives(
    gauges: np.ndarray, shares: np.ndarray, dim: int, logs: np.ndarray
) -> tuple[float, np.ndarray, tuple[float, float, float]]:
    """The loss, its gradient in the two logs, and the three entries of its Hessian."""
    a, ratios = np.exp(logs[0]), gauges * np.exp(-logs.sum())
    outside = 1 / (1 + ratios)
    inside = ratios * outside
    mean_log, first, second = (shares @ x for x in (np.log1p(ratios), inside, inside * outside))
    # As d is whole, Γ(a + d)/Γ(a) is a product, which keeps its digits at a large a.
    terms = np.arange(dim) / a
    parts = terms / (1 + terms)
    value = (dim + a) * mean_log + dim * logs[1] - np.log1p(terms).sum()
    slope = np.array([a * mean_log + parts.sum(), dim]) - (dim + a) * first
    tt = (dim + a) * second + 1e-300
    aa = a * (mean_log - 2 * first) + tt - parts @ (1 - parts)
    return value, slope, (aa, tt - a * first, tt)


def _upper_quartile(gauges: np.ndarray, shares: np.ndarray) -> float:
    """That of the gauges above 0, to a few per cent, by bisection, which is quicker than a sort."""
    least = 1e-9 * float(shares @ np.sqrt(gauges)) ** 2  # One outlier could set the plain mean.
    quarter = shares @ (gauges > least) / 4
    for halving in range(11):
        higher = least * math.exp(32 / 2**halving)
        least = higher if shares @ (gauges > higher) > quarter else least
    return least
