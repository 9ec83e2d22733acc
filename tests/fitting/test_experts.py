"""Learning a field of experts, and the priors that come trained."""

import math
import subprocess
import sys
from pathlib import Path

import jax
import numpy as np
import pytest
from experts import plain_energies
from scipy import fft, ndimage
from skimage import data
from skimage.restoration import denoise_tv_chambolle
from tolerances import assert_mean

import gibbsprior as gp
from gibbsprior.bodies.experts import ExpertsBody
from gibbsprior.fitting.experts import chains
from gibbsprior.fitting.experts.banks import bank_of
from gibbsprior.fitting.experts.crops import Crops
from gibbsprior.fitting.experts.shipped import WEIGHTS


def random_field(rng, window):
    filters = rng.normal(size=(2, 3, *window)) / 2
    heights = rng.uniform(0.1, 0.4, (len(chains.PRECISIONS), 3))
    return chains.Field(*(np.float32(part) for part in (filters, heights, 0.02)))


def plain_energy(field, x):
    body = ExpertsBody([bank_of(field)], x.shape, 0, mean_weight=1e-9)
    return plain_energies(body, x, [1])[0]


def steps(rng, count, length):
    """Rare jumps, whose sizes are normal."""
    return np.cumsum(rng.normal(size=(count, length)) * (rng.random((count, length)) < 0.04), 1)


def denoised(prior, y, noise):
    summary = gp.Posterior(prior, 1.0, y, noise).summarize(100, 2, warmup=80, thin=1)
    return summary.mean, (summary.lower, summary.upper)


def best_total_variation_error(y, truth):
    weights = np.geomspace(0.1, 10, 15) * np.std(y - truth)
    return min(np.mean((denoise_tv_chambolle(y, w, 1e-5, 2000) - truth) ** 2) for w in weights)


@pytest.mark.parametrize(
    ("shape", "window"), [((1, 9), (1, 4)), ((2, 5, 6), (2, 3, 2)), ((1, 4, 3, 4), (1, 2, 1, 3))]
)
def test_training_differentiates_the_energy_of_the_body(shape, window, rng):
    field, crops, x = random_field(rng, window), Crops(shape, window), rng.normal(size=shape)
    coefficients = np.float32(fft.dctn(x, norm="ortho"))
    gradient = jax.jit(chains.energy_gradient, static_argnums=1)(field, crops, coefficients)
    change = rng.normal(size=field.filters.shape)
    ahead, behind = (
        plain_energy(field._replace(filters=field.filters + h * change), x) for h in (1e-5, -1e-5)
    )
    assert np.sum(gradient.filters * change) == pytest.approx((ahead - behind) / 2e-5, rel=5e-3)

    columns = rng.normal(size=(math.prod(window), len(crops.inside))) * crops.inside
    forward = np.vdot(jax.jit(crops.patches)(coefficients), columns)
    assert np.vdot(jax.jit(crops.fold)(columns), coefficients) == pytest.approx(forward, rel=1e-3)


def test_training_chains_draw_a_gaussian_posterior(rng):
    crops, count = Crops((1, 8), (1, 2)), 4000
    heights = np.zeros((len(chains.PRECISIONS), 1), np.float32)
    field = chains.Field(np.float32([[[[1, -1]]]]), heights, np.float32(4))
    # Differences are diagonal on cosines.
    precisions = 1 + 4 * (2 - 2 * np.cos(np.pi * np.arange(8) / 8))
    cap = chains.CAP_SHARE / chains.LAG_GAIN * (2 - 2 * np.cos(2 * np.pi * np.arange(8) / 8))
    mass, y = 1 + chains.stiffness(field, crops), np.float32(rng.normal(size=(1, 8)))
    assert np.allclose(mass, precisions, rtol=1e-4)

    def end(kicks):
        return chains.advance(field, crops, y, 1.0, mass, chains.State(y, 0 * y), kicks).position

    draws = jax.jit(jax.vmap(end))(np.float32(rng.normal(size=(count, 200, 1, 8))))
    scores = (draws - y / (precisions + cap)) * np.sqrt(precisions + cap)
    assert_mean(scores, 0)
    assert_mean(scores**2, 1)


def test_equal_channels_have_the_energy_of_each_alone(rng):
    field, x = random_field(rng, (1, 3)), rng.laplace(size=(1, 200)) ** 3
    body = ExpertsBody([bank_of(field, 2)], (2, 200), 0, mean_weight=1e-9)
    # The bumps are only the nearest to that potential.
    assert plain_energies(body, np.vstack([x, x]), [1])[0] == pytest.approx(
        2 * plain_energy(field, x), rel=0.1
    )


@pytest.mark.parametrize(
    ("kind", "shape"),
    [("photograph", (6, 7))]
    + [(kind, (5,) * rank) for kind in ("piecewise", "spots") for rank in (1, 2, 3)],
)
def test_a_trained_prior_sees_every_signal_and_prefers_one_edge_to_many(kind, shape):
    bank, _ = gp.image_prior(shape, kind).body.banks
    filters = bank.filters.reshape(-1, *bank.filters.shape[3:])
    units = np.eye(math.prod(shape)).reshape(-1, *shape)
    matrix = np.hstack([ndimage.correlate(units, f[None]).reshape(len(units), -1) for f in filters])
    # Only "spots" sees a constant.
    assert np.linalg.matrix_rank(matrix) == len(units) - (kind != "spots")

    body, places = gp.image_prior(shape, kind).body, np.indices(shape)
    edge, checks = 1.0 * (places[0] < 2), places.sum(axis=0) % 2.0
    assert plain_energies(body, edge, [1]) < plain_energies(body, checks, [1])


def test_the_weights_are_small():
    assert sum(path.stat().st_size for path in WEIGHTS.iterdir()) < 1e6


def test_a_colour_photograph_has_filters_that_mix_its_channels():
    bank, _ = gp.image_prior((6, 6, 3), channel_axis=-1).body.banks
    assert abs(bank.filters).sum(axis=(3, 4)).all()


def test_a_kind_refuses_a_rank_that_it_lacks():
    with pytest.raises(ValueError, match="channel_axis"):
        gp.image_prior((8, 8, 3))
    with pytest.raises(ValueError, match="piecewise"):
        gp.image_prior((8, 8), "ct")


@pytest.mark.parametrize(
    ("options", "cause"), [({"scale": "fixed"}, "random scale"), ({"convex": True}, "not convex")]
)
def test_the_family_refuses_what_it_cannot_be(options, cause, rng):
    with pytest.raises(ValueError, match=cause):
        gp.fit(steps(rng, 2, 100), "experts", **options)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::gibbsprior.SamplingWarning")
def test_a_fit_to_one_signal_beats_tuned_total_variation_on_another(rng):
    unit = 1e-20
    prior = gp.fit(unit * steps(rng, 1, 30_000), "experts")
    assert prior.report.converged
    assert prior.scale.is_random
    (truth,) = unit * steps(rng, 1, 1500)
    y = truth + 0.2 * unit * rng.standard_normal(truth.shape)
    mean, (lower, upper) = denoised(prior.resized(truth.shape), y, 0.2 * unit)
    error = np.mean(((mean - truth) / unit) ** 2)
    assert error < best_total_variation_error(y / unit, truth / unit)
    assert np.mean((lower < truth) & (truth < upper)) > 0.85


@pytest.mark.slow
def test_a_fit_to_complex_peaks_sees_brightness_and_follows_a_phase(rng):
    spikes = (rng.random((4, 1024)) < 0.01) * np.exp(2j * np.pi * rng.random((4, 1024)))
    examples = ndimage.gaussian_filter1d(spikes, 1.5)
    prior = gp.fit(examples, "experts")
    assert "brightness" in repr(prior.report)
    x = examples[0]
    plain, turned, lifted = prior.gauges(np.stack([x, np.exp(0.7j) * x, x + 0.02]))
    assert turned == pytest.approx(plain, rel=1e-5)
    assert lifted > 1.02 * plain


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::gibbsprior.SamplingWarning")
def test_the_photograph_prior_beats_tuned_total_variation_in_any_units(rng):
    truth = 300.0 * data.coins()[100:148, 100:148] + 1e4
    y = truth + 7500 * rng.standard_normal(truth.shape)
    mean, (lower, upper) = denoised(gp.image_prior(truth.shape), y, 7500)
    assert np.mean((mean - truth) ** 2) < 7500**2 * best_total_variation_error(
        y / 7500, truth / 7500
    )
    assert 0.85 < np.mean((lower < truth) & (truth < upper)) < 0.96


@pytest.mark.slow
def test_the_script_retrains_a_prior(tmp_path):
    script = Path(__file__).parents[2] / "scripts" / "train_image_priors.py"
    arguments = [tmp_path, "--only", "piecewise_1", "--out", tmp_path]
    subprocess.run([sys.executable, script, *arguments], check=True)
    with np.load(tmp_path / "piecewise_1.npz") as new, np.load(WEIGHTS / "piecewise_1.npz") as old:
        # Rounding changes the path of training, but not how deep the potentials end.
        assert np.log1p(new["heights"].sum(0)).sum() == pytest.approx(
            np.log1p(old["heights"].sum(0)).sum(), rel=0.2
        )


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::gibbsprior.SamplingWarning")
def test_the_photograph_prior_does_not_take_noise_for_texture(rng):
    truths = np.stack([data.camera()[40:168:2, 160:288:2], data.coins()[100:164, 100:164]]) / 255
    y = truths + 0.1 * rng.standard_normal(truths.shape)
    posterior = gp.Posterior(gp.image_prior((64, 64)), 1.0, y, gp.UnknownNoise(0.1))
    first = posterior.summarize(100, 1, thin=1)
    # A contrast that slides upwards brings the inferred noise down to 0.08.
    np.testing.assert_allclose(posterior.extend(first, 200).noise, 0.1, rtol=0.1)
