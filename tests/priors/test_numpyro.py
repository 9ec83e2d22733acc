"""Priors inside a user's own NumPyro model, and under JAX's transformations."""

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from numpyro.contrib.control_flow import scan
from numpyro.infer import MCMC, NUTS
from numpyro.infer.util import log_density
from posterior_checks import assert_chain_mean
from scipy import stats

import gibbsprior as gp
from gibbsprior.inference.arviz_compat import arviz, ess


def smooth_prior(rng, dim):
    waves = np.cos(np.outer(np.arange(dim), np.linspace(0, np.pi, dim)))
    examples = 5 + rng.normal(size=(400, dim)) * np.geomspace(1, 1e-3, dim) @ waves
    return gp.fit(examples, "ellipsoid", scale="fixed"), examples[0]


@pytest.mark.slow
@pytest.mark.parametrize("as_argument", [False, True])
def test_the_plain_line_mixes_on_the_exact_posterior(as_argument, rng):
    prior, truth = smooth_prior(rng, 40)
    A = rng.random((3, 40)) / 20
    y = A @ truth

    def model(given):
        x = numpyro.sample("x", given or prior)
        numpyro.sample("y", dist.Normal(A @ x, 0.05), obs=y)

    mcmc = MCMC(
        NUTS(model), num_warmup=300, num_samples=1000, progress_bar=False, jit_model_args=True
    )
    mcmc.run(jax.random.key(0), prior if as_argument else None)
    x = np.asarray(mcmc.get_samples(True)["x"], float)
    assert min(ess(x[..., index]) for index in range(40)) > 200
    assert_chain_mean(x, gp.Posterior(prior, A, y, 0.05).mean())


def test_the_whitening_is_a_bijection_with_its_jacobian(rng, x64):
    transform, z = dist.biject_to(smooth_prior(rng, 5)[0].support), rng.normal(size=(3, 5))
    np.testing.assert_allclose(transform.inv(transform(z)), z)
    expected = np.linalg.slogdet(jax.jacobian(transform)(z[0]))[1]
    np.testing.assert_allclose(transform.log_abs_det_jacobian(z, transform(z)), [expected] * 3)


@pytest.mark.parametrize(("dim", "plate"), [(1, ()), (3, ()), (3, (2,))])
def test_a_prior_works_under_scan(dim, plate, rng):
    prior, z = smooth_prior(rng, dim)[0], 5 + 0.01 * rng.normal(size=(4, *plate, dim))

    def step(carry, _):
        with numpyro.plate_stack("plate", plate):
            return carry + numpyro.sample("z", prior).sum(), None

    found = log_density(lambda: scan(step, 0.0, None, length=4), (), {}, {"z": jnp.asarray(z)})[0]
    assert found == pytest.approx(prior.log_density(z).sum(), rel=1e-3)


def test_priors_made_by_vmap_are_a_batch(rng):
    sizes, x = np.array([1.0, 100.0]), rng.normal(size=(5, 1, 3))
    priors = jax.vmap(lambda size: gp.GibbsPrior(gp.LpBall(3, 1).dilate(size)))(sizes)
    expected = stats.laplace.logpdf(x, scale=sizes[:, None]).sum(axis=-1)
    np.testing.assert_allclose(priors.log_prob(x), expected, rtol=1e-5)
    draws = priors.sample(jax.random.key(0), (1000,))
    np.testing.assert_allclose(abs(draws).mean(axis=(0, 2)), sizes, rtol=4 / 3000**0.5)


@pytest.mark.slow
def test_an_estimated_volume_follows_the_priors_arrays(rng, x64):
    body, x = gp.Preimage(gp.LpBall(3, 3), rng.normal(size=(3, 2))), np.array([0.3, 0.2])
    structure = jax.tree.structure(gp.GibbsPrior(body))
    wider = gp.GibbsPrior(body.dilate(2.0))
    rebuilt = structure.unflatten(jax.tree.leaves(wider))
    expected = wider.log_density(x)
    assert rebuilt.log_prob(x) == pytest.approx(expected, rel=1e-4)
    assert jax.jit(lambda prior: prior.log_prob(x))(rebuilt) == pytest.approx(expected, rel=1e-4)

    def of_size(size):
        return structure.unflatten(jax.tree.leaves(gp.GibbsPrior(body.dilate(size)))).log_prob(x)

    assert jax.grad(of_size)(1.0) == pytest.approx(body.gauge_rows(x) - 2)


@pytest.mark.slow
@pytest.mark.arviz
@pytest.mark.filterwarnings("ignore")
def test_arviz_takes_a_kernels_run_and_a_result_with_gaps(rng):
    A = rng.normal(size=(30, 2))
    y = np.where(np.arange(30) == 3, np.nan, A @ [1, -1] + rng.normal(size=30))
    az, posterior = arviz(), gp.Posterior(gp.GibbsPrior(gp.LpBall(2, 2)), A, y, 1.0)
    for own in (posterior, gp.Posterior(posterior.prior, A, y, gp.UnknownNoise(1.0))):
        mcmc = MCMC(own.kernel("gibbs"), num_warmup=10, num_samples=20, progress_bar=False)
        mcmc.run(jax.random.key(0))
        assert az.from_numpyro(mcmc).posterior["x"].shape == (1, 20, 2)
    result = posterior.extend(posterior.sample(log_likelihood=True, predictive=True), 10)
    assert result.posterior_predictive["y_all"].shape == (4, 1010, 30)
    is_legacy = az.__version__.startswith("0.")
    pit = np.asarray(az.loo_pit(result, y="y") if is_legacy else az.loo_pit(result)["y"])
    for index in (0, 1):
        others = posterior.with_measurements(np.where(np.arange(30) == index, np.nan, y))
        expected = stats.norm.cdf(y[index] - others.draws() @ A[index]).mean()
        assert pit[index] == pytest.approx(expected, abs=4 * 0.5 / 2000**0.5)
