"""Signals with channels or complex entries, from the prior to the result."""

import jax
import numpy as np
import numpyro
import pytest
from scipy import integrate, special
from tolerances import assert_mean, assert_within_errors

import gibbsprior as gp
from gibbsprior.core.space import SignalSpace
from gibbsprior.inference.arviz_compat import arviz

pytestmark = pytest.mark.filterwarnings("ignore::gibbsprior.SamplingWarning")

TURN = np.exp(0.8j)


def complex_normal(rng, *shape):
    return rng.normal(size=(*shape, 2)) @ [1, 1j]


def scan(rng, shape=(6, 5)):
    """A block with a phase, seen by two coils."""
    truth = np.zeros(shape, complex)
    truth[2:, 1:4] = 1 + 0.5j
    A = gp.operators.MultiCoil(rng.random(shape) < 0.7, complex_normal(rng, 2, *shape))
    return truth, A, A(truth) + 0.1 * complex_normal(rng, *A.output_shape)


@pytest.mark.parametrize("axis", [0, 1, -1])
def test_planes_are_the_channels_of_each_part(rng, axis):
    z = complex_normal(rng, 5, 2, 3, 4)
    space = SignalSpace.of(z.shape[1:], axis, True)
    channels = np.moveaxis(z, space.channel_axis + 1, 1)
    planes = space.planes(flat := space.flatten(z))
    np.testing.assert_array_equal(planes, np.hstack([channels.real, channels.imag]))
    np.testing.assert_array_equal(space.from_planes(planes), flat)
    np.testing.assert_array_equal(space.unflatten(flat), z)


@pytest.mark.parametrize("isotropic", [False, True])
def test_coupled_total_variation_matches_its_formula(rng, isotropic):
    z = complex_normal(rng, 4, 3, 5)
    prior = gp.total_variation_prior(
        z.shape, isotropic=isotropic, weight=2, channel_axis=1, complex=True
    )
    steps = [np.diff(z, axis=axis, append=z.take([-1], axis)) for axis in (0, 2)]
    lengths = np.linalg.norm(np.linalg.norm(steps, axis=2), 1 + isotropic, axis=0)
    expected = 2 * (lengths.sum() + 1e-3 * np.linalg.norm(z.mean(axis=(0, 2))))
    np.testing.assert_allclose(prior.gauges([z, TURN * z, z[:, ::-1]]), expected)
    assert prior.resized((6, 3, 2)).space == SignalSpace((6, 3, 2), 1, True)
    with pytest.raises(ValueError, match="3 channels along axis 1"):
        prior.resized((4, 2, 5))


def test_a_trained_prior_ignores_the_phase(rng):
    z = complex_normal(rng, 5, 6, 2)
    prior = gp.image_prior((4, 4, 2), "piecewise", channel_axis=-1, complex=True).resized(z.shape)
    first, turned, scrambled = prior.gauges([z, TURN * z, z * [[[1]], [[-1]], [[1]], [[1]], [[1]]]])
    assert turned == pytest.approx(first, rel=1e-9)
    assert scrambled != pytest.approx(first, rel=1e-9)


def test_a_complex_walk_has_steps_of_the_planar_laplace_law(x64):
    prior = gp.total_variation_prior(3, weight=2, complex=True)
    draws = np.asarray(prior.sample(jax.random.key(0), (4000,)))
    assert_mean(abs(np.diff(draws)), 1)  # The modulus is Gamma(2, 1/2).
    # Each of three terms integrates to 2π/weight², and the map to them has determinant 1.
    expected = -np.log((np.pi / 2) ** 3 * 1e6) - prior.gauges(draws[0])
    assert prior.log_prob(draws[0]) == pytest.approx(expected)


def test_a_complex_posterior_agrees_with_quadrature():
    """For two entries the step has the density exp(−|u| − |u − step of y|²/4σ²)."""
    y, sd = np.array([0.2j, 1 + 1j]), 0.5
    summary = gp.Posterior(gp.total_variation_prior(2, weight=1, complex=True), 1, y, sd).summarize(
        2000, thin=2, of={"step": lambda z: np.diff(z).view(float)}
    )
    step = y[1] - y[0]

    def moment(order):
        def integrand(r):
            bessel = special.iv(order, r * abs(step) / (2 * sd**2))
            return r ** (1 + order) * np.exp(-r - r**2 / (4 * sd**2)) * bessel

        return integrate.quad(integrand, 0, 20)[0]

    expected, found = step / abs(step) * moment(1) / moment(0), summary.of["step"]
    assert_within_errors(found.mean, [expected.real, expected.imag], found.mcse)
    assert_within_errors(
        abs(summary.mean - y.mean() - [-expected / 2, expected / 2]), 0, summary.mcse
    )


@pytest.mark.slow
@pytest.mark.parametrize("shape", [(6, 5), (18, 16)])
def test_the_posterior_follows_a_global_phase(rng, shape):
    truth, A, y = scan(rng, shape)
    posterior = gp.Posterior(gp.total_variation_prior(shape, weight=8, complex=True), A, y, 0.1)
    turned = posterior.with_measurements(TURN * y)
    np.testing.assert_allclose(turned.map(), TURN * posterior.map(), atol=3e-3)
    first, second = (p.summarize(400, thin=1, seed=i) for i, p in enumerate((posterior, turned)))
    assert_within_errors(abs(second.mean - TURN * first.mean), 0, np.hypot(first.mcse, second.mcse))
    assert abs(first.mean - truth).max() < 4 * first.sd.max()
    assert turned.log_likelihood(TURN * truth) == pytest.approx(posterior.log_likelihood(truth))


@pytest.mark.slow
@pytest.mark.arviz
def test_complex_draws_are_summarised_saved_and_continued(rng, tmp_path):
    truth, A, y = scan(rng)
    posterior = gp.Posterior(gp.total_variation_prior(truth.shape, complex=True), A, y, 0.1)
    result, summary = (
        posterior.sample(200, thin=1),
        posterior.summarize(200, thin=1, of={"size": abs}),
    )
    x = result.posterior["x"].values
    np.testing.assert_allclose(summary.mean, x.mean(axis=(0, 1)))
    np.testing.assert_allclose(summary.sd, x.std(axis=(0, 1)), rtol=1e-2)
    assert np.mean(x.imag < summary.upper.imag) == pytest.approx(0.95, abs=0.005)
    assert summary.ess.shape == summary.unmixed.shape == truth.shape
    with pytest.raises(TypeError, match="is complex"):
        gp.plots.plot_map(summary)
    drawn = gp.plots.plot_map(summary.of["size"]).images[0].get_array()
    np.testing.assert_allclose(drawn, abs(x).mean(axis=(0, 1)))
    result.to_netcdf(tmp_path / "draws.nc")
    longer = posterior.extend(arviz().from_netcdf(tmp_path / "draws.nc"), 10)
    np.testing.assert_array_equal(longer.posterior["x"][:, :200], x)
    assert posterior.check(longer).ok
    parts = {"x_parts": posterior.prior.space.flatten(truth)}
    trace = numpyro.handlers.trace(numpyro.handlers.substitute(posterior.model, parts)).get_trace()
    likelihood = trace["y"]["fn"].log_prob(trace["y"]["value"]).sum()
    assert likelihood == pytest.approx(posterior.log_likelihood(truth), rel=1e-4)


@pytest.mark.slow
def test_compare_scores_complex_signals(rng):
    prior = gp.total_variation_prior(6, weight=2, complex=True)
    signals = np.asarray(prior.sample(jax.random.key(0), (40,)))
    row = gp.compare({"true": prior}, 1.0, signals, 0.5, modes=False).iloc[0]
    assert_within_errors(row.coverage, 0.9, row.coverage_se)
    with pytest.raises(TypeError, match="every prior must be"):
        gp.compare({"real": gp.total_variation_prior(6)}, 1.0, signals, 0.5)


def test_a_fit_recovers_how_channels_vary_together(rng, x64):
    mixing, levels = np.array([[1.0, 0.9], [0, 0.2]]), np.array([5.0, -3])
    white = gp.total_variation_prior((200, 2), weight=1, channel_axis=-1)
    walks = np.asarray(white.sample(jax.random.key(0), (50,)))
    X = (walks - walks.mean(axis=1, keepdims=True)) @ mixing + levels
    prior = gp.fit(X, "tv", channel_axis=-1, scale="fixed").resized((7, 2))
    np.testing.assert_allclose(prior.center, np.tile(levels, (7, 1)))
    whitened = prior.body.grey.weight * prior.body.mixing @ mixing.T
    # Each entry rests on 10,000 steps, with a variance of at most 3 each.
    assert_within_errors(whitened.T @ whitened, np.eye(2), np.sqrt(3 / 10_000))


@pytest.mark.parametrize(
    "family", ["tv", "wavelet", "stationary", pytest.param("filters", marks=pytest.mark.slow)]
)
def test_a_complex_fit_ignores_the_phase_and_is_saved(rng, family, tmp_path):
    X = complex_normal(rng, 20, 2, 8, 8).cumsum(axis=2).cumsum(axis=3)
    gp.save(gp.fit(X, family, channel_axis=0, scale="fixed"), tmp_path / "prior")
    prior = gp.load(tmp_path / "prior")
    assert prior.space == SignalSpace((2, 8, 8), 0, True)
    np.testing.assert_allclose(prior.gauges(TURN * X), prior.gauges(X))
    assert prior.gauges(X).mean() == pytest.approx(prior.dim)
    posterior = gp.Posterior(prior, 1.0, X[0], 1e-3)
    np.testing.assert_allclose(posterior.summarize(20, 1, thin=1, warmup=20).mean, X[0], atol=0.01)
