"""The gauges of the image bodies against their formulas."""

import jax
import numpy as np
import pytest
from scipy import fft, ndimage, special, stats
from tolerances import assert_follows, assert_mean

import gibbsprior as gp
from gibbsprior.bodies.filters import FilterBody
from gibbsprior.bodies.stationary import StationaryBody
from gibbsprior.bodies.wavelet import WaveletBody

SHAPE = (4, 6)
RNG = np.random.default_rng(0)
FILTERS = RNG.normal(size=(2, 3, 3, 3))
SPECTRUM = 1 / (0.1 + np.add.outer(*(fft.fftfreq(n) ** 2 for n in SHAPE)))
BODIES = {
    "tv": gp.TotalVariation(SHAPE, weight=3),
    "isotropic": gp.TotalVariation(SHAPE, isotropic=True, weight=3),
    "wavelet": WaveletBody(gp.operators.Wavelet(SHAPE, "haar"), [1, 2, 3, 4]),
    "stationary": StationaryBody(SPECTRUM),
    "filters": FilterBody(FILTERS, SHAPE),
}


@pytest.mark.parametrize("name", BODIES)
def test_laws(rng, x64, name):
    body, x = BODIES[name], rng.normal(size=24)
    gauge = body.gauge_rows(x)
    assert body.structure().gauge(x) == pytest.approx(gauge)
    assert body.gauge_rows(np.ones(24)) > 0
    assert np.isfinite(jax.grad(body.gauge)(np.zeros(24))).all()
    verdict = body.convexity()
    assert verdict.holds
    assert verdict.proved
    larger = body.dilate(4)
    assert type(larger) is type(body)
    assert larger.gauge_rows(x) == pytest.approx(gauge / 4)
    assert larger.resized(SHAPE).gauge_rows(x) == pytest.approx(gauge / 4)
    assert larger.resized((7, 5)).signal_shape == (7, 5)
    with pytest.raises(ValueError, match="only to shapes with 2 axes"):
        body.resized((24,))
    W = body.structure().operator
    assert W.inverse() is not None or (W.absolute().dense() >= abs(W.dense()) - 1e-12).all()


@pytest.mark.parametrize("shape", [(7,), (4, 6), (1, 5), (2, 3, 4)])
@pytest.mark.parametrize("order", [1, 2])
def test_total_variation_matches_its_formula(rng, shape, order):
    x = rng.normal(size=shape)
    steps = [np.diff(x, axis=axis, append=x.take([-1], axis)) for axis in range(x.ndim)]
    expected = 3 * (np.linalg.norm(steps, order, axis=0).sum() + 0.5 * abs(x.mean()))
    body = gp.TotalVariation(shape, isotropic=order == 2, weight=3, mean_weight=0.5)
    assert body.gauge_rows(x.ravel()) == pytest.approx(expected)


def test_filter_gauge_matches_its_formula(rng):
    x = rng.normal(size=SHAPE)
    responses = [[ndimage.correlate(x, f, mode="reflect") for f in member] for member in FILTERS]
    expected = np.linalg.norm(responses, axis=0).sum() + 1e-3 * abs(FILTERS).max() * abs(x.mean())
    assert BODIES["filters"].gauge_rows(x.ravel()) == pytest.approx(expected)


def test_total_variation_on_a_line_is_a_laplace_walk(x64):
    body = gp.TotalVariation(5, weight=2, mean_weight=0.1)
    matrix = 2 * np.vstack([np.diff(np.eye(5), axis=0), np.full(5, 0.1 / 5)])
    expected = np.log(2**5 / special.factorial(5)) - np.linalg.slogdet(matrix)[1]
    assert body.log_volume().value == pytest.approx(expected)
    draws = gp.GibbsPrior(body).sample(jax.random.key(0), (2000,))
    assert_follows((draws @ matrix.T).ravel(), stats.laplace.cdf)


def test_stationary_draws_have_the_spectrum_at_every_size(x64):
    body = BODIES["stationary"].resized((8, 6))
    np.testing.assert_allclose(body.spectrum[::2], SPECTRUM)
    draws = gp.GibbsPrior(body, shape=(8, 6)).sample(jax.random.key(0), (4000,))
    assert_mean(abs(fft.fft2(np.asarray(draws), norm="ortho")) ** 2, body.spectrum)
