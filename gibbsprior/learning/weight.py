"""The dilate of any body, from measurements of the signals.

Under a broad random scale each example finds its own size. Its posterior draws, reweighted, then
stand for those under any narrower law, so that a few runs serve many steps of the fit.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from scipy import special
from tqdm import tqdm

from gibbsprior.bodies.base import StarBody
from gibbsprior.core.precision import in_float64
from gibbsprior.fitting.dilate import Dilation, fit_dilate, varies
from gibbsprior.fitting.problem import Options
from gibbsprior.fitting.report import FitReport
from gibbsprior.inference.box import Box
from gibbsprior.inference.measurements import as_given
from gibbsprior.inference.routes.starts import rough_solution
from gibbsprior.inference.run import advance, begin
from gibbsprior.inference.stack import Stack
from gibbsprior.inference.terms.prior import GibbsTerm
from gibbsprior.learning.measured import Measured
from gibbsprior.priors.gibbs import GibbsPrior
from gibbsprior.samplers.chains import Draws

_MOST_EXAMPLES, _MOST_ENTRIES = 256, 2**16
_DRAWS, _THIN = 50, 2
_MOST_RUNS, _REWEIGHTINGS = 6, 30
_FIRST_A, _LARGEST_A = 0.5, 8.0
_FEW_EXAMPLES, _FEW_A = 20, 3.0
_TOLERANCE = 0.05


@in_float64
def fit_weight(
    measured: Measured, body: StarBody, name: str, options: Options, may_fix: bool, bar: tqdm
) -> GibbsPrior:
    """The prior of the body's dilate that the clean signals would have given."""
    dim, rng = body.dim, np.random.default_rng(options.seed)
    usable = np.flatnonzero(measured.shares * ~np.isnan(measured.values).all(axis=1))
    rows = np.sort(rng.permutation(usable)[: np.clip(_MOST_ENTRIES // dim, 1, _MOST_EXAMPLES)])
    shares = measured.shares[rows] / measured.shares[rows].sum()

    def prior_of(dilation: Dilation, report: FitReport | None = None) -> GibbsPrior:
        dilated, law = body.dilate(dilation.factor), dilation.law
        return GibbsPrior(dilated, measured.center, shape=measured.space, scale=law, report=report)

    blocks = [b for stack in _stacks(measured, rows, prior_of(Dilation(1))) for b in stack.blocks]
    rough = np.concatenate([body.gauge_rows(rough_solution(b.target, b.y)[0]) for b in blocks])
    # Noise inflates a rough solution, and the law's lower tail is the short one.
    drawn, last = Dilation(fit_dilate(rough, shares, dim, False).factor / 10, _FIRST_A), np.inf
    for runs in range(1, _MOST_RUNS + 1):
        stacks = _stacks(measured, rows, prior_of(drawn))
        gauges = drawn.factor * np.concatenate([_gauges(s, options.seed + runs) for s in stacks])
        bar.update()
        found, weights = drawn, np.ones(gauges.shape) / gauges.shape[1]
        for _ in range(_REWEIGHTINGS if len(rows) >= _FEW_EXAMPLES else 1):
            found = fit_dilate(
                gauges.ravel(), (shares[:, None] * weights).ravel(), dim, True, found
            )
            if len(rows) >= _FEW_EXAMPLES:
                logs = drawn.energy(gauges, dim) - found.energy(gauges, dim)
                weights = special.softmax(logs, axis=1)
        if converged := abs(found.factor / last - 1) < _TOLERANCE:
            break
        largest = _LARGEST_A if len(rows) >= _FEW_EXAMPLES else _FIRST_A
        drawn, last = Dilation(found.factor, min(found.a, largest)), found.factor
    picks = (np.log(weights + 1e-300) + rng.gumbel(size=gauges.shape)).argmax(axis=1)
    one_each = gauges[np.arange(len(rows)), picks]
    is_few = len(rows) < _FEW_EXAMPLES
    if not options.random or (may_fix and not is_few and not varies(one_each, shares, dim)):
        found = Dilation(shares @ (weights * gauges).sum(axis=1) / dim)
    elif is_few:
        found = replace(found, a=min(found.a, _FEW_A))
    note = f"The dilate is that of posterior draws of {len(rows):,} examples' clean signals."
    count = len(measured.values)
    return prior_of(found, FitReport(name, count, dim, None, converged, runs, notes=(note,)))


def level_of(measured: Measured) -> float:
    """The constant signal that best explains the measurements."""
    flat = np.stack([A.apply_rows(np.ones(measured.space.dim)) for A in measured.operators])
    weights = measured.shares[:, None] * ~np.isnan(measured.values) * flat / measured.sd**2
    return np.sum(weights * np.nan_to_num(measured.values)) / (np.sum(weights * flat) or 1)


def _stacks(measured: Measured, rows: np.ndarray, prior: GibbsPrior) -> list[Stack]:
    operators, sd, term = measured.operators, measured.sd, GibbsTerm.of(prior)
    stacks = []
    for own in rows[:, None] if max(len(operators), len(sd)) > 1 else [rows]:
        A, noise = operators[own[0] % len(operators)], sd[own[0] % len(sd)]
        noise = noise[0] if np.ptp(noise) == 0 else noise[: len(noise) // (1 + A.is_complex)]
        y = as_given(measured.values[own], A)
        stacks.append(Stack.of(term, measured.space, A, y, noise, Box(None, None)))
    return stacks


def _gauges(stack: Stack, seed: int) -> np.ndarray:
    """Those of posterior draws, of shape (examples, draws)."""

    def kept(block: object, pieces: Iterator[Draws]) -> np.ndarray:
        gauges = np.concatenate([draws["gauge"] for draws in pieces], axis=1)
        return gauges.reshape(-1, gauges.shape[2]).T

    return stack.in_order(advance(begin(stack, 2, seed, thin=_THIN), stack, _DRAWS, kept, False)[1])
