"""A body found by stochastic gradients, and the two rules that end such a search."""

from __future__ import annotations

import functools
import math
from dataclasses import dataclass

import jax
import numpy as np

from gibbsprior.bodies.base import StarBody
from gibbsprior.learning.descent import Descent, State, Trainable
from gibbsprior.learning.families.ellipsoids import Ellipsoids
from gibbsprior.learning.problem import Problem
from gibbsprior.learning.rounding import Rounding, round_by
from gibbsprior.learning.shrinkage import sparing_shrinkage
from gibbsprior.learning.validation import Outcome, Trial, validate
from gibbsprior.learning.whitening import Frame, Sample

_MOST_ROUNDS = 100
_SLOWINGS = (1, 0.3, 0.1, 0.03)
_ALIGNED = 0.15


@dataclass(frozen=True)
class Descended:
    """The dilate by ``size`` of a trained body in rounded coordinates."""

    trained: Trainable
    rounding: Rounding
    outcome: Outcome
    size: float = 1.0

    @functools.cached_property
    def exact(self) -> StarBody:
        """The undilated body in rounded coordinates."""
        identity = np.eye(self.trained.dim)
        return self.trained.finished(identity, identity)

    @property
    def log_volume(self) -> float | None:
        closed = self.exact.closed_log_volume()
        if closed is None:
            return None
        return closed - np.linalg.slogdet(self.rounding.matrix / self.size)[1]

    def gauges(self, sample: Sample, shrinkage: float) -> np.ndarray:
        def block(y: np.ndarray, part: slice) -> np.ndarray:
            gauges = self.trained.gauge_rows(y)
            # The exact program is solved for a few examples, to correct the quick one's mean.
            if self.trained.has_costly_gauge:
                count = math.ceil(len(y) * min(2**24 / sample.dim**2, 4096) / len(sample))
                exact = self.exact.gauge_rows(y[:count])
                gauges *= (exact.sum() + 1e-30) / (gauges[:count].sum() + 1e-30)
                gauges[:count] = exact
            return gauges

        return np.concatenate(list(self.rounding.map(block, sample, shrinkage))) / self.size

    def body(self, frame: Frame, factor: float) -> StarBody:
        size, rounding = factor * self.size, self.rounding
        return self.trained.finished(
            size * rounding.to_signals(frame), rounding.from_signals(frame) / size
        )


def try_until_still(
    problem: Problem,
    ellipsoid: Trial[Ellipsoids],
    family: str,
    components: int,
    start: Trainable,
    rate: float,
    batch: int,
) -> Trial[Descended]:
    """Fit a convex body of unknown volume, slowing whenever two rounds stop moving the same way."""
    descent = _descent(problem, ellipsoid, rate, batch, 2 * batch)

    def settle(
        sample: Sample, state: State, slowings: tuple[float, ...]
    ) -> tuple[State, Descended]:
        stage, last, rounds = 0, None, 0
        while stage < len(slowings) and rounds < _MOST_ROUNDS:
            before, state = _flat(state.body), descent.round(sample, state, slowings[stage])
            move, rounds = _flat(state.body) - before, rounds + 1
            is_still = last is not None and move @ last <= _ALIGNED * (move @ move)
            stage, last = (stage + 1, None) if is_still else (stage, move)
        return state, _dilated(descent, sample, state, stage == len(slowings), rounds)

    first = descent.start(start, ellipsoid.models[0].a)
    state, model = settle(problem.folds[0].training, first, _SLOWINGS[:-1])

    def refit() -> Descended:
        return settle(problem.everything, state, _SLOWINGS[1:])[1]

    return Trial(
        family, components, True, descent.shrinkage, [model], *validate(problem, [model]), refit
    )


def try_until_overfit(
    problem: Problem,
    ellipsoid: Trial[Ellipsoids],
    family: str,
    components: int,
    start: Trainable,
    rate: float,
) -> Trial[Descended]:
    """Fit a flexible body of known volume, slowing whenever held-out examples stop gaining.

    The refit repeats the rounds that helped, from the start.
    """
    (fold,) = problem.folds
    descent = _descent(problem, ellipsoid, rate, 256, min(max(len(fold.training) // 32, 2), 200))
    first = descent.start(start, ellipsoid.models[0].a)
    check = fold.training.take(slice(4096))

    def score(state: State) -> float:
        scores = validate(problem, [_dilated(descent, check, state, True, 0)])[1]
        assert scores is not None
        return float(problem.held_out_shares @ scores)

    best, highest, schedule, rounds = first, score(first), [], 0
    for slowing in _SLOWINGS[:-1]:
        state = best
        pending: list[float] = []
        while len(pending) < 3 and rounds < _MOST_ROUNDS:
            state, rounds = descent.round(fold.training, state, slowing), rounds + 1
            pending.append(slowing)
            if (value := score(state)) > highest + 5e-4 * problem.dim:
                best, highest = state, value
                schedule += pending
                pending = []
    converged = rounds < _MOST_ROUNDS

    def refit() -> Descended:
        state = first
        for slowing in schedule:
            state = descent.round(problem.everything, state, slowing)
        return _dilated(descent, problem.everything, state, converged, len(schedule))

    models = [_dilated(descent, fold.training, best, converged, len(schedule))]
    return Trial(
        family, components, False, descent.shrinkage, models, *validate(problem, models), refit
    )


def spread_directions(count: int, dim: int, seed: int) -> np.ndarray:
    """Unit rows that point well apart: random ones, pushed towards an incoherent tight frame."""
    rows = np.random.default_rng(seed).standard_normal((count, dim))
    for _ in range(30):
        rows /= np.linalg.norm(rows, axis=1, keepdims=True)
        rows -= 0.3 * dim / count * ((rows @ rows.T) ** 3 - np.eye(count)) @ rows
    left, _, right = np.linalg.svd(rows, full_matrices=False)
    return left @ right / np.linalg.norm(left, axis=1, keepdims=True)


def _descent(
    problem: Problem, ellipsoid: Trial[Ellipsoids], rate: float, batch: int, steps: int
) -> Descent:
    rounding, rng = round_by(problem, ellipsoid.models[0]), np.random.default_rng(problem.seed)
    return Descent(
        problem, rounding, sparing_shrinkage(problem, ellipsoid), rng, rate, batch, steps
    )


def _dilated(
    descent: Descent, sample: Sample, state: State, converged: bool, rounds: int
) -> Descended:
    model = Descended(state.mean, descent.rounding, Outcome(converged, rounds * descent.steps))
    dilation = descent.problem.dilation(model.gauges(sample, descent.shrinkage), sample.shares)
    return Descended(model.trained, model.rounding, model.outcome, dilation.factor)


def _flat(body: Trainable) -> np.ndarray:
    return np.concatenate([leaf.ravel() for leaf in jax.tree.leaves(body)])
