"""The choice among candidates, and the prior that the chosen one becomes."""

from collections.abc import Sequence

import numpy as np

from gibbsprior.core.estimate import Estimate
from gibbsprior.fitting.dilate import Dilation, fit_dilate
from gibbsprior.fitting.problem import Problem
from gibbsprior.fitting.report import Candidate, FitReport
from gibbsprior.fitting.validation import Model, Trial, weighted_mean
from gibbsprior.priors.gibbs import GibbsPrior

_NO_VOLUME = (
    "This body's volume must be estimated, so no held-out likelihood is given. "
    "prior.log_density(examples) estimates it."
)


def choose(trials: Sequence[Trial]) -> Trial:
    """The first of the trials, in order of simplicity, that the best does not clearly beat."""
    if len(trials) == 1:
        return trials[0]
    best = _best(trials)
    return next(trial for trial in trials if not best.beats(trial))


def finish(chosen: Trial, trials: Sequence[Trial], count: int, has_shrinkage: bool) -> GibbsPrior:
    """Refit the chosen candidate on all ``count`` examples, and report on every trial."""
    problem, model, shares = chosen.problem, chosen.refit(), chosen.problem.everything.shares
    gauges = model.gauges(problem.everything, chosen.shrinkage)
    trained = problem.dilation(gauges, shares)
    dilation = _widened(problem, chosen, model, trained) if chosen.shrinkage else trained
    scored = [trial for trial in trials if trial.log_volumes]
    candidates = tuple(_describe(trial, _best(scored), trial is chosen) for trial in scored)
    convex = [candidate.behind_best for candidate in candidates if candidate.convex]
    lacks_volume = problem.folds and not scored
    report = FitReport(
        chosen.family,
        count,
        problem.dim,
        chosen.components,
        model.outcome.converged,
        model.outcome.iterations,
        chosen.shrinkage if has_shrinkage else None,
        widening=dilation.factor / max(trained.factor, 1) if chosen.shrinkage else 1.0,
        held_out=next((c.held_out for c in candidates if c.chosen), None),
        candidates=candidates,
        convexity_price=min(convex, key=float) if 0 < len(convex) < len(candidates) else None,
        scale_gain=_scale_gain(gauges, shares, problem.dim) if count > 1 else None,
        notes=model.outcome.notes + dilation.limits + ((_NO_VOLUME,) if lacks_volume else ()),
    )
    body = model.body(dilation.factor)
    return GibbsPrior(body, problem.center, shape=problem.shape, scale=dilation.law, report=report)


def _widened(problem: Problem, trial: Trial, model: Model, trained: Dilation) -> Dilation:
    """Add what the gauges of examples gain, in size and spread, from being held out."""
    shares, random = problem.held_out_shares, problem.options.random
    same_examples = problem.pool.take(slice(len(shares)))
    seen = problem.dilation(model.gauges(same_examples, trial.shrinkage), shares)
    unseen = problem.dilation(trial.gauges, shares)
    factor = max(trained.factor * unseen.factor / seen.factor, trained.factor, 1)
    a = 1 / (1 / trained.a + max(1 / unseen.a - 1 / seen.a, 0)) if random else np.inf
    return _past_atoms(problem, model, trial.shrinkage, Dilation(factor, a, trained.limits))


def _past_atoms(problem: Problem, model: Model, shrinkage: float, dilation: Dilation) -> Dilation:
    """Keep much-repeated signals, such as blank ones, from narrowing a fixed scale for the rest."""
    shares = problem.pool.shares
    is_atom = shares > max(0.02, 10 / len(shares))
    if problem.options.random or not is_atom.any():
        return dilation
    gauges = model.gauges(problem.pool, shrinkage)
    ratio = np.average(gauges, weights=shares * ~is_atom) / (shares @ gauges)
    if ratio <= 1:
        return dilation
    note = f"Repeated signals, {shares[is_atom].sum():.0%} of the weight, did not set the dilate."
    return Dilation(dilation.factor * ratio, limits=(note,))


def _scale_gain(gauges: np.ndarray, shares: np.ndarray, dim: int) -> Estimate:
    """The nats per example that the best random scale gains over the best fixed one."""
    fixed, random = (fit_dilate(gauges, shares, dim, r).energy(gauges, dim) for r in (False, True))
    return weighted_mean(fixed - random, shares, "mean over examples")


def _best(trials: Sequence[Trial]) -> Trial:
    return max(trials, key=lambda trial: trial.held_out.value)


def _describe(trial: Trial, best: Trial, chosen: bool) -> Candidate:
    held_out, behind = trial.held_out, best.lead_over(trial)
    return Candidate(
        trial.family, trial.components, trial.convex, trial.shrinkage, held_out, behind, chosen
    )
