"""Posterior summaries from a run whose draws are not kept."""

import copy
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from gibbsprior.core.checks import require_memory
from gibbsprior.inference.diagnostics import Diagnosis
from gibbsprior.inference.origin import Origin, digest
from gibbsprior.inference.run import Run, advance
from gibbsprior.inference.stack import Block, Stack
from gibbsprior.numerics.running import RunningMoments, RunningQuantiles
from gibbsprior.samplers.chains import Draws

_PILOT_DRAWS = 32
_WORKING_ENTRIES = 200
MOST_CONTINUED = 2**17
"""The unknowns of a stack up to which a summary holds on to its running sums."""


class RunningSums:
    """Moments and histograms of one block's draws, for a run of ``draws`` in each chain."""

    def __init__(self, draws: int) -> None:
        self.moments, self.divergences = {"x": RunningMoments(draws)}, 0
        self.pilot: list[np.ndarray] = []
        self.quantiles: RunningQuantiles | None = None

    def replanned(self, draws: int) -> "RunningSums":
        """A copy, for a longer run."""
        sums = copy.deepcopy(self)
        for moments in sums.moments.values():
            moments.replan(draws)
        return sums

    def update(self, draws: Draws) -> None:
        """Take in the next piece."""
        signal = self.moments["x"]
        for name in {"x", "lp", "scale", "noise"} & set(draws):
            self.moments.setdefault(name, RunningMoments(signal.planned)).update(draws[name])
        self.divergences += int(np.sum(draws.get("diverging", 0)))
        self.pilot.append(draws["x"])
        if self.quantiles is None and signal.seen >= min(_PILOT_DRAWS, signal.planned):
            first = np.hstack(self.pilot)
            self.quantiles = RunningQuantiles(first.mean(axis=(0, 1)), first.std(axis=(0, 1)))
        while self.quantiles is not None and self.pilot:
            self.quantiles.update(self.pilot.pop())

    def signal(self, level: float, is_markov: bool) -> Draws:
        """The fields of a ``Summary`` that describe x, flat."""
        assert self.quantiles is not None
        moments = self.moments["x"]
        sd, total = np.sqrt(moments.variance()), moments.sums.shape[2] * moments.seen
        ess = moments.effective_size() if is_markov else np.full(sd.shape, float(total))
        return {
            "mean": moments.mean(),
            "sd": sd,
            "lower": self.quantiles.quantile((1 - level) / 2),
            "upper": self.quantiles.quantile((1 + level) / 2),
            "mcse": sd / np.sqrt(ess),
            "ess": ess,
            "rhat": moments.rhat(),
        }

    def latents(self) -> Draws:
        """The means of the other unknowns."""
        return {name: m.mean() for name, m in self.moments.items() if name not in ("x", "lp")}

    def diagnosis(self) -> Diagnosis:
        """The worst figures of all that is watched."""
        rhat = np.max([moments.rhat().max() for moments in self.moments.values()])
        ess = np.min([moments.effective_size().min() for moments in self.moments.values()])
        return Diagnosis(rhat, ess, self.divergences)


class Checkpoint(NamedTuple):
    """What continues a summary."""

    run: Run
    sums: list[RunningSums]
    origin: Origin


@dataclass(frozen=True)
class Summary:
    """Arrays shaped like the signal, or like the stack of signals.

    Attributes:
        mean: The posterior mean.
        sd: The posterior standard deviation.
        lower: The lower end of the equal-tailed credible interval.
        upper: Its upper end.
        mcse: The Monte Carlo standard error of the mean.
        ess: The effective sample size of the mean, from ten batches in each chain.
        rhat: Split R-hat.
        level: The interval's probability.
        sampler: The sampler's name.
        scale: The posterior mean of a random scale, else None.
        noise: The posterior mean of an unknown noise level, else None.
    """

    mean: np.ndarray
    sd: np.ndarray
    lower: np.ndarray
    upper: np.ndarray
    mcse: np.ndarray
    ess: np.ndarray
    rhat: np.ndarray
    level: float
    sampler: str
    scale: np.ndarray | None = None
    noise: np.ndarray | None = None
    _checkpoint: Checkpoint | None = field(default=None, compare=False)

    def __repr__(self) -> str:
        return (
            f"Summary(shape={self.mean.shape}, sampler={self.sampler!r}, median sd "
            f"{np.median(self.sd):.3g}, least ESS {self.ess.min():.0f}, worst R-hat "
            f"{self.rhat.max():.3f})"
        )


def summarize(
    run: Run,
    stack: Stack,
    count: int,
    level: float,
    progress: bool | None,
    earlier: list[RunningSums] | None = None,
) -> Summary:
    """The summary after ``count`` more draws, which add to the ``earlier`` sums of each block."""
    target, total = stack.target, run.kept + count
    entries = 8 * len(stack) + _WORKING_ENTRIES * run.chains // 4
    require_memory("The summary", (entries, target.dim), "Split the stack, or use fewer chains.")
    may_continue = len(stack) == 1 or len(stack) * target.dim <= MOST_CONTINUED
    waiting, kept, diagnoses, origins = iter(earlier or []), [], [], []

    def describe(block: Block, pieces: Iterator[Draws]) -> Draws:
        sums = next(waiting).replanned(total) if earlier else RunningSums(total)
        for draws in pieces:
            sums.update(draws)
        kept.extend([sums] * may_continue)
        diagnoses.append(sums.diagnosis())
        origins.append((draws["x"][0, -1, 0].copy(), draws["lp"][0, -1, 0]))
        found = sums.signal(level, run.is_markov)
        found |= {side: target.box.clip(found[side]) for side in ("lower", "upper")}
        return {name: target.space.unflatten(a) for name, a in found.items()} | sums.latents()

    run, parts = advance(run, stack, count, describe, progress)
    if run.is_markov:
        rhats, sizes, divergences = zip(*diagnoses, strict=True)
        Diagnosis(np.max(rhats), np.min(sizes), sum(divergences)).warn(run.chains, total)
    arrays = {
        name: stack.measurements.unstack(stack.in_order([part[name] for part in parts]))
        for name in parts[0]
    }
    origin = Origin(stack.measurements.values, *origins[0], digest(target.box))
    checkpoint = Checkpoint(run, kept, origin) if may_continue else None
    return Summary(level=level, sampler=run.sampler, _checkpoint=checkpoint, **arrays)


def continued(summary: Summary, stack: Stack, count: int, progress: bool | None) -> Summary:
    """A new summary, of ``count`` more draws in each chain."""
    if summary._checkpoint is None:
        raise ValueError(
            f"The summary of a stack can be extended only up to {MOST_CONTINUED:,} unknowns in "
            "all. Split the stack."
        )
    run, sums, origin = summary._checkpoint
    origin.require(stack)
    return summarize(run, stack, count, summary.level, progress, sums)
