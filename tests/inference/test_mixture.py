"""Mixtures of Gibbs priors, against quadrature in the plane and against their own draws."""

import jax
import numpy as np
import numpyro
import pytest
from posterior_checks import Plane, assert_calibrated
from scipy import stats
from tolerances import assert_mean, assert_within_errors

import gibbsprior as gp

BOX = [(-20, 20)] * 2
A, Y, NOISE = np.array([[1.0, 0.4], [0.1, -0.2]]), np.array([0.3, 0.2]), 0.6


def mixture(is_random):
    shapes = [[[0.5, 0.2], [0, 0.3]], [[0.2, 0], [-0.3, 0.6]], [[1, 0], [0, 0.3]]]
    scales = [gp.RandomScale(a, b) if is_random else None for a, b in [(9, 5), (14, 20), (20, 9)]]
    centers = [[-2, 1], [2, 0], [0, -4]]
    parts = zip(shapes, centers, scales, strict=True)
    parts = [gp.GibbsPrior(gp.Ellipsoid(M), c, scale=scale) for M, c, scale in parts]
    return gp.GibbsMixture(parts, [2, 1, 3]), parts


def log_likelihood(x):
    return stats.norm.logpdf(Y, x @ A.T, NOISE).sum(axis=-1)


either_scale = pytest.mark.parametrize("is_random", [False, True])


@either_scale
def test_the_density_is_the_weighted_sum_and_the_draws_follow_it(is_random):
    prior, parts = mixture(is_random)
    x = np.vstack([np.random.default_rng(0).normal(0, 3, (20, 2)), parts[0].center])
    terms = np.exp([part.log_density(x) for part in parts]).T * [2, 1, 3] / 6
    np.testing.assert_allclose(prior.log_density(x), np.log(terms.sum(axis=1)))
    np.testing.assert_allclose(prior.log_prob(x), np.log(terms.sum(axis=1)), 1e-4, 1e-4)
    np.testing.assert_allclose(prior.membership(x), terms / terms.sum(axis=1, keepdims=True))
    np.testing.assert_allclose(prior.parts[1].log_density(x), parts[1].log_density(x))
    assert np.isfinite(jax.grad(prior.log_prob)(parts[0].center)).all()

    def features(x):
        return np.concatenate([x, np.cos(x), np.cos(x[:, :1] + x[:, 1:])], axis=1)

    draws = np.asarray(prior.sample(jax.random.key(0), (40_000,)))
    assert_mean(features(draws), Plane(prior, lambda x: 0, BOX).expect(features))


@either_scale
def test_the_posterior_matches_quadrature(is_random):
    prior = mixture(is_random)[0]
    post, plane = gp.Posterior(prior, A, Y, NOISE), Plane(prior, log_likelihood, BOX)
    assert post.choose_sampler() == "mixture"
    plane.assert_matches(post.draws(5000))
    mean = plane.expect(lambda x: x)
    offsets = plane.points - mean
    np.testing.assert_allclose(post.mean(), mean, atol=2e-3)
    np.testing.assert_allclose(post.covariance(), plane.weights * offsets.T @ offsets, atol=5e-3)
    assert post.log_evidence().value == pytest.approx(plane.log_mass, abs=1e-3)
    verdict = post.log_concavity()
    a, b = verdict.witness
    heights = prior.log_density(x := np.stack([a, b, (a + b) / 2])) + log_likelihood(x)
    assert verdict.holds is False
    assert heights[2] < heights[:2].mean()


@pytest.mark.parametrize("y", [[0.3, 0.2], [5, 0], [-1.6, -0.4], [-3, 2]])
def test_the_mode_is_the_highest_point(y):
    prior = mixture(False)[0]

    def log_likelihood(x):
        return -((x @ A.T - y) ** 2).sum(axis=-1) / (2 * 0.2**2)

    x = gp.Posterior(prior, A, y, 0.2).map()
    highest = Plane(prior, log_likelihood, [(-12, 12)] * 2).log_density.max()
    assert prior.log_density(x) + log_likelihood(x) > highest - 1e-9


def test_with_random_scales_the_mode_is_that_of_the_most_probable_cluster():
    prior, parts = mixture(True)
    alone = gp.Posterior(parts[1], np.eye(2), [3.0, -1.0], 0.3).map()
    np.testing.assert_allclose(gp.Posterior(prior, np.eye(2), [3, -1], 0.3).map(), alone, atol=0.01)


def test_a_stack_with_gaps_is_calibrated_in_many_dimensions():
    rng, dim = np.random.default_rng(0), 30
    parts = [
        gp.GibbsPrior(
            gp.Ellipsoid(rng.normal(size=(dim, dim)) / dim),
            rng.normal(size=dim),
            shape=(5, 6),
            scale=gp.RandomScale(3 + k, 3),
        )
        for k in range(5)
    ]
    prior, B = gp.GibbsMixture(parts), rng.normal(size=(4, dim))
    truths = np.asarray(prior.sample(jax.random.key(1), (600,)), float).reshape(-1, dim)
    y = truths @ B.T + 0.5 * rng.normal(size=(600, 4))
    y[::2, 0] = np.nan
    draws = gp.Posterior(prior, B, y, 0.5).draws(6).reshape(24, 600, dim)
    assert_calibrated(truths[:, :4], draws[..., :4])


def test_the_other_calls_of_a_posterior_take_a_mixture():
    prior = mixture(True)[0]
    post = gp.Posterior(prior, A, Y, NOISE)
    result = post.extend(post.sample(200), 100)
    x = result.posterior["x"].values
    change = result.sample_stats["lp"].values - prior.log_density(x) - log_likelihood(x)
    assert np.ptp(change) < 1e-9
    assert post.check(result).ok
    assert gp.Posterior(prior, np.eye(2), [900, 900], 0.1).check().cause == "large signal"
    summary = post.summarize()
    assert_within_errors(summary.mean, post.mean(), summary.sd / np.sqrt(4000))
    joint = numpyro.infer.util.log_density(post.model, (), {}, {"x": x[0, 0]})[0]
    assert joint == pytest.approx(prior.log_density(x[0, 0]) + log_likelihood(x[0, 0]), abs=1e-3)


@pytest.mark.slow
def test_the_bound_holds_for_the_distance_by_quadrature():
    prior, truth = mixture(False)[0], mixture(True)[0]
    report = gp.Posterior(prior, A, Y, NOISE).tv_bound(truth)
    first, second = (Plane(p, log_likelihood, BOX).weights for p in (prior, truth))
    distance = abs(first - second).sum() / 2
    assert distance < report.bound
    assert_within_errors(report.estimate.value, distance, report.estimate.stderr)
    own = Plane(truth, lambda x: 0, BOX)
    kl = own.expect(lambda x: truth.log_density(x) - prior.log_density(x))
    assert_within_errors(report.kl.value, kl, report.kl.stderr)


def test_the_plots_draw_every_cluster():
    prior = mixture(True)[0]
    x = np.asarray(prior.sample(jax.random.key(0), (300,)))
    assert len(gp.plots.plot_body(prior, x).lines) == len(gp.plots.plot_body(prior).lines) == 3
    grid, counts = gp.plots.plot_gauges(prior, x).lines[0].get_data()
    assert np.trapezoid(counts, np.linspace(0, 40, len(grid))) == pytest.approx(300, rel=0.02)


@pytest.mark.parametrize(
    ("parts", "weights", "message"),
    [
        ([], None, "one or more GibbsPriors"),
        ([gp.GibbsPrior(gp.LpBall(2, 1))], None, "must be an ellipsoid"),
        ([gp.GibbsPrior(gp.LpBall(d, 2)) for d in (2, 3)], None, "one shape"),
        (mixture(False)[1][:1] + mixture(True)[1], None, "all fixed or all random"),
        (mixture(False)[1], [1, 2], "3 parts, but 2 weights"),
        (mixture(False)[1], [1, 2, -1], "weights must be positive"),
    ],
)
def test_parts_that_cannot_be_mixed_are_refused(parts, weights, message):
    with pytest.raises((TypeError, ValueError), match=message):
        gp.GibbsMixture(parts, weights)
