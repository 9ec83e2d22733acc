"""The families "ellipsoid" and "union": where the iteration starts, and on which examples."""

import math

import numpy as np

from gibbsprior.learning.families.ellipsoids import Ellipsoids, Scatter, iterate
from gibbsprior.learning.problem import Problem
from gibbsprior.learning.shrinkage import choose_shrinkage
from gibbsprior.learning.validation import Trial, validate
from gibbsprior.learning.whitening import Sample

_FIRST_SHRINKAGE = 0.1
_MOST_ROUNDS = 3
_SEEDING_ENTRIES = 2**16


def try_ellipsoids(problem: Problem, components: int = 1) -> Trial:
    """Fit a soft union on each fold, on growing parts of it, choosing the shrinkage on the way."""
    dim, available = problem.dim, max(len(fold.training) for fold in problem.folds)
    if components > len(problem.pool):
        raise ValueError(
            f"A union of {components} needs at least as many different examples, but X has "
            f"{len(problem.pool)}. Lower components."
        )
    shrinkage = _FIRST_SHRINKAGE if problem.shrinkage is None else problem.shrinkage
    size = max(4 * components * dim, 2048)
    models = [
        _start(problem, fold.training.take(slice(size)), components, shrinkage)
        for fold in problem.folds
    ]
    rounds = 0
    while rounds < _MOST_ROUNDS:
        chosen = choose_shrinkage(problem, models) if problem.shrinkage is None else shrinkage
        if size >= available and rounds and chosen == shrinkage:
            break
        shrinkage, size = chosen, 2 * size if 3 * size < available else available
        tolerance = _tolerance(dim, components, min(size, available))
        models = [
            iterate(problem, fold.training.take(slice(size)), m.scatter, m.a, shrinkage, tolerance)
            for fold, m in zip(problem.folds, models, strict=True)
        ]
        rounds += size >= available

    def refit() -> Ellipsoids:
        sample, first = problem.everything, models[0]
        tolerance = _tolerance(dim, components, len(sample)) if components > 1 else 1e-10 * dim**2
        return iterate(problem, sample, first.scatter, first.a, shrinkage, tolerance)

    family, count = ("ellipsoid", None) if components == 1 else ("union", components)
    return Trial(
        family, count, components == 1, shrinkage, models, *validate(problem, models), refit
    )


def _tolerance(dim: int, components: int, count: int) -> float:
    """A small part of what estimating the parameters costs in nats, as more would fit noise."""
    entries = dim * (dim + 1) / 2
    return entries * min(max(0.01 * components / count, 2e-6), 1e-5)


def _start(problem: Problem, sample: Sample, components: int, shrinkage: float) -> Ellipsoids:
    """The best of several starts where they are cheap, as a union has local optima."""
    rng = np.random.default_rng(problem.seed)
    tolerance = _tolerance(sample.dim, components, len(sample))
    is_cheap = components > 1 and sample.dim <= 32 and sample.rows.size <= _SEEDING_ENTRIES
    a = 3.0 if problem.random else math.inf
    models = [
        iterate(problem, sample, _seed(sample, components, rng), a, shrinkage, tolerance)
        for _ in range(3 if is_cheap else 1)
    ]

    def loss(model: Ellipsoids) -> float:
        gauges = model.gauges(sample, shrinkage)
        energies = problem.dilation(gauges, sample.shares).energy(gauges, sample.dim)
        return sample.shares @ energies + model.log_volume

    return min(models, key=loss) if is_cheap else models[0]


def _seed(sample: Sample, components: int, rng: np.random.Generator) -> Scatter:
    """Give each example to the nearest of some lines through examples, spread as in k-means++."""
    lengths = np.linalg.norm(sample.rows, axis=1)
    lengths += 1e-3 * lengths.mean() + 1e-30
    directions = sample.rows / lengths[:, None]
    closeness = np.zeros((components, len(sample)))
    for line in closeness:
        odds = sample.shares * (1 - closeness.max(axis=0)) ** 2
        line[:] = (directions @ directions[rng.choice(len(odds), p=odds / odds.sum())]) ** 2
    owned = closeness.argmax(axis=0) == np.arange(components)[:, None]
    weights = (owned + 0.01 / components) * sample.shares / (lengths * math.sqrt(sample.dim))
    matrices = np.stack([sample.rows.T * w @ sample.rows for w in weights])
    masses = weights.sum(axis=1)
    return Scatter(matrices + 1e-9 * masses[:, None, None] * np.eye(sample.dim), masses)
