"""Projections by integrals along rays, against quadrature and closed forms."""

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pytest
from scipy import integrate, stats
from tolerances import assert_follows, assert_mean, assert_within_errors

import gibbsprior as gp
from gibbsprior.core.precision import to_jax
from gibbsprior.gauges.rounding import gauges_and_gradients
from gibbsprior.projection.sources.convert import as_source
from gibbsprior.projection.sources.mode_search import distant_modes
from gibbsprior.projection.sources.potential import as_potential

BLOBS = [stats.multivariate_normal(m, s) for m, s in [([3, 0], 0.01), ([1, 0], 0.1), ([-1, 1], 1)]]
WEIGHTS = np.array([0.2, 0.3, 0.5])
ANGLES = np.array([0.01, 1.0, 2.5, 4.0, 5.5])
UNITS = np.stack([np.cos(ANGLES), np.sin(ANGLES)], axis=1)


def assert_proportional_to_rays(prior, pdf, ends, rtol):
    def ray(u, end):
        def integrand(r):
            return r**2 * pdf(prior.center + r * u)

        return integrate.quad(integrand, 0, end, points=np.linspace(0, end, 20), limit=200)[0]

    radii = np.cbrt([ray(u, end) for u, end in zip(UNITS, ends, strict=True)])
    products = radii * prior.body.gauge_rows(UNITS)
    np.testing.assert_allclose(products, products[0], rtol=rtol)


def assert_gradient_matches_differences(body, points):
    moves = 1e-5 * np.roll(points, 1, axis=0)
    slopes = (gauges_and_gradients(body, points)[1] * moves).sum(axis=1)
    differences = (body.gauge_rows(points + moves) - body.gauge_rows(points - moves)) / 2
    np.testing.assert_allclose(slopes, differences, atol=1e-9, rtol=1e-4)


def test_a_mixture_with_several_peaks_on_a_ray(rng):
    prior = gp.project(gp.sources.mix(WEIGHTS, BLOBS), center=None)
    assert_proportional_to_rays(
        prior, lambda x: WEIGHTS @ [b.pdf(x) for b in BLOBS], [12] * 5, 1e-8
    )
    means = [prior.gauges(blob.rvs(20_000, random_state=rng)) for blob in BLOBS]
    assert_mean(WEIGHTS @ means, 2)

    turn = np.linspace(-np.pi, np.pi, 4001)
    radii = 1 / prior.body.gauge_rows(np.stack([np.cos(turn), np.sin(turn)], axis=1))
    areas = integrate.cumulative_trapezoid(radii**2 / 2, turn, initial=0)
    assert prior.body.log_volume().value == pytest.approx(np.log(areas[-1]), abs=1e-8)
    draws = np.asarray(prior.sample(jax.random.key(0), (4000,)))
    assert_follows(np.arctan2(*draws.T[::-1]), lambda t: np.interp(t, turn, areas / areas[-1]))
    assert_follows(prior.gauges(draws), stats.gamma(2).cdf)
    assert prior.body.convexity().holds is False


def test_the_edge_of_a_support_moves_the_gradient():
    prior = gp.project(dist.Exponential(np.array([1.0, 2.0])))
    np.testing.assert_allclose(prior.center, [1, 0.5])
    ends = 1 / np.maximum((-UNITS / prior.center).max(axis=1), 1 / 60)
    assert_proportional_to_rays(prior, lambda x: 2 * np.exp(-x @ [1, 2]), ends, 1e-7)
    assert_gradient_matches_differences(prior.body, UNITS)
    gauges, slopes = gauges_and_gradients(prior.body, np.zeros((5, 2)))
    assert not gauges.any()
    points = np.r_[UNITS[1:], [[0, 0]]]
    in_jax = gauges_and_gradients(prior.body, points)[0]
    np.testing.assert_allclose(prior.gauges(prior.center + points), in_jax, rtol=1e-10)
    assert np.isfinite(slopes).all()
    verdict = prior.body.convexity()
    assert (verdict.holds, verdict.proved) == (True, True)


def test_a_scipy_density_with_no_closed_form(rng):
    P = stats.skewnorm([3, -1])
    prior = gp.project(P)
    assert_proportional_to_rays(prior, lambda x: P.pdf(x).prod(), [12] * 5, 1e-5)
    assert_mean(prior.gauges(P.rvs((4096, 2), random_state=rng)), 2)


@pytest.mark.slow
def test_example_1_from_an_unnormalised_density_with_hidden_edges():
    def log_density(x):
        excess = (x @ x) ** 1.5 - (1 + 0.5 * x[0] / jnp.sqrt(x @ x)) ** 3
        return jnp.where((excess >= 0) & (excess <= 1), 5.0, -jnp.inf)

    prior = gp.project(log_density, dim=2, center=None)
    assert "that a search found" in prior.report.method
    body = prior.body
    area = integrate.quad(
        lambda t: ((1 + (1 + 0.5 * np.cos(t)) ** 3) ** (2 / 3) - (1 + 0.5 * np.cos(t)) ** 2) / 2,
        0,
        2 * np.pi,
    )[0]
    gauges, slopes = gauges_and_gradients(body, UNITS)
    # L_P is the disc with ρ³ = 1/(3·area), and the fitted body is vol(L_P)·L_P.
    np.testing.assert_allclose(gauges, 3 * area / np.pi, rtol=1e-5)
    np.testing.assert_allclose(slopes, UNITS * gauges[:, None], atol=1e-4)


@pytest.mark.slow
def test_an_unnormalised_density_in_50_ill_conditioned_dimensions(rng):
    factor = np.linalg.qr(rng.standard_normal((50, 50)))[0] * np.geomspace(1, 1e4, 50)
    whitener, mean = np.linalg.inv(factor), 100 * rng.standard_normal(50)

    def log_density(x):
        return 40 - ((whitener @ (x - mean)) ** 2).sum() / 2

    gaussian = stats.multivariate_normal(mean, factor @ factor.T)
    prior, exact = gp.project(log_density, dim=50), gp.project(gaussian)
    draws = gaussian.rvs(8, random_state=rng)
    np.testing.assert_allclose(prior.gauges(draws), exact.gauges(draws), rtol=1e-6)
    volume = prior.body.log_volume()
    assert_within_errors(volume.value, exact.body.log_volume().value, volume.stderr)
    assert volume.stderr < 0.05
    kl = gp.kl_divergence(log_density, exact)
    assert_within_errors(kl.value, gp.kl_divergence(gaussian, exact).value, kl.stderr)


@pytest.mark.slow
def test_the_constant_counts_a_wide_component_under_a_narrow_one():
    def log_density(x):
        return jnp.logaddexp(*(jax.scipy.stats.norm.logpdf(x, 0, s).sum() for s in (0.1, 3)))

    source = as_source(log_density, 10)
    assert_within_errors(source.log_mass, np.log(2), source.normalizer_error)


@pytest.mark.slow
def test_the_tails_of_a_curved_density_are_reached():
    def log_density(x):
        normal = jax.scipy.stats.norm.logpdf
        return (normal(x[::2]) + normal(x[1::2], x[::2] ** 2, 0.3)).sum()

    source = as_source(log_density, 4)
    assert source.normalizer_error < 0.02
    assert_within_errors(source.log_mass, 0, source.normalizer_error)
    # The rarest weights are missed, so the mean is held to a tenth of a standard deviation.
    np.testing.assert_allclose(source.mean, [0, 1, 0, 1], atol=0.145)
    in_jax = jax.jit(lambda key: to_jax(source).draw(key, 512))(jax.random.key(0))
    for x in (source.sample(512, 0), np.asarray(in_jax)):
        assert_follows((x[:, 1] - x[:, 0] ** 2) / 0.3, stats.norm.cdf)
        assert_follows(x[:, 2], stats.norm.cdf)


@pytest.mark.parametrize(
    ("dim", "others"), [(20, [(1000, 1)]), (3, [(50, 0.1), (-300, 2)])], ids=["wide", "narrow"]
)
@pytest.mark.slow
def test_distant_modes_are_found(dim, others, rng):
    direction = stats.uniform_direction(dim).rvs(random_state=rng)
    parts = [(distance * direction, sd) for distance, sd in [(0, 1), *others]]

    def log_density(x):
        logs = [jax.scipy.stats.norm.logpdf(x, *part).sum() for part in parts]
        return jax.nn.logsumexp(jnp.stack(logs))

    source = as_source(log_density, dim)
    assert source.modes_found == len(parts)
    assert_within_errors(source.log_mass, np.log(len(parts)), source.normalizer_error)
    assert_mean(abs(source.sample(1000, 0) @ direction) < 20, 1 / len(parts))


@pytest.mark.parametrize(
    ("P", "options", "message"),
    [
        (dist.Exponential(np.array([1.0, 2.0])), {"center": None}, "ρ_P positive"),
        (stats.t([2, 2]), {}, "ρ_P finite"),
        (lambda x: -(x[0] ** 2), {"dim": 3}, "finite integral"),
        (lambda x: -x @ x, {"dim": 257}, "limited to 256 dimensions"),
        (dist.Logistic(np.zeros(1025)), {}, "limited to 1024 dimensions"),
        (stats.logistic(np.zeros(1025)), {}, "limited to 1024 dimensions"),
        (
            gp.sources.mix([1, 1], [stats.norm([0, 0]), stats.uniform([0, 0], 2)]),
            {"center": None},
            "ρ_P continuous",
        ),
    ],
)
def test_a_broken_condition_is_named(P, options, message):
    with pytest.raises(ValueError, match=message):
        gp.project(P, **options)


@pytest.mark.slow
def test_a_log_density_is_read_when_it_is_given():
    sizes = {"sd": 1.0}

    def log_density(x):
        return -((x[0] / sizes["sd"]) ** 2) / 2 - (x[1:] ** 2).sum() / 2

    first = as_source(log_density, 3)
    assert as_source(log_density, 3) is first
    sizes["sd"] = 5.0
    second = as_source(log_density, 3)
    assert_within_errors(second.log_mass - first.log_mass, np.log(5), 2 * first.normalizer_error)
    point = jnp.array([2.0, 0, 0])
    assert first.point_log_density(point) == pytest.approx(-2 - first.log_mass, abs=1e-5)


def two_gaussians(mean):
    def log_density(x):
        return jnp.logaddexp(-x @ x / 2, -((x - mean) ** 2).sum() / 0.18 - len(x) * np.log(0.3))

    return log_density


@pytest.mark.parametrize("dim", [3, 8, 40])
@pytest.mark.slow
def test_a_narrow_mode_is_found(dim, rng):
    mean = 5 * stats.uniform_direction(dim).rvs(random_state=rng)
    source = as_source(two_gaussians(mean), dim)
    assert_within_errors(
        source.log_mass, np.log(2) + dim / 2 * np.log(2 * np.pi), source.normalizer_error
    )
    # The share of a mode is a weighted mean of terms ±1/2, so its error is about the constant's.
    assert_within_errors(source.location() @ mean / 25, 0.5, 2 * source.normalizer_error)


@pytest.mark.slow
def test_a_bound_that_rests_on_a_search_says_so():
    posterior = gp.Posterior(gp.GibbsPrior(gp.LpBall(3, 2)), np.eye(3), np.zeros(3), 1.0)
    bound = posterior.tv_bound(lambda x: -x @ x / 2, draws=100)
    assert "only the one mode that a search found" in str(bound)


def test_rays_find_a_narrow_mode_whose_place_is_not_among_the_constants(rng):
    mean = 5 * stats.uniform_direction(7).rvs(random_state=rng)
    potential = as_potential(lambda x: two_gaussians(jnp.stack(mean.tolist()))(x), (7,))
    assert not potential.trace(7)[1]
    with jax.enable_x64(True):
        modes = distant_modes(potential, np.zeros(7), np.sqrt(7) * np.eye(7), rng)
    assert np.linalg.norm(modes - mean, axis=1).min() < 1e-3
