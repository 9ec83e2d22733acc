"""Noise models, baselines and forward models: their formulas and their refusals."""

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from likelihoods import camera, robust
from scipy import stats
from tolerances import assert_follows, assert_mean

import gibbsprior as gp
from gibbsprior.inference.noise.read_noise import log_sum

BALL = gp.GibbsPrior(gp.LpBall(2, 2))
A = np.array([[1.0, 0.1], [0.0, 2.0], [1.0, 1.0], [0.5, 0.2]])


@pytest.mark.parametrize("read_noise", [0.05, 0.7, 2.4, 3.0, 40.0])
def test_the_short_sum_over_counts_is_the_whole_sum(read_noise, rng, x64):
    rate = np.r_[0, np.geomspace(1e-3, 400, 60)]
    y = rng.poisson(rate) + read_noise * rng.standard_normal(rate.shape)
    # A sampler also meets rates that are far from y.
    for own in (rate, 2 * rate + 3):
        expected = camera(y[:, None], own[:, None], 1, 0, read_noise, most=1200)
        for xp in (np, jnp):
            found = log_sum(xp.asarray(own), y, np.asarray(read_noise**2))
            peak = stats.norm.logpdf(0, scale=read_noise)
            np.testing.assert_allclose(found + peak, expected, atol=2e-4)


def test_robust_noise_has_the_density_in_the_manual():
    y, x = np.array([1.0, 1e7, np.nan, -3]), np.array([[0.5, 1], [-4, 2]])
    posterior = gp.Posterior(BALL, A, y, gp.RobustNoise([0.1, 0.2, 1, 1]))
    expected = robust(y, x @ A.T, np.array([0.1, 0.2, 1, 1]))
    np.testing.assert_allclose(posterior.log_likelihood(x), expected)


@pytest.mark.parametrize(
    "noise",
    [gp.RobustNoise(0.3, 0.2), gp.PoissonCounts(1, 2.5, 90, 4), gp.TransmissionCounts(20)],
    ids=lambda noise: type(noise).__name__,
)
def test_the_scores_of_simulated_measurements_are_standard_normal(noise, rng):
    prediction, observed = rng.uniform(0, 4, (1, 20_000)), np.ones(20_000, bool)
    standard = noise.standardizer(observed)[0].apply_rows
    y = noise.simulate(rng, prediction, 1.0)
    assert_follows(noise.scores(rng, standard(prediction), standard(y))[0], stats.norm.cdf)


def test_a_baseline_is_the_limit_of_wide_correlated_noise():
    y, curves, sd, wide = [31, 29, np.nan, 35], np.vander(np.arange(4.0), 2), 0.5, 1e4
    flat = gp.Posterior(BALL, A, y, sd, baseline=curves)
    covariance = sd**2 * np.eye(4) + wide**2 * curves @ curves.T
    proper = gp.Posterior(BALL, A, y, gp.GaussianNoise(covariance=covariance))
    assert flat.choose_sampler() == "exact"
    np.testing.assert_allclose(flat.mean(), proper.mean(), atol=1e-4)
    prior_density = 2 * stats.norm.logpdf(0, scale=wide)
    assert flat.log_evidence().value + prior_density == pytest.approx(
        proper.log_evidence().value, abs=1e-4
    )
    beta = np.linalg.lstsq(curves[[0, 1, 3]], (y - A @ flat.mean())[[0, 1, 3]])[0]
    assert_mean(flat.sample(2000).posterior["baseline"].values.reshape(-1, 2), beta)


def test_a_constant_baseline_of_complex_measurements_is_complex(rng):
    matrix = rng.normal(size=(30, 2)) + 1j * rng.normal(size=(30, 2))
    posterior = gp.Posterior(BALL, matrix, matrix @ [1, -1] + 5 - 2j, 1e-3, baseline="constant")
    np.testing.assert_allclose(posterior.summarize().of["baseline"].mean, [5, -2], atol=1e-3)


def test_a_linear_forward_with_no_parameters_keeps_its_exact_posterior():
    posterior = gp.Posterior(BALL, gp.Forward(lambda x: A @ x), np.ones(4), 1.0)
    np.testing.assert_allclose(posterior.mean(), gp.Posterior(BALL, A, np.ones(4), 1.0).mean())


def test_log_concavity_is_proved_only_where_it_holds():
    def verdict(forward, y, noise, **options):
        return gp.Posterior(BALL, forward, y, noise, **options).log_concavity()

    squares = verdict(gp.Forward(jnp.square), [4, 4], 0.3)
    assert squares.holds is False
    assert verdict(1.0, [9, 9], gp.RobustNoise(0.1)).holds is False
    gain = gp.Forward(lambda x, gain: gain * x, gain=dist.Normal(1.0, 0.1))
    assert verdict(gain, [1, 1], 0.3).holds is None
    noise = gp.PoissonCounts(read_noise=1)
    assert verdict(A, np.ones(4), noise, bounds=(0, None)).holds
    assert not verdict(A - 0.5, np.ones(4), noise, bounds=(0, None)).holds
    assert verdict(A, np.ones(4), gp.TransmissionCounts(9), baseline="constant").holds


def test_a_model_has_a_site_for_each_parameter_and_simulates_a_camera():
    forward = gp.Forward(lambda x, gains: jnp.exp(x) * gains, gains=dist.Uniform(np.ones(2), 2))
    prior, noise = gp.GibbsPrior(gp.LpBall(2, 2).dilate(1e-6)), gp.PoissonCounts(0, 3, 100, 2)
    posterior = gp.Posterior(prior, forward, [104, 105], noise, bounds=(-1, 1))
    predictive = numpyro.infer.Predictive(posterior.model, {"x": np.zeros((4000, 2))})
    drawn = predictive(jax.random.key(0), None)
    assert_mean(drawn["y"] - 3 * drawn["gains"], 100)
    assert_mean((drawn["y"] - 3 * drawn["gains"] - 100) ** 2, 9 * 1.5 + 4)


def posterior(forward=A, y=(1, 1, 1, 1), noise=1.0, **options):
    return gp.Posterior(BALL, forward, y, noise, **options)


BAD_INPUT = {
    "share must be between 0 and 1": lambda: gp.RobustNoise(1, share=5),
    "gain must be positive": lambda: gp.PoissonCounts(gain=0),
    "unless it is 0 for every measurement": lambda: gp.PoissonCounts(read_noise=[0, 1]),
    "give its gain, offset and read_noise": lambda: posterior(
        y=[1, -2, 1, 1], noise=gp.PoissonCounts()
    ),
    "below the offset": lambda: posterior(noise=gp.PoissonCounts(offset=2)),
    "not their ratio to the flux": lambda: posterior(
        y=np.full(4, 0.3), noise=gp.TransmissionCounts(9)
    ),
    "Put each curve in a column": lambda: posterior(baseline=np.ones((2, 4))),
    "baseline must be one of": lambda: posterior(baseline="linear"),
    "must be a continuous NumPyro distribution": lambda: gp.Forward(jnp.sin, width=1.2),
    "is taken": lambda: gp.Forward(jnp.sin, noise=dist.Normal()),
    r"f\(x, width\) must be a differentiable": lambda: posterior(
        gp.Forward(jnp.sin, width=dist.Normal())
    ),
    "must be proper": lambda: posterior(
        gp.Forward(jnp.sin, a=dist.ImproperUniform(dist.constraints.real, (), ()))
    ),
    "keep the signal where f is defined": lambda: posterior(gp.Forward(lambda x: jnp.log(-A @ x))),
}


@pytest.mark.parametrize("words", BAD_INPUT)
def test_bad_input_is_refused(words):
    with pytest.raises((ValueError, TypeError), match=words):
        BAD_INPUT[words]()
