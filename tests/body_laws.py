"""Laws that every body obeys. Each takes a body; ``LAWS`` lists them."""

import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from scipy import integrate, special, stats
from tolerances import assert_follows, assert_mean, assert_within_errors

from gibbsprior import GibbsPrior, LinearImage, Preimage
from gibbsprior.core.precision import map_rows
from gibbsprior.gauges.rounding import BLOCK_ROWS, gauges_and_gradients, rounding_factor
from gibbsprior.structure.powers import PowerNorm
from gibbsprior.structure.unions import EllipsoidUnion

SEEDS = st.integers(0, 2**16)
POWERS_OF_TEN = st.floats(-20, 20)
FEW = settings(max_examples=5)


def with_gradients(body, x):
    """In blocks of one size, so that all the laws share one compilation."""
    return gauges_and_gradients(body, np.asarray(x, float), BLOCK_ROWS)


def gauges(body, x):
    return with_gradients(body, x)[0]


def points(body, count=32, seed=0):
    return np.random.default_rng(seed).standard_normal((count, body.dim))


def typical_points(body, count=32, seed=0):
    return points(body, count, seed) @ rounding_factor(body).T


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
    @FEW
    @given(SEEDS, POWERS_OF_TEN)
    @example(0, -20)
    @example(0, 20)
    def law(seed, power):
        x = points(body, seed=seed)
        plain, scaled = gauges(body, [x, 10.0**power * x])
        assert (plain > 0).all()
        np.testing.assert_allclose(scaled, 10.0**power * plain, rtol=1e-9)

    law()


def gradient_matches_differences(body):
    x, v = typical_points(body, 64).reshape(2, 32, -1)
    differences = (gauges(body, x + 1e-5 * v) - gauges(body, x - 1e-5 * v)) / 2e-5
    slopes = (with_gradients(body, x)[1] * v).sum(axis=1)
    np.testing.assert_allclose(slopes, differences, atol=1e-4)


def finite_at_zeros(body):
    masks = np.concatenate([np.tri(body.dim, k=-1), np.eye(body.dim)])
    values, gradients = with_gradients(body, np.stack([masks, masks * points(body, 1)]))
    assert values[0, 0] == 0
    assert np.isfinite(values).all()
    assert np.isfinite(gradients).all()


def normalisation(body):
    """The volume is the rounding ellipsoid's, times the mean of ρ^d over its boundary."""
    estimate, dim = body.log_volume(), body.dim
    if dim == 2:
        assert estimate.value == pytest.approx(math.log(_swept_area(body)[1][-1]), abs=1e-4)
        return
    z, factor = points(body, 8192), rounding_factor(body)
    powers = (np.linalg.norm(z, axis=1) / gauges(body, z @ factor.T)) ** dim
    ellipsoid = math.pi ** (dim / 2) / special.gamma(dim / 2 + 1) * abs(np.linalg.det(factor))
    error = math.hypot(stats.sem(powers) / powers.mean(), estimate.stderr)
    assert_within_errors(estimate.value, math.log(ellipsoid * powers.mean()), error)


def draws_follow_the_density(body):
    x = np.array(GibbsPrior(body).sample(jax.random.key(0), (2000,)), float).reshape(2000, -1)
    values, gradients = with_gradients(body, x)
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
        a, b = typical_points(body, 512).reshape(2, 256, -1)
        assert (gauges(body, a + b) <= (gauges(body, a) + gauges(body, b)) * (1 + 1e-9)).all()
        assert verdict.holds or not verdict.proved


def _assert_is_image(image, body, M, x):
    """``image`` has the gauge, the volume and the density of M applied to ``body``."""
    expected, log_det = gauges(body, x), np.linalg.slogdet(M)[1]
    np.testing.assert_allclose(image.gauge_rows(x @ M.T), expected, rtol=1e-7)
    log_volume = body.log_volume().value + log_det
    assert image.log_volume().value == pytest.approx(log_volume, abs=1e-7)
    center = M @ x[0]
    densities = GibbsPrior(image, center, shape=body.dim).log_density(center + x @ M.T)
    log_normalizer = log_volume + math.lgamma(body.dim + 1)
    np.testing.assert_allclose(densities, -expected - log_normalizer, atol=1e-6)


def equivariance_under_dilation(body):
    @FEW
    @given(POWERS_OF_TEN)
    def law(power):
        t = 10.0**power
        _assert_is_image(body.dilate(t), body, t * np.eye(body.dim), typical_points(body))

    law()
    assert body.unit_volume().log_volume().value == pytest.approx(0, abs=1e-9)


def equivariance_under_linear_maps(body):
    @FEW
    @given(SEEDS, st.floats(0, 4))
    @example(0, 4)
    def law(seed, power):
        # The entries get units from 10^−power to 10^power.
        turn = stats.ortho_group.rvs(body.dim, random_state=seed)
        factor, x = rounding_factor(body), typical_points(body, seed=seed)
        M = np.logspace(-power, power, body.dim)[:, None] * turn @ np.linalg.inv(factor)
        _assert_is_image(LinearImage(body, M), body, M, x)
        _assert_is_image(Preimage(body, np.linalg.inv(M)), body, M, x)

    law()


def structure_agrees_with_the_gauge(body):
    structure, x = body.structure(), points(body)
    if isinstance(structure, EllipsoidUnion):
        parts = np.linalg.norm(structure.whiteners @ x.T, axis=1)
        expected = (parts**-body.dim).sum(0) ** (-1 / body.dim) if structure.soft else parts.min(0)
        np.testing.assert_allclose(expected, gauges(body, x), rtol=1e-9)
    elif isinstance(structure, PowerNorm):
        sizes = map_rows(structure.norms, structure.operator.apply_rows(x))
        np.testing.assert_allclose(np.linalg.norm(sizes, structure.p, 1), gauges(body, x), 1e-9)
    elif structure is not None:
        np.testing.assert_allclose(map_rows(structure.gauge, x), gauges(body, x), rtol=1e-9)


def log_prob_compiles_in_float32(body):
    prior, sizes = GibbsPrior(body, shape=body.dim), np.array([1, 1e-20, 1e20])[:, None]
    x = jnp.asarray(sizes[..., None] * typical_points(body), dtype=float)
    values, densities = jax.jit(lambda prior, x: (prior.body.gauge(x), prior.log_prob(x)))(prior, x)
    expected = gauges(body, typical_points(body))
    assert values.dtype == densities.dtype == np.float32
    np.testing.assert_allclose(values, sizes * expected, rtol=1e-3)
    np.testing.assert_allclose(densities[0] + prior.log_normalizer().value, -expected, atol=0.01)


def shapes_are_checked(body):
    prior = GibbsPrior(body)
    assert body.gauge_rows(np.zeros((0, body.dim))).shape == (0,)
    for call in (body.gauge, body.radial, prior.log_prob, prior.log_density):
        with pytest.raises(ValueError, match=r"shape \(.*\(1,\)"):
            call(np.ones(1))


def stays_on_the_device(body):
    assert "callback" not in str(jax.make_jaxpr(jax.grad(body.point_gauge))(jnp.ones(body.dim)))


LAWS = [
    homogeneity,
    gradient_matches_differences,
    finite_at_zeros,
    normalisation,
    draws_follow_the_density,
    verdict_is_sound,
    equivariance_under_dilation,
    equivariance_under_linear_maps,
    structure_agrees_with_the_gauge,
    log_prob_compiles_in_float32,
    shapes_are_checked,
    stays_on_the_device,
]
