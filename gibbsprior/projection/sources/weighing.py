"""The integral, the mean and a pool of draws of an unnormalised density that has been covered."""

import math
import warnings
from typing import NamedTuple

import equinox as eqx
import numpy as np
from scipy import special
from scipy.cluster.vq import kmeans2

from gibbsprior.core.estimate import Estimate
from gibbsprior.core.precision import Array, to_jax
from gibbsprior.projection.sources.base import Source
from gibbsprior.projection.sources.families import elliptical
from gibbsprior.projection.sources.mixture import mixture_of
from gibbsprior.projection.sources.potential import Potential
from gibbsprior.samplers.annealing import annealed
from gibbsprior.samplers.hamiltonian import spread

_POOL = 8192
_PROPOSALS = 2**17
_ROUNDS = 6
_AIM, _ENOUGH = 0.005, 0.025
_CLUSTERS = 24
_CLUSTERED_LIMIT = 16


class Weighed(NamedTuple):
    """The log integral, draws, the mean, and the known density that they came from."""

    log_mass: Estimate
    pool: np.ndarray
    mean: np.ndarray
    reference: Source


class _Negated(eqx.Module):
    source: Source

    def __call__(self, x: Array) -> Array:
        return -self.source.point_log_density(x)


def error_of_mean(terms: np.ndarray) -> float:
    """The standard error of a mean, widened for the part of a heavy upper tail that went unseen.

    Hill's estimate k of the tail's shape gives the mean excess beyond the largest term. It is
    negligible unless the variance is infinite (k > 1/2), and infinite when the mean is (k ≥ 1).
    """
    stderr = terms.std(ddof=1) / math.sqrt(len(terms))
    excess = np.sort(terms)[-math.isqrt(len(terms)) :] - np.median(terms)
    if excess[0] <= stderr:
        return stderr
    k = np.log(excess[1:] / excess[0]).mean()
    largest = excess[0] * len(excess) ** k
    return math.hypot(stderr, largest / (1 - k) / len(terms)) if k < 1 else math.inf


def weigh(potential: Potential, cover: Source, rng: np.random.Generator) -> Weighed:
    """By importance sampling from ``cover``, refitted to its weights; failing that, annealing."""
    reference, seed = cover, int(rng.integers(2**31))
    for index in range(_ROUNDS):
        points = reference.sample(_PROPOSALS, seed + index)
        potentials = potential.rows(points)
        logs = -potentials - reference.log_density(points)
        weights = special.softmax(logs)
        error = error_of_mean(_PROPOSALS * weights)
        if error < _AIM or cover.dim > _CLUSTERED_LIMIT or index == _ROUNDS - 1:
            break
        # Clusters are fitted to a flatter density, which reaches into the tails that were missed.
        lift = np.minimum(potentials, 1e300) / math.sqrt(cover.dim + 2)
        flatter = special.softmax(0.7 * (logs + lift))
        if 1 / (flatter @ flatter) < cover.dim * _CLUSTERS:
            break
        reference = _clustered(rng.choice(points, _POOL, p=flatter), cover, rng)
    if error < _ENOUGH:
        log_mass = Estimate(special.logsumexp(logs) - math.log(_PROPOSALS), error, "weighted draws")
        return Weighed(log_mass, rng.choice(points, _POOL, p=weights), weights @ points, reference)
    starts = cover.sample(_POOL // 2, seed)
    log_mass, pool = annealed(to_jax(_Negated(cover)), potential, starts, seed, divergence=0.1)
    return Weighed(log_mass, pool, pool.mean(axis=0), cover)


def _clustered(draws: np.ndarray, cover: Source, rng: np.random.Generator) -> Source:
    """Gaussians on clusters of the draws, which follow a curved density, with ``cover``'s tails."""
    white = np.linalg.solve(spread(draws), (draws - draws.mean(axis=0)).T).T
    with warnings.catch_warnings(action="ignore"):  # An empty cluster is harmless.
        labels = kmeans2(white, _CLUSTERS, minit="++", seed=rng)[1]
    clusters = [draws[labels == label] for label in range(_CLUSTERS)]
    clusters = [rows for rows in clusters if len(np.unique(rows, axis=0)) >= 4 * cover.dim]
    parts = [elliptical(rows.mean(axis=0), 1.2 * spread(rows)) for rows in clusters]
    sizes = np.array([len(rows) for rows in clusters])
    return mixture_of(np.r_[_POOL / 4, sizes], [cover, *parts])
