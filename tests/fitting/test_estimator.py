"""``GibbsEstimator`` in scikit-learn, and the package without it."""

import subprocess
import sys

import numpy as np
import pytest
from sklearn.model_selection import GridSearchCV
from sklearn.utils.estimator_checks import check_estimator
from tolerances import assert_mean

import gibbsprior as gp


def test_the_estimator_works_in_a_grid_search(rng):
    X = rng.normal(size=(1500, 2)) * rng.permuted(np.tile([1, 0.2], (1500, 1)), axis=1)
    search = GridSearchCV(gp.GibbsEstimator("union"), {"components": [1, 2]}, cv=3).fit(X)
    assert search.best_params_ == {"components": 2}
    best, prior = search.best_estimator_, gp.fit(X, "union", components=2)
    np.testing.assert_array_equal(best.score_samples(X), prior.log_density(X))
    assert best.score(X) == pytest.approx(prior.log_density(X).mean())
    assert_mean(prior.scale.slope(gauges := prior.gauges(best.sample(2000)), 2) * gauges, 2)


def test_the_estimator_keeps_shapes_and_weights(rng):
    X, weights = rng.normal(size=(200, 2, 3)), rng.uniform(size=200)
    estimator = gp.GibbsEstimator("ellipsoid").fit(X, sample_weight=weights)
    np.testing.assert_allclose(estimator.prior_.center, np.average(X, axis=0, weights=weights))
    assert estimator.score_samples(X).shape == (200,)
    with pytest.raises(ValueError, match="not fitted"):
        gp.GibbsEstimator().score(X)


@pytest.mark.slow
def test_the_estimator_passes_the_checks_of_scikit_learn():
    check_estimator(gp.GibbsEstimator(), on_skip=None)


@pytest.mark.slow
def test_only_making_an_estimator_needs_scikit_learn():
    code = (
        "import sys, pydoc; sys.modules['sklearn'] = None; import gibbsprior;"
        "from gibbsprior import *; print(pydoc.render_doc(gibbsprior)); GibbsEstimator()"
    )
    ended = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert "Learn a normalised Gibbs prior" in ended.stdout
    assert ended.stderr.strip().endswith("pip install scikit-learn")
