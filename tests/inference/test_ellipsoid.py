"""The exact path against quadrature, NUTS and its own dense form."""

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpyro.infer import MCMC, NUTS
from posterior_checks import assert_chains_agree
from scipy import integrate, stats
from tolerances import assert_follows, assert_mean

import gibbsprior as gp
from gibbsprior.inference.routes import exact as exact_route
from gibbsprior.structure.spectrum import FourierSpectrum


@given(st.floats(-3, 3), st.floats(-30, 30), st.sampled_from([None, 0.6, 4.0]))
def test_evidence_and_moments_match_quadrature_on_the_line(log_noise, y, a):
    noise, scale = np.exp(log_noise), a and gp.RandomScale(a, 2)
    posterior = gp.Posterior(gp.GibbsPrior(gp.LpBall(1, 2), scale=scale), [[1.0]], [y], noise)

    def density(x):
        prior = a * 2**a / (2 + abs(x)) ** (1 + a) if a else np.exp(-abs(x))
        return prior / 2 * stats.norm.pdf(y, x, noise) * x ** np.arange(3)

    reach = abs(y) + 40 * noise
    breaks = [0, y - 9 * noise, y, y + 9 * noise]
    mass, first, second = integrate.quad_vec(density, -reach, reach, points=breaks, epsrel=1e-12)[0]
    assert posterior.log_evidence().value == pytest.approx(np.log(mass), abs=1e-8)
    assert posterior.mean()[0] == pytest.approx(first / mass, abs=1e-8)
    assert posterior.covariance()[0, 0] == pytest.approx(
        second / mass - (first / mass) ** 2, rel=1e-5
    )


def test_exact_draws_agree_with_nuts_on_the_model_in_20_dimensions(rng, x64):
    prior = gp.GibbsPrior(gp.Ellipsoid(np.eye(20) + 0.1 * rng.normal(size=(20, 20))), np.ones(20))
    posterior = gp.Posterior(prior, rng.normal(size=(8, 20)), 20 * rng.normal(size=8), 3.0)
    mcmc = MCMC(NUTS(posterior.model), num_warmup=400, num_samples=4000, progress_bar=False)
    mcmc.run(jax.random.key(0))
    draws = posterior.draws(2000)
    assert_chains_agree(draws, np.asarray(mcmc.get_samples()["x"])[None])
    gaps = draws.reshape(-1, 20) - posterior.mean()
    assert_mean(gaps, 0)
    assert_mean(gaps[:, :, None] * gaps[:, None, :5], posterior.covariance()[:, :5])


@pytest.mark.parametrize("scale", [None, gp.RandomScale(2, 1)])
def test_the_fourier_path_matches_the_dense_one(scale, rng):
    shape = (6, 5)
    A = gp.operators.Convolution(rng.random((3, 2)), shape, "periodic")
    body = gp.fit(rng.normal(size=(20, *shape)).cumsum(axis=1), "stationary").body
    W = body.structure().operator.dense()
    y = rng.normal(size=(2, *shape))
    fast, dense = (
        gp.Posterior(gp.GibbsPrior(body, 0.3, shape=shape, scale=scale), A, y, 0.1)
        for A, body in [(A, body), (A.dense(), gp.Preimage(gp.LpBall(len(W), 2), W))]
    )
    assert isinstance(exact_route.spectrum(fast._stack.target), FourierSpectrum)
    assert not isinstance(exact_route.spectrum(dense._stack.target), FourierSpectrum)
    # Under a random scale the mode rests on draws.
    for fact in [gp.Posterior.mean, gp.Posterior.covariance] + [gp.Posterior.map] * (not scale):
        np.testing.assert_allclose(fact(fast), fact(dense), atol=1e-9)
    np.testing.assert_allclose(fast.log_evidence().value, dense.log_evidence().value)


@given(st.integers(-20, 20))
def test_units_do_not_matter(power):
    unit, A, y = 10.0**power, np.array([[1.0, 2, 0], [0, 1, 1]]), np.array([3.0, -2])
    body = gp.Ellipsoid(np.diag([1e-4, 1, 1e4]))
    plain = gp.Posterior(gp.GibbsPrior(body), A, y, 0.1)
    scaled = gp.Posterior(gp.GibbsPrior(body.dilate(unit)), A, y * unit, 0.1 * unit)
    np.testing.assert_allclose(scaled.mean() / unit, plain.mean(), rtol=1e-6)
    assert scaled.log_evidence().value == pytest.approx(
        plain.log_evidence().value - 2 * np.log(unit)
    )


def test_data_far_outside_the_prior():
    posterior = gp.Posterior(gp.GibbsPrior(gp.LpBall(1, 2)), [[1.0]], [1e7], 2.0)
    assert_follows(posterior.draws().ravel(), stats.norm(1e7 - 4, 2).cdf)


def test_a_random_scale_has_its_conditional_law(rng):
    prior = gp.GibbsPrior(gp.LpBall(5, 2), scale=gp.RandomScale(2, 3))
    draws = gp.Posterior(prior, rng.normal(size=(2, 5)), [40, 10], 1.0).sample().posterior
    ratios = (3 + prior.gauges(draws["x"].values)) / draws["scale"].values
    assert_follows(ratios.ravel(), stats.gamma(7).cdf)


def test_fourier_evidence_tends_to_the_prior_density_at_low_noise(rng):
    images = rng.normal(size=(20, 16, 16)).cumsum(axis=1)
    prior = gp.fit(images, "stationary")
    evidence = gp.Posterior(prior, 1.0, images[0], 1e-8).log_evidence()
    assert evidence.value == pytest.approx(prior.log_density(images[0]), abs=1e-4)


def test_an_infinite_covariance_is_refused():
    prior = gp.GibbsPrior(gp.LpBall(2, 2), scale=gp.RandomScale(0.5, 0.5))
    with pytest.raises(ValueError, match="too heavy"):
        gp.Posterior(prior, [[1, 0.5]], [1], 1).covariance()
