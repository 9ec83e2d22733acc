"""The ellipsoid prior of signals that are seen only through noisy measurements.

Maximum likelihood takes chance patterns of the noise for signal. So it sets only the directions of
the axes, and held-out examples measure their lengths, in units of the noise.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.optimize import isotonic_regression

from gibbsprior.fitting.clusters.scales import log_moments, matched_laws
from gibbsprior.learning.expectation import Expectation, Part, Readings, expect, scale_moments
from gibbsprior.learning.smoothing import Smoother
from gibbsprior.structure.scale import FixedScale, RandomScale, ScaleLaw

MOST_STEPS = 100

_FOLDS, _ENOUGH_HELD_OUT = 5, 1000
_FIRST_A = 6.0
_FREE_STEPS, _PATIENCE = 2, 4
_NATS_PER_MEASUREMENT = 3e-4
_LARGEST_STEP = 10.0
_INERTIA = 0.5  # Examples' worth of the last shape.


class Fitted(NamedTuple):
    """The prior of all the examples and what it makes of them, and that without the first fold."""

    part: Part
    seen: Expectation
    first: Part
    is_held_out: np.ndarray
    steps: int
    score: float  # The mean log evidence of held-out examples.


def fit_ellipsoid(
    readings: Readings,
    is_random: bool,
    is_centered: bool,
    rng: np.random.Generator,
    report: Callable[[], object],
    smoother: Smoother | None = None,
) -> Fitted:
    """For coordinates in which the mean of BᵀB is the identity, and the mean signal near 0."""
    counts, dim, size = readings.counts, readings.dim, readings.matrices.shape[2]
    labels = rng.permutation(len(counts)) % _FOLDS
    needed = min(_FOLDS, len(counts), -(-_ENOUGH_HELD_OUT * _FOLDS // len(counts)))
    # The last model holds nothing out.
    held_out = counts * (labels == np.r_[:needed, -1][:, None])
    measured = (
        np.mean(counts @ (np.nan_to_num(readings.y) != 0)) * readings.y.shape[1] / len(counts)
    )
    energy = counts @ np.nansum(readings.y**2, axis=1) / len(counts)
    squares = np.full(size, (max(energy - measured, 0.1 * measured) + 1e-9) / (size * (dim + 1)))
    law: ScaleLaw = RandomScale(_FIRST_A, _FIRST_A) if is_random else FixedScale()
    parts = [Part(np.zeros(size), np.diag(squares**0.5), law)] * len(held_out)
    variances, highest, idle = np.full(held_out.shape, dim + 1.0), -np.inf, 0
    for step in range(1, MOST_STEPS + 1):
        report()
        excess, information, logs, score, moved = np.zeros(size), np.zeros(size), 0.0, 0.0, []
        for part, out, own in zip(parts, held_out, variances, strict=True):
            seen = expect(readings, part, own, rng)
            own[:] = seen.variances
            excess += out @ seen.vectors(seen.surprises) ** 2
            excess -= seen.matrix(out, seen.shares).diagonal()
            information += seen.matrix(out, seen.shares**2).diagonal()
            logs, score = logs + out @ seen.logs, score + out @ seen.log_evidence
            moved.append(_moved(part, seen, counts - out, is_centered, dim, smoother))
        score /= held_out.sum()
        idle = 0 if score > highest + _NATS_PER_MEASUREMENT * measured else idle + 1
        highest = max(highest, score) if step > _FREE_STEPS + 1 else -np.inf
        if idle >= _PATIENCE:
            break
        moments = scale_moments(np.atleast_2d(logs) / held_out.sum(), dim)
        (dilate,), laws = matched_laws(np.ones(1), *moments, is_random)
        law = RandomScale(laws.a[0], laws.b[0]) if isinstance(laws, RandomScale) else laws
        if step <= _FREE_STEPS:
            squares = moved[-1][2].clip(1e-3 * squares[-1])
        else:
            squares = _measured(squares, excess, information + 1e-30)
        if is_random:
            squares, variances = squares * dilate**2, variances / dilate**2
        parts = [Part(center, axes * np.sqrt(squares), law) for center, axes, _ in moved]
    return Fitted(parts[-1], seen, parts[0], labels == 0, step, score)


def fixed_twin(part: Part) -> Part:
    """The prior of about the same size whose scale is fixed."""
    mean, variance = log_moments(part.law)
    law: ScaleLaw = FixedScale()
    return Part(part.center, part.factor * np.exp(mean + variance / 2), law)


def _moved(
    part: Part,
    seen: Expectation,
    weights: np.ndarray,
    is_centered: bool,
    dim: int,
    smoother: Smoother | None,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """A better centre, and axes with their squared lengths, longest first."""
    identity = np.eye(len(part.center))
    shift = seen.shift(weights, _INERTIA * identity / (dim + 1), 0 * part.center)
    root = part.factor @ np.linalg.cholesky(seen.reshaping(weights, _INERTIA, identity))
    axes, lengths, _ = np.linalg.svd(root)
    center = part.center + (not is_centered) * part.factor @ shift
    if smoother:
        root = smoother(axes * lengths * np.sqrt(dim + 1), weights.sum()) / np.sqrt(dim + 1)
        axes, lengths, _ = np.linalg.svd(root, full_matrices=False)
    return center, axes, lengths**2


def _measured(squares: np.ndarray, excess: np.ndarray, information: np.ndarray) -> np.ndarray:
    """A step of Fisher scoring that keeps the axes in order.

    No axis gets shorter than the standard error of them all, which the examples cannot rule out.
    """
    weights = information / squares**2
    ratios = np.minimum(1 + excess / information, _LARGEST_STEP)
    ordered = isotonic_regression(squares * ratios, weights=weights, increasing=False).x
    return np.maximum(ordered, np.maximum(squares / _LARGEST_STEP, np.sqrt(2 / weights.sum())))
