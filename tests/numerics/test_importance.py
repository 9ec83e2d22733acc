"""Importance sampling against closed forms, and the coverage of its errors."""

import numpy as np
import pytest
from scipy import signal, stats
from tolerances import FALSE_ALARM, assert_follows, assert_within_errors

from gibbsprior.numerics.importance import StudentT, importance_sample, log_mean


def assert_covers(estimate, expected, rate=0.95):
    """Two standard errors cover at least at this rate."""
    hits = abs(estimate.value - expected) < 2 * estimate.stderr
    assert stats.binom.cdf(hits.sum(), hits.size, rate) > FALSE_ALARM, hits.mean()


@pytest.mark.parametrize("sigma", [1e-4, 0.5, 1.0])
def test_errors_of_lognormal_weights_cover_without_being_much_too_wide(sigma):
    logs = 900 + sigma * np.random.default_rng(0).standard_normal((2000, 500))
    estimate = log_mean(logs, "draws")
    assert_covers(estimate, 900 + sigma**2 / 2)
    assert 0.95 < np.median(estimate.stderr) / np.sqrt(np.expm1(sigma**2) / 2000) < 1.25
    assert log_mean(logs[:, 7], "draws").stderr == pytest.approx(estimate.stderr[7])


@pytest.mark.parametrize("shape", [0.5, 0.7, 0.9])
def test_errors_cover_for_weights_of_infinite_variance(shape):
    logs = shape * np.random.default_rng(0).exponential(size=(4000, 400))
    assert_covers(log_mean(logs, "draws"), -np.log(1 - shape), rate=0.93)


def test_errors_cover_for_a_markov_chain_given_its_effective_count():
    noise = np.random.default_rng(0).standard_normal((4200, 400))
    logs = 0.1 * signal.lfilter([np.sqrt(1 - 0.9**2)], [1, -0.9], noise, axis=0)[200:]
    assert_covers(log_mean(logs, "chain", ess=4000 * 0.1 / 1.9), 0.1**2 / 2)


def test_the_error_is_infinite_only_when_a_few_weights_carry_the_mean():
    logs = np.zeros((1000, 4))
    logs[:10, 1], logs[:, 2], logs[:60, 3] = 20, -np.inf, np.geomspace(1e-4, 0.1, 60)
    estimate = log_mean(logs, "draws")
    assert estimate.value[[0, 2]] == pytest.approx([0, -np.inf])
    assert estimate.stderr == pytest.approx([0, np.inf, np.inf, 0], abs=1e-3)


def test_the_student_proposal_is_scipys():
    root = np.array([[2.0, 0], [-1, 0.5]])
    proposal = StudentT(np.array([1.0, -3]), root)
    x = proposal.sample(2000, 0)
    expected = stats.multivariate_t(proposal.mean, root @ root.T, df=5).logpdf(x)
    np.testing.assert_allclose(proposal.log_density(x), expected)
    assert_follows(x[:, 0], stats.t(5, 1, 2).cdf)


@pytest.mark.parametrize(
    ("dim", "shift", "is_in_reach"),
    [(1, 10, True), (10, 0.5, True), (20, 0.5, False), (20, 2, False)],
)
def test_a_correlated_laplace_density_is_reached_or_the_error_says_not(dim, shift, is_in_reach):
    rng = np.random.default_rng(0)
    matrix = 2 * np.eye(dim) + np.tril(rng.standard_normal((dim, dim)), -1) / 4
    start = StudentT(np.zeros(dim), np.eye(dim))

    def log_density(x):
        return -abs((x - shift) @ matrix).sum(axis=1)

    estimates = [importance_sample(log_density, start, StudentT.fitted, rng)[0] for _ in range(6)]
    values, errors = np.array([(e.value, e.stderr) for e in estimates]).T
    assert_within_errors(values, 0, errors)
    assert errors.max() < 0.03 or not is_in_reach


@pytest.mark.parametrize("value", [-np.inf, np.nan])
def test_a_density_that_is_never_met_has_an_infinite_error(value):
    start, rng = StudentT(np.zeros(2), np.eye(2)), np.random.default_rng(0)
    estimate, *_ = importance_sample(lambda x: np.full(len(x), value), start, StudentT.fitted, rng)
    assert estimate.stderr == np.inf
