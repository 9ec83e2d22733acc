"""The ordinary priors that the comparisons share, and their printed table."""

from itertools import product

import numpy as np
from sklearn.mixture import GaussianMixture


def gaussian_mixture(rows, components, floor=1e-6):
    """Fitted by EM, with ``floor`` added to each variance. One component gives a Gaussian."""
    return GaussianMixture(components, reg_covar=floor, tol=1e-2, random_state=0).fit(rows)


def validated_mixture(rows, sizes, floors):
    """The mixture whose size and floor give the last fifth of the rows the highest likelihood."""
    training, held_out = np.split(rows, [len(rows) * 4 // 5])

    def score(choice):
        return gaussian_mixture(training, *choice).score(held_out)

    return gaussian_mixture(rows, *max(product(sizes, floors), key=score))


def print_table(title, table, psnr=False):
    """A table of ``compare`` in Markdown. Each ± is the paired error against the first row."""
    error = "PSNR (dB)" if psnr else "RMSE"
    print(f"\n{title}\n\n| Prior | CRPS | {error} | 90% coverage | Log likelihood |")
    print("|---|---|---|---|---|")
    for name, row in table.iterrows():
        value, stderr, digits = row.rmse, row.rmse_diff_se, 3
        if psnr:
            value, stderr, digits = -20 * np.log10(value), 20 / np.log(10) * stderr / value, 2
        crps, error = (
            _paired(row.crps, row.crps_diff_se, 5 if row.crps < 0.03 else 4),
            _paired(value, stderr, digits),
        )
        likelihood = "–" if np.isnan(row.log_likelihood) else f"{row.log_likelihood:.1f}"
        print(f"| {name} | {crps} | {error} | {row.coverage:.1%} | {likelihood} |", flush=True)


def _paired(value, stderr, digits):
    return f"{value:.{digits}f}" + (f" ± {stderr:.{digits}f}" if stderr else "")
