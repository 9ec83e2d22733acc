"""What a run gives: the container, its diagnostics, continuation, summaries and memory."""

import tracemalloc
import warnings

import jax
import numpy as np
import pytest
import xarray
from numpyro.infer import MCMC
from posterior_checks import assert_chain_mean, assert_chains_agree
from tolerances import assert_within_errors

import gibbsprior as gp
from gibbsprior.inference import arviz_compat
from gibbsprior.inference.diagnostics import diagnose
from gibbsprior.inference.run import _resume, begin

A = np.random.default_rng(1).normal(size=(4, 6))
Y = np.array([3.0, -1, 2, 0])
BODIES = {
    "exact": gp.LpBall(6, 2),
    "independence": gp.SoftUnion([gp.LpBall(6, 2), gp.Ellipsoid(np.diag([2, 2, 1, 1, 0.5, 0.5]))]),
    "gibbs": gp.LpBall(6, 1),
    "nuts": gp.LpBall(6, 3),
}
quiet = pytest.mark.filterwarnings("ignore::gibbsprior.SamplingWarning")


def posterior_for(sampler, y=Y):
    return gp.Posterior(gp.GibbsPrior(BODIES[sampler], shape=(2, 3)), A, y, 2.0)


@pytest.mark.arviz
@pytest.mark.parametrize("sampler", ["exact", "gibbs", "nuts"])
def test_arviz_works_on_the_result_and_on_its_file(sampler, tmp_path):
    az, posterior = arviz_compat.arviz(), posterior_for(sampler)
    with warnings.catch_warnings():
        warnings.simplefilter("error", gp.SamplingWarning)
        result = posterior.sample(log_likelihood=True, predictive=True)
    result.to_netcdf(tmp_path / "draws.nc")
    loaded = az.from_netcdf(tmp_path / "draws.nc")
    x = loaded.posterior["x"].values
    np.testing.assert_array_equal(x, result.posterior["x"].values)
    assert x.shape == (4, 1000, 2, 3)
    assert loaded.posterior.attrs["sampler"] == sampler
    np.testing.assert_array_equal(loaded.observed_data["y"], Y)
    assert (az.summary(loaded)["ess_bulk"].astype(float) > 400).all()
    total = loaded.log_likelihood["y"].values.sum(axis=-1)
    np.testing.assert_allclose(total, posterior.log_likelihood(x))
    assert np.ptp(loaded.sample_stats["lp"].values - total - posterior.prior.log_density(x)) < 1e-9
    residuals = loaded.posterior_predictive["y"].values - x.reshape(4, -1, 6) @ A.T
    assert_chain_mean(residuals**2, [4.0] * 4)
    if sampler == "exact":
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            assert "elpd_loo" in str(az.loo(loaded))
            assert az.plot_trace(loaded) is not None
    longer = posterior.extend(loaded, 10)
    assert longer.log_likelihood["y"].shape == (4, 1010, 4)


@pytest.mark.arviz
def test_diagnostics_and_smoothing_mean_the_same_on_both_lines(rng):
    az, draws = arviz_compat.arviz(), rng.normal(size=(4, 500)).cumsum(axis=1) % 7
    data = arviz_compat.container({"posterior": xarray.Dataset({"x": (("chain", "draw"), draws)})})
    assert arviz_compat.ess(draws) == pytest.approx(float(az.ess(data)["x"]))
    assert arviz_compat.rhat(draws) == pytest.approx(float(az.rhat(data)["x"]))
    # Weights u^(−k) have a Pareto tail of shape k.
    log_weights = -0.8 * np.log((np.arange(4000) + 0.5) / 4000)
    smoothed, k = arviz_compat.psis(log_weights)
    assert k == pytest.approx(0.8, abs=0.05)
    assert smoothed.argmax() == 0
    assert np.exp(smoothed).sum() == pytest.approx(1)


@pytest.mark.arviz
@pytest.mark.parametrize(
    ("spoil", "divergences", "message"),
    [
        (lambda x: x * [[[1]], [[1]], [[1]], [[0]]], 0, "Do not rely.*R-hat reaches"),
        (lambda x: x * (np.arange(50) != 17), 0, "never moved"),
        (lambda x: x * np.where(np.arange(200).reshape(4, 1, 50) == 17, 0.05, 1), 0, "1 of 50"),
        (lambda x: x + np.arange(4)[:, None, None] * (np.arange(50) == 17), 0, "R-hat reaches"),
        (lambda x: np.repeat(x[:, :50], 20, axis=1), 0, "effective sample size.*extend"),
        (lambda x: x, 3, "usable: 3 transitions diverged"),
    ],
)
def test_a_bad_run_gets_one_warning(spoil, divergences, message, rng):
    with pytest.warns(gp.SamplingWarning, match=message) as caught:
        diagnose({"x": spoil(rng.normal(size=(4, 1000, 50)))}, divergences).warn()
    assert len(caught) == 1


def test_a_short_markov_run_warns():
    with pytest.warns(gp.SamplingWarning, match="effective sample size"):
        posterior_for("gibbs").sample(20)


@quiet
@pytest.mark.parametrize("sampler", BODIES)
def test_seeds_progress_and_chains(sampler, capsys):
    posterior = posterior_for(sampler, np.zeros(4))
    silent = posterior.sample(50, progress=False).posterior["x"].values
    assert capsys.readouterr() == ("", "")
    shown = posterior.sample(50, progress=True).posterior["x"].values
    assert sampler in capsys.readouterr().err
    np.testing.assert_array_equal(silent, shown)
    assert len(np.unique(silent[:, -1, 0, 0])) == 4
    assert (silent.std(axis=1) > 0).all()
    assert not np.isin(posterior.draws(50, seed=1), silent).any()


@quiet
@pytest.mark.parametrize("sampler", BODIES)
def test_a_run_continues_where_it_stopped(sampler):
    posterior = posterior_for(sampler, [Y, -Y])
    first = posterior.sample(30, thin=2)
    x = posterior.extend(first, 40).posterior["x"].values
    assert x.shape == (4, 70, 2, 2, 3)
    np.testing.assert_array_equal(x[:, :30], first.posterior["x"].values)
    assert not np.isin(x[:, 40:], x[:, :25]).any()
    if sampler in ("gibbs", "nuts"):
        np.testing.assert_array_equal(x, posterior.sample(70, thin=2).posterior["x"].values)
    with pytest.raises(ValueError, match="another posterior"):
        gp.Posterior(posterior.prior, A, [Y, -Y], 1.0).extend(first)


@quiet
@pytest.mark.parametrize("sampler", BODIES)
def test_new_measurements_compile_nothing(sampler, rng, caplog):
    posterior_for(sampler).sample(10, warmup=10)
    with jax.log_compiles(), caplog.at_level("WARNING"):
        for draws in range(10, 30):
            posterior_for(sampler, rng.normal(size=4)).sample(draws, warmup=10)
        assert "Compiling" not in caplog.text
        jax.jit(lambda x: x + 1)(1)
        assert "Compiling" in caplog.text


def test_the_shape_of_y():
    prior = gp.GibbsPrior(gp.LpBall(6, 2), shape=(2, 3))
    y = np.arange(6.0)
    flat, shaped = (gp.Posterior(prior, np.eye(6), y, 1).draws(5) for y in (y, y.reshape(2, 3)))
    np.testing.assert_array_equal(flat, shaped)
    assert flat.shape == (4, 5, 2, 3)
    with pytest.raises(ValueError, match=r"\(3, 2\).*\(2, 3\)"):
        gp.Posterior(prior, np.eye(6), y.reshape(3, 2), 1)


def test_a_sampler_that_does_not_apply_is_refused():
    with pytest.raises(ValueError, match="needs an ellipsoid prior"):
        posterior_for("gibbs").sample(sampler="exact")
    with pytest.raises(ValueError, match="sampler must be one of"):
        posterior_for("gibbs").sample(sampler="hmc")


@pytest.mark.parametrize("sampler", ["exact", "gibbs"])
def test_a_summary_describes_the_draws_that_it_does_not_keep(sampler):
    posterior = posterior_for(sampler, [Y, 3 * Y])
    summary, x = posterior.summarize(1000, level=0.8), posterior.draws()
    np.testing.assert_allclose(summary.mean, x.mean(axis=(0, 1)))
    np.testing.assert_allclose(summary.sd, x.std(axis=(0, 1)))
    interval = np.quantile(x, [0.1, 0.9], axis=(0, 1))
    assert (abs([summary.lower, summary.upper] - interval) < 0.02 * summary.sd).all()
    other = posterior.summarize(seed=1)
    assert_within_errors(summary.mean, other.mean, np.hypot(summary.mcse, other.mcse))
    assert summary.rhat.max() < 1.01


@quiet
def test_memory_follows_the_draws_kept():
    def peak(run):
        tracemalloc.start()
        run()
        size = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return size

    chain, wide = (
        posterior_for("gibbs"),
        gp.Posterior(gp.GibbsPrior(gp.LpBall(512, 2)), np.eye(2, 512), [1, 2], 1),
    )
    chain.sample(10)
    assert peak(lambda: chain.sample(10, thin=5000)) < 8 * 4 * 10 * 5000 * 6 / 10
    assert peak(lambda: wide.summarize(8000)) < 1.5 * peak(lambda: wide.summarize(2000))


def test_a_request_beyond_memory_is_refused_at_once():
    with pytest.raises(ValueError, match=r"GiB.*summarize"):
        posterior_for("nuts").sample(10**11)


@pytest.mark.parametrize(
    ("sampler", "method"),
    [("gibbs", "vectorized"), ("nuts", "sequential"), ("tempering", "vectorized")],
)
def test_the_kernels_run_in_numpyro_mcmc(sampler, method):
    posterior = gp.Posterior(gp.GibbsPrior(gp.LpBall(6, 2), 1.0), A, Y, 2.0)
    chains = 2 if method == "vectorized" else 1
    mcmc = MCMC(
        posterior.kernel(sampler),
        num_warmup=300,
        num_samples=1500,
        num_chains=chains,
        chain_method=method,
        progress_bar=False,
    )
    mcmc.run(jax.random.key(0))
    assert_chains_agree(posterior.draws(), np.asarray(mcmc.get_samples(True)["x"], float))


@quiet
def test_batched_factorisations_never_run_side_by_side(rng):
    def run(body, sampler):
        y = np.ones((20, body.dim))
        stack = gp.Posterior(gp.GibbsPrior(body), np.eye(body.dim), y, 1)._stack
        return _resume(begin(stack, 2, 0, sampler), stack.blocks[0], 0)

    assert run(gp.SchattenBall((2, 3), 1), "tempering").is_serial
    stack = run(gp.LpBall(63, 1), "gibbs")
    assert not stack.is_serial
    assert stack.advance(20, 1)["x"].shape == (2, 20, 20, 63)


def test_a_forward_function_compiles_nothing_for_new_measurements(caplog):
    prior = gp.GibbsPrior(gp.LpBall(6, 2))

    def forward(x):
        return jax.numpy.cumsum(x)[::2]

    gp.Posterior(prior, forward, np.zeros(3), 1.0).draws(10)
    with jax.log_compiles(), caplog.at_level("WARNING"):
        gp.Posterior(prior, forward, np.ones(3), 1.0).draws(10)
    assert "Compiling" not in caplog.text
