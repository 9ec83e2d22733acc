"""Laws that every body obeys. Each takes a body; ``LAWS`` lists them."""

import math

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import integrate, stats
from tolerances import assert_follows, assert_mean

from gibbsprior import GibbsPrior
from gibbsprior.bodies.rounding import gauges_in_blocks, rounding_factor
from gibbsprior.bodies.structure import EllipsoidUnion
from gibbsprior.results.precision import map_rows


def gauges(body, x):
    """In blocks of one size, so that all the laws share one compilation."""
    return gauges_in_blocks(body, np.asarray(x, float))[0]


def points(body, count=32):
    return np.random.default_rng(0).standard_normal((count, body.dim))


def assert_witness(body, verdict):
    assert verdict.holds is False
    assert verdict.proved
    a, b = verdict.witness
    first, second, middle = gauges(body, [a, b, (a + b) / 2])
    assert middle > (first + second) / 2


def _swept_area(body):
    """Angles round the rounding ellipse, and the area that the body covers up to each."""
    angles, factor = np.linspace(-np.pi, np.pi, 2**13 + 1), rounding_factor(body)
    radii = 1 / gauges(body, np.stack([np.cos(angles), np.sin(angles)], axis=1) @ factor.T)
    areas = integrate.cumulative_trapezoid(radii**2 / 2, angles, initial=0)
    return angles, areas * abs(np.linalg.det(factor))


def homogeneity(body):
    x, factors = points(body), np.array([1e-20, 0.3, 1, 7, 1e20])
    scaled = gauges(body, factors[:, None, None] * x) / factors[:, None]
    assert (scaled > 0).all()
    np.testing.assert_allclose(scaled / scaled[2], 1, rtol=1e-9)


def gradient_matches_differences(body):
    x, v = points(body, 64).reshape(2, 32, -1) @ rounding_factor(body).T
    differences = (gauges(body, x + 1e-5 * v) - gauges(body, x - 1e-5 * v)) / 2e-5
    slopes = (gauges_in_blocks(body, x)[1] * v).sum(axis=1)
    np.testing.assert_allclose(slopes, differences, atol=1e-4)


def finite_at_zeros(body):
    masks = np.concatenate([np.tri(body.dim, k=-1), np.eye(body.dim)])
    values, gradients = gauges_in_blocks(body, np.stack([masks, masks * points(body, 1)]))
    assert values[0, 0] == 0
    assert np.isfinite(values).all()
    assert np.isfinite(gradients).all()


def normalised_in_the_plane(body):
    if body.dim == 2:
        assert body.log_volume().value == pytest.approx(
            math.log(_swept_area(body)[1][-1]), abs=1e-4
        )


def draws_follow_the_density(body):
    x = np.array(GibbsPrior(body).sample(jax.random.key(0), (2000,)), float).reshape(2000, -1)
    values, gradients = gauges_in_blocks(body, x)
    assert_follows(values, stats.gamma(body.dim).cdf)
    # Integrating by parts gives E[x ∇‖x‖ᵀ] = I, which tests the directions.
    assert_mean(x[:, :, None] * gradients[:, None, :], np.eye(body.dim))
    if body.dim == 2:
        angles, areas = _swept_area(body)
        z = np.linalg.solve(rounding_factor(body), x.T)
        assert_follows(np.arctan2(z[1], z[0]), lambda t: np.interp(t, angles, areas / areas[-1]))


def verdict_is_sound(body):
    verdict = body.convexity()
    if verdict.holds is False:
        assert_witness(body, verdict)
    else:
        a, b = points(body, 512).reshape(2, 256, -1) @ rounding_factor(body).T
        assert (gauges(body, a + b) <= (gauges(body, a) + gauges(body, b)) * (1 + 1e-9)).all()
        assert verdict.holds or not verdict.proved


def dilates_scale_gauge_and_volume(body):
    x, large = points(body), body.dilate(3)
    np.testing.assert_allclose(3 * gauges(large, x), gauges(body, x), rtol=1e-9)
    growth = large.log_volume().value - body.log_volume().value
    assert growth == pytest.approx(body.dim * math.log(3))
    assert body.unit_volume().log_volume().value == pytest.approx(0, abs=1e-9)


def structure_agrees_with_the_gauge(body):
    structure, x = body.structure(), points(body)
    if isinstance(structure, EllipsoidUnion):
        parts = np.linalg.norm(structure.whiteners @ x.T, axis=1)
        expected = (parts**-body.dim).sum(0) ** (-1 / body.dim) if structure.soft else parts.min(0)
        np.testing.assert_allclose(expected, gauges(body, x), rtol=1e-9)
    elif structure is not None:
        np.testing.assert_allclose(map_rows(structure.gauge, x), gauges(body, x), rtol=1e-9)


def compiles_as_an_argument_in_float32(body):
    x = points(body) @ rounding_factor(body).T
    values = eqx.filter_jit(lambda body, x: body.gauge(x))(body, jnp.asarray(x, dtype=float))
    assert values.dtype == np.float32
    np.testing.assert_allclose(values, gauges(body, x), rtol=1e-3)


LAWS = [
    homogeneity,
    gradient_matches_differences,
    finite_at_zeros,
    normalised_in_the_plane,
    draws_follow_the_density,
    verdict_is_sound,
    dilates_scale_gauge_and_volume,
    structure_agrees_with_the_gauge,
    compiles_as_an_argument_in_float32,
]
