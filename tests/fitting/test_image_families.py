"""The image families recover known sources, and survive awkward examples."""

from dataclasses import replace

import jax
import numpy as np
import pytest
from scipy import fft
from tolerances import assert_within_errors

import gibbsprior as gp
from gibbsprior.bodies.stationary import StationaryBody
from gibbsprior.bodies.wavelet import WaveletBody
from gibbsprior.fitting import problem
from gibbsprior.fitting.families import table

FAMILIES = [
    "tv",
    "isotropic_tv",
    "wavelet",
    "stationary",
    pytest.param("filters", marks=pytest.mark.slow),
]
SHAPE = (8, 12)


def sheets(rng, count):
    return rng.laplace(size=(count, *SHAPE)).cumsum(1).cumsum(2)


def draws_of(body, count):
    with jax.enable_x64(True):
        prior = gp.GibbsPrior(body, shape=body.signal_shape)
        return np.asarray(prior.sample(jax.random.key(0), (count,)))


@pytest.mark.parametrize("family", FAMILIES)
def test_units_do_not_matter_and_priors_resize(rng, family):
    examples = sheets(rng, 16)
    prior, tiny = (gp.fit(unit * examples, family, scale="fixed") for unit in (1, 1e-20))
    assert prior.report.converged
    assert prior.gauges(examples).mean() == pytest.approx(96)
    np.testing.assert_allclose(prior.center, examples.mean())
    # Rounding sends the persistent chains along other paths.
    tolerance = 0.05 if family == "filters" else 1e-6
    np.testing.assert_allclose(tiny.gauges(1e-20 * examples), prior.gauges(examples), tolerance)
    assert prior.resized((11, 9)).event_shape == (11, 9)


@pytest.mark.parametrize("family", FAMILIES)
def test_one_striped_integer_example_gives_a_finite_prior(family):
    stripes = np.tile(np.arange(12, dtype=np.uint8) % 4 * 80, (1, 8, 1))
    prior = gp.fit(stripes, family, scale="random")
    assert prior.gauges(stripes) == pytest.approx(96, rel=1e-3)
    assert 96 < prior.gauges(stripes + np.eye(*SHAPE)) < np.inf
    with pytest.raises(ValueError, match="no variation to learn"):
        gp.fit(np.zeros((3, *SHAPE)), family)


def test_components_are_refused_where_they_mean_nothing(rng):
    with pytest.raises(ValueError, match="has no components"):
        gp.fit(sheets(rng, 2), "tv", components=3)


def test_weights_count_as_repeats(rng):
    examples = sheets(rng, 3)
    weighted = gp.fit(examples, "wavelet", weights=[2, 1, 0], scale="fixed")
    repeated = gp.fit(examples[[0, 0, 1]], "wavelet", scale="fixed")
    np.testing.assert_allclose(weighted.gauges(examples), repeated.gauges(examples))


@pytest.mark.parametrize("scale", ["fixed", "random"])
def test_wavelet_and_its_band_weights_are_recovered(rng, scale):
    truth = WaveletBody(gp.operators.Wavelet(SHAPE, "db2"), [1, 4, 8, 30])
    contrasts = 1 / rng.gamma(2, size=(256, 1, 1)) if scale == "random" else 1
    prior = gp.fit(contrasts * draws_of(truth, 256), "wavelet", scale=scale, center=None)
    assert prior.body.transform.name == "db2"
    logs = np.log(prior.body.band_weights / truth.band_weights)
    # The mean of n exponential sizes has the relative error 1/√n.
    assert_within_errors(logs, logs.mean() if scale == "random" else 0, (256 * 24) ** -0.5)


def test_an_image_family_that_is_given_a_fold_is_scored_on_it(monkeypatch):
    def pose(*arguments):
        posed = problem.pose_images(*arguments)
        fold = problem.Fold(posed.pool.take(slice(200, None)), posed.pool.take(slice(200)))
        return replace(posed, folds=(fold,))

    monkeypatch.setitem(table.FAMILIES, "wavelet", replace(table.FAMILIES["wavelet"], pose=pose))
    truth = WaveletBody(gp.operators.Wavelet(SHAPE, "db2"), [1, 4, 8, 30])
    held_out = gp.fit(draws_of(truth, 600), "wavelet", center=None).report.held_out
    # The entropy of independent Laplace coefficients.
    entropy = truth.transform.band_sizes @ (1 + np.log(2 / truth.band_weights))
    assert_within_errors(held_out.value, -entropy, held_out.stderr)


def test_a_spectrum_is_recovered():
    spectrum = 1 / (0.05 + np.add.outer(*(fft.fftfreq(n) ** 2 for n in SHAPE)))
    prior = gp.fit(draws_of(StationaryBody(spectrum), 1000), "stationary", center=None)
    assert_within_errors(np.log(prior.body.spectrum / spectrum), 0, np.sqrt(2 / 1000))


def test_a_spectrum_from_one_example_is_not_too_narrow_for_others():
    spectrum = 1 / (0.01 + np.add.outer(*(fft.fftfreq(64) ** 2,) * 2))
    signals = draws_of(StationaryBody(spectrum), 60)
    gauges = [gp.fit(x[None], "stationary").gauges(signals[50:]).mean() for x in signals[:50]]
    np.testing.assert_allclose(gauges, 64**2, rtol=0.12)


@pytest.mark.slow
def test_filters_reach_the_likelihood_of_a_known_source(rng):
    """For a walk with Laplace steps the best gauge is Σ|steps|, of mean 1 for each sample.

    A bank with the same mean gauge is then as likely only if it is that gauge, so it must agree on
    signals of other kinds too.
    """
    prior = gp.fit(rng.laplace(size=(64, 512)).cumsum(1), "filters", components=2)
    for signal in (rng.normal(size=512), np.sin(np.arange(512) / 5), np.arange(512) // 16 % 2):
        assert prior.gauges(signal) == pytest.approx(abs(np.diff(signal)).sum(), rel=0.15)


def test_one_image_whose_tiles_differ_in_contrast_gets_a_random_scale(rng):
    even = rng.laplace(size=(1, 128, 128))
    contrasts = np.kron(1 / rng.gamma(5, size=(4, 4)), np.ones((32, 32)))
    assert 3 <= gp.fit(contrasts * even, "tv").scale.a < 15
    assert 3 <= gp.fit(contrasts * even, "tv", scale="random").scale.a < 15
    assert not gp.fit(contrasts * even, "tv", convex=True).scale.is_random
    # The tiles of a walk with Laplace steps have the gauges that a fixed scale gives them.
    walks = rng.laplace(size=(10, 1, 8192)).cumsum(axis=2)
    assert sum(gp.fit(walk, "tv").scale.is_random for walk in walks) <= 3


def test_many_images_choose_the_scale_by_their_own_gauges(rng):
    walks = rng.laplace(size=(200, 64)).cumsum(axis=1)
    walks -= walks.mean(axis=1, keepdims=True)
    assert not gp.fit(walks, "tv").scale.is_random
    assert gp.fit(walks / rng.gamma(5, size=(200, 1)), "tv").scale.a == pytest.approx(5, rel=0.4)


@pytest.mark.parametrize("count", [1, pytest.param(8, marks=pytest.mark.slow)])
def test_auto_takes_the_image_family_that_suits_large_signals(rng, count):
    spectrum = (0.01 + np.add.outer(*(fft.fftfreq(128) ** 2,) * 2)) ** -2
    blocks = np.kron(rng.normal(size=(count, 10, 10)), np.ones((13, 13)))[:, :128, :128]
    sources = {"stationary": draws_of(StationaryBody(spectrum), count), "tv": blocks}
    for family, examples in sources.items():
        # Eight examples are enough for "experts", which a convex fit leaves out.
        prior = gp.fit(examples, convex=count > 1)
        assert prior.report.family == family
        assert "held-out tile" in str(prior.report)
        np.testing.assert_allclose(
            prior.gauges(examples), gp.fit(examples, family, convex=count > 1).gauges(examples)
        )
