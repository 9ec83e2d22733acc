"""Laws that every projection obeys, on random mixtures, whose bodies have no closed form."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats
from tolerances import assert_mean, assert_within_errors

import gibbsprior as gp

SEEDS = st.integers(0, 10**6)
TURN = np.linspace(0, 2 * np.pi, 2048, endpoint=False)
CIRCLE = np.stack([np.cos(TURN), np.sin(TURN)], axis=1)


def random_parts(rng, dim=2):
    return [
        (rng.standard_normal(dim), np.eye(dim) + rng.uniform(-0.3, 0.3, (dim, dim))) for _ in "ab"
    ]


def mixture(parts):
    covariances = [stats.Covariance.from_cholesky(np.linalg.cholesky(F @ F.T)) for _, F in parts]
    normals = map(stats.multivariate_normal, [mean for mean, _ in parts], covariances)
    return gp.sources.mix([1, 2], list(normals))


@given(SEEDS, st.integers(-20, 20))
def test_an_affine_map_of_the_source_maps_the_prior(seed, power):
    rng = np.random.default_rng(seed)
    parts, x = random_parts(rng), rng.standard_normal((8, 2))
    A = 10.0**power * stats.ortho_group.rvs(2, random_state=rng) * rng.uniform(0.1, 10, 2)
    shift = A @ rng.uniform(-100, 100, 2)
    prior = gp.project(mixture(parts))
    mapped = gp.project(mixture([(A @ mean + shift, A @ F) for mean, F in parts]))
    np.testing.assert_allclose(
        mapped.log_density(x @ A.T + shift) + np.linalg.slogdet(A)[1],
        prior.log_density(x),
        atol=1e-6,
    )


@given(SEEDS)
def test_the_prior_integrates_to_one(seed):
    prior = gp.project(mixture(random_parts(np.random.default_rng(seed))))
    # The log density falls linearly along each ray, where ∫ r e^(−slope·r) dr = 1/slope².
    top = prior.log_density(prior.center)
    slopes = top - prior.log_density(prior.center + CIRCLE)
    assert 2 * np.pi * np.mean(np.exp(top) / slopes**2) == pytest.approx(1, abs=1e-6)


@settings(max_examples=5)
@given(SEEDS)
def test_the_report_gives_a_cross_entropy_that_a_change_of_body_only_raises(seed):
    rng = np.random.default_rng(seed)
    P = mixture(random_parts(rng))
    prior, draws = gp.project(P), P.sample(20_000, seed)
    logs = prior.log_density(draws)
    assert_mean(-logs, prior.report.cross_entropy.value)
    stretch = np.diag(np.exp(rng.choice([-0.3, 0.3], 2)))
    others = prior.log_density(prior.center + (draws - prior.center) @ stretch)
    assert others.mean() + np.linalg.slogdet(stretch)[1] < logs.mean()


@settings(max_examples=3)
@given(SEEDS)
def test_an_estimated_volume_normalises_the_prior(seed):
    rng = np.random.default_rng(seed)
    prior = gp.project(mixture(random_parts(rng, 3)))
    proposal = stats.multivariate_t(prior.center, 2 * np.eye(3), df=3)
    draws = proposal.rvs(20_000, random_state=rng)
    weights = np.exp(prior.log_density(draws) - proposal.logpdf(draws))
    error = np.hypot(stats.sem(weights), prior.log_normalizer().stderr)
    assert_within_errors(weights.mean(), 1, error)
