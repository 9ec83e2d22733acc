"""Expectation propagation for one Gaussian prior, times a box and a likelihood.

Each bound, and each measurement that is not Gaussian, is replaced by a Gaussian site that gives its
own marginal the right mean and variance. The result only guides proposals, so its error costs
speed and never exactness.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import linalg, special

from gibbsprior.samplers.gibbs.reflections import Walls

_MOST_ROUNDS = 40
_TOLERANCE = 0.05
_FAINTEST = 1e-4
_GRID = np.sinh(np.linspace(-2.6, 2.6, 21))[:, None]


class Fit(NamedTuple):
    """A Gaussian that resembles the posterior.

    Attributes:
        log_mass: About the log of the posterior's integral.
        sites: The precisions and the places of the sites: the measurements', then the bounds'.
        mean: The Gaussian's.
        freedom: For each entry, the log of the chance that its bounds leave it alone.
    """

    log_mass: float
    sites: np.ndarray
    mean: np.ndarray
    freedom: np.ndarray


class Measurements(NamedTuple):
    """A likelihood that is a product over the entries of forward·x.

    Attributes:
        forward: The matrix.
        sites: Precisions and places for which it is roughly Gaussian.
        misfits: Each measurement's misfit, along the last axis. None if the sites are exact.
        peaks: Other places where a misfit may have a narrow minimum.
    """

    forward: np.ndarray
    sites: np.ndarray
    misfits: Callable[[np.ndarray], np.ndarray] | None
    peaks: np.ndarray


def propagate(
    prior: np.ndarray, data: Measurements, precision: float, walls: Walls, start: Fit | None
) -> Fit:
    """The fit to exp(−‖Mx − b‖²/2 − precision·misfit) in the walls, for the ``prior`` [M b].

    Its mass leaves out a factor that depends only on the dimension.
    """
    count, dim = data.forward.shape
    maps = np.vstack([data.forward, np.eye(dim)])
    sites = np.c_[data.sites, np.zeros((2, dim))] if start is None else start.sites.copy()
    first = count if data.misfits is None else 0
    sites[0, :first] = precision * data.sites[0, :first]
    damping, last_change = 0.7, np.inf
    for _ in range(_MOST_ROUNDS):
        # Squaring these rows would lose a thin prior or nearly noiseless data to rounding.
        rows = np.vstack([prior, np.sqrt(sites[0])[:, None] * np.c_[maps, sites[1]]])
        triangle = np.asarray(np.linalg.qr(rows, mode="r"))
        root = linalg.lapack.dtrtri(triangle[:dim, :dim])[0]
        mean = root @ triangle[:dim, dim]
        means, variances = maps[first:] @ mean, ((maps[first:] @ root) ** 2).sum(axis=1)
        (precisions, places), is_live = sites[:, first:], variances > 0
        variances[~is_live] = 1

        # The cavity is the marginal with its own site taken out.
        left = np.maximum(1 - precisions * variances, 1e-12)
        middles, sds = means + (means - places) * (1 / left - 1), np.sqrt(variances / left)
        found = _truncated(middles[-dim:], sds[-dim:], walls)
        if data.misfits is not None:
            marginal = means[:count], np.sqrt(variances[:count])
            found = np.c_[_integrated(data, middles[:count], sds[:count], marginal), found]
        log_chances, new_means, new_variances = found
        gaps = abs(new_means - means) / np.sqrt(variances)
        # A site cannot widen its cavity, which would make the Gaussian improper.
        sharpness = np.maximum(sds**2 / new_variances - 1, _FAINTEST)
        change = (is_live * (gaps + abs(np.log(left * (1 + sharpness))) / 2)).max()
        corrections = log_chances + (precisions * (means - places) ** 2 / left - np.log(left)) / 2
        log_mass = corrections @ is_live - np.log(abs(np.diag(triangle)[:dim])).sum()
        fit = Fit(log_mass - triangle[dim, dim] ** 2 / 2, sites.copy(), mean, log_chances[-dim:])
        if not change > _TOLERANCE:
            break
        damping = max(0.6 * damping, 0.1) if change > last_change else min(1.2 * damping, 0.9)
        last_change, new = change, damping * sharpness / sds**2
        totals = (1 - damping) * precisions + new
        places += new / totals * (new_means + (new_means - middles) / sharpness - places)
        precisions[:] = totals * is_live
    return fit


@np.errstate(all="ignore")
def _truncated(means: np.ndarray, sds: np.ndarray, walls: Walls) -> np.ndarray:
    """The log mass, the mean and the variance of each Gaussian between its walls."""
    ends = (np.stack(walls) - means) / sds
    sign = np.where(ends[0] < -ends[1], -1, 1)
    ends = np.sort(sign * ends, axis=0).clip(-40, 1e12)
    tails, width = special.log_ndtr(-ends), (walls.upper - walls.lower) / sds
    log_mass = tails[0] + np.log(-np.expm1(tails[1] - tails[0]))
    heights = np.exp(-(ends**2) / 2 - log_mass) / math.sqrt(2 * math.pi)
    mean = heights[0] - heights[1]
    variance = 1 + ends[0] * heights[0] - ends[1] * heights[1] - mean**2
    # Those formulas cancel far in a tail or between close walls, where the law is a plain one.
    is_plain, rate = (ends[0] > 100) | (width < 1e-3), np.maximum(ends[0], 1)
    plain = (
        np.log(np.minimum(1 / rate, width) / math.sqrt(2 * math.pi)) - ends[0] ** 2 / 2,
        ends[0] + np.minimum(1 / rate, width / 2),
        np.minimum(rate**-2, width**2 / 12),
    )
    log_mass, mean, variance = np.where(is_plain, plain, (log_mass, mean, variance))
    return np.stack([log_mass, means + sign * sds * mean, sds**2 * variance])


def _integrated(
    data: Measurements, means: np.ndarray, sds: np.ndarray, marginal: tuple[np.ndarray, np.ndarray]
) -> np.ndarray:
    """As ``_truncated``, for each Gaussian times its measurement's likelihood."""
    assert data.misfits is not None
    widths = data.sites[0] ** -0.5
    bumps = [(means, sds), marginal, (data.sites[1], widths), (data.peaks, widths)]
    points = np.sort(np.concatenate([middle + size * _GRID for middle, size in bumps]), axis=0)
    lengths = np.maximum(np.gradient(points, axis=0), 1e-300)
    logs = np.log(lengths / sds) - ((points - means) / sds) ** 2 / 2 - data.misfits(points)
    weights = np.exp(logs - (peak := logs.max(axis=0)))
    weights /= (total := weights.sum(axis=0))
    mean = (weights * points).sum(axis=0)
    # Each point stands for a length, which keeps the variance above 0.
    variance = (weights * (points - mean) ** 2).sum(axis=0)
    variance = np.maximum(variance, (weights * lengths).sum(axis=0) ** 2 / 12)
    return np.stack([peak + np.log(total / math.sqrt(2 * math.pi)), mean, variance])
