"""Expectation–maximisation for a mixture of ellipsoid priors, on standardised examples.

A part with fewer examples than dimensions explains its own perfectly, and would never give one up.
So every example is judged by the parts as they would be without it, which takes a rank-one update.
Each part's shape is shrunk towards those of its neighbours, and of all the parts.
"""

import functools
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from jaxtyping import Float
from scipy import special

from gibbsprior.fitting.clusters.scales import matched_laws, mixture_of, scale_moments
from gibbsprior.fitting.methods.scatter import triangular_inverses, weighted_scatters
from gibbsprior.fitting.sample import Sample
from gibbsprior.structure.mixtures import EllipsoidMixture
from gibbsprior.structure.scale import FixedScale

MOST_STEPS = 100
BLUR = 0.04

_NATS_PER_DIMENSION = 1e-3
_NEGLIGIBLE = 1e-3
_RIDGE = 1e-12
_NEIGHBOURS_SHARE = 0.8
_NEIGHBOURLY_DIMENSION = 6


@dataclass(frozen=True)
class Settings:
    """What a step holds fixed.

    Attributes:
        shrinkage: The noise on the examples.
        pull: The number of examples that the shared shape is worth to each part.
        is_random: Whether the scales are.
        is_concentric: Whether every centre stays at the origin.
        blur: The least noise, relative to each part's size. Without it, examples would be sorted,
            weighed and scaled by fine detail that few instruments see, such as exact zeros.
    """

    shrinkage: float
    pull: float
    is_random: bool
    is_concentric: bool = False
    blur: float = BLUR


class Assignment(NamedTuple):
    """What the parts make of the examples."""

    memberships: Float[np.ndarray, "n parts"]
    precisions: Float[np.ndarray, "n parts"]  # E[1/v], up to a factor for each part.
    nearness: Float[np.ndarray, "n parts"]  # Memberships that are blurred on purpose.

    @staticmethod
    def of(mixture: EllipsoidMixture, gauges: np.ndarray) -> "Assignment":
        """For examples that the mixture was not fitted to."""
        return _assignment(mixture, mixture.log_joint(gauges), gauges)


class Step(NamedTuple):
    """A mixture, with what it makes of its own examples when each is left out."""

    mixture: EllipsoidMixture
    assignment: Assignment
    score: float
    dilates: np.ndarray
    number: int = 1


class Sums(NamedTuple):
    """All that the shapes need of the examples."""

    counts: np.ndarray
    masses: np.ndarray
    firsts: np.ndarray
    seconds: np.ndarray
    contacts: np.ndarray


def iterate(sample: Sample, assignment: Assignment, settings: Settings, most: int) -> Step:
    """The best of up to ``most`` steps, which end when two in a row gain little."""
    best = last = _step(sample, assignment, settings)
    slow_steps = 0
    while slow_steps < 2 and last.number < most:
        last = _step(sample, last.assignment, settings)._replace(number=last.number + 1)
        is_slow = last.score < best.score + _NATS_PER_DIMENSION * sample.dim
        slow_steps, best = (slow_steps + 1) * is_slow, max(best, last, key=lambda s: s.score)
    return best._replace(number=last.number)


def sums_of(sample: Sample, last: Step) -> Sums:
    """Those of the examples that made the step, or of more, which are read in blocks."""
    if len(sample) == len(last.assignment.memberships):
        return _sums(sample.rows, len(sample) * sample.shares, last.assignment)

    def block(rows: np.ndarray, shares: np.ndarray) -> Sums:
        own = Assignment.of(last.mixture, last.mixture.gauges(rows))
        return _sums(rows, len(sample) * shares, own)

    return functools.reduce(lambda a, b: Sums(*map(np.add, a, b)), sample.sweep(block))


def sharpened(last: Step, sums: Sums, settings: Settings) -> EllipsoidMixture:
    """The mixture with the step's scale laws, and shapes that have no blur."""
    centers, whiteners, _ = _shapes(sums, replace(settings, blur=0))
    whiteners /= last.dilates[:, None, None]
    return mixture_of(sums.counts, centers, whiteners, last.mixture.scale)


def _sums(rows: np.ndarray, counts: np.ndarray, assignment: Assignment) -> Sums:
    owned = counts[:, None] * assignment.memberships
    weights = (owned * assignment.precisions).T
    seconds = weighted_scatters(rows, weights)
    contacts = owned.T @ assignment.nearness
    return Sums(owned.sum(axis=0), weights.sum(axis=1) + 1e-300, weights @ rows, seconds, contacts)


def _shapes(sums: Sums, settings: Settings) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The centres, the whiteners, and the variance of the noise in each part."""
    dim, counts, masses = sums.firsts.shape[1], sums.counts, sums.masses
    centers = sums.firsts / masses[:, None] * (not settings.is_concentric)
    scatters = sums.seconds - masses[:, None, None] * centers[:, :, None] * centers[:, None]
    scatters *= (counts / masses)[:, None, None]
    shapes = scatters + settings.pull * _shared_shapes(scatters, counts, sums.contacts)
    shapes /= (counts + settings.pull)[:, None, None]
    sizes = np.einsum("kii->k", shapes) / dim
    levels = np.full(len(counts), settings.shrinkage**2, float)
    if settings.blur:
        # Noise that suits all the examples together could swamp a tight cluster.
        levels = levels.clip(settings.blur**2 * sizes, (3 * settings.blur) ** 2 * sizes)
    levels += _RIDGE * dim
    shapes += levels[:, None, None] * np.eye(dim)
    return centers, triangular_inverses(np.linalg.cholesky(shapes / (dim + 1))), levels


def _step(sample: Sample, assignment: Assignment, settings: Settings) -> Step:
    """Fit the parts to their examples, and assign the examples anew."""
    sums = _sums(sample.rows, len(sample) * sample.shares, assignment)
    dim, counts, masses = sample.dim, sums.counts, sums.masses
    centers, whiteners, levels = _shapes(sums, settings)
    squares = mixture_of(counts, centers, whiteners, FixedScale()).gauges(sample.rows) ** 2
    noise = levels * (whiteners**2).sum(axis=(1, 2))
    # Of a repeated signal, only one copy is left out.
    copies = len(sample) * sample.shares[:, None]
    own = np.minimum(copies, 1) * assignment.memberships * assignment.precisions / masses
    moved = 1 - np.minimum(own, 0.9) * (not settings.is_concentric)
    leverage = own * counts / (counts + settings.pull) * squares / ((dim + 1) * moved)
    kept = np.maximum(1 - leverage, 1e-6)
    gauges = np.sqrt(squares / (moved**2 * kept) + noise)
    moments = scale_moments(gauges, copies * assignment.memberships + 1e-12, dim)
    factors, law = matched_laws(counts, *moments, settings.is_random)
    # Directions in which no example varies would pull a dilate down, for all the others too.
    factors = np.where(counts < 1, 1, np.maximum(factors, 1))
    mixture = mixture_of(counts, centers, whiteners / factors[:, None, None], law)
    joint = mixture.log_joint(gauges / factors) - np.log(kept) / 2
    score = float(sample.shares @ special.logsumexp(joint, axis=1))
    seen = np.sqrt(squares + noise) / factors
    return Step(mixture, _assignment(mixture, joint, seen), score, factors)


def _shared_shapes(scatters: np.ndarray, counts: np.ndarray, contacts: np.ndarray) -> np.ndarray:
    """For each part, the mean shape of the parts around it, brought to its own size."""
    sizes = np.einsum("kii->k", scatters).clip(0)
    sizes = (sizes + 2 * sizes.sum() / counts.sum()) / (counts + 2) + _RIDGE
    ties = contacts * (1 - np.eye(len(counts))) / (counts + 1) + 1e-12
    ties = _NEIGHBOURS_SHARE * ties / (ties @ counts)[:, None]
    ties += (1 - _NEIGHBOURS_SHARE) / counts.sum()
    return np.tensordot(sizes[:, None] * ties / sizes, scatters, 1)


def _assignment(mixture: EllipsoidMixture, joint: np.ndarray, gauges: np.ndarray) -> Assignment:
    memberships = special.softmax(joint, axis=1)
    memberships *= memberships > _NEGLIGIBLE / len(mixture)
    # An example at a centre would have all the weight.
    gauges = np.maximum(gauges, 1e-3)
    nearness = special.softmax(joint * min(_NEIGHBOURLY_DIMENSION / mixture.dim, 0.5), axis=1)
    return Assignment(memberships, mixture.scale.slope(gauges, mixture.dim) / gauges, nearness)
