"""``GibbsPrior`` as a NumPyro distribution."""

import math
import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from numpyro.infer import MCMC, NUTS, SVI, Predictive, Trace_ELBO
from numpyro.infer.autoguide import AutoDelta
from posterior_checks import Plane, assert_chain_mean
from scipy import stats
from tolerances import assert_follows, assert_mean

import gibbsprior as gp

LAPLACE = gp.GibbsPrior(gp.LpBall(6, 1).dilate(2), np.arange(6).reshape(2, 3))


def test_the_l1_prior_is_the_laplace_law(rng):
    x = rng.normal(size=(5, 4, 2, 3))
    expected = stats.laplace.logpdf(x, LAPLACE.center, 2).sum(axis=(-1, -2))
    np.testing.assert_allclose(LAPLACE.log_density(x), expected)
    np.testing.assert_allclose(LAPLACE.log_prob(x), expected, rtol=1e-5)
    as_argument = jax.jit(jax.vmap(lambda prior, x: prior.log_prob(x), (None, 0)))
    np.testing.assert_allclose(as_argument(LAPLACE, x), expected, rtol=1e-5)
    draws = LAPLACE.sample(jax.random.key(0), (50, 40))
    assert draws.shape == (50, 40, 2, 3)
    assert_follows(np.ravel(draws - LAPLACE.center), stats.laplace(0, 2).cdf)


def test_log_prob_follows_the_callers_precision_with_extreme_axes():
    prior, x = gp.GibbsPrior(gp.Ellipsoid(np.diag([1e-4, 1e4]))), np.array([1e-4 / 3, 2e4])
    expected = -math.hypot(1 / 3, 2) - math.log(2 * math.pi)
    assert prior.log_prob(x).dtype == np.float32
    assert float(prior.log_prob(x)) == pytest.approx(expected, rel=1e-6)
    with jax.enable_x64(True):
        assert float(prior.log_prob(x)) == pytest.approx(expected, rel=1e-14)


@pytest.mark.slow
def test_a_random_scale_is_normalised_and_drawn_from():
    prior = gp.GibbsPrior(gp.LpBall(2, 2), scale=gp.RandomScale(8, 3))
    assert Plane(prior, lambda x: 0, [(-25, 25)] * 2, 1000).log_mass == pytest.approx(0, abs=1e-3)
    gauges = prior.gauges(prior.sample(jax.random.key(0), (4000,)))
    assert_follows(gauges, stats.betaprime(2, 8, scale=3).cdf)


def test_an_estimated_volume_is_found_inside_a_trace():
    prior = gp.GibbsPrior(gp.CustomBody(lambda x: jnp.abs(x).sum(), 2))
    value = jax.jit(lambda prior: prior.log_prob(jnp.ones(2)))(prior)
    assert float(value) == pytest.approx(-2 - math.log(4), abs=1e-4)


def test_the_model_never_waits_for_a_volume(monkeypatch):
    monkeypatch.delattr("gibbsprior.bodies.base.general_log_volume")
    prior = gp.GibbsPrior(gp.CustomBody(lambda x: jnp.abs(x).sum(), 2))
    model = gp.Posterior(prior, np.eye(2), np.zeros(2), 1.0).model
    joints = [
        numpyro.infer.util.log_density(model, (), {}, {"x": x})[0]
        for x in (np.zeros(2), np.ones(2))
    ]
    assert joints[0] - joints[1] == pytest.approx(3)


def test_gradients_are_finite_at_the_centre():
    for p in (0.5, 1, 2, np.inf):
        assert np.isfinite(jax.grad(gp.GibbsPrior(gp.LpBall(3, p)).log_prob)(jnp.zeros(3))).all()


def test_plate_and_predictive():
    def model():
        with numpyro.plate("signals", 5):
            numpyro.sample("x", LAPLACE)

    x = Predictive(model, num_samples=500)(jax.random.key(0))["x"]
    assert x.shape == (500, 5, 2, 3)
    assert_mean(x, LAPLACE.center)
    assert_mean((x[:, 0] - LAPLACE.center) * (x[:, 1] - LAPLACE.center), 0)


@pytest.mark.slow
def test_nuts_and_svi_learn_a_traced_dilate(rng):
    data = rng.laplace(0, 3, (10, 4))

    def model():
        size = numpyro.sample("size", dist.InverseGamma(2, 1))
        with numpyro.plate("signals", len(data)):
            numpyro.sample("x", gp.GibbsPrior(gp.LpBall(4, 1).dilate(size)), obs=data)

    shape, rate = 2 + data.size, 1 + abs(data).sum()
    mcmc = MCMC(NUTS(model), num_warmup=200, num_samples=2000, progress_bar=False)
    mcmc.run(jax.random.key(0))
    assert_chain_mean(np.asarray(mcmc.get_samples(True)["size"]), rate / (shape - 1))
    svi = SVI(model, AutoDelta(model), numpyro.optim.Adam(0.05), Trace_ELBO())
    fitted = svi.run(jax.random.key(0), 600, progress_bar=False).params["size_auto_loc"]
    assert float(fitted) == pytest.approx(rate / (shape + 1), rel=1e-3)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: gp.GibbsPrior(gp.LpBall(3, 2)).log_prob(np.ones(1)), r"\(3,\).*\(1,\)"),
        (lambda: LAPLACE.log_prob(np.ones((3, 2))), r"\(2, 3\).*\(3, 2\)"),
        (lambda: gp.GibbsPrior(gp.LpBall(3, 2), np.ones(2)), "center must be"),
        (lambda: gp.GibbsPrior(gp.LpBall(3, 2), shape=(2, 2)), "3 dimensions"),
        (lambda: gp.GibbsPrior(gp.LpBall(3, 2), scale="random"), "RandomScale"),
        (lambda: gp.GibbsPrior(np.eye(2)), "must be a StarBody"),
        (lambda: gp.RandomScale(0, 1), "must be positive"),
    ],
)
def test_bad_input_names_its_cause(call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call()


def test_importing_every_name_is_silent_and_changes_no_setting():
    script = """
import os, sys, jax
before = dict(jax.config.values), os.environ.get("XLA_FLAGS")
import gibbsprior
for name in gibbsprior.__all__:
    getattr(gibbsprior, name)
after = {name: jax.config.values[name] for name in before[0]}, os.environ.get("XLA_FLAGS")
assert after == before and "arviz" not in sys.modules
"""
    done = subprocess.run(
        [sys.executable, "-W", "error", "-c", script], capture_output=True, text=True
    )
    assert (done.returncode, done.stdout, done.stderr) == (0, "", "")
