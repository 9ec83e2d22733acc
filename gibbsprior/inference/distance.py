"""The distance from a Gibbs posterior to the posterior under the true prior P, and reweighting."""

from __future__ import annotations

import math
import warnings
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy import special, stats

from gibbsprior.guarantees.total_variation import TVBound, posterior_tv_bound, prior_tv_bound
from gibbsprior.inference import arviz_compat
from gibbsprior.learning.divergence import kl_divergence, source_for
from gibbsprior.learning.sources.base import Source
from gibbsprior.results.checks import integer, probability
from gibbsprior.results.errors import SamplingWarning
from gibbsprior.results.estimate import Estimate
from gibbsprior.results.precision import BLOCK_ENTRIES, in_float64

if TYPE_CHECKING:
    from gibbsprior.inference.posterior import Posterior

_LEAST_EFFECTIVE = 25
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
        return self.pareto_k <= limit and self.ess >= _LEAST_EFFECTIVE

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
) -> Reweighted:
    """Weight ``draws`` from each of four chains by p/p_K, to give the posterior under ``P``."""
    source = _source(posterior, P, dim, seed)
    signals, log_ratios = _draws_and_ratios(posterior, source, draws, seed)
    if not np.isfinite(log_ratios).any():
        raise ValueError("P is zero at every posterior draw, so they cannot be reweighted to it.")
    result = Reweighted(signals, *_smoothed(log_ratios))
    if not result.is_reliable:
        message = f"{result} Take more draws, or a prior closer to P, such as project(P)."
        warnings.warn(message, SamplingWarning, stacklevel=4)
    return result


@in_float64
def tv_bound(
    posterior: Posterior,
    P: Any,
    *,
    dim: Any = None,
    level: float = 0.99,
    seed: int = 0,
    name: str | None = None,
    draws: int = 1000,
) -> TVBound:
    """Bounds on the total variation to the posterior that the true prior ``P`` would give.

    Args:
        posterior: For one y. Its bounds, if any, truncate both priors.
        P: Anything that ``project`` takes.
        dim: The shape of the argument of a log density. By default it is the prior's.
        level: The confidence with which the bounds hold together, where they rest on estimates.
        seed: Seeds the estimates.
        name: What to call P in the printed report.
        draws: The posterior draws in each of four chains, for the estimate.
    """
    level, source = probability("level", level), _source(posterior, P, dim, seed)
    kl = kl_divergence(source, posterior.prior, seed=seed)
    ceiling = posterior.log_likelihood_ceiling()
    log_z_gibbs = _gibbs_log_mass(posterior, seed) - ceiling
    signals, log_ratios = _draws_and_ratios(posterior, source, draws, seed)
    weighted = Reweighted(signals, *_smoothed(log_ratios))
    log_ratios = log_ratios + posterior.prior.log_normalizer().value
    direct = _closed_log_mass(posterior, source) or _sampled_log_mass(posterior, source, seed)
    direct -= ceiling
    own = _log_mean(log_ratios, "reweighted posterior draws", weighted.is_reliable)
    known = direct - log_z_gibbs + Estimate(0.0, posterior.prior.log_normalizer().stderr)
    if known.stderr <= own.stderr and known.stderr < 1:
        log_z_true, estimate = direct, _estimate(log_ratios, known)
    else:
        constant = Estimate(0.0, source.normalizer_error, own.method)
        log_z_true, estimate = own + log_z_gibbs + constant, _estimate(weighted.log_weights)
    # Each of up to four estimates has an equal share of the chance of being wrong.
    each = 1 - (1 - level) / 4
    least_gibbs, most_kl = log_z_gibbs.lower(each), kl.upper(each)
    least_true = min(direct, log_z_true, key=lambda z: z.stderr).lower(each)
    if not least_true > -math.inf:
        # Markov's inequality holds for a mean of positive weights, however uneven they are.
        least_true = own.value + math.log(1 - each) + least_gibbs
    inside = _least_share_inside(posterior, source, each, seed)
    is_exact = max(kl.stderr, log_z_true.stderr, log_z_gibbs.stderr) == 0 and inside == 1
    bounds = posterior_tv_bound(most_kl, min(least_true, 0), min(least_gibbs, 0))
    return replace(
        bounds,
        # By the chain rule, truncating both priors divides KL by at most P's share of the box.
        on_average=prior_tv_bound(most_kl / inside) if inside else 1.0,
        estimate=estimate,
        kl=kl,
        log_z_true=log_z_true,
        log_z_gibbs=log_z_gibbs,
        level=1.0 if is_exact else level,
        pareto_k=weighted.pareto_k,
        is_estimate_reliable=weighted.is_reliable or log_z_true is direct or estimate.value > 0.99,
        name=name or bounds.name,
    )


def _source(posterior: Posterior, P: Any, dim: Any, seed: int) -> Source:
    if posterior.stack_size is not None:
        raise ValueError(
            f"This is for a single y, but the posterior has a stack of {posterior.stack_size}. "
            "Take one with with_measurements(y[i])."
        )
    return source_for(P, posterior.prior, dim, integer("seed", seed, 0))


def _draws_and_ratios(
    posterior: Posterior, source: Source, draws: int, seed: int
) -> tuple[np.ndarray, np.ndarray]:
    """Posterior draws, and log p/p_K at each, less the prior's log normaliser."""
    prior, signals = posterior.prior, posterior.draws(integer("draws", draws, 25), seed)
    energies = prior.scale.energy(prior.gauges(signals), source.dim)
    return signals, source.log_density(prior.flatten(signals)) + energies


def _smoothed(log_ratios: np.ndarray) -> tuple[np.ndarray, float]:
    """Normalised, Pareto-smoothed log weights, and their k. Weights of zero stay zero."""
    inside, logs = np.isfinite(log_ratios), np.full(log_ratios.shape, -np.inf)
    if inside.sum() < _LEAST_EFFECTIVE:
        logs[inside], k = log_ratios[inside], math.inf
    elif np.ptp(log_ratios[inside]) < 1e-6:
        logs[inside], k = 0.0, -math.inf
    else:
        logs[inside], k = arviz_compat.psis(log_ratios[inside])
    logs[inside] -= special.logsumexp(logs) if inside.any() else 0
    return logs, k


def _error_of_mean(terms: np.ndarray) -> float:
    """The standard error for chains of shape (chain, draw), or for independent draws."""
    if np.ptp(terms) < 1e-9:
        return 0.0
    count = arviz_compat.ess(terms, "mean") if terms.ndim == 2 else terms.size
    return float(terms.std(ddof=1) / math.sqrt(count))


def _log_mean(logs: np.ndarray, method: str, is_reliable: bool = True) -> Estimate:
    """The log of a mean of exponentials. Its error is infinite if a few terms carry it."""
    if not np.isfinite(logs).any():
        return Estimate(-math.inf, math.inf, method)
    value = special.logsumexp(logs) - math.log(logs.size)
    terms = np.exp(logs - value)
    is_reliable &= logs.size / (terms**2).mean() >= _LEAST_EFFECTIVE
    return Estimate(value, _error_of_mean(terms) if is_reliable else math.inf, method)


def _estimate(log_ratios: np.ndarray, log_mean: Estimate | None = None) -> Estimate:
    """TV = E(1 − w/E w)₊. Given log E w its terms are bounded, so wild weights do no harm."""
    if not np.isfinite(log_ratios).any():
        return Estimate(1.0, 1 / log_ratios.size, "P is zero at every posterior draw")
    shift = -math.log(log_ratios.size) if log_mean is None else log_mean.value
    weights = np.exp(np.minimum(log_ratios - shift, 100))
    shortfalls, slope = np.maximum(1 - weights, 0), (weights * (weights < 1)).mean()
    if log_mean is None:
        stderr = _error_of_mean(shortfalls + slope * weights)
    else:
        stderr = math.hypot(_error_of_mean(shortfalls), slope * log_mean.stderr)
    stderr = math.hypot(stderr, shortfalls.mean() / log_ratios.size)
    return Estimate(shortfalls.mean(), stderr, "reweighted posterior draws")


def _gibbs_log_mass(posterior: Posterior, seed: int) -> Estimate:
    try:
        return posterior.log_mass(seed)
    except ValueError as refusal:
        # The bounds hold without Z_K, and the one on average needs no Z at all.
        return Estimate(-math.inf, math.inf, f"unknown: {refusal}")


def _closed_log_mass(posterior: Posterior, source: Source) -> Estimate | None:
    """log ∫ p(y | x) dP, where P is made of Gaussians and so is the noise."""
    block = posterior.blocks()[0]
    problem, y = block.problem, block.y
    value = source.closed_log_evidence(problem.forward, y[0]) if problem.is_plain else None
    return None if value is None else Estimate(value + problem.log_constant(y)[0])


def _batches(source: Source, seed: int) -> Iterator[np.ndarray]:
    size = min(8192, max(BLOCK_ENTRIES // source.dim, 16))
    for batch_seed in np.random.default_rng([seed, 1]).integers(2**31, size=4).tolist():
        yield source.sample(size, batch_seed)


def _is_inside(posterior: Posterior, points: np.ndarray) -> np.ndarray:
    return (posterior.box.clip(points) == points).all(axis=-1)


def _sampled_log_mass(posterior: Posterior, source: Source, seed: int) -> Estimate:
    """log ∫ p(y | x) dP over the bounds, from draws of P. It is precise unless Z_P is tiny."""
    logs = []
    for points in _batches(source, seed):
        signals = posterior.box.clip(points).reshape(-1, *posterior.prior.event_shape)
        inside = _is_inside(posterior, points)
        logs.append(np.where(inside, posterior.log_likelihood(signals), -np.inf))
    estimate = _log_mean(np.concatenate(logs), "mean likelihood of draws of P")
    return estimate + Estimate(0.0, source.normalizer_error, estimate.method)


def _least_share_inside(posterior: Posterior, source: Source, level: float, seed: int) -> float:
    """A lower confidence limit (Clopper and Pearson's) on P's mass within the bounds."""
    box = source.box()
    if posterior.bounds is None or (box and _is_inside(posterior, np.stack(box)).all()):
        return 1.0
    inside = np.concatenate([_is_inside(posterior, points) for points in _batches(source, seed)])
    return stats.beta.ppf(1 - level, inside.sum(), (~inside).sum() + 1) if inside.any() else 0.0
