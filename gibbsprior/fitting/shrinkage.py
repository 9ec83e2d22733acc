"""The choice of shrinkage by held-out likelihood."""

from collections.abc import Sequence

import numpy as np

from gibbsprior.bodies.lp import LpBall
from gibbsprior.fitting.families.ellipsoids import Ellipsoids, volume_shares
from gibbsprior.fitting.problem import Problem
from gibbsprior.fitting.sample import Sample
from gibbsprior.fitting.validation import Trial, held_out_scores
from gibbsprior.fitting.whitening import NOISE_FLOOR
from gibbsprior.structure.soft_minimum import soft_minimum

LEVELS = NOISE_FLOOR * 10 ** (np.arange(28) / 6)
"""The shrinkages that are tried, from the floor to about 3."""

_NEGLIGIBLE_NATS = 0.002
_SPARED_NATS_PER_DIMENSION = 0.02


def choose_shrinkage(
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
    return float(LEVELS[admitted >= admitted.max() - slack][0])


def sparing_shrinkage(problem: Problem, ellipsoid: Trial[Ellipsoids]) -> float:
    """The least noise that the ellipsoid really needs, for the families that draw their noise.

    An ellipsoid gains a little from noise that would blur another body's corners.
    """
    if problem.shrinkage is not None:
        return problem.shrinkage
    slack = _SPARED_NATS_PER_DIMENSION * problem.dim
    return min(choose_shrinkage(problem, ellipsoid.models, np.inf, slack), ellipsoid.shrinkage)


def _path(problem: Problem, model: Ellipsoids, sample: Sample) -> tuple[np.ndarray, np.ndarray]:
    """The held-out gauges, of shape (levels, examples), and the log volume at each level."""
    dim, back = problem.dim, problem.frame.inverse_root
    values, axes = np.linalg.eigh(back @ model.scatter.matrices @ back)
    # From here on the axes are (components, levels, directions or examples).
    added = model.scatter.masses[:, None] * LEVELS**2
    values = np.maximum(values, 0)[:, None] + added[..., None]
    values /= volume_shares(np.log(values).sum(axis=2), dim)[..., None]
    rows = sample.rows @ back
    squares = np.stack(
        [
            (1 / v) @ ((rows @ u) ** 2 + problem.floor**2).T
            for v, u in zip(values, axes, strict=True)
        ]
    )
    unit = LpBall(dim, 2).closed_log_volume() - np.linalg.slogdet(back)[1]
    volumes = np.logaddexp.reduce(np.log(values).sum(axis=2) / 2, axis=0) + unit
    return soft_minimum(squares, dim)[0], volumes
