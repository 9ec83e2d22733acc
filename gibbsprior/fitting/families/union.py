"""The families "ellipsoid" and "union": where the iteration starts, and on which examples."""

import math

import numpy as np

from gibbsprior.core.checks import require_memory
from gibbsprior.fitting.arrays import weighted_scatters
from gibbsprior.fitting.axes import held_out_axes, lengthened
from gibbsprior.fitting.families.ellipsoids import Ellipsoids, Scatter, iterate
from gibbsprior.fitting.problem import Problem
from gibbsprior.fitting.sample import Sample
from gibbsprior.fitting.shrinkage import choose_shrinkage
from gibbsprior.fitting.validation import Trial, most_likely, validate

_FIRST_SHRINKAGE = 0.1
_MOST_ROUNDS = 3
_LOW_DIMENSION = 16
_FEW = 50  # Examples for each dimension.
_WIDEST = 1.5


def try_ellipsoid(problem: Problem) -> Trial:
    """One ellipsoid. Every other family starts from it, and from its shrinkage."""
    shrinkage = _FIRST_SHRINKAGE if problem.shrinkage is None else problem.shrinkage
    return _try_ellipsoids(problem, 1, shrinkage)


def try_union(problem: Problem, ellipsoid: Trial, components: int) -> Trial:
    """A soft union of ``components`` ellipsoids."""
    if components > len(problem.pool):
        raise ValueError(
            f"A union of {components} needs at least as many different examples, but X has "
            f"{len(problem.pool)}. Lower components."
        )
    if components == 1:
        return ellipsoid
    require_memory("The union", (8 * components, problem.dim, problem.dim), "Lower components.")
    return _try_ellipsoids(problem, components, ellipsoid.shrinkage)


def _try_ellipsoids(problem: Problem, components: int, shrinkage: float) -> Trial:
    """Start on part of each fold, then alternate between the shrinkage and the bodies."""

    def resume(model: Ellipsoids, sample: Sample, care: float = 1) -> Ellipsoids:
        tolerance = _tolerance(sample, components) / care
        return iterate(problem, sample, model.scatter, model.a, shrinkage, tolerance)

    is_lengthened = components == 1 and shrinkage > 0 and len(problem.pool) < _FEW * problem.dim
    samples = [fold.training for fold in problem.folds]
    size = max(16 * components * problem.dim, 4096)
    models = [_start(problem, s.take(slice(size)), components, shrinkage) for s in samples]
    if size < len(samples[0]):
        models = list(map(resume, models, samples))
    for _ in range(_MOST_ROUNDS if problem.shrinkage is None else 0):
        previous, shrinkage = (
            shrinkage,
            choose_shrinkage(problem, models, math.inf if is_lengthened else _WIDEST),
        )
        if shrinkage == previous:
            break
        models = list(map(resume, models, samples))

    axes = held_out_axes(problem, models) if is_lengthened else None
    if axes is not None:
        models = [lengthened(problem, model, axes) for model in models]

    def refit() -> Ellipsoids:
        if components > 1:
            return resume(most_likely(problem, problem.pool, models, shrinkage), problem.everything)
        model = resume(models[0], problem.everything, care=1e5)
        return model if axes is None else lengthened(problem, model, axes)

    family, count = ("ellipsoid", None) if components == 1 else ("union", components)
    gauges, scores = validate(problem, models)
    return Trial(family, count, components == 1, shrinkage, models, gauges, scores, refit)


def _tolerance(sample: Sample, components: int) -> float:
    """A small part of what estimating the parameters costs in nats, as more would fit noise."""
    entries = sample.dim * (sample.dim + 1) / 2
    return entries * min(max(0.01 * components / len(sample), 2e-6), 3e-4)


def _start(problem: Problem, sample: Sample, components: int, shrinkage: float) -> Ellipsoids:
    """The best of several starts where they are cheap, as a union has local optima."""
    rng, a = np.random.default_rng(problem.seed), 3.0 if problem.random else math.inf
    lengths = np.linalg.norm(sample.rows, axis=1)
    lengths += 1e-3 * lengths.mean() + 1e-30
    directions = sample.rows / lengths[:, None]
    # Random groups differ enough to part in high dimension, and then give the better optima.
    groupings = [rng.permutation(len(sample)) % components]
    if components > 1 and sample.dim <= _LOW_DIMENSION:
        tries = range(2 if len(problem.folds) == 1 else 1)
        groupings += [_nearest_lines(directions, sample.shares, components, rng) for _ in tries]
    pulls, models = sample.shares / (lengths * math.sqrt(sample.dim)), []
    for groups in groupings:
        owned = groups == np.arange(components)[:, None]
        masses = (owned + 1e-3 / components) @ pulls
        # Every group also takes a little of all the examples, so that none is flat.
        own = weighted_scatters(sample.rows, owned * pulls)
        matrices = own + 1e-3 / components * own.sum(axis=0)
        scatter = Scatter(matrices + 1e-9 * masses[:, None, None] * np.eye(sample.dim), masses)
        models.append(
            iterate(problem, sample, scatter, a, shrinkage, _tolerance(sample, components))
        )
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
