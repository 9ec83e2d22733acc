"""The check of the model: quiet on honest problems, and naming the cause of each mistake."""

import warnings

import numpy as np
import pytest
from scipy import ndimage, stats
from skimage import data, transform
from tolerances import FALSE_ALARM, assert_mean

import gibbsprior as gp
from gibbsprior.inference.hidden_noise import hidden_noise

pytestmark = pytest.mark.filterwarnings("ignore::gibbsprior.SamplingWarning")

DIM, SD, ROWS = 12, 0.05, 200
WALK = np.tril(np.ones((DIM, DIM)))
PRIOR = gp.GibbsPrior(gp.Ellipsoid(WALK / np.sqrt(DIM + 1)))


def problem(count, rng):
    A, x = rng.normal(size=(count, DIM)), rng.normal(size=(ROWS, DIM)) @ WALK.T
    return A, x @ A.T + SD * rng.normal(size=(ROWS, count))


def causes(*arguments, **bounds):
    return [check.cause for check in gp.Posterior(*arguments, **bounds).check()]


@pytest.mark.parametrize("count", [1, 6, 40, 400])
def test_a_right_model_passes(count, rng):
    A, y = problem(count, rng)
    y[::2, 1:2] = np.nan
    with warnings.catch_warnings():
        warnings.simplefilter("error", gp.MisfitWarning)
        posterior = gp.Posterior(PRIOR, A, y, SD)
        checks = posterior.check(posterior.summarize(50))
    assert sum(not check.ok for check in checks) <= stats.binom.isf(FALSE_ALARM, ROWS, 0.005)
    assert np.isnan(checks[0].residuals[1:2]).all()


@pytest.mark.parametrize(
    ("count", "spoil", "cause"),
    [
        (40, lambda y: (y, SD**2), "large noise"),
        (40, lambda y: (y, SD**0.5), "small noise"),
        (40, lambda y: (y / 1e4, SD), "small noise"),
        (6, lambda y: (100 * y, 100 * SD), "large signal"),
        (400, lambda y: (y + 1 * (np.arange(400) % 150 == 9), SD), "outliers"),
        (400, lambda y: (y + 0.1 * np.sin(np.arange(400) / 9), SD), "structure"),
    ],
)
def test_a_mistake_is_named(count, spoil, cause, rng):
    A, y = problem(count, rng)
    assert causes(PRIOR, A, *spoil(y)).count(cause) >= 0.95 * ROWS


def test_noise_that_a_random_scale_absorbs_is_found_and_sized(rng):
    factor = np.diag(np.geomspace(1, 1e-4, 60))
    prior = gp.GibbsPrior(gp.Ellipsoid(factor), scale=gp.RandomScale(0.5, 0.05))
    y = rng.normal(size=(50, 60)) @ factor + SD * rng.normal(size=(50, 60))
    assert set(causes(prior, 1.0, y, SD)) == {None}
    assert None not in causes(prior, 1.0, y, SD / 100)
    sizes = hidden_noise(gp.Posterior(prior, 1.0, y, SD / 100)._stack.blocks[0])[0]
    assert_mean(sizes**2, 100**2)


@pytest.mark.arviz
@pytest.mark.parametrize("call", ["sample", "summarize"])
def test_a_run_warns_at_the_callers_line_and_keeps_its_finding(call, rng):
    A, y = problem(40, rng)
    posterior = gp.Posterior(PRIOR, A, y[0], SD**2)
    with pytest.warns(gp.MisfitWarning, match="not a variance") as caught:
        result = getattr(posterior, call)(50)
    assert [warning.filename for warning in caught] == [__file__]
    check, fit = posterior.check(result), np.linalg.lstsq(A, y[0])[0]
    np.testing.assert_allclose(check.residuals, (y[0] - A @ fit) / SD**2, atol=2)
    assert not check
    with pytest.raises(ValueError, match="another posterior"):
        posterior.with_measurements(y[1]).check(result)


@pytest.mark.slow
def test_counts_and_unknown_noise(rng):
    prior, A = gp.GibbsPrior(gp.LpBall(2, 1).dilate(5)), rng.random((100, 2))
    counts = rng.poisson(rng.exponential(5, (10, 2)) @ A.T + 0.5)
    assert set(causes(prior, A, counts, gp.PoissonCounts(0.5), bounds=(0, None))) == {None}
    assert None not in causes(prior, A, 6 * counts[:10], gp.PoissonCounts(3), bounds=(0, None))
    y = rng.laplace(0, 5, (10, 2)) @ A.T + 0.3 * rng.normal(size=(10, 100))
    assert set(causes(prior, A, y, gp.UnknownNoise(1.0))) == {None}
    y[:, 7] += 9
    assert set(causes(prior, A, y, gp.UnknownNoise(1.0))) == {"outliers"}


@pytest.mark.slow
def test_a_variance_is_caught_where_an_image_absorbs_the_noise(rng):
    x = transform.resize(ndimage.gaussian_filter(data.camera() / 255, 1), (128, 128))[:48, 32:80]
    y, prior = x + 0.1 * rng.normal(size=(2, *x.shape)), gp.total_variation_prior(x.shape)
    assert causes(prior, 1.0, y, 0.1) == [None] * 2
    assert causes(prior, 1.0, y, 0.01) == ["grain"] * 2
