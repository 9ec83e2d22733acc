"""Sparse recovery under ℓp with p < 1."""

import numpy as np
import pytest
from posterior_checks import assert_chain_mean, chain_mean
from scipy import special, stats
from tolerances import assert_within_errors

import gibbsprior as gp

pytestmark = [
    pytest.mark.slow,
    pytest.mark.filterwarnings("ignore::gibbsprior.SamplingWarning"),
    pytest.mark.filterwarnings("ignore::gibbsprior.MisfitWarning"),
]


def planted(dim, count, spikes, p, rng):
    """A, y, the noise and a signal whose gauge is the prior's typical one."""
    A = rng.normal(size=(count, dim)) / count**0.5
    x = (np.arange(dim) < spikes) * dim / spikes ** (1 / p)
    return A, A @ x + 0.01 * x[0] * rng.normal(size=count), 0.01 * x[0], x


def test_two_spikes_among_fifty_are_found():
    A, y, noise, _ = planted(50, 12, 2, 0.5, np.random.default_rng(50))
    prior = gp.GibbsPrior(gp.LpBall(50, 0.5))
    result = gp.Posterior(prior, A, y, noise).sample()
    assert result.attrs["sampler"] == "bridge"
    assert result.attrs["worst_rhat"] < 1.02
    # From a long run of random-walk Metropolis, to the digits given.
    mean, error = chain_mean(result.posterior["x"].values[..., :2])
    assert_within_errors(mean, [12.42, 12.5], np.hypot(error, 0.01))
    assert -result.sample_stats["lp"].mean() == pytest.approx(130, abs=2)


def test_a_thousand_unknowns(rng):
    A, y, noise, x = planted(1000, 100, 6, 0.5, rng)
    posterior = gp.Posterior(gp.GibbsPrior(gp.LpBall(1000, 0.5)), A, y, noise)
    result = posterior.sample(200, 2, warmup=100, thin=1)
    draws = result.posterior["x"].values
    assert abs(draws.mean(axis=1) - x).max() < 0.2 * x[0]
    # Scaling the small entries alone gives E[Σ x_i ∂U/∂x_i] = their number.
    slopes = (draws @ A.T - y) @ A / noise**2 * draws
    slopes += posterior.prior.gauges(draws)[..., None] ** 0.5 * abs(draws) ** 0.5
    assert_chain_mean(slopes[..., 6:].sum(axis=2), 994)


@pytest.mark.parametrize(
    ("p", "scale", "lower"), [(0.5, None, None), (0.3, gp.RandomScale(3, 3), 0)]
)
def test_denoising_matches_importance_sampling(p, scale, lower, rng):
    dim, noise = 20, 0.3 * 20 / 3 ** (1 / p)
    # With a random scale, fainter spikes leave a seldom visited mode in which y is all noise.
    y = noise * (rng.normal(size=dim) + (4 if scale is None else 6) * (np.arange(dim) < 3))
    prior = gp.GibbsPrior(gp.LpBall(dim, p), scale=scale)
    # Independent entries under exp(−rate·|x|^p) are drawn on a grid that is even in |x|^p.
    roots = (np.arange(-4000 * (lower is None), 4000) + 0.5) / 4000
    top = 12 * noise
    grid, widths = top * np.sign(roots) * abs(roots) ** (1 / p), abs(roots) ** (1 / p - 1)
    cells = stats.norm.logpdf(y[:, None], grid, noise) + np.log(widths * top / p / 4000)
    rates = dim ** (1 - p) / p * np.geomspace(0.1, 3, 30)
    logs = cells - rates[:, None, None] * abs(grid) ** p
    x = np.concatenate(
        [
            np.stack([rng.choice(grid, 3000, p=w) for w in own], 1)
            for own in special.softmax(logs, 2)
        ]
    )
    sums, masses = (abs(x) ** p).sum(axis=1), special.logsumexp(logs, axis=2).sum(axis=1)
    proposal = special.logsumexp(-np.outer(sums, rates) - masses, axis=1) - np.log(len(rates))
    log_weights = prior.log_density(x) - proposal
    weights = special.softmax(log_weights)

    def features(x):
        return np.concatenate([abs(x) ** p, (abs(x) ** p).sum(axis=-1, keepdims=True)], axis=-1)

    expected = weights @ features(x)
    reference_error = np.sqrt(weights**2 @ (features(x) - expected) ** 2)
    posterior = gp.Posterior(prior, 1.0, y, noise, bounds=(lower, None))
    mean, error = chain_mean(features(posterior.sample(2000, thin=4).posterior["x"].values))
    assert_within_errors(mean, expected, np.hypot(error, reference_error))
    if scale is None:
        mass = posterior.log_mass()
        truth = special.logsumexp(log_weights) - np.log(len(x))
        assert_within_errors(mass.value, truth, np.hypot(mass.stderr, np.linalg.norm(weights)))


def test_spikes_that_look_alike_get_their_unequal_weights():
    # Between the two tips the energy is 200 higher. The signal is a linear image of the ball.
    M, A = np.array([[1, 0.5], [0, 2]]), np.array([1, 1.005])
    prior = gp.GibbsPrior(gp.LinearImage(gp.LpBall(2, 0.5), M))
    roots, residuals = np.linspace(-1, 1, 4001)[:, None], np.linspace(-6, 6, 121)
    masses = []
    for large, small in (A, A[::-1]):
        spike = (200 + residuals - small * roots * abs(roots)) / large
        energy = (spike**0.5 + abs(roots)) ** 2 + residuals**2 / 2
        masses.append((abs(roots) * np.exp(200 - energy)).sum() / large)
    x = gp.Posterior(prior, (A @ np.linalg.inv(M))[None], [200], 1.0).sample(thin=1).posterior["x"]
    assert_chain_mean(x.values[..., 1] > 200, masses[1] / sum(masses))
