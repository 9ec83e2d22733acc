"""Summaries of heavy tails and of the user's own functions, and what they leave in memory."""

import gc
import tracemalloc

import numpy as np
import pytest
from tolerances import assert_within_errors

import gibbsprior as gp


@pytest.mark.parametrize("a", [0.3, 1.0])
def test_intervals_are_the_quantiles_of_the_draws_under_heavy_tails(a):
    prior = gp.GibbsPrior(gp.LpBall(12, 2), scale=gp.RandomScale(a, 1))
    posterior = gp.Posterior(prior, 1.0, np.full(12, np.nan), 0.1)
    summary, x = posterior.summarize(), posterior.draws()
    for end, level in [(summary.lower, 0.05), (summary.upper, 0.95)]:
        # The histogram's error is well inside the Monte Carlo error, of 0.0034.
        np.testing.assert_allclose((x < end).mean(axis=(0, 1)), level, atol=0.003)


def test_functions_of_the_signal_have_their_exact_moments(rng):
    prior, weights = gp.GibbsPrior(gp.LpBall(6, 2), shape=(2, 3)), rng.normal(size=(2, 3))
    posterior = gp.Posterior(prior, rng.normal(size=(4, 6)), rng.normal(size=(3, 4)), 1.0)
    of = {
        "area": lambda x: (weights * x).sum(),
        "row": lambda x: x[0],
        "is high": lambda x: x[0, 0] > 0,
    }
    summary = posterior.summarize(of=of)
    area = summary.of["area"]
    assert_within_errors(area.mean, (weights * posterior.mean()).sum(axis=(1, 2)), area.mcse)
    sd = np.sqrt(weights.ravel() @ posterior.covariance() @ weights.ravel())
    assert_within_errors(area.sd, sd, sd / np.sqrt(4000))
    np.testing.assert_allclose(summary.of["row"].upper, summary.upper[:, 0])
    np.testing.assert_allclose(
        summary.of["is high"].mean, (posterior.draws()[..., 0, 0] > 0).mean((0, 1))
    )
    assert posterior.extend(summary, 10, of=of).of["area"].draws == 1010
    with pytest.raises(ValueError, match="Pass of="):
        posterior.extend(summary, 10)


def test_a_stack_with_many_different_gaps_keeps_no_factorisation(rng):
    y = np.where(rng.random((20, 150)) < 0.1, np.nan, rng.normal(size=(20, 150)))
    posterior = gp.Posterior(gp.GibbsPrior(gp.Ellipsoid(np.eye(150) + 0.01)), 1, y, 0.1)
    posterior.with_measurements(y[0]).mean()
    tracemalloc.start()
    posterior.mean(), posterior.map(), gc.collect()
    held = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert held < 2 * 8 * 150**2


@pytest.mark.arviz
def test_a_run_with_a_large_seed_is_saved_and_continued(tmp_path):
    from gibbsprior.inference.arviz_compat import arviz

    posterior = gp.Posterior(gp.GibbsPrior(gp.LpBall(2, 2)), 1.0, [1.0, 2.0], 1.0)
    result = posterior.sample(10, seed=2**127 + 1)
    result.to_netcdf(tmp_path / "draws.nc")
    loaded = arviz().from_netcdf(tmp_path / "draws.nc")
    np.testing.assert_array_equal(
        *(posterior.extend(r, 5).posterior["x"] for r in (result, loaded))
    )


@pytest.mark.parametrize("scale", [None, gp.RandomScale(2.5, 1)])
def test_the_default_summary_under_an_ellipsoid_is_exact(scale, rng):
    prior = gp.GibbsPrior(gp.Ellipsoid(np.eye(5) + rng.random((5, 5))), np.arange(5), scale=scale)
    y = rng.normal(size=(3, 2)) * [[1], [10], [100]]
    y[1, 0] = np.nan
    posterior = gp.Posterior(prior, rng.normal(size=(2, 5)), y, 0.3)
    summary, x = posterior.extend(posterior.summarize(level=0.8), 10), posterior.draws(20_000)
    assert not summary.mcse.any()
    variances = np.diagonal(posterior.covariance(), 0, 1, 2)
    np.testing.assert_allclose([summary.mean, summary.sd**2], [posterior.mean(), variances], 1e-4)
    for end, level in [(summary.lower, 0.1), (summary.upper, 0.9)]:
        assert_within_errors((x < end).mean(axis=(0, 1)), level, np.sqrt(0.09 / 80_000))
