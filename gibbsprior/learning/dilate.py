"""The dilate of a body, fixed or random, that best explains the gauges of examples."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np
from scipy import optimize, special

from gibbsprior.samplers.scale import FixedScale, RandomScale, ScaleLaw

SHAPE_BOUNDS = (0.2, 1e6)
"""The range of a random scale's a. The upper end cannot be told from a fixed scale."""

# Examples at the centre drive b to 0, so the dilate stays above this part of a typical one.
_SMALLEST_DILATE = 1e-3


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
        return FixedScale() if self.a == math.inf else RandomScale(self.a, self.a)

    def energy(self, gauges: np.ndarray, dim: int) -> np.ndarray:
        """−log p + const at gauges of the body before dilation; add its log(vol Γ(d+1))."""
        return self.law.energy(gauges / self.factor, dim) + dim * math.log(self.factor)

    def slope(self, gauges: np.ndarray, dim: int) -> np.ndarray:
        """The derivative of ``energy``."""
        return self.law.slope(gauges / self.factor, dim) / self.factor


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
    typical = float(np.quantile(gauges[(gauges > 1e-9 * mean) & (shares > 0)], 0.75)) / dim
    gauges = gauges / typical

    def loss(logs: np.ndarray) -> tuple[float, np.ndarray]:
        a, b = np.exp(logs[0]), np.exp(logs.sum())
        spread, inside = shares @ np.log1p(gauges / b), shares @ (gauges / (b + gauges))
        value = (dim + a) * spread + dim * np.log(b) + special.betaln(a, dim)
        by_log_a = a * (spread + special.digamma(a) - special.digamma(a + dim))
        by_log_b = dim - (dim + a) * inside
        return value, np.array([by_log_a + by_log_b, by_log_b])

    is_warm = start is not None and start.a < math.inf
    guess = (start.a, start.factor / typical) if start and is_warm else (3.0, 0.5)
    bounds = np.log([SHAPE_BOUNDS, (_SMALLEST_DILATE, 1e3)])
    logs = optimize.minimize(
        loss,
        np.clip(np.log(guess), *bounds.T),
        jac=True,
        method="L-BFGS-B",
        bounds=bounds,
        options={"ftol": 1e-14, "gtol": 1e-7},
    ).x
    sentences = (
        f"The random scale's a is at its lower bound of {SHAPE_BOUNDS[0]}.",
        "The random scale's b is at its lower bound, as many examples lie near the center.",
    )
    limits = tuple(s for s, low in zip(sentences, logs <= bounds[:, 0], strict=True) if low)
    return Dilation(typical * math.exp(logs[1]), math.exp(logs[0]), limits)
