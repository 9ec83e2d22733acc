"""Dispersed starting points that come from the data."""

import numpy as np

from gibbsprior.inference.ellipsoids import StandIn, prefers_stand_in
from gibbsprior.inference.problem import Problem

_ITERATIONS = 8
_COUNT_ITERATIONS = 40


def dispersed_starts(
    problem: Problem, y: np.ndarray, chains: int, rng: np.random.Generator
) -> np.ndarray:
    """Values of x − center, of shape (chains, stack, dim), that ignore the bounds."""
    if prefers_stand_in(problem):
        return StandIn(problem, y).posterior.draw(rng, chains)["x"]
    x, resolution = rough_solution(problem, y)
    return x + resolution * rng.standard_normal((chains, *x.shape))


def count_starts(
    problem: Problem, y: np.ndarray, chains: int, rng: np.random.Generator
) -> np.ndarray:
    """``dispersed_starts`` for a non-negative A, by Richardson–Lucy steps on resampled counts."""
    forward, targets = problem.forward, problem.likelihood.gaussian_stand_in(y)[1]
    exposure = forward.adjoint_rows(np.ones(forward.shape[0]))
    if exposure.max() <= 0:
        return dispersed_starts(problem, y, chains, rng)
    counts = rng.gamma(np.maximum(targets, 0.5), size=(chains, *y.shape)) * problem.observed
    x = np.ones(problem.dim) * counts.sum(axis=-1, keepdims=True) / exposure.sum()
    # What an FFT gives for a zero is only rounding error.
    is_seen = exposure > 1e-12 * exposure.max()
    for _ in range(_COUNT_ITERATIONS):
        rates = forward.apply_rows(x)
        gains = forward.adjoint_rows(counts / np.maximum(rates, 1e-12 * rates.max()))
        x = np.where(is_seen, abs(x * gains) / np.where(is_seen, exposure, 1), x)
    return x - problem.center


def rough_solution(problem: Problem, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """x − center from a few steps of least squares, and a length that the data barely resolve.

    Stopping early keeps the noise from being amplified.
    """
    weights, targets = problem.likelihood.gaussian_stand_in(y)
    forward = problem.forward
    residual = weights * problem.about_center(targets) * problem.observed
    x = np.zeros((len(y), problem.dim))
    for _ in range(_ITERATIONS):
        descent = forward.adjoint_rows(weights * residual)
        image = weights * forward.apply_rows(descent)
        size = _squares(descent) / np.maximum(_squares(image), 1e-300)
        x, residual = x + size * descent, residual - size * image
    probe = np.random.default_rng(0).standard_normal((1, problem.dim))
    gain = np.sqrt(_squares(weights * forward.apply_rows(probe)) / problem.dim)
    if gain == 0:
        # With no data, the prior's own size is the only length.
        gain = problem.scale.slope(0.0, 0) * problem.body.gauge_rows(probe) / problem.dim
    return x, np.ones((len(y), 1)) / gain


def _squares(rows: np.ndarray) -> np.ndarray:
    return (rows**2).sum(axis=1, keepdims=True)
