"""The distance from a Gibbs posterior to the posterior under the true prior P."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy import special, stats

from gibbsprior.core.checks import integer, probability
from gibbsprior.core.estimate import Estimate
from gibbsprior.core.precision import BLOCK_ENTRIES, in_float64
from gibbsprior.guarantees.total_variation import TVBound, posterior_tv_bound, prior_tv_bound
from gibbsprior.inference import arviz_compat
from gibbsprior.inference.measurements import as_given
from gibbsprior.inference.reweighting import LEAST_EFFECTIVE, Reweighted, draws_and_ratios, smoothed
from gibbsprior.projection.divergence import kl_divergence, source_for
from gibbsprior.projection.sources.base import Source

if TYPE_CHECKING:
    from gibbsprior.inference.posterior import Posterior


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
) -> TVBound | list[TVBound]:
    """Bounds on the total variation to the posterior that the true prior ``P`` would give.

    Args:
        posterior: Its bounds, if any, truncate both priors. A stack gives a list of reports.
        P: Anything that ``project`` takes.
        dim: The shape of the argument of a log density. By default it is the prior's.
        level: The confidence with which the bounds hold together, where they rest on estimates.
        seed: Seeds the estimates.
        name: What to call P in the printed report.
        draws: The posterior draws in each of four chains, for the estimate.
    """
    level, draws = probability("level", level), integer("draws", draws, 25)
    source = source_for(P, posterior.prior, dim, seed := integer("seed", seed, 0))
    kl = kl_divergence(source, posterior.prior, seed=seed)
    inside = _least_share_inside(posterior, source, _share_of(level), seed)
    stack = as_given(posterior.measurements.values, posterior.operator)
    is_stack = posterior.measurements.is_stack
    singles = map(posterior.with_measurements, stack) if is_stack else [posterior]
    drawn = draws_and_ratios(posterior, source, draws, seed)
    reports = [
        replace(_report(single, source, *pair, kl, inside, level, seed), name=name or TVBound.name)
        for single, pair in zip(singles, drawn, strict=True)
    ]
    return reports if is_stack else reports[0]


def _share_of(level: float) -> float:
    """Each of up to four estimates has an equal share of the chance of being wrong."""
    return 1 - (1 - level) / 4


def _report(
    posterior: Posterior,
    source: Source,
    signals: np.ndarray,
    log_ratios: np.ndarray,
    kl: Estimate,
    inside: float,
    level: float,
    seed: int,
) -> TVBound:
    """The bounds for a single y. P has at least the share ``inside`` of its mass in the box."""
    ceiling = posterior.log_likelihood_ceiling()
    log_z_gibbs = _gibbs_log_mass(posterior, seed) - ceiling
    weighted = Reweighted(signals, *smoothed(log_ratios))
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
    each = _share_of(level)
    least_gibbs, most_kl = log_z_gibbs.lower(each), kl.upper(each)
    least_true = min(direct, log_z_true, key=lambda z: z.stderr).lower(each)
    if not least_true > -math.inf:
        # Markov's inequality holds for a mean of positive weights, however uneven they are.
        least_true = own.value + math.log(1 - each) + least_gibbs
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
    )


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
    is_reliable &= logs.size / (terms**2).mean() >= LEAST_EFFECTIVE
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
