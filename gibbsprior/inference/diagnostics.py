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


_SPARE = 1000
"""One in so many entries of a signal may fall short. They are marked, and do not prolong a run."""
LARGE_SIGNAL, _LENIENCE, _SLOW = 2**11, 4, 100
"""From this size, the scale and one entry in ``_SLOW`` may fall short by this factor."""


@dataclass(frozen=True)
class Diagnosis:
    """The R-hats and effective sample sizes of all that is watched, by name. NaN is frozen."""

    figures: dict[str, tuple[np.ndarray, np.ndarray]]
    divergences: int
    chains: int
    draws: int

    @property
    def rhat(self) -> float:
        return float(np.max([rhats.max() for rhats, _ in self.figures.values()]))

    @property
    def ess(self) -> float:
        return float(np.min([sizes.min() for _, sizes in self.figures.values()]))

    @property
    def count(self) -> int:
        return sum(sizes.size for _, sizes in self.figures.values())

    @property
    def rhat_limit(self) -> float:
        return 1 + (RHAT_LIMIT - 1) * self._allowance(2 * self.chains - 1)

    @property
    def ess_limit(self) -> float:
        return ESS_PER_CHAIN * self.chains / self._allowance(BATCHES * self.chains - 1)

    @cached_property
    @np.errstate(divide="ignore")
    def shortfalls(self) -> dict[str, np.ndarray]:
        """For each value, how many times as long a run would pass. At most 1 passes."""
        found = {}
        for name, (rhats, sizes) in self.figures.items():
            apart = (rhats**2 - 1) / (self.rhat_limit**2 - 1)
            found[name] = np.nan_to_num(np.maximum(apart, self.ess_limit / sizes), nan=np.inf)
        return found

    @cached_property
    def shortfall(self) -> float:
        """How many times as long the run as a whole should be."""
        x = np.sort(self.shortfalls["x"], axis=-1)
        lenience = _LENIENCE if x.shape[-1] >= LARGE_SIGNAL else 1
        worst = {name: own.max() for name, own in self.shortfalls.items()}
        worst |= {name: worst[name] / lenience for name in {"scale", "lp"} & set(worst)}
        slow, slowest = (x[..., -1 - x.shape[-1] // share].max() for share in (_SLOW, _SPARE))
        return float(max((worst | {"x": max(slow, slowest / lenience)}).values()))

    def beyond(self, shortfall: float) -> int:
        """How many values fall short by more than this."""
        return sum(int(np.sum(own > shortfall)) for own in self.shortfalls.values())

    @property
    def is_severe(self) -> bool:
        """Whether over 1% of the values are far from passing, or of the transitions diverged."""
        diverged = self.divergences / (self.chains * self.draws)
        return max(self.beyond(_SEVERE) / self.count, diverged) > 0.01

    def warn(self, has_stalled: bool = False) -> None:
        """One warning, if any is due. ``has_stalled`` means that a longer run did no better."""
        faults, remedies = [], []
        failing = self.beyond(1) if self.shortfall > 1 or self.beyond(_SEVERE) else 0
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
            faults.append(f"{failing:,} of {self.count:,} values have not mixed ({found})")
            more = 100 * math.ceil(self.draws * (1.5 * np.clip(self.shortfall, 2, 100) - 1) / 100)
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
        return float(chdtri(freedom, _CHANCE / self.count) / chdtri(freedom, _CHANCE))


def diagnose(quantities: dict[str, np.ndarray], divergences: int) -> Diagnosis:
    """The diagnosis of arrays led by (chain, draw). The signal "x" must move.

    ArviZ takes milliseconds for each coordinate, so it sees only those that batch means rank worst.
    """
    (chains, draws), figures = quantities["x"].shape[:2], {}
    for name, values in quantities.items():
        columns, moments = values.reshape(chains, draws, -1), RunningMoments(draws)
        if draws < _FEWEST_DRAWS:
            figures[name] = np.ones(values.shape[2:]), np.ones(values.shape[2:])
            continue
        moments.update(columns)
        rhats, sizes = mixing(moments, must_move=name == "x")
        moving = np.flatnonzero(moments.variance() > 0)
        for index in moving[np.argsort(sizes[moving])[:_SUSPECTS]]:
            column = columns[..., index]
            sizes[index] = min(arviz_compat.ess(column, kind) for kind in ("bulk", "tail"))
        for index in moving[np.argsort(-rhats[moving])[: _SUSPECTS * (chains > 1)]]:
            rhats[index] = arviz_compat.rhat(columns[..., index])
        figures[name] = rhats.reshape(values.shape[2:]), sizes.reshape(values.shape[2:])
    return Diagnosis(figures, divergences, chains, draws)


def mixing(moments: RunningMoments, must_move: bool) -> tuple[np.ndarray, np.ndarray]:
    """R-hat and the effective sample size. A constant is NaN if it ``must_move``, else passes."""
    is_constant = moments.variance() == 0
    rhat, ess = (np.nan, np.nan) if must_move else (1.0, np.inf)
    return (
        np.where(is_constant, rhat, moments.rhat()),
        np.where(is_constant, ess, moments.effective_size()),
    )
