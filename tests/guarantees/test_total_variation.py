"""The TV report and reweighting, against quadrature on the line."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from tolerances import assert_within_errors

import gibbsprior as gp

pytestmark = pytest.mark.arviz

GRID = np.linspace(-30, 30, 120_001)


def on_grid(posterior, P):
    """The two posteriors' masses, and Z_P."""
    x = GRID[:, None]
    (block,) = posterior._stack.blocks
    inside = block.target.box.holds(x)
    likelihood = np.zeros(len(GRID))
    likelihood[inside] = np.exp(
        posterior.log_likelihood(x[inside]) - block.target.data.log_likelihood_ceiling(block.y)
    )
    p, q = likelihood * P.pdf(GRID), likelihood * np.exp(posterior.prior.log_density(x))
    return p / p.sum(), q / q.sum(), p.sum() * (GRID[1] - GRID[0])


@pytest.mark.parametrize("s", [0.01, 1e20])
def test_the_reference_values_in_any_units(s):
    P = stats.norm(0, s)
    report = gp.Posterior(gp.project(P), np.eye(1), [0.5 * s], 0.3 * s).tv_bound(P)
    figures = (report.proposition7, report.sharp, report.on_average, report.bound)
    assert figures == pytest.approx((1.214540, 0.591356, 0.155591, 0.591356), abs=1e-6)
    constants = np.exp([report.log_z_true.value, report.log_z_gibbs.value])
    assert constants == pytest.approx([0.256214, 0.263109], abs=1e-6)
    assert_within_errors(report.estimate.value, 0.0849276, report.estimate.stderr)
    assert (report.vacuous, report.level) == (False, 1)
    assert "at most 0.592" in str(report)


def test_a_normalised_likelihood_would_break_proposition_7():
    evidence = stats.norm(0, np.hypot(0.01, 0.003)).pdf(0.005)
    assert np.sqrt(2 * 0.0484172947) / evidence == pytest.approx(0.00913, abs=1e-5)
    with pytest.raises(ValueError, match="Φ ≥ 0"):
        gp.guarantees.posterior_tv_bound(0.0484172947, np.log(evidence))


@given(st.integers(0, 10**6))
def test_the_bounds_hold_on_finite_spaces(seed):
    rng = np.random.default_rng(seed)
    p = rng.dirichlet(np.ones(4))
    q, channel = rng.dirichlet(30 * p + 0.5), rng.dirichlet(np.ones(3), 4).T
    z_p, z_q = channel @ p, channel @ q
    distances = abs(channel * p / z_p[:, None] - channel * q / z_q[:, None]).sum(axis=1) / 2
    bound = gp.guarantees.posterior_tv_bound(stats.entropy(p, q), *np.log([z_p[0], z_q[0]]))
    assert distances[0] <= bound.sharp <= bound.proposition7
    assert z_p @ distances <= bound.on_average


LINE = gp.LpBall(1, 2)
CASES = {
    "random scale": (gp.GibbsPrior(LINE, scale=gp.RandomScale(4, 3)), stats.t(5), 0.5, 1.0, None),
    "far in the tail": (gp.GibbsPrior(LINE), stats.t(5), 14.0, 0.7, None),
    "counts": (gp.GibbsPrior(LINE, 2.0), stats.gamma(3), 2.0, gp.PoissonCounts(0.5), (0, None)),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", CASES)
def test_the_report_against_quadrature(name):
    prior, P, y, noise, bounds = CASES[name]
    posterior = gp.Posterior(prior, np.eye(1), [y], noise, bounds=bounds)
    report, (p, q, z_true) = posterior.tv_bound(P), on_grid(posterior, P)
    distance = abs(p - q).sum() / 2
    assert distance < report.bound
    assert report.level == 0.99
    assert report.proposition7 > np.sqrt(2 * report.kl.value) / np.exp(report.log_z_true.value)
    assert_within_errors(report.log_z_true.value, np.log(z_true), report.log_z_true.stderr)
    assert_within_errors(report.estimate.value, distance, report.estimate.stderr)


def test_bounds_that_cut_the_source_widen_the_average():
    P = stats.norm()
    prior = gp.GibbsPrior(LINE)
    report = gp.Posterior(prior, np.eye(1), [0.5], 1.0, bounds=(0, None)).tv_bound(P)
    halved = gp.guarantees.prior_tv_bound(report.kl.value / 0.5)
    assert halved < report.on_average < 1.02 * halved


def test_reweighting_gives_the_gaussian_posterior(rng):
    P, A, y = stats.norm(np.zeros(5)), rng.standard_normal((3, 5)), rng.standard_normal(3)
    result = gp.Posterior(gp.project(P), A, y, 0.5).reweight(P, draws=4000)
    covariance = np.linalg.inv(np.eye(5) + A.T @ A / 0.25)
    sd = np.sqrt(np.diag(covariance))
    assert result.is_reliable
    assert_within_errors(result.mean(), covariance @ A.T @ y / 0.25, sd / np.sqrt(result.ess))
    assert_within_errors(result.sd(), sd, sd / np.sqrt(2 * result.ess))
    assert result.resample(7).shape == (7, 5)


@pytest.mark.slow
def test_hopeless_weights_are_said_to_be():
    P = stats.laplace(np.full(40, 3.0), 0.1)
    posterior = gp.Posterior(gp.project(stats.norm(np.zeros(40))), np.eye(40)[:5], np.zeros(5), 0.1)
    with pytest.warns(gp.SamplingWarning, match="not reliable"):
        posterior.reweight(P)
    report = posterior.tv_bound(P, name="my source")
    assert (report.vacuous, report.bound) == (True, 1)
    assert "nothing is guaranteed" in str(report)
    assert "my source" in str(report)


def test_a_prior_is_at_no_distance_from_itself():
    prior = gp.GibbsPrior(gp.LpBall(2, 2))
    report = gp.Posterior(prior, np.eye(2), [9.0, 9.0], 0.01).tv_bound(prior)
    assert report.bound == 0
    assert report.estimate.value < 1e-9


def test_refusals():
    prior = gp.GibbsPrior(LINE)
    with pytest.raises(ValueError, match=r"shape \(2,\)"):
        gp.Posterior(prior, np.eye(1), [0.0], 1.0).tv_bound(stats.norm([0, 0]))
    with pytest.raises(ValueError, match="zero at every"):
        gp.Posterior(prior, np.eye(1), [0.0], 0.1).reweight(stats.uniform(5, 1))
