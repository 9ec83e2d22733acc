"""Unions and mixtures whose parts are thin and unequal, under bounds and every kind of noise."""

import jax
import numpy as np
import numpyro.distributions as dist
import pytest
from numpyro.infer import MCMC
from posterior_checks import assert_chain_mean, assert_chains_agree
from scipy import special, stats
from tolerances import assert_within_errors

import gibbsprior as gp

pytestmark = [
    pytest.mark.slow,
    pytest.mark.filterwarnings("ignore::gibbsprior.SamplingWarning"),
    pytest.mark.filterwarnings("ignore::gibbsprior.MisfitWarning"),
]

DIM, TOP = 30, 5.0
GRID = (np.arange(1000) + 0.5) * TOP / 1000
SCALE = gp.RandomScale(6, 5)
ROBUST = gp.RobustNoise(0.3)


def log_variance_prior(u, scale):
    """That of log(s²·χ²), by a sum over the scale s."""
    if scale is None:
        return stats.chi2(DIM + 1).logpdf(np.exp(u)) + u
    logs = np.linspace(-3, 4, 281)[:, None]
    weights = special.log_softmax(stats.invgamma(6, scale=5).logpdf(np.exp(logs)) + logs)
    return special.logsumexp(weights + log_variance_prior(u - 2 * logs, None), axis=0)


def separable(center, axes, scale, log_likelihoods, log_latent):
    """The log mass and the mean under an upright ellipsoid, as sums over each entry alone."""
    u = np.linspace(0.5, 8, 61)
    peaks = log_likelihoods.max(axis=2, keepdims=True)
    likelihoods = np.exp(log_likelihoods - peaks).transpose(1, 2, 0)
    sds = axes[:, None, None] * np.exp(u / 2)[:, None]
    priors = stats.norm.pdf(GRID, center[:, None, None], sds) * (GRID[1] - GRID[0])
    masses = priors @ likelihoods + 1e-300
    logs = np.log(masses).sum(axis=0) + peaks.sum(axis=(1, 2)) + log_latent
    logs += log_variance_prior(u, scale)[:, None] + np.log(u[1] - u[0])
    means = (priors * GRID) @ likelihoods / masses
    return special.logsumexp(logs), (means * special.softmax(logs)).sum(axis=(1, 2))


def unknown_noise(y):
    t = np.linspace(-5, 2, 57)
    law = stats.invgamma(0.25, scale=0.25 * 0.01**2).logpdf(np.exp(t)) + t + np.log(t[1] - t[0])
    logs = stats.norm.logpdf(y[:, None], GRID, np.exp(t / 2)[:, None, None])
    return {"A": 1.0, "y": y, "noise": gp.UnknownNoise(0.01)}, logs, law


def counts(y):
    y = (4 * y.clip(0)).round()
    logs = stats.poisson.logpmf(y[:, None], 4 * GRID + 0.2)[None]
    return {"A": 4.0, "y": y, "noise": gp.PoissonCounts(0.2)}, logs, 0


def outliers_on_a_baseline(y):
    y, shifts = y + 7 + 40 * (np.arange(DIM) == 3), np.linspace(5, 8.5, 71)
    logs = ROBUST.pointwise(GRID + shifts[:, None, None], y[:, None], 1)
    return {"A": 1.0, "y": y, "noise": ROBUST, "baseline": "constant"}, logs, np.log(0.05)


def unknown_gain(y):
    t = np.linspace(-0.9, 0.9, 73)
    A = gp.Forward(lambda x, gain: gain * x, gain=dist.LogNormal(0.0, 0.15))
    logs = stats.norm.logpdf(y[:, None], np.exp(t)[:, None, None] * GRID, 0.5)
    return {"A": A, "y": y, "noise": 0.5}, logs, stats.norm.logpdf(t, 0, 0.15) + np.log(0.025)


@pytest.mark.parametrize(
    ("data", "scale"),
    [(unknown_noise, SCALE), (counts, None), (outliers_on_a_baseline, None), (unknown_gain, None)],
)
def test_clusters_pressed_against_bounds_match_quadrature(data, scale, rng):
    truth = rng.normal(0.8, 1, DIM).clip(0)
    centers = truth + np.array([[0.1], [0.2], [0.5]]) * rng.normal(size=(3, DIM))
    axes = np.array([[0.015], [0.03], [0.1]]) * np.exp(0.4 * rng.normal(size=(3, DIM)))
    problem, *likelihood = data(truth + 0.4 * rng.normal(size=DIM))
    each = [separable(*part, scale, *likelihood) for part in zip(centers, axes, strict=True)]
    log_masses, means = map(np.array, zip(*each, strict=True))
    # These weights give each cluster a share of the posterior, however unlike they are.
    shares = np.array([0.6, 0.3, 0.1])
    weights = special.softmax(np.log(shares) - log_masses)
    parts = [
        gp.GibbsPrior(gp.Ellipsoid(np.diag(own)), center, scale=scale)
        for center, own in zip(centers, axes, strict=True)
    ]
    posterior = gp.Posterior(gp.GibbsMixture(parts, weights), **problem, bounds=(0, TOP))
    result = posterior.sample(500, thin=1)
    assert result.attrs["sampler"] == "parts"
    assert result.attrs["worst_ess"] > 100
    assert_chain_mean(result.posterior["x"].values, shares @ means)
    mass = posterior.log_mass()
    assert mass.stderr < 0.05
    assert_within_errors(mass.value, special.logsumexp(log_masses, b=weights), mass.stderr)


def smooth_or_rough(dim, rng):
    """A union whose thin part holds a little of the prior's volume, and a signal from that part."""
    waves = np.cos(np.arange(3)[:, None] * np.linspace(0, np.pi, dim))
    thin = np.linalg.cholesky(waves.T @ waves + 1e-4 * np.eye(dim))
    size = np.exp(np.linalg.slogdet(thin)[1] / dim)
    bodies = [gp.Ellipsoid(axes / dim**0.5) for axes in (thin, 1.1 * size * np.eye(dim))]
    return gp.SoftUnion(bodies), [0.06, 0.03, 0] @ waves


def test_far_bounds_and_a_sharp_guess_change_nothing_for_a_union(rng):
    body, signal = smooth_or_rough(60, rng)
    prior, A = gp.GibbsPrior(body), np.eye(60)[1::6]
    y = A @ signal + 0.03 * rng.normal(size=10)
    plain = gp.Posterior(prior, A, y, 0.03)
    x, evidence = plain.draws(4000), plain.log_evidence()
    for other in (
        gp.Posterior(prior, A, y, 0.03, bounds=(-1000, None)),
        gp.Posterior(prior, A, y, gp.UnknownNoise(0.03, weight=1e6)),
    ):
        assert_chains_agree(other.sample(500, thin=1).posterior["x"].values, x)
        gap = other.log_mass() - evidence
        # A weight of a million leaves the noise this uncertain.
        assert_within_errors(gap.value, 0, np.hypot(gap.stderr, 1e-4))
        np.testing.assert_allclose(other.map(), plain.map(), atol=1e-4)

    # Bounds that are reached act as rejection does.
    is_inside = (x > 0).all(axis=2)
    assert 0.02 < is_inside.mean() < 0.7
    bounded = gp.Posterior(prior, A, y, 0.03, bounds=(0, None))
    assert_chains_agree(bounded.sample(500, thin=1).posterior["x"].values, x[is_inside][None])
    mass = bounded.log_mass() - evidence
    error = np.hypot(mass.stderr, is_inside.sum() ** -0.5)
    assert_within_errors(mass.value, np.log(is_inside.mean()), error)


def test_the_mass_of_an_orthant_in_a_hundred_dimensions():
    # Any centred elliptical law with correlations of ½ gives the orthant 1/(d + 1).
    factor = np.linalg.cholesky(np.eye(100) + 1)
    prior = gp.GibbsPrior(
        gp.Union([gp.Ellipsoid(factor), gp.Ellipsoid(0.98 * factor)]), scale=SCALE
    )
    mass = gp.Posterior(prior, np.ones((1, 100)), [np.nan], 1.0, bounds=(0, None)).log_mass()
    assert mass.stderr < 0.05
    assert_within_errors(mass.value, -np.log(101), mass.stderr)


def test_a_far_bound_keeps_the_mode_of_clusters_with_random_scales(rng):
    parts = [
        gp.GibbsPrior(gp.LpBall(20, 2).dilate(size), center, scale=SCALE)
        for size, center in [(0.05, 1.0), (0.3, 0.0)]
    ]
    y = [[1], [0]] + np.array([[0.35], [1]]) * rng.normal(size=(2, 20))
    plain, bounded = (
        gp.Posterior(gp.GibbsMixture(parts), 1.0, y, 0.2, bounds=bounds).map()
        for bounds in (None, (-99, None))
    )
    # The plain route averages the scale over 1,000 draws, which leaves it about 1% uncertain.
    np.testing.assert_allclose(bounded - y, plain - y, rtol=0.04)


def test_the_kernel_runs_in_numpyro_mcmc(rng):
    body, signal = smooth_or_rough(8, rng)
    problem = gp.GibbsPrior(body), np.eye(8)[::2], signal[::2], 0.03
    kernel = gp.Posterior(*problem, bounds=(-99, None)).kernel()
    mcmc = MCMC(kernel, num_warmup=100, num_samples=1500, progress_bar=False)
    mcmc.run(jax.random.key(0))
    x = np.asarray(mcmc.get_samples(True)["x"], float)
    assert_chains_agree(gp.Posterior(*problem).draws(), x)
