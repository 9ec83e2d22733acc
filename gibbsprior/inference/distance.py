"""The distance from a Gibbs posterior to the posterior under the true prior P."""

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import scipy

from gibbsprior.core.estimate import Estimate
from gibbsprior.core.precision import BLOCK_ENTRIES, in_float64
from gibbsprior.guarantees.total_variation import TVBound, posterior_tv_bound, prior_tv_bound
from gibbsprior.inference import arviz_compat
from gibbsprior.inference.box import Box
from gibbsprior.inference.evidence import log_mass
from gibbsprior.inference.measurements import as_given
from gibbsprior.inference.reweighting import Reweighted, draws_and_ratios, smoothed
from gibbsprior.inference.routes import conjugate
from gibbsprior.inference.stack import Block, Stack
from gibbsprior.inference.terms.density import density_term, gaussian_mixture
from gibbsprior.numerics.importance import log_mean
from gibbsprior.projection.sources.base import Source


@in_float64
def tv_bounds(
    stack: Stack, source: Source, kl: Estimate, level: float, draws: int, seed: int
) -> list[TVBound]:
    """The report for each y, given the divergence from ``source`` to the prior."""
    stack.target.data.require_ceiling()
    inside = _least_share_inside(stack.target.box, source, _share_of(level), seed)
    rows = as_given(stack.measurements.values, stack.operator)
    drawn = draws_and_ratios(stack, source, draws, seed)
    return [
        _report(Stack(stack.target, stack.operator, y), source, *pair, kl, inside, level, seed)
        for y, pair in zip(rows, drawn, strict=True)
    ]


def _share_of(level: float) -> float:
    """Each of up to four estimates has an equal share of the chance of being wrong."""
    return 1 - (1 - level) / 4


def _report(
    stack: Stack,
    source: Source,
    signals: np.ndarray,
    log_ratios: np.ndarray,
    kl: Estimate,
    inside: float,
    level: float,
    seed: int,
) -> TVBound:
    """The bounds for a single y. P has at least the share ``inside`` of its mass in the box."""
    (block,), log_normalizer = stack.blocks, stack.target.prior.log_normalizer()
    ceiling = block.target.data.log_likelihood_ceiling(block.y)
    log_z_gibbs = _gibbs_log_mass(stack, seed) - ceiling
    weighted = Reweighted(signals, *smoothed(log_ratios))
    log_ratios = log_ratios + log_normalizer.value
    direct = (_closed_log_mass(block, source) or _sampled_log_mass(block, source, seed)) - ceiling
    ess = _effective_count(np.exp(weighted.log_weights))
    own = log_mean(log_ratios.ravel(), "reweighted posterior draws", ess=ess)
    own = own if weighted.is_reliable else replace(own, stderr=math.inf)
    known = direct - log_z_gibbs + Estimate(0.0, log_normalizer.stderr)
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


def _effective_count(terms: np.ndarray) -> float:
    """The effective sample size for the mean of chains of shape (chain, draw)."""
    is_constant = np.ptp(terms) <= 1e-9 * abs(terms).max()
    return terms.size if is_constant else arviz_compat.ess(terms, "mean")


def _error_of_mean(terms: np.ndarray) -> float:
    return float(terms.std(ddof=1) / math.sqrt(_effective_count(terms)))


def _estimate(log_ratios: np.ndarray, known: Estimate | None = None) -> Estimate:
    """TV = E(1 − w/E w)₊. Given log E w its terms are bounded, so wild weights do no harm."""
    if not np.isfinite(log_ratios).any():
        return Estimate(1.0, 1 / log_ratios.size, "P is zero at every posterior draw")
    shift = -math.log(log_ratios.size) if known is None else known.value
    weights = np.exp(np.minimum(log_ratios - shift, 100))
    shortfalls, slope = np.maximum(1 - weights, 0), (weights * (weights < 1)).mean()
    if known is None:
        stderr = _error_of_mean(shortfalls + slope * weights)
    else:
        stderr = math.hypot(_error_of_mean(shortfalls), slope * known.stderr)
    stderr = math.hypot(stderr, shortfalls.mean() / log_ratios.size)
    return Estimate(shortfalls.mean(), stderr, "reweighted posterior draws")


def _gibbs_log_mass(stack: Stack, seed: int) -> Estimate:
    try:
        return log_mass(stack, seed)
    except ValueError as refusal:
        # The bounds hold without Z_K, and the one on average needs no Z at all.
        return Estimate(-math.inf, math.inf, f"unknown: {refusal}")


def _closed_log_mass(block: Block, source: Source) -> Estimate | None:
    """log ∫ p(y | x) dP, where P is made of Gaussians and so is the noise."""
    if gaussian_mixture(source, block.target.center) is None:
        return None
    target = replace(block.target, prior=density_term(source))
    if not conjugate.applies(target):
        return None
    integral = conjugate.integral(target, block.y, np.random.default_rng(0))
    return Estimate(integral.value[0] + target.data.log_constant(block.y)[0])


def _batches(source: Source, seed: int) -> Iterator[np.ndarray]:
    size = min(8192, max(BLOCK_ENTRIES // source.dim, 16))
    for batch_seed in np.random.default_rng([seed, 1]).integers(2**31, size=4).tolist():
        yield source.sample(size, batch_seed)


def _sampled_log_mass(block: Block, source: Source, seed: int) -> Estimate:
    """log ∫ p(y | x) dP over the bounds, from draws of P. It is precise unless Z_P is tiny."""
    data, box = block.target.data, block.target.box
    rng, logs = np.random.default_rng([seed, 2]), []
    for x in _batches(source, seed):
        own = data.log_likelihood(box.clip(x), block.y, data.draw_parameters(rng, len(x)))
        logs.append(np.where(box.holds(x), own, -np.inf))
    estimate = log_mean(np.concatenate(logs), "mean likelihood of draws of P")
    return estimate + Estimate(0.0, source.normalizer_error, estimate.method)


def _least_share_inside(box: Box, source: Source, level: float, seed: int) -> float:
    """A lower confidence limit (Clopper and Pearson's) on P's mass within the bounds."""
    support = source.box()
    if box.is_everything or (support and box.holds(np.stack(support)).all()):
        return 1.0
    inside = np.concatenate([box.holds(points) for points in _batches(source, seed)])
    return (
        scipy.stats.beta.ppf(1 - level, inside.sum(), (~inside).sum() + 1) if inside.any() else 0.0
    )
