"""``compare``: which prior recovers held-out signals best, and whether its error bars hold."""

import math
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from gibbsprior.core.checks import finite_array, integer, probability
from gibbsprior.core.errors import SamplingWarning, warn
from gibbsprior.core.estimate import Estimate
from gibbsprior.core.labels import align, shared_axes
from gibbsprior.core.precision import in_float64
from gibbsprior.core.space import SignalSpace
from gibbsprior.evaluation.scores import Scores, score
from gibbsprior.inference.box import Box, read_bounds
from gibbsprior.inference.concavity import log_concavity
from gibbsprior.inference.forward import measured, read_forward
from gibbsprior.inference.labels import Labels
from gibbsprior.inference.measurements import as_given
from gibbsprior.inference.mode import find_modes
from gibbsprior.inference.run import Run, begin
from gibbsprior.inference.stack import Stack, flat_noise
from gibbsprior.inference.terms.density import density_term
from gibbsprior.inference.terms.mixture import prior_term
from gibbsprior.inference.terms.prior import PriorTerm
from gibbsprior.priors.base import Prior
from gibbsprior.projection.sources.convert import as_source

VOLUME_LIMIT = 128
"""The largest dimension in which a comparison waits for an estimated volume."""

_ANSWERS = {True: "yes", False: "no", None: "not known"}


@dataclass(frozen=True)
class _Outcome:
    sampler: str
    log_concave: bool | None
    scores: Scores
    log_density: Estimate
    map_squared_error: np.ndarray
    seconds: float
    notes: list[str]


@in_float64
def compare(
    priors: Mapping[Any, Any],
    A: Any,
    signals: Any,
    noise: Any,
    *,
    draws: int = 250,
    chains: int = 4,
    warmup: int | None = None,
    level: float = 0.9,
    bounds: Any = None,
    baseline: Any = None,
    modes: bool = True,
    seed: int = 0,
    progress: bool | None = None,
) -> pd.DataFrame:
    """Rank priors by how well their posteriors recover held-out signals.

    Every prior sees the same simulated measurements. No draws are kept.

    Args:
        priors: Named priors: one from ``fit``, a fitted scikit-learn ``GaussianMixture``, or any
            distribution that ``project`` takes. Gaussians and their mixtures get their exact
            posterior, a Laplace distribution the sampler of the ℓ1 ball, and the rest NUTS.
        A: As for ``Posterior``. A ``Forward``'s parameters are drawn anew for each signal.
        signals: Signals that no prior was fitted to, along the first axis. Complex ones are
            scored by their real and imaginary parts, as separate entries.
        noise: As for ``Posterior``.
        draws: The draws from each chain, for each signal.
        chains: The number of chains, at least 2.
        warmup: The steps that a Markov chain discards first.
        level: The probability of the intervals.
        bounds: As for ``Posterior``. The log likelihood is of the prior without them.
        baseline: As for ``Posterior``. It is simulated as 0, and inferred.
        modes: Whether to search for each MAP estimate. Without it ``map_rmse`` is NaN.
        seed: Fixes the noise and the draws.
        progress: Whether to show a bar. By default, long runs on a terminal do.

    Returns:
        A table indexed by name, with the lowest CRPS first. A ``_diff`` column is the difference
        from the first row, and its ``_diff_se`` the standard error over pairs of signals.

    >>> priors = {r: gp.GibbsPrior(gp.LpBall(2, 2).dilate(r)) for r in (0.01, 1)}
    >>> gp.compare(priors, np.eye(2), [[1, -2], [2, 1]], noise=0.5).index[0]
    np.float64(1.0)
    """
    if not isinstance(priors, Mapping) or not priors:
        raise TypeError(
            f'priors must be a dict such as {{"name": prior}}, but got {type(priors).__name__} '
            "with no named prior."
        )
    own = [prior.space.axes for prior in priors.values() if isinstance(prior, Prior)]
    known = shared_axes("The priors", own)
    signals, axes = align("signals", signals, known, "the prior")
    signals = finite_array("signals", signals)
    if signals.ndim < 2 or not signals.size:
        raise ValueError(
            f"signals must hold one or more signals along its first axis, but has shape "
            f"{signals.shape}. For a single signal, pass signal[None]."
        )
    draws, chains = integer("draws", draws, 4), integer("chains", chains, 2)
    is_complex = np.iscomplexobj(signals) or any(
        isinstance(prior, Prior) and prior.space.is_complex for prior in priors.values()
    )
    level, space = probability("level", level), SignalSpace(signals.shape[1:], None, is_complex)
    truths = space.flatten(signals)
    labels, A = Labels.of(axes[1:] or known, len(space.shape), A)
    noise, bounds, baseline = labels.noise(noise), labels.bounds(bounds), labels.baseline(baseline)
    operator = read_forward(A, space, lambda: truths[0])
    rng = np.random.default_rng([integer("seed", seed, 0), 2**32])
    simulated = flat_noise(noise, operator, space).simulate(
        rng, measured(operator, truths, rng), 1.0
    )
    y, box = as_given(simulated, operator), read_bounds(bounds, space.shape)
    # Every prior is checked before the first is sampled.
    runs, outcomes = {}, {}
    for name, prior in priors.items():
        with _naming(name):
            term, own_space, own_box = _term(prior, space, box, seed)
            stack = Stack.of(term, own_space, operator, y, noise, own_box, baseline)
            runs[name] = begin(stack, chains, seed, warmup=warmup), stack
    for name, (run, stack) in runs.items():
        with _naming(name):
            outcomes[name] = _evaluate(name, run, stack, draws, truths, level, modes, progress)
    return _table(outcomes, level)


@contextmanager
def _naming(name: Any) -> Iterator[None]:
    try:
        yield
    except (ValueError, TypeError) as error:
        kind = TypeError if isinstance(error, TypeError) else ValueError
        raise kind(f"For the prior {name!r}: {error}") from error


def _term(
    prior: Any, space: SignalSpace, box: Box, seed: int
) -> tuple[PriorTerm, SignalSpace, Box]:
    """A prior's term, the space with its channels, and the part of the box where it has mass."""
    if space.is_complex and not (isinstance(prior, Prior) and prior.space.is_complex):
        raise TypeError("The signals are complex, so every prior must be. Use complex=True.")
    if not isinstance(prior, Prior):
        source = as_source(prior, space.shape, seed)
        return density_term(source), space, box.within(source.box())
    if prior.event_shape == (space.dim,) or space.shape == (prior.dim,):
        return prior_term(prior), space, box
    prior = prior.resized(space.shape)
    return prior_term(prior), prior.space, box


def _evaluate(
    name: Any,
    run: Run,
    stack: Stack,
    draws: int,
    truths: np.ndarray,
    level: float,
    modes: bool,
    progress: bool | None,
) -> _Outcome:
    prior, first, began = stack.target.prior, stack.blocks[0], time.perf_counter()
    scores = score(run, stack, draws, truths, level, progress)
    seconds, unknown = time.perf_counter() - began, np.full(len(truths), np.nan)
    if notes := _faults(scores, run.chains * draws) * run.is_markov:
        warn(f"Do not rely on the scores of {name!r} yet: {'; '.join(notes)}.", SamplingWarning)
    if prior.has_quick_normalizer or stack.target.dim <= VOLUME_LIMIT:
        energies = prior.energy(prior.gauge_rows(truths - prior.center))
        log_density = Estimate(-energies) - prior.log_normalizer()
    else:
        log_density = Estimate(unknown)
        notes.append(
            "no log likelihood, as the volume has no formula and is estimated here only up to "
            f"{VOLUME_LIMIT} dimensions"
        )
    map_errors = ((find_modes(stack, run.seed) - truths) ** 2).mean(axis=1) if modes else unknown
    log_concave = log_concavity(first.target, first.y[0]).holds
    return _Outcome(run.sampler, log_concave, scores, log_density, map_errors, seconds, notes)


def _faults(scores: Scores, draws: int) -> list[str]:
    """What could move an average over signals. The worst of many R-hats is high by chance."""
    unmixed, diverged = scores.unmixed.mean(), scores.divergences.mean() / draws
    faults = {
        f"{unmixed:.0%} of the coordinates have R-hat above 1.05 (raise draws)": unmixed > 0.01,
        f"{diverged:.1%} of the transitions diverged (raise warmup)": diverged > 0.001,
    }
    return [fault for fault, applies in faults.items() if applies]


def _table(outcomes: dict[Any, _Outcome], level: float) -> pd.DataFrame:
    names = sorted(outcomes, key=lambda name: outcomes[name].scores.crps.mean())
    rows = [_row(outcomes[name], outcomes[names[0]]) for name in names]
    table = pd.DataFrame(rows, pd.Index(names, name="prior", tupleize_cols=False))
    curves = {name: outcomes[name].scores.curve.mean(axis=0).tolist() for name in names}
    table.attrs = {"level": level, "calibration": curves}
    return table


@np.errstate(invalid="ignore")  # A signal outside a prior's support has a log density of −∞.
def _row(outcome: _Outcome, best: _Outcome) -> dict[str, Any]:
    own, lead = outcome.scores, best.scores
    rmse, best_rmse = math.sqrt(own.squared_error.mean()), math.sqrt(lead.squared_error.mean())
    # The delta method: each signal's share in the difference of the two roots.
    shares = own.squared_error / (2 * rmse) - lead.squared_error / (2 * best_rmse)
    logs, best_logs = outcome.log_density, best.log_density
    volumes = 0 if outcome is best else math.hypot(logs.stderr[0], best_logs.stderr[0])
    return {
        "crps": own.crps.mean(),
        "crps_diff": (own.crps - lead.crps).mean(),
        "crps_diff_se": _stderr(own.crps - lead.crps),
        "rmse": rmse,
        "rmse_diff": rmse - best_rmse,
        "rmse_diff_se": _stderr(shares),
        "map_rmse": math.sqrt(outcome.map_squared_error.mean()),
        "log_likelihood": logs.value.mean(),
        "log_likelihood_diff": (logs.value - best_logs.value).mean(),
        "log_likelihood_diff_se": math.hypot(_stderr(logs.value - best_logs.value), volumes),
        "coverage": own.coverage.mean(),
        "coverage_se": _stderr(own.coverage),
        "width": own.width.mean(),
        "log_concave": _ANSWERS[outcome.log_concave],
        "sampler": outcome.sampler,
        "rhat": own.rhat.max(),
        "ess": float(own.ess.min()),
        "seconds": outcome.seconds,
        "note": "; ".join(outcome.notes),
    }


def _stderr(values: np.ndarray) -> float:
    return values.std(ddof=1) / math.sqrt(len(values)) if len(values) > 1 else math.nan
