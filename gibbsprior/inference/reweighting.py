"""Posterior draws, weighted to stand for the posterior under the true prior P."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy import special

from gibbsprior.core.checks import integer
from gibbsprior.core.errors import SamplingWarning, warn
from gibbsprior.inference import arviz_compat
from gibbsprior.inference.draws import keep_mixed
from gibbsprior.inference.run import begin
from gibbsprior.inference.stack import Stack
from gibbsprior.numerics.importance import LEAST_EFFECTIVE, effective_size
from gibbsprior.projection.sources.base import Source


@dataclass(frozen=True, repr=False)
class Reweighted:
    """Draws of a Gibbs posterior, weighted to stand for the posterior under P.

    Attributes:
        draws: Of shape (chain, draw, *signal).
        log_weights: Of shape (chain, draw); Pareto smoothed, and normalised over both axes.
        pareto_k: The shape of the weights' tail. Above 0.7 they are not reliable.
    """

    draws: np.ndarray
    log_weights: np.ndarray
    pareto_k: float

    @property
    def ess(self) -> float:
        """The number of equally weighted draws that these are worth, before autocorrelation."""
        return effective_size(self.log_weights.ravel())

    @property
    def is_reliable(self) -> bool:
        """Whether the weights pass their diagnostics."""
        limit = min(0.7, 1 - 1 / math.log10(self.log_weights.size))
        return self.pareto_k <= limit and self.ess >= LEAST_EFFECTIVE

    def mean(self) -> np.ndarray:
        """The posterior mean under P."""
        return np.tensordot(np.exp(self.log_weights), self.draws)

    def sd(self) -> np.ndarray:
        """The posterior standard deviation under P."""
        return np.sqrt(np.tensordot(np.exp(self.log_weights), (self.draws - self.mean()) ** 2))

    def resample(self, count: int = 1000, seed: int = 0) -> np.ndarray:
        """Equally weighted draws, of shape (count, *signal), with repeats."""
        rng = np.random.default_rng(integer("seed", seed, 0))
        weights = special.softmax(self.log_weights.ravel())
        chosen = rng.choice(len(weights), integer("count", count), p=weights)
        return self.draws.reshape(-1, *self.draws.shape[2:])[chosen]

    def __repr__(self) -> str:
        return (
            f"{self.log_weights.size:,} reweighted draws, worth {self.ess:,.0f}; Pareto k = "
            f"{self.pareto_k:.2f}, so they are {'' if self.is_reliable else 'not '}reliable."
        )


def reweight(stack: Stack, source: Source, draws: int, seed: int) -> list[Reweighted]:
    """For each y, posterior draws weighted by p/p_K."""
    results = []
    for signals, log_ratios in draws_and_ratios(stack, source, draws, seed):
        if not np.isfinite(log_ratios).any():
            raise ValueError(
                "P is zero at every posterior draw, so they cannot be reweighted to it."
            )
        results.append(Reweighted(signals, *smoothed(log_ratios)))
    if failed := [result for result in results if not result.is_reliable]:
        count = f"For {len(failed)} of {len(results)} measurements, such as: " * (len(results) > 1)
        message = f"{count}{failed[0]} Take more draws, or a prior closer to P, such as project(P)."
        warn(message, SamplingWarning)
    return results


def draws_and_ratios(
    stack: Stack, source: Source, draws: int, seed: int
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """For each y, posterior draws and log p/p_K at each, less the prior's log normaliser."""
    kept = keep_mixed(begin(stack, 4, seed), stack, integer("draws", draws, 25), None)[1]
    log_ratios = source.log_density(kept["x"]) + stack.target.prior.energy(kept["gauge"])
    for row in range(len(stack)):
        yield stack.target.space.unflatten(kept["x"][:, :, row]), log_ratios[:, :, row]


def smoothed(log_ratios: np.ndarray) -> tuple[np.ndarray, float]:
    """Normalised, Pareto-smoothed log weights, and their k. Weights of zero stay zero."""
    inside, logs = np.isfinite(log_ratios), np.full(log_ratios.shape, -np.inf)
    if inside.sum() < LEAST_EFFECTIVE:
        logs[inside], k = log_ratios[inside], math.inf
    elif np.ptp(log_ratios[inside]) < 1e-6:
        logs[inside], k = 0.0, -math.inf
    else:
        logs[inside], k = arviz_compat.psis(log_ratios[inside])
    logs[inside] -= special.logsumexp(logs) if inside.any() else 0
    return logs, k
