"""The choice among candidates, and the prior that the chosen one becomes."""

from collections.abc import Sequence

import numpy as np

from gibbsprior.core.estimate import Estimate
from gibbsprior.fitting.dilate import Dilation
from gibbsprior.fitting.families.lp import try_both_lp
from gibbsprior.fitting.families.union import try_union
from gibbsprior.fitting.problem import Problem
from gibbsprior.fitting.report import Candidate, FitReport, random_scale_gain
from gibbsprior.fitting.validation import Model, Trial, weighted_mean
from gibbsprior.priors.gibbs import GibbsPrior

UNION_SIZES = (2, 4, 8, 16, 32)
"""The sizes that are tried, until one fails to beat the last."""

_EXAMPLES_PER_AXIS = 10
_NO_VOLUME = (
    "This body's volume must be estimated, so no held-out likelihood is given. "
    "prior.log_density(examples) estimates it."
)


def try_quick_families(problem: Problem, ellipsoid: Trial, components: int | None) -> list[Trial]:
    """The ellipsoid, unions and ℓp images, in order of how quickly their posteriors are drawn."""
    trials = [ellipsoid]
    if components is None:
        trials += try_unions(problem, ellipsoid)
    elif components > 1:
        trials.append(try_union(problem, ellipsoid, components))
    if problem.dim > 1 and len(problem.pool) >= _EXAMPLES_PER_AXIS * problem.dim:
        trials += try_both_lp(problem, ellipsoid)
    return trials


def try_unions(problem: Problem, ellipsoid: Trial) -> list[Trial]:
    """Unions of doubling size, for as long as they gain and the examples can support them."""
    trials = [ellipsoid]
    for size in UNION_SIZES:
        if len(problem.pool) < size * max(problem.dim / 2, 5):
            break
        trials.append(try_union(problem, ellipsoid, size))
        lead = _lead(problem, trials[-1], trials[-2])
        if lead.value <= lead.stderr:
            break
    return trials[1:]


def choose(problem: Problem, trials: Sequence[Trial]) -> Trial:
    """The first of the trials, in order of simplicity, that the best does not clearly beat."""
    if len(trials) == 1:
        return trials[0]
    best = _best(problem, trials)
    return next(t for t in trials if (lead := _lead(problem, best, t)).value <= lead.stderr)


def finish(problem: Problem, chosen: Trial, trials: Sequence[Trial], count: int) -> GibbsPrior:
    """Refit the chosen candidate on all ``count`` examples, and report on every trial."""
    model, sample = chosen.refit(), problem.everything
    gauges = model.gauges(sample, chosen.shrinkage)
    trained = problem.dilation(gauges, sample.shares)
    dilation = _widened(problem, chosen, model, trained) if chosen.shrinkage else trained
    scored = [trial for trial in trials if trial.scores is not None]
    candidates = tuple(_describe(problem, t, _best(problem, scored), t is chosen) for t in scored)
    convex = [candidate.behind_best for candidate in candidates if candidate.convex]
    report = FitReport(
        chosen.family,
        count,
        problem.dim,
        chosen.components,
        model.outcome.converged,
        model.outcome.iterations,
        chosen.shrinkage,
        widening=dilation.factor / max(trained.factor, 1) if chosen.shrinkage else 1.0,
        held_out=next((c.held_out for c in candidates if c.chosen), None),
        candidates=candidates,
        convexity_price=min(convex, key=float) if 0 < len(convex) < len(candidates) else None,
        scale_gain=random_scale_gain(gauges, problem.dim, sample.shares),
        notes=model.outcome.notes + dilation.limits + (() if scored else (_NO_VOLUME,)),
    )
    body, center = model.body(problem.frame, dilation.factor), problem.frame.center
    return GibbsPrior(body, center, shape=problem.shape, scale=dilation.law, report=report)


def _widened(problem: Problem, trial: Trial, model: Model, trained: Dilation) -> Dilation:
    """Add what the gauges of examples gain, in size and spread, from being held out."""
    shares = problem.held_out_shares
    same_examples = problem.pool.take(slice(len(shares)))
    seen = problem.dilation(model.gauges(same_examples, trial.shrinkage), shares)
    unseen = problem.dilation(trial.gauges, shares)
    factor = max(trained.factor * unseen.factor / seen.factor, trained.factor, 1)
    a = 1 / (1 / trained.a + max(1 / unseen.a - 1 / seen.a, 0)) if problem.random else np.inf
    return _past_atoms(problem, model, trial.shrinkage, Dilation(factor, a, trained.limits))


def _past_atoms(problem: Problem, model: Model, shrinkage: float, dilation: Dilation) -> Dilation:
    """Keep much-repeated signals, such as blank ones, from narrowing a fixed scale for the rest."""
    shares = problem.pool.shares
    is_atom = shares > max(0.02, 10 / len(shares))
    if problem.random or not is_atom.any():
        return dilation
    gauges = model.gauges(problem.pool, shrinkage)
    ratio = np.average(gauges, weights=shares * ~is_atom) / (shares @ gauges)
    if ratio <= 1:
        return dilation
    note = f"Repeated signals, {shares[is_atom].sum():.0%} of the weight, did not set the dilate."
    return Dilation(dilation.factor * ratio, limits=(note,))


def _scores(trial: Trial) -> np.ndarray:
    assert trial.scores is not None
    return trial.scores


def _best(problem: Problem, trials: Sequence[Trial]) -> Trial:
    return max(trials, key=lambda trial: problem.held_out_shares @ _scores(trial))


def _lead(problem: Problem, first: Trial, second: Trial) -> Estimate:
    differences = _scores(first) - _scores(second)
    return weighted_mean(differences, problem.held_out_shares, "paired held-out differences")


def _describe(problem: Problem, trial: Trial, best: Trial, chosen: bool) -> Candidate:
    held_out = weighted_mean(_scores(trial), problem.held_out_shares, "held-out examples")
    behind = _lead(problem, best, trial)
    return Candidate(
        trial.family, trial.components, trial.convex, trial.shrinkage, held_out, behind, chosen
    )
