"""Posterior draws, weighted to stand for the posterior under the true prior P."""

from __future__ import annotations

import math
import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy import special

from gibbsprior.core.checks import integer
from gibbsprior.core.errors import SamplingWarning
from gibbsprior.core.precision import in_float64
from gibbsprior.inference import arviz_compat
from gibbsprior.projection.divergence import source_for
from gibbsprior.projection.sources.base import Source

if TYPE_CHECKING:
    from gibbsprior.inference.posterior import Posterior

LEAST_EFFECTIVE = 25
"""Below this many effective draws, a mean's standard error is not believed."""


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
        return float(np.exp(-special.logsumexp(2 * self.log_weights)))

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


@in_float64
def reweight(
    posterior: Posterior, P: Any, *, draws: int = 1000, dim: Any = None, seed: int = 0
) -> Reweighted | list[Reweighted]:
    """Weight ``draws`` from each of four chains by p/p_K, to give the posterior under ``P``.

    A stack gives a list, with one result for each y.
    """
    draws, seed = integer("draws", draws, 25), integer("seed", seed, 0)
    source = source_for(P, posterior.prior, dim, seed)
    results = []
    for signals, log_ratios in draws_and_ratios(posterior, source, draws, seed):
        if not np.isfinite(log_ratios).any():
            raise ValueError(
                "P is zero at every posterior draw, so they cannot be reweighted to it."
            )
        results.append(Reweighted(signals, *smoothed(log_ratios)))
    if failed := [result for result in results if not result.is_reliable]:
        count = f"For {len(failed)} of {len(results)} measurements, such as: " * (len(results) > 1)
        message = f"{count}{failed[0]} Take more draws, or a prior closer to P, such as project(P)."
        warnings.warn(message, SamplingWarning, stacklevel=4)
    return results if posterior.measurements.is_stack else results[0]


def draws_and_ratios(
    posterior: Posterior, source: Source, draws: int, seed: int
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """For each y, posterior draws and log p/p_K at each, less the prior's log normaliser."""
    prior, stack = posterior.prior, posterior.draws(draws, seed)
    for signals in np.moveaxis(stack, 2, 0) if posterior.measurements.is_stack else [stack]:
        energies = prior.scale.energy(prior.gauges(signals), source.dim)
        yield signals, source.log_density(prior.flatten(signals)) + energies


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
