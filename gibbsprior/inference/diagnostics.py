"""The check that every Markov run makes of itself."""

from itertools import chain
from typing import NamedTuple

import numpy as np

from gibbsprior.core.errors import SamplingWarning, warn
from gibbsprior.inference import arviz_compat
from gibbsprior.numerics.running import RunningMoments

_SUSPECTS = 2
_FEWEST_DRAWS = 8
RHAT_LIMIT = 1.01
ESS_PER_CHAIN = 100


class Diagnosis(NamedTuple):
    """The worst figures of a run. NaN stands for a chain that never moved."""

    rhat: float
    ess: float
    divergences: int

    def warn(self, chains: int, draws: int) -> None:
        """One warning that says what is wrong and what to change, if anything is."""
        faults, remedies = [], []
        if np.isnan(self.ess):
            faults.append("a chain never moved")
            remedies.append(
                "check that the gauge has a finite gradient and the noise its true size"
            )
        if self.divergences:
            faults.append(f"{self.divergences} transitions diverged")
            remedies.append("raise warmup=")
        if self.rhat > RHAT_LIMIT:
            faults.append(f"R-hat reaches {self.rhat:.3f} (it should be at most {RHAT_LIMIT})")
        if self.ess < ESS_PER_CHAIN * chains:
            faults.append(
                f"the effective sample size falls to {self.ess:.0f} of {chains * draws} draws"
            )
        if self.rhat > RHAT_LIMIT or self.ess < ESS_PER_CHAIN * chains:
            remedies.append("raise draws= or thin=")
        if faults:
            message = f"Do not rely on these draws yet: {'; '.join(faults)}. "
            message += f"To mend it, {', and '.join(remedies)}."
            warn(message, SamplingWarning)


def diagnose(quantities: list[np.ndarray], divergences: int) -> Diagnosis:
    """ArviZ's R-hat and bulk and tail ESS at their worst over arrays led by (chain, draw).

    ArviZ takes milliseconds for each coordinate, so it sees only those that batch means rank worst.
    """
    chains, draws = quantities[0].shape[:2]
    if draws < _FEWEST_DRAWS:
        return Diagnosis(np.nan, chains, divergences)
    columns = [values.reshape(chains, draws, -1) for values in quantities]
    if (np.ptp(columns[0][..., :8], axis=1) == 0).all(axis=1).any():
        return Diagnosis(np.nan, np.nan, divergences)
    slow, apart = (chain(*lists) for lists in zip(*map(_suspects, columns), strict=True))
    ess = min(arviz_compat.ess(values, kind) for values in slow for kind in ("bulk", "tail"))
    return Diagnosis(max(map(arviz_compat.rhat, apart)) if chains > 1 else np.nan, ess, divergences)


def _suspects(values: np.ndarray) -> list[list[np.ndarray]]:
    """The columns that seem to have the least ESS, and those that seem to have the most R-hat."""
    moments = RunningMoments(values.shape[1])
    moments.update(values)
    orders = np.argsort(moments.effective_size()), np.argsort(-moments.rhat())
    return [[values[..., index] for index in order[:_SUSPECTS]] for order in orders]
