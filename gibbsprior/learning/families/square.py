"""Square linear images of a ball whose gauge is an ℓp norm of some sizes, with p learned.

The gauge ‖Wy‖ has the volume vol(ball) / |det W|, so the likelihood is exact and L-BFGS applies.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np
from scipy import optimize

from gibbsprior.bodies.base import StarBody
from gibbsprior.bodies.linear import LinearImage
from gibbsprior.learning.dilate import Dilation
from gibbsprior.learning.families.ellipsoids import Ellipsoids
from gibbsprior.learning.problem import Problem
from gibbsprior.learning.rounding import Rounding, round_by
from gibbsprior.learning.shrinkage import sparing_shrinkage
from gibbsprior.learning.validation import Outcome, Trial, most_likely, validate
from gibbsprior.learning.whitening import Frame, Sample

LARGEST_P = 64.0
"""Beyond this an ℓp ball is as good as a cube."""

# Cusps are rounded by this part of an example's typical size, so that the loss is smooth.
_SMOOTHING = 0.004
_MOST_STEPS = 1000
_PATIENCE = 5
_SCREENED = 24


class Balls(Protocol):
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
        return _set_log_volume(len(self.W)) - np.linalg.slogdet(self.W @ self.rounding.matrix)[1]

    def gauges(self, sample: Sample, shrinkage: float) -> np.ndarray:
        def block(y: np.ndarray, _: slice) -> np.ndarray:
            return _norms(self.balls.squares(y @ self.W.T)[0], self.p)[0]

        norms = np.concatenate(list(self.rounding.map(block, sample, shrinkage)))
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
    dilation = problem.dilation(start.gauges(sample, shrinkage), sample.shares)
    loss = _loss(start, sample, shrinkage, Dilation(1, dilation.a))
    history: list[float] = []
    tolerance = dim**2 * max(0.01 / len(sample), 1e-7)

    def has_settled() -> bool:
        return len(history) > _PATIENCE and history[-1 - _PATIENCE] - history[-1] < tolerance

    def watch(intermediate_result: optimize.OptimizeResult) -> None:
        problem.bar.update()
        history.append(intermediate_result.fun)
        if has_settled():
            raise StopIteration

    low, high = np.log(bounds)
    free = np.full(dim**2, np.inf)
    result = optimize.minimize(
        loss,
        np.append(start.W / dilation.factor, math.log(start.p)),
        jac=True,
        method="L-BFGS-B",
        bounds=optimize.Bounds(np.append(-free, low), np.append(free, high)),
        callback=watch,
        options={"maxiter": _MOST_STEPS, "ftol": 0},
    )
    log_p = result.x[-1]
    p = bounds[0] if log_p <= low else bounds[1] if log_p >= high else math.exp(log_p)
    limits = (f"p is at its bound of {p:g}.",) if low < high and p in bounds else ()
    outcome = Outcome(result.nit < _MOST_STEPS, result.nit, limits)
    model = replace(start, W=result.x[:-1].reshape(dim, dim), p=p, outcome=outcome)
    factor = problem.dilation(model.gauges(sample, shrinkage), sample.shares, dilation).factor
    return replace(model, W=model.W / factor)


def _loss(
    model: SquareImage, sample: Sample, shrinkage: float, dilation: Dilation
) -> Callable[[np.ndarray], tuple[float, np.ndarray]]:
    """The mean negative log likelihood and its gradient, in W and log p."""
    dim, balls = sample.dim, model.balls
    dtype = np.float32 if len(sample) * dim > 2**15 else np.float64
    held = None
    if sample.frame is None:
        noisy = model.rounding.map(lambda y, _: y, sample, shrinkage)
        held = Sample(np.concatenate(list(noisy)), sample.shares)

    def loss(vector: np.ndarray) -> tuple[float, np.ndarray]:
        W, p = vector[:-1].reshape(dim, dim), math.exp(vector[-1])
        size = math.exp(_log_size(balls, p))
        size_slope = (_log_size(balls, p * 1.001) - _log_size(balls, p / 1.001)) / math.log(
            1.001**2
        )

        def block(y: np.ndarray, part: slice) -> np.ndarray:
            y, shares = y.astype(dtype), sample.shares[part]
            squares, pull_back = balls.squares(y @ W.T.astype(dtype))
            squares = squares + (_SMOOTHING**2 * squares.mean(axis=1, keepdims=True) + 1e-20)
            norms, parts, entropies = _norms(squares, p)
            gauges = size * norms.astype(float)
            pulls = shares * dilation.slope(gauges, dim) * gauges
            by_squares = parts / squares
            by_squares += _SMOOTHING**2 * by_squares.mean(axis=1, keepdims=True)
            by_W = pull_back(by_squares * (pulls / 2).astype(dtype)[:, None]).T @ y
            by_log_p = pulls @ (size_slope - entropies / p)
            return np.append(by_W, [by_log_p, shares @ dilation.energy(gauges, dim)])

        total = np.zeros(dim**2 + 2)
        for sums in (
            model.rounding.map(block, sample, shrinkage) if held is None else held.map(block)
        ):
            total += sums
        total[:-2] -= np.linalg.inv(W).T.ravel()
        return total[-1] - np.linalg.slogdet(W)[1], total[:-1]

    return loss


def _norms(squares: np.ndarray, p: float) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each row's norm, each term's part of the sum of p-th powers, and those parts' entropy."""
    tiny = np.finfo(squares.dtype).tiny
    largest = squares.max(axis=1)
    # The floor keeps the exponentials clear of slow subnormal numbers.
    logs = np.maximum(p / 2 * np.log(squares / (largest[:, None] + tiny) + tiny), -40)
    parts = np.exp(logs)
    total = parts.sum(axis=1)
    parts /= total[:, None]
    entropies = np.log(total) - np.einsum("ni,ni->n", parts, logs)
    return np.sqrt(largest) * total.astype(float) ** (1 / p), parts, entropies


def _set_log_volume(dim: int) -> float:
    """The volume of the ℓ1 ball, under whose Gibbs density the entries are of size 1."""
    return dim * math.log(2) - math.lgamma(dim + 1)


def _log_size(balls: Balls, p: float) -> float:
    """The log of the ball's radius over that of the set volume, which frees p from W's scale."""
    ball = balls.ball(p)
    log_volume = ball.closed_log_volume()
    assert log_volume is not None
    return (log_volume - _set_log_volume(ball.dim)) / ball.dim
