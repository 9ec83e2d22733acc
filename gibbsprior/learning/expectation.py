"""What measurements say about one ellipsoid prior: their evidence, and its slopes.

Given its variance v, a signal is center + factor·z with z ~ N(0, vI). One SVD of each matrix then
leaves an integral over log v, which is taken on a lattice.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from jaxtyping import Float
from scipy import special

from gibbsprior.fitting.clusters.scales import log_variance_moments, trigamma
from gibbsprior.fitting.sample import blocks
from gibbsprior.samplers.variance import log_variance_density
from gibbsprior.structure.scale import ScaleLaw


@dataclass(frozen=True)
class Readings:
    """y = Bu + unit noise for each example.

    Attributes:
        matrices: One B for all the examples, or one for each.
        y: Only under one B may it hold NaN.
        counts: The examples' weights, whose mean is 1.
        dim: That of a whole signal, which may have directions besides those of u.
    """

    matrices: Float[np.ndarray, "groups m seen"]
    y: Float[np.ndarray, "n m"]
    counts: Float[np.ndarray, " n"]
    dim: int


class Part(NamedTuple):
    """The Gibbs prior of the ellipsoid ``factor``·B."""

    center: np.ndarray
    factor: np.ndarray
    law: ScaleLaw


@dataclass(frozen=True)
class Expectation:
    """Posterior means for each example, along the singular ``directions`` of its matrix in z.

    Attributes:
        log_evidence: Up to a constant that all priors share.
        filled: The examples' y, with draws in place of NaN.
        logs: The means of log v and of its square.
        pulls: The slope of the log evidence in the centre.
        stiffness: Its curvature.
        shares: The part of the prior's variance that the measurements resolve.
        surprises: Numbers whose squares have those shares as their means, if the prior is right.
    """

    log_evidence: Float[np.ndarray, " n"]
    filled: Float[np.ndarray, "n m"]
    logs: Float[np.ndarray, "n 2"]
    directions: Float[np.ndarray, "groups rank seen"]
    pulls: Float[np.ndarray, "n rank"]
    stiffness: Float[np.ndarray, "n rank"]
    shares: Float[np.ndarray, "n rank"]
    surprises: Float[np.ndarray, "n rank"]

    @property
    def variances(self) -> np.ndarray:
        """A typical v for each example."""
        return np.exp(self.logs[:, 0])

    def vectors(self, values: np.ndarray) -> np.ndarray:
        """Each example's values along its directions, as a vector z."""
        grouped = values.reshape(len(self.directions), -1, values.shape[1])
        return (grouped @ self.directions).reshape(len(values), -1)

    def matrix(self, weights: np.ndarray, values: np.ndarray) -> np.ndarray:
        """The weighted sum of the matrices that have these eigenvalues along the directions."""
        groups, rank, dim = self.directions.shape
        sums = (weights[:, None] * values).reshape(groups, -1, rank).sum(axis=1)
        rows = (np.sqrt(sums)[..., None] * self.directions).reshape(-1, dim)
        return rows.T @ rows

    def reshaping(self, weights: np.ndarray, pull: float, shared: np.ndarray) -> np.ndarray:
        """A better covariance of z given v = 1, leaning on ``shared`` as if on ``pull`` examples.

        It is the fixed point of expectation–maximisation, but its steps do not shrink with the
        share of a signal that is measured.
        """
        rows = self.vectors(self.surprises) * np.sqrt(weights)[:, None]
        values, axes = np.linalg.eigh(self.matrix(weights, self.shares))
        root = axes / np.sqrt(values.clip(0) + pull) @ axes.T
        return root @ (rows.T @ rows + pull * shared) @ root

    def shift(self, weights: np.ndarray, precision: np.ndarray, offset: np.ndarray) -> np.ndarray:
        """Newton's step in z for a centre that lies ``offset`` from the mean of its own prior."""
        slope = weights @ self.vectors(self.pulls) - precision @ offset
        return np.linalg.solve(self.matrix(weights, self.stiffness) + precision, slope)


def expect(
    readings: Readings, part: Part, variances: np.ndarray, rng: np.random.Generator
) -> Expectation:
    """Missing measurements are drawn given these ``variances``, so that one SVD still serves."""
    (count, width), groups = readings.y.shape, len(readings.matrices)
    left, gains, directions = np.linalg.svd(readings.matrices @ part.factor, full_matrices=False)
    predicted = readings.matrices @ part.center
    residuals, log_proposal = _filled(readings.y - predicted, left[0], gains[0], variances, rng)
    r = residuals.reshape(groups, -1, width) @ left
    rest = np.vecdot(residuals, residuals) - np.vecdot(r, r).ravel()
    u, log_prior = _lattice(part.law, readings.dim)
    v, gains = np.exp(u), gains[:, None]
    log_evidence, logs = np.empty(r.shape[:2]), np.empty((*r.shape[:2], 2))
    unresolved, squared = np.empty(r.shape), np.empty(r.shape)
    for block in blocks(groups, gains.shape[2] * len(u)):
        damping = 1 / (1 + gains[block].mT ** 2 * v)
        joint = log_prior + (np.log(damping).sum(1, keepdims=True) - r[block] ** 2 @ damping) / 2
        log_evidence[block] = special.logsumexp(joint, axis=2)
        weights = np.exp(joint - log_evidence[block, :, None])
        logs[block] = weights @ np.c_[u, u**2]
        unresolved[block], squared[block] = weights @ damping.mT, weights @ (v * damping**2).mT
    along = gains * r * unresolved, gains**2 * unresolved, (1 - unresolved).clip(0)
    return Expectation(
        log_evidence.ravel() - rest / 2 - log_proposal,
        residuals + predicted,
        logs.reshape(count, 2),
        directions,
        *(values.reshape(count, -1) for values in (*along, gains * r * np.sqrt(squared))),
    )


def scale_moments(logs: np.ndarray, dim: int) -> tuple[np.ndarray, np.ndarray]:
    """The mean and the variance of log s, from the means of log v and its square in each row."""
    (first, second), half = logs.T, (dim + 1) / 2
    return (first - special.digamma(half) - math.log(2)) / 2, (
        second - first**2 - trigamma(half)
    ) / 4


def _lattice(law: ScaleLaw, dim: int) -> tuple[np.ndarray, np.ndarray]:
    """Values of log v, about as close as the data can tell apart, and their log prior masses."""
    mean, variance = log_variance_moments(law, dim)
    sd, spacing = math.sqrt(variance), 1.5 / math.sqrt(dim + 1)
    u = np.arange(mean - 5 * sd - 1, mean + 8 * sd + 4, spacing)
    return u, log_variance_density(u, law, dim) + math.log(spacing)


def _filled(
    residuals: np.ndarray,
    left: np.ndarray,
    gains: np.ndarray,
    variances: np.ndarray,
    rng: np.random.Generator,
) -> tuple[np.ndarray, np.ndarray]:
    """The residuals with draws from the Gaussian of the missing ones, and their log density."""
    is_missing, logs = np.isnan(residuals), np.zeros(len(residuals))
    gaps, filled = is_missing.sum(axis=1), np.where(is_missing, 0, residuals)
    # Rows with about as many gaps are padded to one size and solved together.
    order = np.argsort(gaps, kind="stable")[np.sum(gaps == 0) :]
    for block in blocks(len(order), 4 * max(gaps.max(), 1) * len(gains)):
        rows, most = order[block], gaps[order[block]].max()
        places = np.argsort(~is_missing[rows], axis=1, kind="stable")[:, :most]
        is_gap = np.arange(most) < gaps[rows, None]
        resolved = 1 - 1 / (1 + variances[rows, None] * gains**2)
        own = left[places] * is_gap[..., None]
        weighted = own * resolved[:, None]
        precisions = (1 + 1e-13) * np.eye(most) - weighted @ own.mT
        roots, normal = np.linalg.cholesky(precisions), rng.standard_normal(is_gap.shape) * is_gap
        sides = weighted @ (filled[rows] @ left)[..., None] + roots @ normal[..., None]
        filled[rows[:, None], places] += np.linalg.solve(precisions, sides)[..., 0]
        logs[rows] = (np.log(roots.diagonal(axis1=1, axis2=2)) - normal**2 / 2).sum(axis=1)
    return filled, logs
