"""The ordinary priors that the comparisons share, and their printed table."""

import jax
import numpy as np
import numpyro.distributions as dist
from sklearn.mixture import GaussianMixture


@jax.enable_x64(True)
def gaussian_mixture(rows, components, floor=1e-6, tolerance=1e-2):
    """Fitted by EM, with ``floor`` added to each variance. One component gives a Gaussian."""
    model = GaussianMixture(components, reg_covar=floor, tol=tolerance, random_state=0).fit(rows)
    if components == 1:
        return dist.MultivariateNormal(model.means_[0], model.covariances_[0])
    parts = dist.MultivariateNormal(model.means_, model.covariances_)
    return dist.MixtureSameFamily(dist.Categorical(model.weights_), parts)


def validated_mixture(rows, components, floors):
    """The mixture whose floor gives the last fifth of the rows the highest likelihood."""
    training, held_out = np.split(rows, [len(rows) * 4 // 5])

    def score(floor):
        model = GaussianMixture(components, reg_covar=floor, tol=1e-2, random_state=0)
        return model.fit(training).score(held_out)

    return gaussian_mixture(rows, components, max(floors, key=score))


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
