"""Posterior summaries from a run whose draws are not kept."""

from __future__ import annotations

from dataclasses import dataclass
from itertools import groupby
from typing import TYPE_CHECKING

import numpy as np

from gibbsprior.core.checks import require_memory
from gibbsprior.inference.diagnostics import Diagnosis
from gibbsprior.inference.runs import Plan, stream
from gibbsprior.numerics.running import RunningMoments, RunningQuantiles
from gibbsprior.samplers.chains import Draws

if TYPE_CHECKING:
    from gibbsprior.inference.posterior import Posterior

_PILOT_DRAWS = 32
_WORKING_ENTRIES = 200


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

    def __repr__(self) -> str:
        return (
            f"Summary(shape={self.mean.shape}, sampler={self.sampler!r}, median sd "
            f"{np.median(self.sd):.3g}, least ESS {self.ess.min():.0f}, worst R-hat "
            f"{self.rhat.max():.3f})"
        )


def summarize(posterior: Posterior, plan: Plan, level: float, progress: bool | None) -> Summary:
    """Run the plan, keeping running moments and histograms of one block at a time."""
    stack, dim = len(posterior.measurements.values), posterior.prior.body.dim
    entries = 8 * stack + _WORKING_ENTRIES * plan.chains // 4
    require_memory("The summary", (entries, dim), "Split the stack, or use fewer chains.")
    fields: Draws = {}
    divergences, rhats, sizes = 0, [], []
    for _, pieces in groupby(stream(posterior.blocks(), plan, progress), lambda p: p[0].rows[0]):
        signal = RunningSignal(plan)
        others: dict[str, RunningMoments] = {}
        for block, _, draws in pieces:  # noqa: B007 (the block is used after the loop)
            signal.update(draws["x"])
            divergences += int(np.sum(draws.get("diverging", 0)))
            for name in {"lp", "scale", "noise"} & set(draws):
                others.setdefault(name, RunningMoments(plan.draws)).update(draws[name])
        for moments in (signal.moments, *others.values()):
            rhats.append(moments.rhat().max())
            sizes.append(moments.effective_size().min())
        extras = {name: moments.mean() for name, moments in others.items() if name != "lp"}
        found = signal.result(level)
        for name in ("lower", "upper"):
            found[name] = block.problem.box.clip(found[name])
        for name, values in (found | extras).items():
            shape = posterior.prior.event_shape if name in found else ()
            fields.setdefault(name, np.empty((stack, *shape)))[block.rows] = values.reshape(
                -1, *shape
            )
    if plan.sampler.warmup:
        worst = Diagnosis(np.max(rhats), np.min(sizes), divergences)
        worst.warn(plan.chains, plan.draws)
    arrays = {name: posterior.measurements.unstack(values) for name, values in fields.items()}
    return Summary(level=level, sampler=plan.sampler.name, **arrays)


class RunningSignal:
    def __init__(self, plan: Plan) -> None:
        self.moments, self.plan = RunningMoments(plan.draws), plan
        self.pilot: list[np.ndarray] = []
        self.quantiles: RunningQuantiles | None = None

    def update(self, x: np.ndarray) -> None:
        self.moments.update(x)
        self.pilot.append(x)
        if self.quantiles is None and self.moments.seen >= min(_PILOT_DRAWS, self.plan.draws):
            first = np.hstack(self.pilot)
            self.quantiles = RunningQuantiles(first.mean(axis=(0, 1)), first.std(axis=(0, 1)))
        while self.quantiles is not None and self.pilot:
            self.quantiles.update(self.pilot.pop())

    def result(self, level: float) -> Draws:
        assert self.quantiles is not None
        sd, total = np.sqrt(self.moments.variance()), self.plan.chains * self.plan.draws
        ess = (
            self.moments.effective_size() if self.plan.sampler.warmup else np.full(sd.shape, total)
        )
        return {
            "mean": self.moments.mean(),
            "sd": sd,
            "lower": self.quantiles.quantile((1 - level) / 2),
            "upper": self.quantiles.quantile((1 + level) / 2),
            "mcse": sd / np.sqrt(ess),
            "ess": ess,
            "rhat": self.moments.rhat(),
        }
