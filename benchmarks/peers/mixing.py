"""The measure of mixing that every sampler is scored by."""

import numpy as np
from numpyro.diagnostics import effective_sample_size


def least_ess(draws):
    """The lesser of Geyer's estimates for each column and for its centred square.

    ``draws`` is (chains, count, columns). Antithetic chains are capped as ArviZ caps them.
    """
    total, sizes = draws.shape[0] * draws.shape[1], []
    for part in np.array_split(draws, max(draws.size // 2**21, 1), axis=2):
        gaps = part - part.mean(axis=(0, 1), dtype=float)
        times = [total / effective_sample_size(values) for values in (gaps, gaps**2)]
        sizes.append(total / np.maximum(np.maximum(*times), 1 / np.log10(total)))
    return np.concatenate(sizes)
