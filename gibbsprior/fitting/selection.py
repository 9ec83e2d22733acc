"""The choice among candidates, and the prior that the chosen one becomes."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from gibbsprior.fitting.dilate import Dilation, scale_gains, varies
from gibbsprior.fitting.problem import Problem
from gibbsprior.fitting.report import Candidate, FitReport
from gibbsprior.fitting.validation import Model, Trial, weighted_mean
from gibbsprior.priors.gibbs import GibbsPrior

_NO_VOLUME = (
    "This body's volume must be estimated, so no held-out likelihood is given. "
    "prior.log_density(examples) estimates it."
)


_STRAY = 0.01


def with_best_scale(trial: Trial) -> Trial:
    """A candidate that was trained with a random scale, which it keeps only if it needs one.

    A fixed scale is the limit of a random one, so where it will do, the body needs no retraining.
    """
    problem = trial.problem
    if problem.largest_a < np.inf:
        return trial
    if problem.folds:
        gauges, shares = trial.gauges, problem.held_out_shares
    else:
        gauges, shares = trial.refit().gauges(problem.everything, 0), problem.everything.shares
    if varies(gauges[shares > 0], shares[shares > 0], problem.dim):
        return trial
    return replace(trial, problem=replace(problem, options=replace(problem.options, random=False)))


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
    notes = chosen.notes + model.outcome.notes + dilation.limits
    new, new_shares = _new_gauges(chosen, gauges, trained)
    gain = weighted_mean(
        scale_gains(new, new_shares, problem.dim), new_shares, "mean over examples"
    )
    ends = np.quantile(new, [_STRAY, 1 - _STRAY], weights=new_shares, method="inverted_cdf")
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
        scale_gain=gain if count > 1 else None,
        notes=notes + ((_NO_VOLUME,) if lacks_volume else ()),
        gauge_range=tuple((ends / dilation.factor).tolist()),
    )
    body = model.body(dilation.factor)
    return GibbsPrior(body, problem.center, shape=problem.space, scale=dilation.law, report=report)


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


def _new_gauges(trial: Trial, own: np.ndarray, trained: Dilation) -> tuple[np.ndarray, np.ndarray]:
    """The gauges and shares of held-out examples, in the units of the refitted model's ``own``.

    With no folds, the model has few parameters, and the examples' own gauges stand in.
    """
    if not trial.problem.folds:
        return own, trial.problem.everything.shares
    # Models with shrinkage are dilated alike on folds and on all examples.
    unit = 1 if trial.shrinkage else trained.factor
    return unit * trial.gauges, trial.problem.held_out_shares


def _best(trials: Sequence[Trial]) -> Trial:
    return max(trials, key=lambda trial: trial.held_out.value)


def _describe(trial: Trial, best: Trial, chosen: bool) -> Candidate:
    held_out, behind = trial.held_out, best.lead_over(trial)
    return Candidate(
        trial.family, trial.components, trial.convex, trial.shrinkage, held_out, behind, chosen
    )
