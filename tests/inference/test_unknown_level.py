"""An unknown noise level, whose guess may be far too low."""

import numpy as np
import pytest
from posterior_checks import assert_chain_mean
from scipy import special, stats
from tolerances import assert_mean, assert_within_errors

import gibbsprior as gp

DIM = 60
WALK = np.tril(np.ones((DIM, DIM))) / np.sqrt(DIM + 1)


def noisy_walks(rng, rows=1):
    return rng.normal(size=(rows, DIM)).cumsum(axis=1) + 3 * rng.normal(size=(rows, DIM))


class Quadrature:
    """Denoising under the random walk, on a fine grid of the two variances."""

    def __init__(self, y, guess):
        self.left, gains, _ = np.linalg.svd(WALK)
        u, t = np.linspace(2, 7, 120)[:, None], np.linspace(2 * np.log(guess) - 6, 8, 400)
        logs = stats.chi2(DIM + 1).logpdf(np.exp(u)) + u
        logs = logs + stats.invgamma(0.25, scale=0.25 * guess**2).logpdf(np.exp(t)) + t
        self.r, signal = y @ self.left, gains**2 * np.exp(u)[..., None]
        totals = signal + np.exp(t)[:, None]
        logs += stats.norm.logpdf(self.r, scale=totals**0.5).sum(axis=-1)
        self.log_evidence = special.logsumexp(logs) + np.log((u[1, 0] - u[0, 0]) * (t[1] - t[0]))
        self.weights, self.shrinkage, self.t = special.softmax(logs), signal / totals, t
        self.log_noise = self.weights.sum(axis=0) @ t / 2

    def moments(self):
        means = self.shrinkage * self.r
        mean = np.tensordot(self.weights, means, 2)
        gaps = ((means - mean) * self.weights[..., None] ** 0.5).reshape(-1, DIM)
        own = np.tensordot(self.weights * np.exp(self.t), self.shrinkage, 2)
        return self.left @ mean, self.left @ (gaps.T @ gaps + np.diag(own)) @ self.left.T


@pytest.mark.parametrize("guess", [30, 0.03, 0.001])
def test_an_ellipsoid_matches_quadrature_at_any_guess(guess, rng):
    y = noisy_walks(rng, 2)
    posterior = gp.Posterior(gp.GibbsPrior(gp.Ellipsoid(WALK)), 1.0, y, gp.UnknownNoise(guess))
    draws = posterior.sample().posterior
    for row, truth in enumerate(Quadrature(row, guess) for row in y):
        mean, covariance = truth.moments()
        assert posterior.log_evidence().value[row] == pytest.approx(truth.log_evidence, abs=1e-6)
        np.testing.assert_allclose(posterior.mean()[row], mean, atol=1e-6)
        np.testing.assert_allclose(posterior.covariance()[row], covariance, atol=1e-6)
        x = draws["x"].values[:, :, row].reshape(-1, DIM)
        assert_mean(np.c_[x, (x - mean) ** 2], np.r_[mean, np.diag(covariance)])
        assert_mean(np.log(draws["noise"].values[:, :, row]).ravel(), truth.log_noise)
        known = gp.Posterior(posterior.prior, 1.0, y[row], np.exp(truth.log_noise))
        np.testing.assert_allclose(posterior.map()[row], known.map(), atol=0.1)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::gibbsprior.SamplingWarning")
def test_the_general_routes_find_the_level_too(rng):
    (y,) = noisy_walks(rng)
    prior, truth = gp.GibbsPrior(gp.Ellipsoid(WALK)), Quadrature(y, 0.001)
    posterior = gp.Posterior(prior, 1.0, y, gp.UnknownNoise(0.001), bounds=(-1e3, None))
    assert posterior.choose_sampler() == "gibbs"
    assert_chain_mean(np.log(posterior.sample(thin=1).posterior["noise"].values), truth.log_noise)
    mass = posterior.log_mass()
    assert_within_errors(mass.value, truth.log_evidence, mass.stderr)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::gibbsprior.SamplingWarning")
def test_chains_cross_between_a_level_near_the_guess_and_one_far_above(rng):
    # A Laplace signal plus noise, where y is about as likely with no noise at all.
    y, t = stats.laplace.ppf((np.arange(DIM) + 0.5) / DIM), np.linspace(-19, 4, 400)[:, None]
    y, sd = np.sign(y) * np.hypot(y, 0.55), np.exp(t / 2)
    sides = [side * y + special.log_ndtr(-sd - side * y / sd) for side in (1, -1)]
    logs = (np.logaddexp(*sides) + sd**2 / 2).sum(axis=1)
    logs += (stats.invgamma(0.25, scale=0.25e-6).logpdf(np.exp(t)) + t)[:, 0]
    share = special.softmax(logs) @ (sd[:, 0] > 0.1)
    assert 0.1 < share < 0.9
    posterior = gp.Posterior(gp.GibbsPrior(gp.LpBall(DIM, 1)), 1.0, y, gp.UnknownNoise(0.001))
    is_high = posterior.sample(2000, thin=4).posterior["noise"].values > 0.1
    assert (np.diff(is_high).sum(axis=1) > 20).all()
    assert_chain_mean(is_high, share)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::gibbsprior.SamplingWarning")
def test_an_image_is_denoised_from_a_guess_a_hundred_times_too_low(rng):
    truth = np.kron(rng.random((4, 4)), np.ones((8, 8)))
    y, prior = truth + 0.3 * rng.normal(size=truth.shape), gp.TotalVariation((32, 32), weight=8.0)
    posterior = gp.Posterior(gp.GibbsPrior(prior), 1.0, y, gp.UnknownNoise(0.003))
    assert 0.24 < posterior.summarize(100, 2, warmup=100, thin=1).noise < 0.36
