"""Square linear images of a ball whose gauge is an ℓp norm of some sizes, with p learned.

The gauge ‖Wy‖ has the volume vol(ball) / |det W|, so the likelihood is exact and L-BFGS applies.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Hashable
from dataclasses import dataclass, replace
from typing import NamedTuple, Protocol

import numpy as np
from numpy.polynomial import Chebyshev

from gibbsprior.bodies.base import StarBody
from gibbsprior.bodies.linear import LinearImage
from gibbsprior.core.precision import Array
from gibbsprior.fitting.arrays import namespace
from gibbsprior.fitting.dilate import scale_law
from gibbsprior.fitting.families.ellipsoids import Ellipsoids
from gibbsprior.fitting.lbfgs import MOST_STEPS, Limits, Search, search_step, start_search
from gibbsprior.fitting.problem import Problem
from gibbsprior.fitting.rounding import Rounding, round_by
from gibbsprior.fitting.sample import Examples, Sample
from gibbsprior.fitting.shrinkage import sparing_shrinkage
from gibbsprior.fitting.validation import Outcome, Trial, most_likely, validate
from gibbsprior.fitting.whitening import Frame

LARGEST_P = 64.0
"""Beyond this an ℓp ball is as good as a cube."""

# Cusps are rounded by this part of an example's typical size, so that the loss is smooth.
_SMOOTHING = 0.004
_SCREENED = 24


class Balls(Hashable, Protocol):
    """Unit balls with the gauges (Σ s_i(u)^(p/2))^(1/p)."""

    @property
    def bounds(self) -> tuple[float, float]:
        """The range of p."""

    def ball(self, p: float) -> StarBody:
        """The unit ball."""

    def squares(self, u: Array) -> tuple[Array, Callable[[Array], Array]]:
        """The s_i of each row, and the map from a gradient in them to the gradient in u."""


@dataclass(frozen=True)
class SquareImage:
    """The body with the gauge ‖W·rounding(z)‖ of the ball of exponent p, scaled to a set volume."""

    balls: Balls
    rounding: Rounding
    W: np.ndarray
    p: float
    outcome: Outcome

    @property
    def log_volume(self) -> float:
        return _set_log_volume(len(self.W)) - np.linalg.slogdet(self.W @ self.rounding.matrix)[1]

    def gauges(self, sample: Sample, shrinkage: float) -> np.ndarray:
        return self.rounded_gauges(self.rounding.noisy(sample, shrinkage))

    def rounded_gauges(self, rounded: Sample) -> np.ndarray:
        """The gauges of examples that are in the rounded coordinates already."""
        norms = rounded.measure(_plain_norms, self.balls, self.W, np.float64(self.p))
        return norms * math.exp(_log_size(self.balls, self.p))

    def body(self, frame: Frame, factor: float) -> StarBody:
        size = factor / math.exp(_log_size(self.balls, self.p))
        matrix = size * self.rounding.to_signals(frame) @ np.linalg.inv(self.W)
        return LinearImage(self.balls.ball(self.p), matrix)


def try_square_image(
    problem: Problem, ellipsoid: Trial[Ellipsoids], family: str, balls: Balls, turns: int = 0
) -> Trial[SquareImage]:
    """Start on each side of p = 2, unturned and in ``turns`` promising random orientations."""
    dim, rng = problem.dim, np.random.default_rng(problem.seed)
    shrinkage = sparing_shrinkage(problem, ellipsoid)
    turned = np.linalg.qr(rng.normal(size=(turns, _SCREENED, dim, dim)))[0]
    exponents, models = np.unique(np.clip([1, 6], *balls.bounds)).tolist(), []
    for fold, pilot in zip(problem.folds, ellipsoid.models, strict=True):
        rounding, part = round_by(problem, pilot), fold.training.take(slice(max(64 * dim, 4096)))
        starts = []
        for p in exponents:
            plain = SquareImage(balls, rounding, np.eye(dim), p, pilot.outcome)
            screened = ([replace(plain, W=W) for W in group] for group in turned)
            starts += [plain, *(most_likely(problem, part, group, shrinkage) for group in screened)]
        # Until W has turned to the examples' axes, a free p would fall back to 2.
        starts = [_train(problem, part, start, shrinkage, (start.p, start.p)) for start in starts]
        best = most_likely(problem, part, starts, shrinkage)
        models.append(_train(problem, fold.training, best, shrinkage, balls.bounds))
        exponents = [best.p]

    return _trial(problem, family, models, shrinkage)


def narrowed(problem: Problem, trial: Trial[SquareImage], balls: Balls) -> Trial[SquareImage]:
    """A trial continued within a narrower range of p."""
    starts = [replace(m, balls=balls, p=float(np.clip(m.p, *balls.bounds))) for m in trial.models]
    models = [
        _train(problem, fold.training, start, trial.shrinkage, balls.bounds)
        for fold, start in zip(problem.folds, starts, strict=True)
    ]
    return _trial(problem, trial.family, models, trial.shrinkage)


def _trial(
    problem: Problem, family: str, models: list[SquareImage], shrinkage: float
) -> Trial[SquareImage]:
    bounds = models[0].balls.bounds

    def refit() -> SquareImage:
        best = most_likely(problem, problem.pool, models, shrinkage)
        model = _train(problem, problem.everything, best, shrinkage, bounds)
        sharper = replace(model, p=0.8 * model.p)
        if model.p >= 1 or most_likely(problem, problem.pool, [model, sharper], shrinkage) is model:
            return model
        note = f"Exact zeros would drive p lower, but rounded cusps bound it at {model.p:.2g}."
        return replace(model, outcome=replace(model.outcome, notes=(note,)))

    return Trial(family, None, bounds[0] >= 1, shrinkage, models, *validate(problem, models), refit)


def _train(
    problem: Problem,
    sample: Sample,
    start: SquareImage,
    shrinkage: float,
    bounds: tuple[float, float],
) -> SquareImage:
    """L-BFGS on W and log p, for the law of the scale that the start calls for."""
    dim = sample.dim
    # Each of a few examples is seen under many draws of the noise, lest one draw be learned.
    copies = math.ceil(max(16 * dim, 512) / len(sample)) if shrinkage else 1
    if copies > 1:
        sample = sample.take(np.tile(np.arange(len(sample)), copies))
    rounded = start.rounding.noisy(sample, shrinkage)
    dilation = problem.dilation(start.rounded_gauges(rounded), sample.shares)
    (low, high), free = np.log(bounds), np.full(dim**2, np.inf)
    tolerance = np.float64(dim**2 * max(0.01 / len(sample), 1e-7))
    limits = Limits(np.append(-free, low), np.append(free, high), tolerance)
    settings = _Settings(start.balls, np.float64(dilation.a), problem.random, limits)
    first = start_search(np.append(start.W / dilation.factor, math.log(start.p)))
    end = rounded.loop(_step, settings, first, problem.bar)
    log_p, steps = end.x[-1], int(end.steps)
    p = bounds[0] if log_p <= low else bounds[1] if log_p >= high else math.exp(log_p)
    notes = (f"p is at its bound of {p:g}.",) if low < high and p in bounds else ()
    outcome = Outcome(steps < MOST_STEPS, steps, notes)
    model = replace(start, W=end.x[:-1].reshape(dim, dim), p=p, outcome=outcome)
    factor = problem.dilation(model.rounded_gauges(rounded), sample.shares, dilation).factor
    return replace(model, W=model.W / factor)


class _Settings(NamedTuple):
    balls: Balls
    a: Array
    random: bool
    limits: Limits


def _step(examples: Examples, settings: _Settings, state: Search) -> Search:
    return search_step(functools.partial(_loss, examples, settings), settings.limits, state)


def _loss(examples: Examples, settings: _Settings, vector: Array) -> tuple[Array, Array]:
    """The mean negative log likelihood and its gradient, in W and log p."""
    xp, dim, dtype = namespace(vector), examples.dim, examples.quick_dtype
    W, p = vector[:-1].reshape(dim, dim), xp.exp(vector[-1])
    log_size, size_slope = _smooth_log_size(settings.balls, vector[-1])
    law = scale_law(settings.a, settings.random)

    def block(y: Array, shares: Array) -> tuple[None, tuple[Array, Array, Array]]:
        y = y.astype(dtype)
        squares, pull_back = settings.balls.squares(y @ W.T.astype(dtype))
        squares = squares + (_SMOOTHING**2 * squares.mean(axis=1, keepdims=True) + 1e-20)
        norms, parts, entropies = _norms(squares, p)
        gauges = xp.exp(log_size) * norms
        pulls = shares * law.slope(gauges, dim) * gauges
        by_squares = parts / squares
        by_squares += _SMOOTHING**2 * by_squares.mean(axis=1, keepdims=True)
        by_W = pull_back(by_squares * (pulls / 2).astype(dtype)[:, None]).T @ y
        return None, (shares @ law.energy(gauges, dim), by_W, pulls @ (size_slope - entropies / p))

    energy, by_W, by_log_p = examples.sweep(block)[1]
    return energy - xp.linalg.slogdet(W)[1], xp.append(by_W - xp.linalg.inv(W).T, by_log_p)


def _plain_norms(y: Array, balls: Balls, W: Array, p: Array) -> Array:
    return _norms(balls.squares(y @ W.T)[0], p)[0]


def _norms(squares: Array, p: Array) -> tuple[Array, Array, Array]:
    """Each row's norm, each term's part of the sum of p-th powers, and those parts' entropy."""
    xp, tiny, largest = namespace(squares), np.finfo(squares.dtype).tiny, squares.max(axis=1)
    ratios = squares / (largest[:, None] + tiny) + tiny
    # The floor keeps the exponentials clear of slow subnormal numbers.
    logs = xp.maximum((p / 2).astype(squares.dtype) * xp.log(ratios), -40)
    parts = xp.exp(logs)
    total = parts.sum(axis=1)
    parts /= total[:, None]
    entropies = xp.log(total) - xp.einsum("ni,ni->n", parts, logs)
    return xp.sqrt(largest) * total.astype(float) ** (1 / p), parts, entropies


@functools.lru_cache(maxsize=16)
def _log_size_series(balls: Balls) -> tuple[Chebyshev, Chebyshev]:
    sizes = np.vectorize(lambda log_p: _log_size(balls, math.exp(log_p)))
    series = Chebyshev.interpolate(sizes, 24, np.log([balls.bounds[0], LARGEST_P]))
    return series, series.deriv()


def _smooth_log_size(balls: Balls, log_p: Array) -> Array:
    """``_log_size`` and its derivative in log p, from a series, as a volume may need the host."""
    xp, (series, slope) = namespace(log_p), _log_size_series(balls)
    offset, scale = series.mapparms()
    terms = xp.cos(np.arange(len(series)) * xp.arccos(xp.clip(offset + scale * log_p, -1, 1)))
    return terms @ series.coef, terms[:-1] @ slope.coef


def _set_log_volume(dim: int) -> float:
    """The volume of the ℓ1 ball, under whose Gibbs density the entries are of size 1."""
    return dim * math.log(2) - math.lgamma(dim + 1)


def _log_size(balls: Balls, p: float) -> float:
    """The log of the ball's radius over that of the set volume, which frees p from W's scale."""
    ball = balls.ball(p)
    log_volume = ball.closed_log_volume()
    assert log_volume is not None
    return (log_volume - _set_log_volume(ball.dim)) / ball.dim
