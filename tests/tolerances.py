"""Statistical assertions whose false-alarm rate is known."""

import numpy as np
from scipy import stats

FALSE_ALARM = 1e-4


def z_limit(comparisons=1):
    """The two-sided normal limit that keeps the false-alarm rate over all comparisons."""
    return stats.norm.isf(FALSE_ALARM / (2 * comparisons))


def assert_within_errors(value, expected, stderr):
    scores = np.abs((np.asarray(value) - expected) / stderr)
    assert scores.max() < z_limit(scores.size), f"{scores.max():.1f} standard errors apart"


def assert_mean(independent_draws, expected):
    """The mean over the first axis is ``expected``."""
    draws = np.asarray(independent_draws, float)
    stderr = draws.std(axis=0, ddof=1) / np.sqrt(len(draws))
    assert_within_errors(draws.mean(axis=0), expected, stderr)


def assert_follows(independent_draws, cdf):
    assert stats.kstest(np.asarray(independent_draws), cdf).pvalue > FALSE_ALARM
