"""A body found by stochastic gradients, and the two rules that end such a search."""

from __future__ import annotations

import functools
import math
from dataclasses import dataclass, replace

import jax
import numpy as np

from gibbsprior.bodies.base import StarBody
from gibbsprior.core.checks import require_memory
from gibbsprior.fitting.descent import Descent, State
from gibbsprior.fitting.families.ellipsoids import Ellipsoids
from gibbsprior.fitting.families.trainable import BodyObjective, Parameters, Trainable
from gibbsprior.fitting.problem import Problem
from gibbsprior.fitting.rounding import Rounding, round_by
from gibbsprior.fitting.sample import Sample
from gibbsprior.fitting.shrinkage import sparing_shrinkage
from gibbsprior.fitting.validation import Outcome, Trial, validate
from gibbsprior.fitting.whitening import Frame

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
        rounded = self.rounding.noisy(sample, shrinkage)
        if not self.trained.has_costly_gauge:
            return rounded.gauges(self.trained) / self.size
        # The exact program is solved for a few examples, to correct the quick one's mean.
        count = min(max(2**18 // sample.dim**3, 128), 4096)
        if len(sample) <= count:
            return rounded.gauges(self.exact) / self.size
        index = np.searchsorted(sample.shares.cumsum(), (np.arange(count) + 0.5) / count)
        few = self.rounding.noisy(sample.take(index), shrinkage)
        exact, quick = (few.gauges(body).sum() + 1e-30 for body in (self.exact, self.trained))
        return rounded.gauges(self.trained) * (exact / quick / self.size)

    def body(self, frame: Frame, factor: float) -> StarBody:
        size, rounding = factor * self.size, self.rounding
        return self.trained.finished(
            size * rounding.to_signals(frame), rounding.from_signals(frame) / size
        )


class _Training:
    """A descent in the ellipsoid's coordinates, and the models that its states stand for."""

    def __init__(
        self,
        problem: Problem,
        ellipsoid: Trial[Ellipsoids],
        start: Trainable,
        rate: float,
        batch: int,
        steps: int,
    ) -> None:
        self.problem, self.rounding = problem, round_by(problem, ellipsoid.models[0])
        self.shrinkage = sparing_shrinkage(problem, ellipsoid)
        noise, rng = self.shrinkage * self.rounding.noise, np.random.default_rng(problem.seed)
        objective = BodyObjective(self.rounding.matrix, noise, np.array(rate), problem.random)
        self.descent = Descent(objective, batch, steps, rng, problem.bar)
        parameters = Parameters(start, np.array(math.log(min(ellipsoid.models[0].a, 100))))
        chains = batch // 2 if start.closed_log_volume() is None else 0
        self.first = self.descent.start(parameters, chains, start.dim, 0.2)

    def model(self, sample: Sample, state: State, converged: bool, rounds: int) -> Descended:
        """The last round's mean body, dilated to fit ``sample``."""
        outcome = Outcome(converged, rounds * self.descent.steps)
        model = Descended(state.mean.body, self.rounding, outcome)
        dilation = self.problem.dilation(model.gauges(sample, self.shrinkage), sample.shares)
        return replace(model, size=dilation.factor)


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
    training = _Training(problem, ellipsoid, start, rate, batch, 2 * batch)

    def settle(
        sample: Sample, state: State, slowings: tuple[float, ...]
    ) -> tuple[State, Descended]:
        stage, last, rounds = 0, None, 0
        while stage < len(slowings) and rounds < _MOST_ROUNDS:
            before, state = _flat(state), training.descent.round(sample, state, slowings[stage])
            move, rounds = _flat(state) - before, rounds + 1
            is_still = last is not None and move @ last <= _ALIGNED * (move @ move)
            stage, last = (stage + 1, None) if is_still else (stage, move)
        return state, training.model(sample, state, stage == len(slowings), rounds)

    state, model = settle(problem.folds[0].training, training.first, _SLOWINGS[:-1])

    def refit() -> Descended:
        return settle(problem.everything, state, _SLOWINGS[1:])[1]

    return Trial(
        family, components, True, training.shrinkage, [model], *validate(problem, [model]), refit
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
    training = _Training(
        problem, ellipsoid, start, rate, 256, min(max(len(fold.training) // 32, 2), 200)
    )
    check = fold.training.take(slice(4096))

    def score(state: State) -> float:
        scores = validate(problem, [training.model(check, state, True, 0)])[1]
        assert scores is not None
        return float(problem.held_out_shares @ scores)

    best, highest, schedule, rounds = training.first, score(training.first), [], 0
    for slowing in _SLOWINGS[:-1]:
        state = best
        pending: list[float] = []
        while len(pending) < 3 and rounds < _MOST_ROUNDS:
            state, rounds = training.descent.round(fold.training, state, slowing), rounds + 1
            pending.append(slowing)
            if (value := score(state)) > highest + 5e-4 * problem.dim:
                best, highest = state, value
                schedule += pending
                pending = []
    converged = rounds < _MOST_ROUNDS

    def refit() -> Descended:
        state = training.first
        for slowing in schedule:
            state = training.descent.round(problem.everything, state, slowing)
        return training.model(problem.everything, state, converged, len(schedule))

    models = [training.model(fold.training, best, converged, len(schedule))]
    return Trial(
        family, components, False, training.shrinkage, models, *validate(problem, models), refit
    )


def spread_directions(count: int, dim: int, seed: int) -> np.ndarray:
    """Unit rows that point well apart: random ones, pushed towards an incoherent tight frame."""
    require_memory(f"A start of {count:,} directions", (3, count, count), "Lower components.")
    rows = np.random.default_rng(seed).standard_normal((count, dim))
    for _ in range(30):
        rows /= np.linalg.norm(rows, axis=1, keepdims=True)
        rows -= 0.3 * dim / count * ((rows @ rows.T) ** 3 - np.eye(count)) @ rows
    left, _, right = np.linalg.svd(rows, full_matrices=False)
    return left @ right / np.linalg.norm(left, axis=1, keepdims=True)


def _flat(state: State) -> np.ndarray:
    return np.concatenate([leaf.ravel() for leaf in jax.tree.leaves(state.parameters.body)])
