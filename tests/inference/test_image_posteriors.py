"""Image priors and matrix-free operators, end to end."""

import numpy as np
import pylops
import pytest
from scipy import ndimage, sparse
from scipy.sparse import linalg
from tolerances import assert_within_errors

import gibbsprior as gp
from gibbsprior.inference.routes.gibbs import gibbs_sweep

pytestmark = pytest.mark.filterwarnings("ignore::gibbsprior.SamplingWarning")

SHAPE = (24, 44)
TRUTH = np.outer(np.arange(24) > 9, np.arange(44) % 20 > 7).astype(float)


@pytest.fixture
def nothing_is_densified(monkeypatch):
    monkeypatch.setattr(gp.operators.Operator, "_require_dense_memory", None)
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


@pytest.mark.slow
@pytest.mark.parametrize("case", ["denoising", "few measurements", "long", "inpainting"])
def test_an_offset_moves_the_signal_and_nothing_else(rng, case):
    shape, A = {
        "denoising": ((100,), 1.0),
        "few measurements": ((100,), rng.normal(size=(30, 100))),
        "long": ((300,), 1.0),
        "inpainting": ((24, 24), gp.operators.Mask(rng.random((24, 24)) < 0.6)),
    }[case]
    A, truth = gp.operators.as_operator(A, shape), np.zeros(shape)
    truth[shape[0] // 3 :] = 1
    noise, prior = 0.2 * rng.normal(size=A.output_shape), gp.total_variation_prior(shape)
    low, high = (
        gp.Posterior(prior, A, A(truth + offset) + noise, 0.2).summarize(300, 2, thin=1)
        for offset in (0, 101325)
    )
    assert_within_errors(high.mean - 101325, low.mean, np.hypot(low.mcse, high.mcse))
    assert_within_errors(high.scale, low.scale, np.sqrt(2) * low.of["scale"].mcse)


def test_few_measurements_of_a_free_level_agree_with_the_full_factorisation(rng):
    """Measurements of nothing change no posterior, but they do change the move."""
    A, prior = rng.normal(size=(5, 20)), gp.total_variation_prior(20)
    y = A @ (np.arange(20) > 9) + 0.2 * rng.normal(size=5)
    few = gp.Posterior(prior, A, y, 0.2)
    many = gp.Posterior(prior, np.pad(A, ((0, 20), (0, 0))), np.r_[y, rng.normal(0, 0.2, 20)], 0.2)
    moves = [type(gibbs_sweep(p._stack.target).move).__name__ for p in (few, many)]
    assert moves == ["DataCholesky", "PrecisionCholesky"]
    of = {"square": lambda x: (A @ x - y) ** 2, "level": lambda x: np.tanh(x.mean())}
    first, second = (p.summarize(2000, thin=2, of=of).of for p in (few, many))
    for name in of:
        errors = np.hypot(first[name].mcse, second[name].mcse)
        assert_within_errors(first[name].mean, second[name].mean, errors)


def test_a_vague_weight_keeps_a_lone_spike(rng):
    y = np.eye(100)[50] + 0.15 * rng.normal(size=100)
    summary = gp.Posterior(gp.total_variation_prior(100), 1, y, 0.15).summarize(500, thin=2)
    assert summary.lower[50] > np.delete(summary.mean, [49, 50, 51]).max()
    # A difference is shrunk by σ²·weight at most, and a spike has two.
    shrunk = y[50] - 2 * 0.15**2 / summary.of["scale"].lower
    assert summary.mean[50] > shrunk > 0


def test_a_crop_of_a_scene_is_restored_without_ringing(rng):
    scene, kernel = np.tile(np.linspace(0, 1, 32), (32, 1)), gp.operators.gaussian_kernel(1.0)
    scene[12:18, 12:20] += 0.3
    y = ndimage.convolve(scene, kernel)[8:24, 8:24] + 0.01 * rng.normal(size=(16, 16))
    blur, prior = (
        gp.operators.Convolution(kernel, y.shape),
        gp.total_variation_prior(y.shape, weight=20),
    )
    errors = [np.std(x - scene[8:24, 8:24]) for x in (gp.Posterior(prior, blur, y, 0.01).map(), y)]
    assert errors[0] < errors[1]


def test_a_pylops_operator_gives_the_prior_its_shape():
    prior = gp.total_variation_prior((8, 16))
    for shape in ((16, 8), (10, 10)):
        posterior = gp.Posterior(prior, pylops.Identity(shape), np.zeros(shape), 1.0)
        assert posterior.prior.event_shape == shape
