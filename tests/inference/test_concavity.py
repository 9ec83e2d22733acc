import jax.numpy as jnp
import numpy as np
import pytest

import gibbsprior as gp

A = np.array([[1, 0.4, 0], [0.2, 1, 1]])
Y = np.array([3.0, 1])
RANDOM = gp.RandomScale(3, 2)


@pytest.mark.parametrize(("noise", "bounds"), [(0.1, None), (gp.PoissonCounts(), (0, None))])
def test_a_convex_body_gives_a_log_concave_posterior(noise, bounds):
    verdict = gp.Posterior(
        gp.GibbsPrior(gp.LpBall(3, 1)), A, Y, noise, bounds=bounds
    ).log_concavity()
    assert verdict
    assert verdict.proved
    assert str(verdict).startswith("Log-concave (proved)")
    assert "modulus" not in verdict.reason


def test_the_modulus_is_the_least_squared_gain():
    posterior = gp.Posterior(gp.GibbsPrior(gp.LpBall(2, 1)), np.diag([3, 5]), Y, 0.5)
    assert "at least 36" in posterior.log_concavity().reason


@pytest.mark.parametrize(
    ("p", "scale", "noise", "bounds", "cause"),
    [
        (0.5, None, 1.0, None, "not convex"),
        (0.95, None, 0.05, None, "not convex"),
        (0.5, None, gp.PoissonCounts(1), (0, None), "not convex"),
        (2, RANDOM, 1e-3, None, "random scale"),
        (2, None, gp.UnknownNoise(0.1), None, "noise level"),
    ],
)
def test_the_witness_breaks_log_concavity_on_the_posterior_itself(p, scale, noise, bounds, cause):
    prior = gp.GibbsPrior(gp.LpBall(3, p), [1, 2, 3], scale=scale)
    posterior = gp.Posterior(prior, A, Y, noise, bounds=bounds)
    verdict = posterior.log_concavity()
    assert (verdict.holds, verdict.proved) == (False, True)
    assert cause in verdict.reason
    assert ("log-concave given the scale" in verdict.reason) == (scale is not None)
    a, b = verdict.witness
    points = np.stack([a, b, (a + b) / 2])
    first, second, middle = prior.log_density(points) + posterior.log_likelihood(points)
    assert middle < (first + second) / 2
    assert bounds is None or points.min() >= 0


def test_a_search_that_finds_nothing_proves_nothing():
    unknown = gp.GibbsPrior(gp.CustomBody(lambda x: jnp.abs(x).sum(), 5))
    outweighed = gp.GibbsPrior(gp.LpBall(5, 2), scale=RANDOM)
    for prior in (unknown, outweighed):
        verdict = gp.Posterior(prior, np.eye(5), np.ones(5), 0.01).log_concavity()
        assert (verdict.holds, verdict.proved) == (None, False)
        with pytest.raises(ValueError, match="neither true nor false"):
            bool(verdict)
