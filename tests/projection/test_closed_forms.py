"""Projections and divergences that have formulas, and the inputs that are refused."""

import math

import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import integrate, stats
from tolerances import assert_mean, assert_within_errors

import gibbsprior as gp
from gibbsprior.numerics.importance import error_of_mean
from gibbsprior.projection.sources.convert import as_source

GAUSSIAN_KL = {1: 0.0484172947, 2: 0.0652883442, 10: 0.0886712731, 100: 0.0957444426}
LOC, SCALE = np.array([1.0, -2.0]), np.array([0.5, 3.0])
FACTOR = np.array([[2.0, 0.0], [1.0, 0.5]])
COVARIANCE = FACTOR @ FACTOR.T


@pytest.mark.parametrize("dim", GAUSSIAN_KL)
def test_the_gaussian_reference_values(dim, rng):
    root = rng.standard_normal((dim, dim))
    P = stats.multivariate_normal(rng.standard_normal(dim), root @ root.T + np.eye(dim))
    kl = gp.kl_divergence(P, gp.project(P))
    assert (kl.value, kl.stderr) == (pytest.approx(GAUSSIAN_KL[dim], abs=1e-9), 0)


def test_the_unit_volume_body_is_a_poor_prior():
    P = stats.norm(np.zeros(100))
    prior = gp.GibbsPrior(gp.project(P).body.unit_volume())
    assert gp.kl_divergence(P, prior).value == pytest.approx(226, abs=0.5)


@given(st.integers(-20, 20), st.integers(-4, 4))
def test_units_change_nothing(power, spread):
    scales = np.float32(10.0**power) * np.float32([10.0**spread, 10.0**-spread])
    P = dist.Normal(3 * scales, scales)
    prior = gp.project(P)
    assert gp.kl_divergence(P, prior).value == pytest.approx(GAUSSIAN_KL[2], abs=1e-9)
    assert prior.center == pytest.approx(3 * scales, rel=1e-6, abs=0)


def summed(P):
    return lambda x: P.logpdf(x).sum(axis=-1)


NORMAL, STUDENT = (
    stats.multivariate_normal(LOC, COVARIANCE),
    stats.multivariate_t(LOC, COVARIANCE, 5),
)
AFFINE = dist.transforms.LowerCholeskyAffine(LOC, FACTOR)
CONTOURED = {
    "normal": (dist.MultivariateNormal(LOC, scale_tril=FACTOR), NORMAL.logpdf),
    "low rank": (
        dist.LowRankMultivariateNormal(LOC, SCALE[:, None], np.ones(2)),
        stats.multivariate_normal(LOC, np.outer(SCALE, SCALE) + np.eye(2)).logpdf,
    ),
    "affine": (
        dist.TransformedDistribution(dist.Normal(np.zeros(2)).to_event(1), AFFINE),
        NORMAL.logpdf,
    ),
    "student": (dist.MultivariateStudentT(5.0, LOC, FACTOR), STUDENT.logpdf),
    "laplace": (dist.Laplace(LOC, SCALE).to_event(1), summed(stats.laplace(LOC, SCALE))),
    "uniform": (stats.uniform(LOC, SCALE), summed(stats.uniform(LOC, SCALE))),
}


@pytest.mark.parametrize("name", CONTOURED)
def test_contoured_families_against_scipy(name):
    P, logpdf = CONTOURED[name]
    prior, source = gp.project(P), as_source(P)
    draws = source.sample(20_000, 1)
    assert "closed form" in prior.report.method
    np.testing.assert_allclose(source.log_density(draws), logpdf(draws), atol=1e-9)
    assert_mean(prior.gauges(draws), 2)
    ratios = logpdf(draws) - prior.log_density(draws)
    assert_within_errors(ratios.mean(), gp.kl_divergence(P, prior).value, stats.sem(ratios) + 1e-12)


@pytest.mark.parametrize(
    "P",
    [stats.gennorm(0.7, LOC, SCALE), stats.gamma([3, 0.7]), stats.t([5, 9]), stats.beta([2, 1], 3)],
)
def test_other_scipy_densities(P, rng):
    draws = P.rvs((1000, 2), random_state=rng)
    np.testing.assert_allclose(as_source(P).log_density(draws), summed(P)(draws), atol=1e-4)


def test_a_gibbs_prior_projects_to_itself():
    prior = gp.GibbsPrior(gp.LpBall(6, 1), np.arange(6.0).reshape(2, 3))
    projected = gp.project(prior)
    assert projected.body is prior.body
    np.testing.assert_array_equal(projected.center, prior.center)
    assert gp.kl_divergence(prior, projected).value == 0


def test_a_random_scale_projects_to_its_mean_dilate():
    prior = gp.GibbsPrior(gp.LpBall(2, 2), scale=gp.RandomScale(3, 5))
    assert gp.project(prior).gauges([1.0, 0.0]) == pytest.approx((3 - 1) / 5)


def test_any_profile_and_the_uniform_law():
    ball = gp.LpBall(10, 2)
    gaussian = gp.project(gp.sources.from_gauge(ball, lambda t: 7 - t * t / 2))
    entropy = stats.norm.entropy() * 10
    assert gaussian.report.cross_entropy.value - entropy == pytest.approx(GAUSSIAN_KL[10], abs=1e-9)
    assert gp.project(gp.sources.uniform_on(ball)).gauges(np.eye(10)[0]) == pytest.approx(11)


@pytest.mark.parametrize(
    ("log_profile", "law"),
    [
        (lambda t: jnp.where(t < 1.3, 0.0, -jnp.inf), stats.uniform(-1.3, 2.6)),
        (lambda t: -1.025 * jnp.log1p(t * t / 1.05), stats.t(1.05)),
    ],
    ids=["a jump", "a mean that barely exists"],
)
def test_the_moments_of_an_awkward_profile(log_profile, law):
    P = gp.sources.from_gauge(gp.LpBall(1, 2), log_profile)
    mean = 0.65 if law.dist.name == "uniform" else 2 * law.pdf(0) * 1.05 / 0.05
    assert gp.project(P).gauges([mean]) == pytest.approx(1, rel=1e-8)
    assert P.entropy() == pytest.approx(law.entropy(), rel=1e-8)


def test_a_covariance_too_large_to_hold_is_refused_before_it_is_built():
    zeros = np.zeros(10**6)
    for P in [
        dist.LowRankMultivariateNormal(zeros, zeros[:, None], zeros + 1),
        stats.matrix_normal(zeros.reshape(1000, 1000)),
    ]:
        with pytest.raises(ValueError, match=r"1,000,000 entries.*GiB"):
            gp.project(P)


def test_batches_keep_their_shape():
    assert gp.project(dist.Normal(0, 1).expand((2, 3))).event_shape == (2, 3)
    assert gp.project(stats.matrix_normal(np.zeros((2, 3)))).event_shape == (2, 3)
    assert gp.project(stats.norm()).event_shape == (1,)


@pytest.mark.parametrize("p", [1, 2, 3])
def test_the_divergence_from_a_gaussian_to_an_unrelated_prior(p):
    prior = gp.GibbsPrior(gp.LinearImage(gp.LpBall(2, p), [[1, 2], [0, 1]]), [0.5, 0.0])
    grid = np.linspace(-8, 8, 801)
    points = LOC + np.stack(np.meshgrid(grid, grid), axis=-1) @ FACTOR.T
    terms = NORMAL.pdf(points) * (NORMAL.logpdf(points) - prior.log_density(points))
    expected = integrate.trapezoid(integrate.trapezoid(terms, grid), grid) * np.linalg.det(FACTOR)
    kl = gp.kl_divergence(NORMAL, prior)
    assert (kl.stderr == 0) == (p < 3)
    assert_within_errors(kl.value, expected, kl.stderr + 1e-5)


def test_heavy_tails_cannot_fake_a_small_divergence(rng):
    assert gp.kl_divergence(stats.cauchy(), gp.project(stats.norm())).value == math.inf
    terms = stats.pareto(1.3).rvs((200, 4096), random_state=rng)
    limits = [row.mean() + 2.33 * error_of_mean(row) for row in terms]
    plain = terms.mean(axis=1) + 2.33 * stats.sem(terms, axis=1)
    assert np.mean(np.array(limits) > 1.3 / 0.3) > max(0.9, np.mean(plain > 1.3 / 0.3))


@pytest.mark.parametrize(
    ("P", "options", "error", "message"),
    [
        (stats.cauchy(), {}, ValueError, "finite mean"),
        (dist.Cauchy(np.zeros(2)), {"convex": True}, ValueError, "finite mean"),
        (stats.multivariate_t([0, 0], df=1), {}, ValueError, "finite mean"),
        (dist.Poisson(2.0), {}, ValueError, "discrete"),
        (dist.Dirichlet(np.ones(3)), {}, ValueError, "surface"),
        (stats.poisson(2), {}, ValueError, "discrete"),
        (stats.multivariate_normal([0, 0], np.ones((2, 2)), True), {}, ValueError, "subspace"),
        (stats.norm(0, -1), {}, ValueError, "positive"),
        (stats.gamma, {}, TypeError, "frozen"),
        (np.zeros((5, 2)), {}, TypeError, "learn a prior from them with fit"),
        (stats.norm(), {"dim": 3}, ValueError, r"\(1,\).*\(3,\)"),
        (NORMAL, {"center": [1, 2, 3]}, ValueError, "center"),
        (jnp.sum, {}, TypeError, "pass dim"),
        (jnp.sin, {"dim": 2}, ValueError, "one number"),
        (lambda x: NORMAL.logpdf(x), {"dim": 2}, TypeError, "jax.numpy"),
        (jnp.sum, {"dim": 10_000}, ValueError, "limited to"),
    ],
)
def test_refusals_name_their_cause(P, options, error, message):
    with pytest.raises(error, match=message):
        gp.project(P, **options)


def test_scipy_mixtures_and_kernel_estimates(rng):
    points = rng.standard_normal((2, 30))
    estimate = stats.gaussian_kde(points, weights=rng.uniform(size=30))
    np.testing.assert_allclose(as_source(estimate).log_density(points.T), estimate.logpdf(points))
    parts = [stats.Normal(mu=1, sigma=2), stats.Normal()]
    mixture, x = stats.Mixture(parts, weights=[0.3, 0.7]), points[0]
    np.testing.assert_allclose(as_source(mixture).log_density(x[:, None]), mixture.logpdf(x))


def test_von_mises_is_one_turn_about_its_mean():
    P = stats.vonmises(2.0, loc=1.0)
    prior = gp.project(P)
    deviation = 2 * integrate.quad(lambda t: t * P.pdf(1 + t), 0, np.pi)[0]
    assert prior.center == pytest.approx(1)
    assert prior.gauges([[1 - deviation], [1 + deviation]]) == pytest.approx(1, rel=1e-4)
