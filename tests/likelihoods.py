"""Likelihoods written out plainly from the manual. Each sums over a last axis, skipping NaN."""

import numpy as np
from scipy import special, stats


def robust(y, mean, sd, share=0.001):
    rungs = np.arange(1, 16)
    weights, sizes = np.r_[1 - share, share / 2**rungs / (1 - 2**-15)], np.r_[1, 2 * 4.0**rungs]
    squares = ((y - mean) / sd) ** 2
    terms = (w / s * np.exp(-squares / (2 * s**2)) for w, s in zip(weights, sizes, strict=True))
    return np.nansum(np.log(sum(terms) / (np.sqrt(2 * np.pi) * sd)), axis=-1)


def camera(y, rate, gain, offset, read_noise, most=30):
    n = np.arange(most).reshape(-1, *[1] * np.ndim(rate))
    counts = special.xlogy(n, rate.clip(0)) - rate.clip(0) - special.gammaln(n + 1)
    logs = counts + stats.norm.logpdf(y, gain * n + offset, read_noise)
    return np.nansum(special.logsumexp(logs, axis=0), axis=-1)
