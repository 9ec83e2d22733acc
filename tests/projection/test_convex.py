"""Example 3, and the best convex prior."""

import numpy as np
import numpyro.distributions as dist
import pytest
from scipy import stats
from tolerances import assert_within_errors

import gibbsprior as gp

# ε: vol(L_P), then the cross-entropies of K*, of the best convex body and of the dilated hull.
REFERENCE = {
    0.01: (0.600369077474, 1.16251512929, 1.739038, 1.739274),
    0.1: (0.808993885202, 2.05725541931, 2.097957, 2.100209),
    0.25: (0.893902044395, 2.35666994104, 2.357274, 2.357551),
    0.75: (1.02492554101, 2.76700708167, 2.767007, 2.767008),
}


def example_3(epsilon):
    scales = np.sqrt([[1, epsilon], [epsilon, 1]])
    components = dist.Normal(0.0, scales).to_event(1)
    return dist.MixtureSameFamily(dist.Categorical(np.full(2, 0.5)), components)


@pytest.mark.parametrize("epsilon", REFERENCE)
def test_the_reference_values(epsilon):
    volume, star, convex, hull = REFERENCE[epsilon]
    prior = gp.project(example_3(epsilon))
    assert np.exp(prior.body.log_volume().value / 3) == pytest.approx(volume, abs=1e-9)
    assert prior.report.cross_entropy.value == pytest.approx(star, abs=1e-9)
    best = gp.project(example_3(epsilon), convex=True)
    assert best.body.convexity()
    assert best.report.cross_entropy.value == pytest.approx(convex, abs=1e-6)
    assert best.report.cross_entropy.value < hull
    assert best.report.price_of_convexity.value == pytest.approx(convex - star, abs=1e-6)
    assert "Price of convexity" in str(best.report)


def test_the_threshold():
    found = gp.geometry.convexity_threshold(lambda e: gp.project(example_3(e)).body, 0.2, 0.6)
    assert found.value == pytest.approx((3 - np.sqrt(5)) / 2, abs=5e-7)


def test_a_convex_prior_exists_where_no_star_body_does():
    P = stats.t([2.0, 2.0])
    prior = gp.project(P, convex=True)
    assert prior.report.price_of_convexity is None
    # By symmetry and sparsity the answer is the ℓ1 ball, here of radius E|x₁| = √2.
    assert prior.gauges([[1.0, 0.0], [0.5, -0.5]]) == pytest.approx(1 / np.sqrt(2), rel=0.1)


@pytest.mark.slow
def test_above_the_plane_it_is_the_best_of_the_families(rng):
    parts = [stats.norm(0, scales) for scales in 0.1 + 0.9 * np.eye(3)]
    P = gp.sources.mix(np.ones(3), parts)
    prior = gp.project(P, convex=True)
    assert "best of the convex families" in prior.report.method
    assert prior.body.convexity().proved
    draws = np.stack([part.rvs((4000, 3), random_state=rng) for part in parts], axis=1)
    excess = gp.project(P).log_density(draws) - prior.log_density(draws)
    price = prior.report.price_of_convexity
    assert price.lower(0.9999) > 0
    error = np.hypot(stats.sem(excess.mean(axis=1)), price.stderr)
    assert_within_errors(excess.mean(), price.value, error)
