"""Whether a Markov run has mixed, by a rule that allows for the number of its coordinates."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import chdtri

from gibbsprior.core.errors import SamplingWarning, warn
from gibbsprior.inference import arviz_compat
from gibbsprior.numerics.running import BATCHES, RunningMoments

RHAT_LIMIT = 1.01
ESS_PER_CHAIN = 100
_SUSPECTS = 2
_FEWEST_DRAWS = 8
_CHANCE = 0.05
_SEVERE = 8
"""The shortfall from which a value is wrong, rather than noisy."""


@dataclass(frozen=True)
class Diagnosis:
    """The R-hat and effective sample size of all that is watched, flat. NaN is a frozen value."""

    rhats: np.ndarray
    sizes: np.ndarray
    divergences: int
    chains: int
    draws: int

    @property
    def rhat(self) -> float:
        return float(self.rhats.max())

    @property
    def ess(self) -> float:
        return float(self.sizes.min())

    @property
    def rhat_limit(self) -> float:
        return 1 + (RHAT_LIMIT - 1) * self._allowance(2 * self.chains - 1)

    @property
    def ess_limit(self) -> float:
        return ESS_PER_CHAIN * self.chains / self._allowance(BATCHES * self.chains - 1)

    @cached_property
    def shortfalls(self) -> np.ndarray:
        """For each value, how many times as long a run would pass. At most 1 passes."""
        with np.errstate(divide="ignore"):
            apart = (self.rhats**2 - 1) / (self.rhat_limit**2 - 1)
            return np.nan_to_num(np.maximum(apart, self.ess_limit / self.sizes), nan=np.inf)

    @property
    def shortfall(self) -> float:
        return float(self.shortfalls.max())

    @property
    def is_severe(self) -> bool:
        """Whether over 1% of the values are far from passing, or of the transitions diverged."""
        diverged = self.divergences / (self.chains * self.draws)
        return max(np.mean(self.shortfalls > _SEVERE), diverged) > 0.01

    def warn(self, has_stalled: bool = False) -> None:
        """One warning, if any is due. ``has_stalled`` means that a longer run did no better."""
        faults, remedies, failing = [], [], int(np.sum(self.shortfalls > 1))
        if np.isnan(self.ess):
            faults.append("some values never moved")
            remedies.append("check that the gauge has a finite gradient, and the noise's size")
        elif failing:
            figures = {
                f"R-hat reaches {self.rhat:.3f}, above {self.rhat_limit:.3f}": self.rhat
                > self.rhat_limit,
                f"the effective sample size falls to {self.ess:.0f}, below {self.ess_limit:.0f}": (
                    self.ess < self.ess_limit
                ),
            }
            found = " and ".join(figure for figure, fails in figures.items() if fails)
            faults.append(f"{failing:,} of {len(self.rhats):,} values have not mixed ({found})")
            more = 100 * math.ceil(self.draws * (1.5 * min(self.shortfall, 100) - 1) / 100)
            remedies.append(
                "see post.check(), or take a convex prior: a longer run did no better, so the "
                "chains are probably held in different modes"
                if has_stalled
                else f"call post.extend(result, {more})"
            )
        if self.divergences:
            faults.append(f"{self.divergences} transitions diverged")
            remedies.append("raise warmup=")
        if faults:
            grade = "Do not rely on these draws" if self.is_severe else "Most figures are usable"
            marks = " The result marks them as `unmixed`." * (failing > 0)
            message = f"{grade}: {'; '.join(faults)}.{marks} To mend it, {', and '.join(remedies)}."
            warn(message, SamplingWarning)

    def _allowance(self, freedom: int) -> float:
        """Both figures rest on a χ² variance, whose largest of many exceeds one alone by this."""
        return float(chdtri(freedom, _CHANCE / len(self.rhats)) / chdtri(freedom, _CHANCE))


def diagnose(quantities: list[np.ndarray], divergences: int) -> Diagnosis:
    """The diagnosis of arrays led by (chain, draw). The first is the signal, which must move.

    ArviZ takes milliseconds for each coordinate, so it sees only those that batch means rank worst.
    """
    (chains, draws), figures = quantities[0].shape[:2], []
    for values in quantities:
        columns, moments = values.reshape(chains, draws, -1), RunningMoments(draws)
        if draws < _FEWEST_DRAWS:
            figures.append(np.ones((2, columns.shape[2])))
            continue
        moments.update(columns)
        rhats, sizes = mixing(moments, must_move=not figures)
        moving = np.flatnonzero(moments.variance() > 0)
        for index in moving[np.argsort(sizes[moving])[:_SUSPECTS]]:
            column = columns[..., index]
            sizes[index] = min(arviz_compat.ess(column, kind) for kind in ("bulk", "tail"))
        for index in moving[np.argsort(-rhats[moving])[: _SUSPECTS * (chains > 1)]]:
            rhats[index] = arviz_compat.rhat(columns[..., index])
        figures.append(np.stack([rhats, sizes]))
    rhats, sizes = np.hstack(figures)
    return Diagnosis(rhats, sizes, divergences, chains, draws)


def mixing(moments: RunningMoments, must_move: bool) -> tuple[np.ndarray, np.ndarray]:
    """R-hat and the effective sample size. A constant is NaN if it ``must_move``, else passes."""
    is_constant = moments.variance() == 0
    rhat, ess = (np.nan, np.nan) if must_move else (1.0, np.inf)
    return (
        np.where(is_constant, rhat, moments.rhat()),
        np.where(is_constant, ess, moments.effective_size()),
    )
