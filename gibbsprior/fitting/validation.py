"""Fitted models, and their likelihood on examples that they were not trained on."""

from __future__ import annotations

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
from gibbsprior.fitting.whitening import Frame


@dataclass(frozen=True)
class Outcome:
    """How an optimiser ended, with sentences for the report."""

    converged: bool
    iterations: int
    notes: tuple[str, ...] = ()


class Model(Protocol):
    """A body in whitened coordinates, dilated to fit its noisy training examples."""

    @property
    def outcome(self) -> Outcome:
        """How its training ended."""

    @property
    def log_volume(self) -> float | None:
        """Its log volume, or None where that would have to be estimated."""

    def gauges(self, sample: Sample, shrinkage: float) -> np.ndarray:
        """The gauges of examples with this much noise on them."""

    def body(self, frame: Frame, factor: float) -> StarBody:
        """The body in the signals' own coordinates, dilated by ``factor``."""


M = TypeVar("M", bound=Model)


@dataclass(frozen=True)
class Trial(Generic[M]):
    """A candidate, trained on each fold.

    Attributes:
        family: The family's name.
        components: Its size, where it has one.
        convex: Whether it is convex by construction.
        shrinkage: The noise that it was trained with.
        models: One for each fold.
        gauges: The gauges of the held-out examples.
        scores: Their log densities, or None where the volume would have to be estimated.
        refit: Trains the candidate on all examples.
    """

    family: str
    components: int | None
    convex: bool
    shrinkage: float
    models: Sequence[M]
    gauges: np.ndarray
    scores: np.ndarray | None
    refit: Callable[[], M]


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
    constant = problem.frame.log_determinant - math.lgamma(problem.dim + 1)
    return constant - energies - volumes, dilation


def validate(problem: Problem, models: Sequence[Model]) -> tuple[np.ndarray, np.ndarray | None]:
    """The gauges and log densities of each fold's held-out examples under its model."""
    pairs = zip(models, problem.folds, strict=True)
    gauges = np.concatenate([model.gauges(fold.held_out, problem.floor) for model, fold in pairs])
    volumes = [volume for model in models if (volume := model.log_volume) is not None]
    return gauges, held_out_scores(problem, gauges, volumes)[0] if volumes else None


def most_likely(problem: Problem, sample: Sample, models: Sequence[M], shrinkage: float) -> M:
    """The model of known volume that best explains noisy examples."""

    def loss(model: M) -> float:
        gauges = model.gauges(sample, shrinkage)
        energies = problem.dilation(gauges, sample.shares).energy(gauges, sample.dim)
        return sample.shares @ energies + model.log_volume

    return min(models, key=loss) if len(models) > 1 else models[0]


def weighted_mean(values: np.ndarray, shares: np.ndarray, method: str) -> Estimate:
    """The mean of independent values, for shares that sum to 1."""
    mean, overlap = shares @ values, shares @ shares
    variance = np.sum((shares * (values - mean)) ** 2) / (1 - overlap) if overlap < 1 else np.inf
    return Estimate(mean, np.sqrt(variance), method)
