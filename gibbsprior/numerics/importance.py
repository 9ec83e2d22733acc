"""Importance sampling: the mean of weights with its error, and a proposal that adapts."""

import math
from collections.abc import Callable
from typing import NamedTuple, Protocol, TypeVar

import numpy as np
from scipy import linalg, special

from gibbsprior.core.estimate import Estimate

LEAST_EFFECTIVE = 25
"""Below this effective sample size, weights say nothing about their own error."""


def effective_size(log_weights: np.ndarray) -> float:
    """Kish's effective sample size of a vector of weights."""
    return float(1 / (special.softmax(log_weights) ** 2).sum())


def error_of_mean(
    terms: np.ndarray, *, ess: float | np.ndarray | None = None, origin: float | None = None
) -> np.ndarray:
    """The standard error of a mean over axis 0, widened for the unseen part of a heavy upper tail.

    Hill's estimate k of the tail's shape, measured from ``origin`` (by default the median), gives
    the mean beyond the largest term. It is negligible unless the variance is infinite (k > 1/2),
    and infinite when the mean is (k ≥ 1). ``ess`` is the effective count of correlated terms.
    """
    count, middle = len(terms), np.median(terms, axis=0)
    start = middle if origin is None else origin
    stderr = terms.std(axis=0, ddof=1) / np.sqrt(count if ess is None else ess)
    tail = np.sort(terms, axis=0)[-max(math.isqrt(count), 2) :] - start
    with np.errstate(all="ignore"):
        # One standard error is added, since a tail that looks light is what makes a mean too low.
        k = np.log(tail[1:] / tail[0]).mean(axis=0) * (1 + len(tail) ** -0.5)
        beyond = np.where(k < 1, start + tail[0] * len(tail) ** k / (1 - k) - middle, np.inf)
    return np.where(tail[0] > stderr, np.hypot(stderr, beyond / count), stderr)


def log_mean(
    log_weights: np.ndarray, method: str, *, ess: float | np.ndarray | None = None
) -> Estimate:
    """The log of the mean weight over axis 0. Its error is infinite if a few weights carry it.

    Further axes are a stack. ``ess`` is the effective count of correlated draws.
    """
    count = len(log_weights)
    value = special.logsumexp(log_weights, axis=0) - math.log(count)
    with np.errstate(invalid="ignore"):
        weights = np.exp(log_weights - value)
    is_even = count / (weights**2).mean(axis=0) >= LEAST_EFFECTIVE
    error = error_of_mean(weights, ess=ess, origin=0.0)
    return Estimate(value, np.where(is_even, error, np.inf), method)


class Proposal(Protocol):
    """A normalised density that can be drawn from."""

    def sample(self, count: int, seed: int) -> np.ndarray: ...

    def log_density(self, x: np.ndarray) -> np.ndarray: ...


P = TypeVar("P", bound=Proposal)


class StudentT(NamedTuple):
    """A proposal with heavy tails, since tails lighter than the target's bias an estimate low."""

    mean: np.ndarray
    root: np.ndarray
    df: float = 5.0

    @classmethod
    def fitted(cls, points: np.ndarray, log_weights: np.ndarray | None = None) -> "StudentT":
        """With the points' mean, and their covariance (its diagonal if they are few) as scale."""
        (count, dim), weights = points.shape, None
        if log_weights is not None:
            # Capping the largest weights keeps enough points for a covariance.
            cap = np.sort(log_weights[np.isfinite(log_weights)])[-_enough(dim) :][0]
            weights = np.exp(np.minimum(log_weights - cap, 0))
        covariance = np.atleast_2d(np.cov(points.T, aweights=weights, ddof=0))
        variances = np.diag(np.diag(covariance))
        scale = variances if count < 4 * dim else covariance + 1e-12 * variances
        return cls(np.average(points, 0, weights), np.linalg.cholesky(scale))

    def sample(self, count: int, seed: int) -> np.ndarray:
        rng = np.random.default_rng(seed)
        white = rng.standard_normal((count, len(self.mean)))
        white /= np.sqrt(rng.chisquare(self.df, (count, 1)) / self.df)
        return self.mean + white @ self.root.T

    def log_density(self, x: np.ndarray) -> np.ndarray:
        dim, half = len(self.mean), self.df / 2
        white = linalg.solve_triangular(self.root, (x - self.mean).T, lower=True)
        constant = math.lgamma(half + dim / 2) - math.lgamma(half)
        constant -= dim / 2 * math.log(math.pi * self.df) + np.log(np.diag(self.root)).sum()
        return constant - (half + dim / 2) * np.log1p((white**2).sum(axis=0) / self.df)


def _enough(dim: int) -> int:
    """The effective sample size that fits a covariance."""
    return max(100, 6 * dim)


def importance_sample(
    log_density: Callable[[np.ndarray], np.ndarray],
    proposal: P,
    refit: Callable[[np.ndarray, np.ndarray], P | None],
    rng: np.random.Generator,
    *,
    count: int = 4096,
    rounds: int = 10,
    batches: int = 16,
    tolerance: float = 0.01,
) -> tuple[Estimate, np.ndarray, np.ndarray, P]:
    """log ∫ exp(log_density), the draws and log weights behind it, and the last proposal.

    For up to ``rounds`` batches of ``count`` draws, ``refit(points, log_weights)`` gives a better
    proposal, or None to give up. Up to ``batches`` fresh ones then bring the error to
    ``tolerance``. The caller judges the error reached: no weights can show a mode never drawn.
    """
    method, best = "importance sampling", 0.0

    def batch() -> tuple[np.ndarray, np.ndarray]:
        points = proposal.sample(count, int(rng.integers(2**31)))
        return points, log_density(points) - proposal.log_density(points)

    for _ in range(rounds):
        points, logs = batch()
        can_fit = np.isfinite(logs).sum() >= _enough(points.shape[1]) and logs.max() < np.inf
        effective = effective_size(logs) if can_fit else 0.0
        if effective > count / 3 or _enough(points.shape[1]) < effective < 1.1 * best:
            break
        if not can_fit or (better := refit(points, logs)) is None:
            return log_mean(logs, method), points, logs, proposal
        proposal, best = better, max(best, effective)
    # The estimate takes fresh draws, which had no say in the proposal.
    drawn, logs = [], np.empty(0)
    for _ in range(batches):
        points, fresh = batch()
        drawn.append(points)
        logs = np.append(logs, fresh)
        if (estimate := log_mean(logs, method)).stderr < tolerance:
            break
    return estimate, np.concatenate(drawn), logs, proposal
