"""How well a stream of posterior draws describes known signals, without keeping the draws."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from gibbsprior.inference.run import Run, advance
from gibbsprior.inference.stack import Block, Stack
from gibbsprior.inference.summary import RunningSummary
from gibbsprior.samplers.chains import Draws

CURVE_LEVELS = np.linspace(0, 1, 21)


@dataclass(frozen=True)
class Scores:
    """Arrays with one entry for each signal, each a mean over its coordinates unless it says so.

    Attributes:
        squared_error: Of the posterior mean.
        crps: The continuous ranked probability score, E|X − truth| − E|X − X′|/2.
        coverage: Of the central interval.
        width: Of that interval.
        curve: The coverage at each of ``CURVE_LEVELS``.
        rhat: The largest split R-hat.
        ess: The least effective sample size.
        unmixed: The share of coordinates whose R-hat is above 1.05.
        divergences: Their number.
    """

    squared_error: np.ndarray
    crps: np.ndarray
    coverage: np.ndarray
    width: np.ndarray
    curve: np.ndarray
    rhat: np.ndarray
    ess: np.ndarray
    unmixed: np.ndarray
    divergences: np.ndarray


def score(
    run: Run, stack: Stack, count: int, truths: np.ndarray, level: float, progress: bool | None
) -> Scores:
    """Score ``count`` draws in each chain against the flat ``truths``, row by row."""
    rng, total = np.random.default_rng([run.seed, 2**33]), run.chains * count

    def scored(block: Block, pieces: Iterator[Draws]) -> Draws:
        running, truth = RunningSummary(count), truths[block.rows]
        crps = below = divergences = np.zeros(1)
        for draws in pieces:
            x = draws["x"]
            running.update(x)
            below = below + (x < truth).sum(axis=(0, 1))
            # Different chains are independent, so their distance is unbiased for E|X − X′|.
            apart = abs(x[1:] - x[:-1]).sum(axis=(0, 1)) / (total - count)
            crps = crps + abs(x - truth).sum(axis=(0, 1)) / total - apart / 2
            divergences = divergences + draws.get("diverging", np.zeros((1, 1))).sum(axis=(0, 1))
        found = running.fields(level, run.is_markov, must_move=True)
        # The truth's randomised rank is exactly uniform under a calibrated posterior.
        outlying = abs(2 * (below + rng.random(truth.shape)) / (total + 1) - 1)
        return {
            "squared_error": ((found["mean"] - truth) ** 2).mean(axis=1),
            "crps": crps.mean(axis=1),
            "coverage": (outlying < level).mean(axis=1),
            "width": (found["upper"] - found["lower"]).mean(axis=1),
            "curve": np.stack([(outlying < p).mean(axis=1) for p in CURVE_LEVELS], axis=1),
            "rhat": found["rhat"].max(axis=1),
            "ess": found["ess"].min(axis=1),
            "unmixed": 1 - (found["rhat"] <= 1.05).mean(axis=1),
            "divergences": divergences + np.zeros(len(truth)),
        }

    parts = advance(run, stack, count, scored, progress)[1]
    return Scores(**stack.merged(parts))
