"""The scales s of bands of coefficients, in the gauge (Σ total of a band / s)^(1/q).

A band's total is the sum of its coefficients' q-th powers. The likelihood is stationary where each
s is the mean of its band, over examples that count by the slope of their energy in the gauge's
q-th power. That is repeated until it settles.
"""

import numpy as np

from gibbsprior.fitting.problem import Problem
from gibbsprior.fitting.sample import Sample
from gibbsprior.fitting.validation import Outcome

_NOISE_FLOOR = 1e-3  # No band is taken to vary by less than this part of the average one.
_TOLERANCE, _MOST_STEPS = 1e-5, 200


def fit_scales(
    problem: Problem, totals: Sample, sizes: np.ndarray, q: int, smoothing: np.ndarray | None = None
) -> tuple[np.ndarray, Outcome]:
    """The likeliest scales of bands of these sizes, whose mean over the coefficients is about 1.

    For bands that lie on a periodic grid, ``smoothing`` has the grid's shape. It gives the part of
    each band's scale that is taken from its neighbours.
    """
    dim, scales, dilation = problem.dim, np.ones(len(sizes)), None

    def gauges(rows: np.ndarray) -> np.ndarray:
        return (rows @ (1 / scales)) ** (1 / q)

    def weighted_sum(rows: np.ndarray, shares: np.ndarray) -> np.ndarray:
        assert dilation is not None
        floored = np.maximum(gauges(rows), 1e-9 * dim * dilation.factor)
        return shares * dilation.slope(floored, dim) / floored ** (q - 1) @ rows

    for step in range(1, _MOST_STEPS + 1):
        problem.bar.update()
        dilation = problem.dilation(totals.measure(gauges), totals.shares, dilation)
        means = totals.total(weighted_sum) / sizes
        if smoothing is not None:
            means = _smoothed(means.reshape(smoothing.shape), smoothing).ravel()
        previous, scales = scales, np.maximum(means * dim / (sizes @ means), _NOISE_FLOOR**q)
        if np.ptp(np.log(scales / previous)) < _TOLERANCE:
            return scales, Outcome(True, step)
    return scales, Outcome(False, _MOST_STEPS)


def _smoothed(grid: np.ndarray, smoothing: np.ndarray) -> np.ndarray:
    axes = [axis for axis, n in enumerate(grid.shape) if n > 1]
    around = sum(np.roll(grid, shift, axis) for axis in axes for shift in (-1, 1))
    return grid + smoothing * (around / (2 * len(axes)) - grid)
