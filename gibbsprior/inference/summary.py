"""Posterior summaries from a run whose draws are not kept."""

import copy
import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from gibbsprior.core.checks import real_array, require_memory
from gibbsprior.core.labels import Axes
from gibbsprior.core.space import SignalSpace
from gibbsprior.inference.check import measure, some_draws, warn_of_misfit
from gibbsprior.inference.diagnostics import Diagnosis, mixing
from gibbsprior.inference.labels import dataset
from gibbsprior.inference.origin import Origin, digest
from gibbsprior.inference.patience import Patience
from gibbsprior.inference.run import Run, advance
from gibbsprior.inference.stack import Block, Stack, in_turn
from gibbsprior.numerics.running import RunningMoments, RunningQuantiles
from gibbsprior.samplers.chains import Draws

Functions = Mapping[str, Callable[[np.ndarray], Any]]

_ARRAYS = ("mean", "sd", "lower", "upper", "mcse", "ess", "rhat", "unmixed")
_PILOT_DRAWS = 64
_WORKING_ENTRIES = 250
_FIRST_DRAWS, _INDEPENDENT_DRAWS = 250, 1000
_FEW_DRAWS, _FEW_ENTRIES = 100, 2**19
MOST_CONTINUED = 2**17
"""The unknowns of a stack up to which a summary holds on to its running sums."""


class RunningSummary:
    """Moments and histograms of one quantity, for a run of ``draws`` in each chain."""

    def __init__(self, draws: int) -> None:
        self.moments, self.pilot = RunningMoments(draws), list[np.ndarray]()
        self.quantiles: RunningQuantiles | None = None

    def update(self, values: np.ndarray) -> None:
        """Take in values led by (chains, count)."""
        self.pilot.append(values)
        if self.quantiles or sum(len(a) * a.shape[1] for a in self.pilot) >= _PILOT_DRAWS:
            self._flushed()

    def fields(self, level: float, is_markov: bool, must_move: bool = False) -> Draws:
        """The arrays of a ``Summary``."""
        quantiles, moments = self._flushed(), self.moments
        sd, (rhat, ess) = np.sqrt(moments.variance()), mixing(moments, must_move)
        ess = ess if is_markov else np.full(sd.shape, 1.0 * moments.sums.shape[2] * moments.seen)
        return {
            "mean": moments.mean(),
            "sd": sd,
            "lower": quantiles.quantile((1 - level) / 2),
            "upper": quantiles.quantile((1 + level) / 2),
            "mcse": sd / np.sqrt(ess),
            "ess": ess,
            "rhat": rhat,
        }

    def _flushed(self) -> RunningQuantiles:
        if self.quantiles is None:
            count = math.ceil(_PILOT_DRAWS / len(self.pilot[0]))
            first = np.hstack([values[:, :count] for values in self.pilot])[:, :count]
            self.quantiles = RunningQuantiles(np.concatenate(first).astype(float))
            self.moments.origin = self.quantiles.median
        while self.pilot:
            self.moments.update(values := self.pilot.pop(0))
            self.quantiles.update(values)
        return self.quantiles


class Checkpoint(NamedTuple):
    """What continues a summary. ``sums`` has an entry for each block, unless that is too much."""

    run: Run
    sums: list[dict[str, RunningSummary]]
    divergences: int
    origin: Origin
    misfit: Draws


@dataclass(frozen=True)
class Summary:
    """What ``Posterior.summarize`` returns: arrays shaped like the signal, or the stack of them.

    For a complex signal, ``mean`` is complex and ``sd`` is √E|x − mean|². The real parts of
    ``lower`` and ``upper`` are the interval of the real part, and their imaginary parts that of the
    imaginary part. For the magnitude, pass ``of={"magnitude": np.abs}``.

    Attributes:
        mean: The posterior mean.
        sd: The posterior standard deviation.
        lower: The lower end of the equal-tailed credible interval.
        upper: Its upper end.
        mcse: The Monte Carlo standard error of the mean. It is 0 where the figures are exact.
        ess: The effective sample size of the mean, from ten batches in each chain.
        rhat: Split R-hat, of the values or of their spread, whichever is larger.
        unmixed: True where the diagnostics failed, so that the other figures are less sure.
        level: The interval's probability.
        sampler: The sampler's name.
        draws: The draws in each chain.
        scale: The posterior mean of a random scale, else None.
        noise: The posterior mean of an unknown noise level, else None.
        of: A ``Summary`` of each function given as ``of=``, and of each unknown besides x.
        axes: The name and labels of each axis of the arrays; see ``to_xarray``.

    >>> summary = post.summarize(of={"total": np.sum})
    >>> summary.mean.shape, bool(summary.of["total"].lower > 0)
    ((2,), True)
    """

    mean: np.ndarray
    sd: np.ndarray
    lower: np.ndarray
    upper: np.ndarray
    mcse: np.ndarray
    ess: np.ndarray
    rhat: np.ndarray
    unmixed: np.ndarray
    level: float
    sampler: str
    draws: int
    scale: np.ndarray | None = None
    noise: np.ndarray | None = None
    of: dict[str, "Summary"] = field(default_factory=dict)
    axes: Axes = ()
    _checkpoint: Checkpoint | None = field(default=None, compare=False)

    def to_xarray(self) -> Any:
        """The arrays with their labels. Call ``to_dataframe()`` on it for a table.

        Returns:
            An ``xarray.Dataset``, whose axes are named as those of the draws of x are.

        Example:
            >>> list(post.summarize().to_xarray())
            ['mean', 'sd', 'lower', 'upper', 'mcse', 'ess', 'rhat', 'unmixed']
        """
        lead = ["stack"] * any(axis.name == "stack" for axis in self.axes[:1])
        dims = (*lead, *(f"x_dim_{axis}" for axis in range(self.mean.ndim - len(lead))))
        arrays = {name: (dims, getattr(self, name)) for name in _ARRAYS}
        attributes = {"level": self.level, "sampler": self.sampler}
        return dataset(arrays, dict(zip(dims, self.axes, strict=False)), attributes)

    def __repr__(self) -> str:
        if self.mean.ndim == 0:
            interval = f"{self.level:.0%} interval [{self.lower:.4g}, {self.upper:.4g}]"
            return f"Summary({self.mean:.4g} ± {self.sd:.2g}, {interval})"
        return (
            f"Summary(shape={self.mean.shape}, sampler={self.sampler!r}, median sd "
            f"{np.median(self.sd):.3g}, least ESS {self.ess.min():.0f}, worst R-hat "
            f"{self.rhat.max():.3f})"
        )


def summarize(
    run: Run, stack: Stack, count: int | None, level: float, of: Functions, progress: bool | None
) -> Summary:
    """The summary of a new run. With no ``count``, it is as short as its diagnostics allow."""
    if count is None and not of and (exact := _exact_fields(run, stack, level)):
        # The draws are then only for the check and the other unknowns.
        count = int(np.clip(_FEW_ENTRIES // exact["mean"].size, _FEW_DRAWS, _INDEPENDENT_DRAWS))
        return _reported(*_summarize(run, stack, count, level, of, progress, None, exact), stack)
    is_open = count is None and run.is_markov
    count = count or (_FIRST_DRAWS if run.is_markov else _INDEPENDENT_DRAWS)
    patience, earlier = Patience(run, stack, None if is_open else count), None
    while True:
        summary, diagnosis = _summarize(run, stack, count, level, of, progress, earlier)
        assert summary._checkpoint
        run = summary._checkpoint.run
        if not diagnosis or not (factor := patience.factor(run, diagnosis)):
            return _reported(summary, diagnosis, stack, patience.has_stalled)
        if not is_open:
            run = run.restarted(math.ceil(factor))
        elif summary._checkpoint.sums and not diagnosis.is_severe:
            count, earlier = math.ceil((factor - 1) * run.kept), summary._checkpoint
        else:
            count, earlier, run = math.ceil(factor * run.kept), None, run.restarted(1)
        del summary


def continued(
    summary: Summary, stack: Stack, count: int, of: Functions, progress: bool | None
) -> Summary:
    """A new summary, of ``count`` more draws in each chain."""
    earlier = checkpoint_of(summary, stack)
    if not earlier.sums:
        raise ValueError(
            f"The summary of a stack can be extended only if it is whole, and has at most "
            f"{MOST_CONTINUED:,} unknowns in all. Summarize the rows that need it."
        )
    if (names := set(summary.of) - set(stack.target.unknowns)) != set(of):
        raise ValueError(f"Pass of= with the functions that this summary has: {sorted(names)}.")
    earlier = copy.deepcopy(earlier)
    exact = None if summary.mcse.any() else _exact_fields(earlier.run, stack, summary.level)
    longer = _summarize(earlier.run, stack, count, summary.level, of, progress, earlier, exact)
    return _reported(*longer, stack)


def checkpoint_of(summary: Summary, stack: Stack) -> Checkpoint:
    """The checkpoint of a summary, which must be of this stack."""
    if summary._checkpoint is None:
        raise TypeError("Pass the whole result of summarize(), not an entry of its `of`.")
    summary._checkpoint.origin.require(stack)
    return summary._checkpoint


def _exact_fields(run: Run, stack: Stack, level: float) -> Draws | None:
    if run.route.summary is None:
        return None
    parts = []
    for block in in_turn(stack.blocks):
        if (part := run.route.summary(block.target, block.y, level)) is None:
            return None
        parts.append(part)
    found = stack.merged(parts)
    return found | {
        "mcse": 0 * found["sd"],
        "ess": np.inf + found["sd"],
        "rhat": 1 + 0 * found["sd"],
    }


def _reported(
    summary: Summary, diagnosis: Diagnosis | None, stack: Stack, has_stalled: bool = False
) -> Summary:
    assert summary._checkpoint
    if diagnosis and not summary._checkpoint.run.is_interrupted:
        diagnosis.warn(has_stalled)
    warn_of_misfit(summary._checkpoint.misfit, stack.measurements.shape)
    return summary


def _summarize(
    run: Run,
    stack: Stack,
    count: int,
    level: float,
    of: Functions,
    progress: bool | None,
    earlier: Checkpoint | None,
    exact: Draws | None = None,
) -> tuple[Summary, Diagnosis | None]:
    """One stretch of a run, which adds in place to the ``earlier`` sums. ``exact`` describes x."""
    target, total, space = stack.target, run.kept + count, stack.target.space
    entries = 8 * len(stack) + _WORKING_ENTRIES * run.chains // 4
    require_memory("The summary", (entries, target.dim), "Split the stack, or use fewer chains.")
    if taken := set(of) & {"lp", "misfit", *target.unknowns}:
        raise ValueError(f"The name {taken.pop()!r} is taken. Give that function another.")
    may_continue = len(stack) == 1 or len(stack) * target.dim <= MOST_CONTINUED
    kept, origins, divergences = [], list[Draws](), earlier.divergences if earlier else 0

    def describe(block: Block, pieces: Iterator[Draws]) -> dict[str, Draws]:
        nonlocal divergences
        sums = earlier.sums[len(origins)] if earlier else {}
        for running in sums.values():
            running.moments.replan(total)
        for draws in pieces:
            signals = space.unflatten(draws["x"])
            values = {name: draws[name] for name in (*target.unknowns, "lp")}
            if exact:
                del values["x"]
            values |= {name: _of_each(name, f, signals) for name, f in of.items()}
            for name, array in values.items():
                sums.setdefault(name, RunningSummary(total)).update(array)
            divergences += int(np.sum(draws.get("diverging", 0)))
        kept.extend([sums] * may_continue)
        origins.append({name: values[0, -1, 0].copy() for name, values in draws.items()})
        found = {name: own.fields(level, run.is_markov, name == "x") for name, own in sums.items()}
        found |= {"x": {name: a[block.rows] for name, a in exact.items()}} if exact else {}
        found["x"] |= {end: target.box.clip(found["x"][end]) for end in ("lower", "upper")}
        return found | {"misfit": measure(block, some_draws(draws), stack.measurements.shape)}

    run, parts = advance(run, stack, count, describe, progress, may_stop=True)
    whole = {name: stack.merged([part[name] for part in parts]) for name in parts[0]}
    y, last = stack.measurements.values, origins[0]
    origin = Origin(y, last["x"], float(last["lp"]), digest(target.box), last.get("unconstrained"))
    kept = kept if len(parts) == len(stack.joined(run.joins)) else []
    checkpoint = Checkpoint(run, kept, divergences, origin, whole.pop("misfit"))
    judged = {n: (a["rhat"], a["ess"]) for n, a in whole.items() if n in (*target.watched, *of)}
    diagnosis, summaries = Diagnosis(judged, divergences, run.chains, run.kept), {}
    for name, arrays in whole.items():
        shortfalls = diagnosis.shortfalls.get(name, np.zeros(arrays["mean"].shape))
        arrays["unmixed"] = (shortfalls > 1) & run.is_markov
        arrays = _as_signals(arrays, space) if name == "x" else arrays
        own: dict[str, Any] = {key: stack.measurements.unstack(a) for key, a in arrays.items()}
        own["axes"] = (stack.labels.stack,) * stack.measurements.is_stack
        own["axes"] += stack.labels.signal * (name == "x")
        summaries[name] = Summary(level=level, sampler=run.sampler, draws=run.kept, **own)
    signal, _ = summaries.pop("x"), summaries.pop("lp")
    scale, noise = (summaries[n].mean if n in target.unknowns else None for n in ("scale", "noise"))
    summary = replace(signal, scale=scale, noise=noise, of=summaries, _checkpoint=checkpoint)
    return summary, diagnosis if run.is_markov else None


def _as_signals(fields: Draws, space: SignalSpace) -> Draws:
    """The flat fields of x in the signal's shape, with the two parts of a complex entry joined."""
    joins: dict[str, np.ufunc] = {"sd": np.hypot, "mcse": np.hypot, "ess": np.minimum}
    joins |= {"rhat": np.maximum, "unmixed": np.logical_or}
    return {
        name: joins[name].reduce(space.parts(flat)) if name in joins else space.unflatten(flat)
        for name, flat in fields.items()
    }


def _of_each(name: str, function: Callable[[np.ndarray], Any], signals: np.ndarray) -> np.ndarray:
    """A user's function of each signal, for signals led by (chains, count, rows)."""
    values = [function(x.copy()) for x in signals.reshape(-1, *signals.shape[3:])]
    array = real_array(f"The function {name!r} of a draw", values)
    return array.reshape(signals.shape[:3] + array.shape[1:])
