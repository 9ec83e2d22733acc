"""Fitted models, and their likelihood on examples that they were not trained on."""

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Generic, Protocol, TypeVar

import numpy as np

from gibbsprior.bodies.base import StarBody
from gibbsprior.core.estimate import Estimate
from gibbsprior.fitting.dilate import Dilation
from gibbsprior.fitting.problem import Problem
from gibbsprior.fitting.sample import Sample


@dataclass(frozen=True)
class Outcome:
    """How an optimiser ended, with sentences for the report."""

    converged: bool = True
    iterations: int = 0
    notes: tuple[str, ...] = ()


class Model(Protocol):
    """A trained body, which reads the samples of its problem."""

    @property
    def outcome(self) -> Outcome:
        """How its training ended."""

    @property
    def log_volume(self) -> float | None:
        """Its log volume among signals, or None where that would have to be estimated."""

    def gauges(self, sample: Sample, shrinkage: float) -> np.ndarray:
        """The gauges of examples with this much noise on them."""

    def body(self, factor: float) -> StarBody:
        """The body in the signals' own coordinates, dilated by ``factor``."""


M = TypeVar("M", bound=Model)


@dataclass(frozen=True)
class Trial(Generic[M]):
    """A candidate, with a model for each of its problem's folds."""

    problem: Problem
    family: str
    components: int | None
    convex: bool  # By construction.
    shrinkage: float
    models: Sequence[M]
    refit: Callable[[], M]  # Trains it on all examples.
    notes: tuple[str, ...] = ()  # On how it was chosen, for the report.

    @functools.cached_property
    def gauges(self) -> np.ndarray:
        """The gauges of each fold's held-out examples under its model."""
        pairs, floor = zip(self.models, self.problem.folds, strict=True), self.problem.floor
        return np.concatenate([model.gauges(fold.held_out, floor) for model, fold in pairs])

    @functools.cached_property
    def log_volumes(self) -> list[float]:
        """Those of the models, or none where they would have to be estimated."""
        return [volume for model in self.models if (volume := model.log_volume) is not None]

    @functools.cached_property
    def scores(self) -> np.ndarray:
        """The log densities of the held-out examples, which need ``log_volumes``."""
        return held_out_scores(self.problem, self.gauges, self.log_volumes)[0]

    @property
    def held_out(self) -> Estimate:
        return weighted_mean(self.scores, self.problem.held_out_shares, "held-out examples")

    def lead_over(self, other: "Trial") -> Estimate:
        """By how much its mean score is the higher."""
        shares = self.problem.held_out_shares
        return weighted_mean(self.scores - other.scores, shares, "paired held-out differences")

    def beats(self, other: "Trial") -> bool:
        """Whether it leads by more than a standard error."""
        lead = self.lead_over(other)
        return lead.value > lead.stderr


@dataclass(frozen=True)
class Learned:
    """The model of a family that works on centred signals, with no whitening or shrinkage."""

    family: str
    undilated: StarBody
    components: int | None = None
    outcome: Outcome = Outcome()

    @property
    def log_volume(self) -> float | None:
        closed = self.undilated.closed_log_volume()
        return None if closed is None else float(closed)

    def gauges(self, sample: Sample, shrinkage: float) -> np.ndarray:
        return sample.measure_in_turn(self.undilated.gauge_rows)

    def body(self, factor: float) -> StarBody:
        return self.undilated.dilate(factor)


def try_learner(
    learn: Callable[[Problem, Sample], Learned], problem: Problem, convex: bool = True
) -> list[Trial]:
    """The one candidate of a family that learns its body, up to the dilate, from any sample."""

    def dilated(sample: Sample) -> Learned:
        model = learn(problem, sample)
        factor = problem.dilation(model.gauges(sample, 0), sample.shares).factor
        return replace(model, undilated=model.body(factor))

    models, final = [dilated(f.training) for f in problem.folds], learn(problem, problem.everything)
    return [Trial(problem, final.family, final.components, convex, 0.0, models, lambda: final)]


def held_out_scores(
    problem: Problem,
    gauges: np.ndarray,
    log_volumes: Sequence[float],
    start: Dilation | None = None,
) -> tuple[np.ndarray, Dilation]:
    """The log densities of held-out examples under the dilate that their gauges call for.

    That dilate is never below the training one, because directions in which no example varies
    would pull it down and leave the prior too narrow in the others.
    """
    dilation = problem.dilation(gauges, problem.held_out_shares, start)
    energies = replace(dilation, factor=max(dilation.factor, 1)).energy(gauges, problem.dim)
    volumes = np.repeat(log_volumes, [len(fold.held_out) for fold in problem.folds])
    return -math.lgamma(problem.dim + 1) - energies - volumes, dilation


def most_likely(problem: Problem, sample: Sample, models: Sequence[M], shrinkage: float) -> M:
    """The model of known volume that best explains noisy examples."""

    def loss(model: M) -> float:
        gauges = model.gauges(sample, shrinkage)
        energies = problem.dilation(gauges, sample.shares).energy(gauges, sample.dim)
        assert model.log_volume is not None
        return float(sample.shares @ energies) + model.log_volume

    return min(models, key=loss) if len(models) > 1 else models[0]


def weighted_mean(values: np.ndarray, shares: np.ndarray, method: str) -> Estimate:
    """The mean of independent values, for shares that sum to 1."""
    mean, overlap = shares @ values, shares @ shares
    variance = np.sum((shares * (values - mean)) ** 2) / (1 - overlap) if overlap < 1 else np.inf
    return Estimate(mean, np.sqrt(variance), method)
