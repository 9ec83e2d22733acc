"""The body of a field of experts against its defining integral."""

import math
from dataclasses import replace

import jax
import numpy as np
import pytest
from body_laws import assert_witness
from experts import plain_energies, random_body
from scipy import special

from gibbsprior.bodies.experts import ExpertsBody
from gibbsprior.core.precision import map_rows
from gibbsprior.structure.experts import Bank

LAYOUTS = [((3,), None), ((70,), None), ((9, 12), None), ((6, 5, 3), -1), ((3, 4, 5), None)]


def blocky(rng, dim):
    return 30.0 * (np.arange(dim) % 7 > 3) + rng.normal(size=dim)


def plain_gauge(body, x):
    """The trapezoid rule on a grid that resolves the narrowest possible peak."""
    dim = body.dim
    coarse = np.arange(-25, 25, 0.25)
    heights = dim * coarse - plain_energies(body, x, np.exp(coarse))
    low, high = coarse[heights > heights.max() - 30][[0, -1]]
    u = np.arange(low - 0.5, high + 0.5, step := min(0.5 / dim**0.5, 0.03))
    log_integral = special.logsumexp(dim * u - plain_energies(body, x, np.exp(u))) + np.log(step)
    return math.exp((math.lgamma(dim) - log_integral) / dim)


@pytest.mark.parametrize(
    ("shape", "channel_axis"), [*LAYOUTS, pytest.param((64, 64), None, marks=pytest.mark.slow)]
)
def test_energy_and_gauge_match_their_formulas(rng, shape, channel_axis):
    body = random_body(shape, channel_axis, brightness=len(shape) == 3)
    x = np.stack([blocky(rng, body.dim), np.eye(1, body.dim)[0], np.ones(body.dim)])
    energy = map_rows(body.structure().energy, x[0])
    assert energy == pytest.approx(plain_energies(body, x[0], 1), rel=1e-10)
    expected = [plain_gauge(body, row) for row in x]
    np.testing.assert_allclose(body.gauge_rows(x), expected, rtol=2e-5)


def test_the_gauge_finds_the_higher_of_two_distant_peaks():
    # White noise is well explained by either of two Gaussians, 400 times apart.
    x = np.random.default_rng(0).normal(size=2000)
    for weights in ([0.6, 0.4], [0.4, 0.6]):
        body = ExpertsBody([Bank(np.ones((1, 1, 1, 1)), np.log([weights]), [1, 400])], 2000)
        assert body.gauge_rows(x) == pytest.approx(plain_gauge(body, x), rel=2e-5)


@pytest.mark.slow
def test_gradient_in_both_precisions(rng):
    body = random_body((9, 12))
    x, v = blocky(rng, 108), rng.normal(size=108)
    ends = body.gauge_rows(np.stack([x + 1e-5 * v, x - 1e-5 * v]))
    for factor in (1, 1e-20, 1e20):
        value, slope = jax.value_and_grad(body.gauge)(np.float32(factor * x))
        assert value == pytest.approx(factor * ends.mean(), rel=1e-4)
        assert slope @ v == pytest.approx((ends[0] - ends[1]) / 2e-5, rel=5e-3)


def test_an_offset_changes_nothing(rng):
    body, x = random_body((9, 12)), blocky(rng, 108)
    plain, raised = body.gauge_rows(np.stack([x, x + 1e4]))
    assert raised == pytest.approx(plain, rel=1e-5)


def test_resizing_and_dilating(rng):
    body, x = random_body((6, 5, 3), -1), rng.normal(size=(4, 7, 3)).ravel()
    expected = random_body((4, 7, 3), 2).gauge_rows(x)
    assert body.dilate(4).resized((4, 7, 3)).gauge_rows(x) == pytest.approx(expected / 4)
    with pytest.raises(ValueError, match="3 channels, not 2"):
        body.resized((4, 7, 2))
    with pytest.raises(ValueError, match="only to shapes with 3 axes"):
        body.resized((4, 7))
    with pytest.raises(ValueError, match="a deviation for each rung"):
        ExpertsBody([replace(body.banks[0], deviations=[1, 2])], body.shape, 2)


def test_convexity():
    body = random_body((9, 12))
    assert_witness(body, body.convexity())
    gaussian = ExpertsBody([Bank(body.banks[0].filters, np.zeros((3, 1)), [2])], body.shape)
    assert gaussian.convexity().holds


def test_a_complex_signal_is_two_planes(rng):
    x = rng.normal(size=(2, 5, 4))
    body, planes = random_body((5, 4), is_complex=True), random_body((2, 5, 4), 0)
    signal = body.dilate(2).resized((5, 4)).space.flatten(x[0] + 1j * x[1])
    assert body.gauge_rows(signal) == pytest.approx(plain_gauge(planes, x), rel=2e-5)
