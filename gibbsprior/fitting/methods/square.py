"""Square linear images of a ball whose gauge is an ℓp norm of some sizes, with p learned.

The gauge ‖Wy‖ has the volume vol(ball) / |det W|, so the likelihood is exact and L-BFGS applies.
"""

import functools
import math
from collections.abc import Callable, Hashable
from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np
from numpy.polynomial import Chebyshev
from scipy import optimize

from gibbsprior.bodies.base import StarBody
from gibbsprior.bodies.linear import LinearImage
from gibbsprior.fitting.dilate import Dilation
from gibbsprior.fitting.methods.ellipsoids import sparing_shrinkage
from gibbsprior.fitting.methods.rounding import Rounding, round_by
from gibbsprior.fitting.methods.scatter import Ellipsoids
from gibbsprior.fitting.problem import Problem
from gibbsprior.fitting.sample import Sample
from gibbsprior.fitting.validation import Outcome, Trial, most_likely

LARGEST_P = 64.0
"""Beyond this an ℓp ball is as good as a cube."""

# Cusps are rounded by this part of an example's typical size, so that the loss is smooth.
_SMOOTHING = 0.004
_SCREENED = 24
_MOST_STEPS, _PATIENCE = 1000, 5


class Balls(Hashable, Protocol):
    """Unit balls with the gauges (Σ s_i(u)^(p/2))^(1/p)."""

    @property
    def bounds(self) -> tuple[float, float]:
        """The range of p."""

    def ball(self, p: float) -> StarBody:
        """The unit ball."""

    def squares(self, u: np.ndarray) -> tuple[np.ndarray, Callable[[np.ndarray], np.ndarray]]:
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
        log_determinant = np.linalg.slogdet(self.W)[1] + self.rounding.log_determinant
        return _set_log_volume(len(self.W)) - log_determinant

    def gauges(self, sample: Sample, shrinkage: float) -> np.ndarray:
        return self.rounded_gauges(self.rounding.noisy(sample, shrinkage))

    def rounded_gauges(self, rounded: Sample) -> np.ndarray:
        """The gauges of examples that are in the rounded coordinates already."""
        norms = rounded.measure(lambda y: _norms(self.balls.squares(y @ self.W.T)[0], self.p)[0])
        return norms * math.exp(_log_size(self.balls, self.p))

    def body(self, factor: float) -> StarBody:
        size = factor / math.exp(_log_size(self.balls, self.p))
        matrix = size * self.rounding.to_signals @ np.linalg.inv(self.W)
        return LinearImage(self.balls.ball(self.p), matrix)


def try_square_image(
    ellipsoid: Trial[Ellipsoids], family: str, balls: Balls, turns: int = 0
) -> Trial[SquareImage]:
    """Start on each side of p = 2, unturned and in ``turns`` promising random orientations."""
    problem, seed = ellipsoid.problem, ellipsoid.problem.options.seed
    dim, rng = problem.dim, np.random.default_rng(seed)
    shrinkage = sparing_shrinkage(ellipsoid)
    turned = np.linalg.qr(rng.normal(size=(turns, _SCREENED, dim, dim)))[0]
    exponents, models = np.unique(np.clip([1, 6], *balls.bounds)).tolist(), []
    for fold, pilot in zip(problem.folds, ellipsoid.models, strict=True):
        rounding, part = round_by(pilot, seed), fold.training.take(slice(max(64 * dim, 4096)))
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

    return Trial(problem, family, None, bounds[0] >= 1, shrinkage, models, refit)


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
    low, high = np.log(bounds)
    loss = functools.partial(_loss, rounded, start.balls, Dilation(1, dilation.a), low < high)
    first = np.append(start.W / dilation.factor, np.log(start.p))
    end = _minimise(problem, loss, first, low, high, dim**2 * max(0.01 / len(sample), 1e-7))
    log_p, steps = end.x[-1], end.nit
    p = bounds[0] if log_p <= low else bounds[1] if log_p >= high else math.exp(log_p)
    notes = (f"p is at its bound of {p:g}.",) if low < high and p in bounds else ()
    outcome = Outcome(steps < _MOST_STEPS, steps, notes)
    model = replace(start, W=end.x[:-1].reshape(dim, dim), p=p, outcome=outcome)
    factor = problem.dilation(model.rounded_gauges(rounded), sample.shares, dilation).factor
    return replace(model, W=model.W / factor)


def _minimise(
    problem: Problem, loss: Callable, first: np.ndarray, low: float, high: float, tolerance: float
) -> optimize.OptimizeResult:
    """L-BFGS-B with bounds on the last entry, until a few steps gain less than ``tolerance``."""
    values = []

    # SciPy's own rule judges a single step, and one short step among cusps means little.
    def stop_if_settled(intermediate_result: optimize.OptimizeResult) -> None:
        problem.bar.update()
        values.append(intermediate_result.fun)
        if len(values) > _PATIENCE and values[-1 - _PATIENCE] - values[-1] < tolerance:
            raise StopIteration

    free, options = np.full(len(first) - 1, np.inf), {"maxiter": _MOST_STEPS, "ftol": 0}
    # SciPy reads bounds entry by entry, which is slow. A held p has no gradient, and needs none.
    bounds = optimize.Bounds(np.append(-free, low), np.append(free, high)) if low < high else None
    search = functools.partial(optimize.minimize, method="L-BFGS-B", jac=True, options=options)
    return search(loss, first, bounds=bounds, callback=stop_if_settled)


def _loss(
    sample: Sample, balls: Balls, scale: Dilation, is_p_free: bool, vector: np.ndarray
) -> tuple[float, np.ndarray]:
    """The mean negative log likelihood and its gradient, in W and log p."""
    dim, dtype = sample.dim, sample.quick_dtype
    W, p = vector[:-1].reshape(dim, dim), math.exp(vector[-1])
    log_size, size_slope = (series(vector[-1]) for series in _log_size_series(balls))

    def block(y: np.ndarray, shares: np.ndarray) -> np.ndarray:
        y = y.astype(dtype)
        # In column-major order the sums along each short row are several times quicker.
        squares, pull_back = balls.squares((W.astype(dtype) @ y.T).T)
        squares += _SMOOTHING**2 * squares.mean(axis=1, keepdims=True) + 1e-20
        norms, parts, entropies = _norms(squares, p)
        gauges = math.exp(log_size) * norms
        by_log_gauge = shares * scale.slope(gauges, dim) * gauges
        by_squares = parts / squares
        by_squares += _SMOOTHING**2 * by_squares.mean(axis=1, keepdims=True)
        by_W = pull_back(by_squares * (by_log_gauge / 2).astype(dtype)[:, None]).T @ y
        by_log_p = by_log_gauge @ (size_slope - entropies / p) if is_p_free else 0
        return np.append(by_W, [by_log_p, shares @ scale.energy(gauges, dim)])

    sums = sample.total(block)
    return sums[-1] - np.linalg.slogdet(W)[1], sums[:-1] - np.append(np.linalg.inv(W).T, 0)


def _norms(squares: np.ndarray, p: float) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each row's norm, each term's part of the sum of p-th powers, and those parts' entropy."""
    tiny, largest = np.finfo(squares.dtype).tiny, squares.max(axis=1)
    ratios = squares / (largest[:, None] + tiny) + tiny
    # The floor keeps the exponentials clear of slow subnormal numbers.
    logs = np.maximum(p / 2 * np.log(ratios), -40)
    parts = np.exp(logs)
    total = parts.sum(axis=1)
    parts /= total[:, None]
    entropies = np.log(total) - np.einsum("ni,ni->n", parts, logs)
    return np.sqrt(largest) * total.astype(float) ** (1 / p), parts, entropies


@functools.lru_cache(maxsize=16)
def _log_size_series(balls: Balls) -> tuple[Chebyshev, Chebyshev]:
    """``_log_size`` and its derivative, as series in log p."""
    sizes = np.vectorize(lambda log_p: _log_size(balls, math.exp(log_p)))
    series = Chebyshev.interpolate(sizes, 24, np.log([balls.bounds[0], LARGEST_P]))
    return series, series.deriv()


def _set_log_volume(dim: int) -> float:
    """The volume of the ℓ1 ball, under whose Gibbs density the entries are of size 1."""
    return dim * math.log(2) - math.lgamma(dim + 1)


def _log_size(balls: Balls, p: float) -> float:
    """The log of the ball's radius over that of the set volume, which frees p from W's scale."""
    ball = balls.ball(p)
    log_volume = ball.closed_log_volume()
    assert log_volume is not None
    return (float(log_volume) - _set_log_volume(ball.dim)) / ball.dim
