"""Ellipsoids and their unions on folds: their starts, and the shrinkage that suits them."""

import math
from collections.abc import Sequence

import numpy as np

from gibbsprior.fitting.methods import scatter
from gibbsprior.fitting.methods.scatter import Ellipsoids, Scatter, iterate, weighted_scatters
from gibbsprior.fitting.problem import DenseProblem, Problem
from gibbsprior.fitting.sample import Sample
from gibbsprior.fitting.validation import Trial, held_out_scores, most_likely
from gibbsprior.fitting.whitening import NOISE_FLOOR

WIDEST = 1.5
"""The largest dilate that held-out examples may call for at the chosen shrinkage."""

_LEVELS = NOISE_FLOOR * 10 ** (np.arange(28) / 6)  # The shrinkages that are tried, up to about 3.
_NEGLIGIBLE_NATS, _SPARED_NATS_PER_DIMENSION = 0.002, 0.02
_MOST_ROUNDS = 3
_LOW_DIMENSION = 16


def train_on_folds(
    problem: DenseProblem, components: int, shrinkage: float, widest: float = WIDEST
) -> tuple[list[Ellipsoids], float]:
    """Start on part of each fold, then alternate between the shrinkage and the bodies."""

    def resumed(models: list[Ellipsoids]) -> list[Ellipsoids]:
        return [resume(problem, s, m, shrinkage) for s, m in zip(samples, models, strict=True)]

    samples = [fold.training for fold in problem.folds]
    size = max(16 * components * problem.dim, 4096)
    models = [_start(problem, s.take(slice(size)), components, shrinkage) for s in samples]
    if size < len(samples[0]):
        models = resumed(models)
    for _ in range(_MOST_ROUNDS if problem.options.shrinkage is None else 0):
        previous, shrinkage = shrinkage, _choose_shrinkage(problem, models, widest)
        if shrinkage == previous:
            break
        models = resumed(models)
    return models, shrinkage


def resume(
    problem: DenseProblem, sample: Sample, model: Ellipsoids, shrinkage: float, tighter: float = 1
) -> Ellipsoids:
    """Train a model further, to a tolerance so many times tighter than the usual one."""
    tolerance = _tolerance(sample, len(model.whiteners)) / tighter
    return iterate(problem, sample, model.scatter, model.a, shrinkage, tolerance)


def _tolerance(sample: Sample, components: int) -> float:
    """A small part of what estimating the parameters costs in nats, as more would fit noise."""
    entries = sample.dim * (sample.dim + 1) / 2
    return entries * min(max(0.01 * components / len(sample), 2e-6), 3e-4)


def _start(problem: DenseProblem, sample: Sample, components: int, shrinkage: float) -> Ellipsoids:
    """The best of several starts where they are cheap, as a union has local optima."""
    rng = np.random.default_rng(problem.options.seed)
    a, tolerance = 3.0 if problem.options.random else math.inf, _tolerance(sample, components)
    lengths = np.linalg.norm(sample.rows, axis=1)
    lengths += 1e-3 * lengths.mean() + 1e-30
    directions = sample.rows / lengths[:, None]
    # Random groups differ enough to part in high dimension, and then give the better optima.
    groupings = [rng.permutation(len(sample)) % components]
    if components > 1 and sample.dim <= _LOW_DIMENSION:
        tries = range(2 if len(problem.folds) == 1 else 1)
        groupings += [_nearest_lines(directions, sample.shares, components, rng) for _ in tries]
    weights, models = sample.shares / (lengths * math.sqrt(sample.dim)), []
    for groups in groupings:
        owned = groups == np.arange(components)[:, None]
        masses = (owned + 1e-3 / components) @ weights
        # Every group also takes a little of all the examples, so that none is flat.
        own = weighted_scatters(sample.rows, owned * weights)
        matrices = own + 1e-3 / components * own.sum(axis=0)
        sums = Scatter(matrices + 1e-9 * masses[:, None, None] * np.eye(sample.dim), masses)
        models.append(iterate(problem, sample, sums, a, shrinkage, tolerance))
    return most_likely(problem, sample, models, shrinkage)


def _nearest_lines(
    directions: np.ndarray, shares: np.ndarray, count: int, rng: np.random.Generator
) -> np.ndarray:
    """Group by the nearest of ``count`` lines through examples, spread out as in k-means++."""
    closeness = np.zeros((count, len(directions)))
    for line in closeness:
        odds = shares * (1 - closeness.max(axis=0)) ** 2
        line[:] = (directions @ directions[rng.choice(len(odds), p=odds / odds.sum())]) ** 2
    return closeness.argmax(axis=0)


def _choose_shrinkage(
    problem: Problem, models: Sequence[Ellipsoids], widest: float, slack: float = _NEGLIGIBLE_NATS
) -> float:
    """The least level at which one more step of each fold's model is within ``slack`` of the best.

    Noise only shifts the eigenvalues of a scatter matrix, so one decomposition serves all levels.
    Levels whose held-out gauges call for a dilate above ``widest`` are passed over, as a prior so
    wide suits its outliers alone.
    """
    pairs = zip(models, problem.folds, strict=True)
    paths = [_path(problem, model, fold.held_out) for model, fold in pairs]
    gauges = np.concatenate([gauges for gauges, _ in paths], axis=1)
    volumes = np.stack([volumes for _, volumes in paths], axis=1)
    means, factors, dilation = [], [], None
    for level_gauges, level_volumes in zip(gauges, volumes, strict=True):
        scores, dilation = held_out_scores(problem, level_gauges, level_volumes, dilation)
        means.append(problem.held_out_shares @ scores)
        factors.append(dilation.factor)
    admitted = np.where(np.array(factors) <= max(widest, min(factors)), means, -np.inf)
    return float(_LEVELS[admitted >= admitted.max() - slack][0])


def sparing_shrinkage(ellipsoid: Trial[Ellipsoids]) -> float:
    """The least noise that the ellipsoid really needs, for the families that draw their noise.

    An ellipsoid gains a little from noise that would blur another body's corners.
    """
    problem = ellipsoid.problem
    if problem.options.shrinkage is not None:
        return problem.options.shrinkage
    slack = _SPARED_NATS_PER_DIMENSION * problem.dim
    return min(_choose_shrinkage(problem, ellipsoid.models, np.inf, slack), ellipsoid.shrinkage)


def _path(problem: Problem, model: Ellipsoids, sample: Sample) -> tuple[np.ndarray, np.ndarray]:
    """The held-out gauges, of shape (levels, examples), and the log volume at each level."""
    dim, back = problem.dim, model.frame.inverse_root
    values, axes = np.linalg.eigh(back @ model.scatter.matrices @ back)
    # From here on the axes are (components, levels, directions or examples).
    added = model.scatter.masses[:, None] * _LEVELS**2
    values = np.maximum(values, 0)[:, None] + added[..., None]
    values /= scatter.volume_shares(np.log(values).sum(axis=2), dim)[..., None]
    rows = sample.rows @ back
    squares = np.stack(
        [
            (1 / v) @ ((rows @ u) ** 2 + problem.floor**2).T
            for v, u in zip(values, axes, strict=True)
        ]
    )
    unit = scatter.log_ball_volume(dim) + np.log(model.frame.spreads).sum()
    volumes = np.logaddexp.reduce(np.log(values).sum(axis=2) / 2, axis=0) + unit
    return scatter.union_gauges(squares, dim), volumes
