"""The matrix-free sampler for counts."""

import numpy as np
import pytest
from posterior_checks import Plane, assert_chain_mean
from scipy import stats

import gibbsprior as gp
from gibbsprior.inference.routes.starts import count_starts

pytestmark = pytest.mark.filterwarnings("ignore::gibbsprior.SamplingWarning")

A = np.array([[1.0, 0.1], [0.0, 2.0], [1.0, 1.0]])


@pytest.mark.parametrize("scale", [None, gp.RandomScale(9, 8)], ids=["fixed", "random"])
def test_few_counts_match_quadrature(scale, monkeypatch):
    monkeypatch.setattr("gibbsprior.inference.routes.gibbs.is_matrix_free", lambda problem: True)
    prior = gp.GibbsPrior(gp.LpBall(2, 1), [1, 0.5], scale=scale)
    posterior = gp.Posterior(prior, A, [1, 2, np.nan], gp.PoissonCounts(), bounds=(0, [9, 1.5]))
    truth = Plane(
        prior, lambda x: stats.poisson.logpmf([1, 2], x @ A[:2].T).sum(-1), [(0, 9), (0, 1.5)]
    )
    result = posterior.sample(10_000, thin=1)
    assert result.posterior.attrs["sampler"] == "gibbs"
    # The likelihood is far from its quadratic approximation, so the correction matters.
    assert result.sample_stats["acceptance_rate"].mean() < 0.95
    truth.assert_matches(result.posterior["x"].values)


def test_a_dark_image_satisfies_the_virial_identity(rng):
    shape = (24, 24)
    blur = gp.operators.Convolution(gp.operators.gaussian_kernel(1.0), shape).scaled(8.0)
    y = rng.poisson(np.maximum(blur(np.kron(np.eye(3), np.ones((8, 8)))), 0))
    prior = gp.GibbsPrior(gp.TotalVariation(shape, weight=10.0))
    posterior = gp.Posterior(prior, blur, y, gp.PoissonCounts(), bounds=(0, None))
    assert posterior.choose_sampler() == "gibbs"
    x = posterior.draws(500).reshape(4, 500, *shape)
    # x·∇U is the gauge plus Σ(rate − y), and the walls at 0 add no boundary term.
    assert_chain_mean(prior.gauges(x) + (blur(x) - y).sum(axis=(2, 3)), 576)


@pytest.mark.parametrize(("kernel", "lower"), [([1.0, -1.9, 1.0], 0), ([1.0, 1.0, 1.0], -1)])
def test_rates_that_the_bounds_do_not_keep_positive_are_left_to_nuts(kernel, lower):
    prior, blur = gp.GibbsPrior(gp.TotalVariation(500)), gp.operators.Convolution(kernel, (500,))
    y = np.ones((2, 500)) * [[1], [np.nan]]
    posterior = gp.Posterior(prior, blur, y, gp.PoissonCounts(9), bounds=(lower, None))
    assert posterior.choose_sampler() == "nuts"


def test_chains_start_near_a_bright_object_on_a_dark_ground(rng):
    blur = gp.operators.Convolution(gp.operators.gaussian_kernel(1.0), (24, 24)).scaled(1e6)
    truth = np.pad(np.ones((8, 8)), 8)
    y = rng.poisson(np.maximum(blur(truth), 0))
    prior = gp.GibbsPrior(gp.TotalVariation(truth.shape, weight=10.0))
    block = gp.Posterior(prior, blur, y, gp.PoissonCounts(), bounds=(0, None))._stack.blocks[0]
    starts = count_starts(block.target, block.y, 2, rng).reshape(2, 24, 24)
    assert abs(starts - truth).mean() < 0.2 * truth.mean()
    assert (starts[0] != starts[1]).all()


@pytest.mark.slow
def test_tempering_starts_where_most_of_the_box_has_a_negative_rate():
    A, y = np.array([[1.0, -1], [-0.8, 1], [0, 1]]), [1, 1, 9]
    prior = gp.GibbsPrior(gp.LpBall(2, 0.7))
    posterior = gp.Posterior(prior, A, y, gp.PoissonCounts(), bounds=(0, None))
    assert posterior.choose_sampler() == "tempering"
    truth = Plane(
        prior,
        lambda x: stats.poisson.logpmf(y, (x @ A.T).clip(0)).sum(-1),
        [(0, 14), (0, 14)],
        1500,
    )
    truth.assert_matches(posterior.sample(thin=2).posterior["x"].values)
    with pytest.raises(ValueError, match="gives each count a positive rate"):
        gp.Posterior(prior, -abs(A), y, gp.PoissonCounts(), bounds=(0, None)).sample()
