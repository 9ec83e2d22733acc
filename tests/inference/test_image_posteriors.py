"""Image priors and matrix-free operators, end to end."""

import numpy as np
import pytest
from scipy import sparse
from scipy.sparse import linalg
from tolerances import assert_within_errors

import gibbsprior as gp

pytestmark = pytest.mark.filterwarnings("ignore::gibbsprior.SamplingWarning")

SHAPE = (24, 44)
TRUTH = np.outer(np.arange(24) > 9, np.arange(44) % 20 > 7).astype(float)


@pytest.fixture
def nothing_is_densified(monkeypatch):
    monkeypatch.setattr(gp.operators.Operator, "require_dense_memory", None)
    monkeypatch.setattr(gp.StarBody, "log_volume", None)


def test_every_form_of_a_map_gives_the_same_posterior(rng, nothing_is_densified):
    keep = rng.random(SHAPE) < 0.6
    matrix = sparse.eye(keep.size, format="csr")[keep.ravel()]
    y = TRUTH[keep] + 0.1 * rng.standard_normal(keep.sum())
    prior = gp.total_variation_prior(SHAPE, weight=5)
    first, *others = (
        gp.Posterior(prior, A, y, 0.1).summarize(10, 1, warmup=0, thin=1).mean
        for A in (gp.operators.Mask(keep), lambda x: x[keep], linalg.aslinearoperator(matrix))
    )
    np.testing.assert_allclose(others, [first] * 2, atol=1e-5)


def test_the_weight_is_inferred_in_any_units(rng):
    """On a walk with Laplace steps that is seen almost exactly, the scale is the mean step."""
    walk = rng.laplace(size=200).cumsum()
    for unit in (1e-20, 1e20):
        posterior = gp.Posterior(gp.total_variation_prior(200), 1.0, unit * walk, unit * 1e-3)
        scale = posterior.summarize(200, 2).scale / unit
        assert_within_errors(scale, abs(np.diff(walk)).sum() / 200, (200 * 400) ** -0.5)


def test_a_stationary_prior_is_exact_for_mri_at_another_size(rng, nothing_is_densified):
    prior = gp.fit(rng.normal(size=(50, 8, 8)).cumsum(1), "stationary")
    scanner = gp.operators.SubsampledFourier(rng.random((96, 80)) < 0.3)
    posterior = gp.Posterior(prior, scanner, scanner(rng.normal(size=(96, 80))), 0.1)
    assert posterior.choose_sampler() == "exact"
    summary = posterior.summarize(50, 4)
    assert_within_errors(summary.mean, posterior.mean(), summary.sd.mean() / np.sqrt(200))
