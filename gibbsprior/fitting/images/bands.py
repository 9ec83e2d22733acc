"""The scales s of bands of coefficients, in the gauge (Σ total of a band / s)^(1/q).

A band's total is the sum of its coefficients' q-th powers. The likelihood is stationary where each
s is the mean of its band, over examples that count by the slope of their energy in the gauge's
q-th power. That is repeated until it settles.
"""

from typing import NamedTuple

import numpy as np

from gibbsprior.core.precision import Array
from gibbsprior.fitting.arrays import namespace
from gibbsprior.fitting.dilate import best_dilate, scale_law
from gibbsprior.fitting.images.training import Training
from gibbsprior.fitting.sample import Examples, Sample

_NOISE_FLOOR = 1e-3  # No band is taken to vary by less than this part of the average one.
_TOLERANCE, _MOST_STEPS = 1e-5, 200


class Scales(NamedTuple):
    """The bands' scales, whose mean over the coefficients is about 1."""

    values: Array
    a: Array = np.float64(3)
    change: Array = np.float64(np.inf)
    steps: Array = np.int64(0)

    @property
    def converged(self) -> Array:
        """Whether their ratios have settled."""
        return self.change < _TOLERANCE

    @property
    def is_done(self) -> Array:
        """Whether the iteration has ended."""
        return self.converged | (self.steps >= _MOST_STEPS)


class _Settings(NamedTuple):
    sizes: Array
    loans: Array | None
    power: int
    dim: int
    random: bool


def fit_scales(
    training: Training,
    totals: Sample,
    sizes: np.ndarray,
    power: int,
    loans: np.ndarray | None = None,
) -> Scales:
    """The likeliest scales.

    Args:
        training: The call of ``fit``.
        totals: Each example's total in each band.
        sizes: The number of coefficients in each band.
        power: q.
        loans: For bands that lie on a periodic grid, and in its shape: the part of each band's
            scale that is taken from its neighbours.
    """
    settings = _Settings(sizes, loans, power, training.sample.dim, training.random)
    return totals.loop(_step, settings, Scales(np.ones(len(sizes))), training.bar)


def _step(totals: Examples, settings: _Settings, state: Scales) -> Scales:
    xp, (sizes, loans, power, dim, random) = namespace(state.values), settings
    precisions = 1 / state.values
    gauges = totals.sweep(lambda rows, _: (rows @ precisions, ()))[0] ** (1 / power)
    a, factor = best_dilate(gauges, totals.shares, dim, random, state.a)
    law = scale_law(a, random)

    def block(rows: Array, shares: Array) -> tuple[None, tuple[Array]]:
        gauges = xp.maximum((rows @ precisions) ** (1 / power) / factor, 1e-9 * dim)
        return None, (shares * law.slope(gauges, dim) / gauges ** (power - 1) @ rows,)

    means = totals.sweep(block)[1][0] / sizes
    means = means if loans is None else _smoothed(means.reshape(loans.shape), loans).ravel()
    values = xp.maximum(means * dim / (sizes @ means), _NOISE_FLOOR**power)
    return Scales(values, a, xp.ptp(xp.log(values * precisions)), state.steps + 1)


def _smoothed(grid: Array, loans: Array) -> Array:
    xp, axes = namespace(grid), [axis for axis, n in enumerate(grid.shape) if n > 1]
    around = sum(xp.roll(grid, shift, axis) for axis in axes for shift in (-1, 1))
    return grid + loans * (around / (2 * len(axes)) - grid)
