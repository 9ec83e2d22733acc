"""The ellipsoid, the dilate and the scale, against direct optimisation and known laws."""

import math

import numpy as np
import pytest
from scipy import optimize, stats
from tolerances import assert_mean, assert_within_errors

import gibbsprior as gp
from gibbsprior.fitting.dilate import fit_dilate


def skewed(rng, count, dim=3):
    return rng.exponential(size=(count, dim)) ** 2 @ rng.normal(size=(dim, dim)) + 5


@pytest.mark.parametrize("scale", ["fixed", "random"])
def test_the_ellipsoid_is_the_optimum_that_a_general_optimiser_finds(rng, scale):
    X = skewed(rng, 300)
    centered, lower = X - X.mean(axis=0), np.tril_indices(3)

    def loss(vector):
        W = np.zeros((3, 3))
        W[lower] = vector[:6]
        gauges = np.linalg.norm(centered @ W.T, axis=1)
        law = stats.gamma(3) if scale == "fixed" else stats.betaprime(3, np.exp(vector[6]))
        radial = law.logpdf(gauges) - 2 * np.log(gauges)
        return math.log(4 * math.pi) - radial.mean() - np.linalg.slogdet(W)[1]

    best = optimize.minimize(loss, np.append(np.eye(3)[lower], 1.0))
    prior = gp.fit(X, "ellipsoid", scale=scale, shrinkage=0)
    assert isinstance(prior.body, gp.Ellipsoid)
    np.testing.assert_allclose(prior.center, X.mean(axis=0))
    assert -prior.log_density(X).mean() == pytest.approx(best.fun, abs=1e-6)


@pytest.mark.parametrize("family", ["ellipsoid", "union", "lp", gp.LpBall(3, 1)])
def test_the_mean_training_gauge_is_the_dimension(rng, family):
    X = skewed(rng, 500)
    prior = gp.fit(X, family, scale="fixed", shrinkage=0)
    assert prior.gauges(X).mean() == pytest.approx(3, rel=1e-9)


def test_the_gaussian_divergence_reaches_its_reference_value(rng):
    source = stats.multivariate_normal(rng.normal(size=10), np.cov(rng.normal(size=(10, 30))))
    prior = gp.fit(source.rvs(60_000, random_state=rng), "ellipsoid")
    unseen = source.rvs(20_000, random_state=rng)
    assert_mean(source.logpdf(unseen) - prior.log_density(unseen), 0.0886712731)


def test_a_given_body_is_dilated_without_its_volume(rng, monkeypatch):
    monkeypatch.setattr(gp.StarBody, "log_volume", lambda *_: pytest.fail("volume"))
    W, X = rng.normal(size=(30, 12)), rng.normal(size=(50, 3, 4)) + 1
    prior = gp.fit(X, gp.Preimage(gp.LpBall(30, 1), W))
    norms = abs(X.reshape(50, 12) @ W.T).sum(axis=1)
    assert prior.event_shape == (3, 4)
    assert not prior.center.any()
    np.testing.assert_allclose(prior.gauges(X), 12 * norms / norms.mean())


def test_the_random_scale_is_recovered_without_bias(rng):
    law, shares = stats.betaprime(20, 3, scale=3), np.full(5000, 1 / 5000)
    fits = [fit_dilate(7 * law.rvs(5000, rng), shares, 20, random=True) for _ in range(30)]
    assert_mean([(fit.a, fit.factor) for fit in fits], (3, 7))


def test_examples_at_the_center_reach_a_bound_that_is_reported(rng):
    X = rng.normal(size=(200, 8)) * (np.arange(200) % 2)[:, None]
    prior = gp.fit(X, gp.LpBall(8, 2), scale="random")
    assert "lower bound" in str(prior.report)
    assert np.isfinite(prior.log_density(X)).all()


def test_the_report_gives_the_gain_of_a_random_scale(rng):
    directions = rng.normal(size=(4000, 6))
    directions /= np.linalg.norm(directions, axis=1, keepdims=True)
    law = stats.betaprime(6, 4)
    for gauges, expected in [
        (rng.gamma(6, size=4000), 0),
        (law.rvs(4000, rng), -law.entropy() - law.expect(stats.gamma(6, scale=1 / 3).logpdf)),
    ]:
        gain = gp.fit(gauges[:, None] * directions, gp.LpBall(6, 2)).report.scale_gain
        # The likelihood ratio of one spare parameter adds χ²/2 over all the examples.
        assert_within_errors(gain.value, expected, gain.stderr + 2 / 4000)
