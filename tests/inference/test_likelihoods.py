"""Noise models and bounds against quadrature, and against equivalent problems."""

import jax
import numpy as np
import pytest
from numpyro.infer.util import log_density
from posterior_checks import Plane, assert_chain_mean
from scipy import integrate, stats
from tolerances import assert_within_errors

import gibbsprior as gp

PRIOR = gp.GibbsPrior(gp.Ellipsoid([[1, 0.5], [0, 2]]), [1, 0.5])
A = np.array([[1, 0.4], [0.2, 1], [1, 1]])
Y = np.array([3.0, 0, 5])
COVARIANCE = 0.5 + np.diag([0.2, 0.4, 1])
WIDE = [(-15, 15)] * 2


def student(x):
    return stats.multivariate_t(Y, 0.25 * np.eye(3), df=3).logpdf(x @ A.T)


CASES = {
    "correlated": (
        gp.GaussianNoise(covariance=COVARIANCE),
        None,
        "exact",
        WIDE,
        lambda x: stats.multivariate_normal(Y, COVARIANCE).logpdf(x @ A.T),
    ),
    "unknown": (gp.UnknownNoise(0.5, 3), None, "exact", WIDE, student),
    "unknown, bounded": (gp.UnknownNoise(0.5, 3), (None, 2.5), "gibbs", [(-25, 2.5)] * 2, student),
    "boxed": (
        [1, 2, 0.5],
        (0, [3, 1]),
        "gibbs",
        [(0, 3), (0, 1)],
        lambda x: stats.norm.logpdf(Y, x @ A.T, [1, 2, 0.5]).sum(axis=-1),
    ),
    "partly bounded": (
        1.0,
        ([-np.inf, 1], [2, np.inf]),
        "gibbs",
        [(-10, 2), (1, 12)],
        lambda x: stats.norm.logpdf(Y, x @ A.T).sum(axis=-1),
    ),
    "poisson": (
        gp.PoissonCounts(0.1),
        (0, None),
        "nuts",
        [(0, 30)] * 2,
        lambda x: stats.poisson.logpmf(Y, x @ A.T + 0.1).sum(axis=-1),
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_against_quadrature(case, x64):
    noise, bounds, sampler, box, log_likelihood = CASES[case]
    posterior, truth = (
        gp.Posterior(PRIOR, A, Y, noise, bounds=bounds),
        Plane(PRIOR, log_likelihood, box),
    )
    assert posterior.choose_sampler() == sampler
    points = truth.points[::50_001]
    np.testing.assert_allclose(posterior.log_likelihood(points), log_likelihood(points))
    (block,) = posterior._stack.blocks
    assert block.target.data.log_likelihood_ceiling(block.y) >= log_likelihood(truth.points).max()
    truth.assert_matches(posterior.draws(2000))
    if case == "unknown":
        truth.assert_matches(posterior.sample(2000, sampler="gibbs").posterior["x"].values)
    if case in ("unknown, bounded", "partly bounded"):
        truth.assert_matches(posterior.sample(2000, sampler="nuts").posterior["x"].values)
    if "unknown" not in case:
        mode = posterior.map()
        assert PRIOR.log_density(mode) + log_likelihood(mode) >= truth.log_density.max() - 1e-9
    if case in ("correlated", "unknown", "poisson"):
        inside = Plane(PRIOR, lambda x: 0, box).log_mass if bounds else 0
        evidence = posterior.log_evidence()
        assert_within_errors(
            evidence.value, truth.log_mass - inside, np.hypot(evidence.stderr, 1e-4)
        )
    if case in ("correlated", "boxed", "poisson"):
        for x in points[:2]:
            joint = log_density(posterior.model, (), {}, {"x": x})[0]
            assert joint == pytest.approx(PRIOR.log_density(x) + log_likelihood(x))


def test_an_unknown_noise_level_has_its_posterior(rng):
    A, prior = rng.normal(size=(30, 2)), gp.GibbsPrior(gp.LpBall(2, 2))
    y = A @ [1, -1] + 0.3 * rng.standard_normal(30)
    levels = np.linspace(0.1, 0.9, 81)
    evidence = [gp.Posterior(prior, A, y, level).log_evidence().value for level in levels]
    density = np.exp(evidence) * levels * stats.invgamma(0.25, scale=0.25 * 0.1**2).pdf(levels**2)
    expected = integrate.trapezoid(levels * density) / integrate.trapezoid(density)
    noise = gp.Posterior(prior, A, y, gp.UnknownNoise(0.1)).sample().posterior["noise"]
    assert_chain_mean(noise.values, expected)


def assert_same(first, second):
    np.testing.assert_allclose(first.mean(), second.mean())
    np.testing.assert_allclose(first.covariance(), second.covariance())
    assert first.log_evidence().value == pytest.approx(second.log_evidence().value)


def test_complex_measurements_are_stacked_real_ones():
    B, y = A + 1j * A[::-1], Y + 1j * Y[::-1]
    stacked = gp.Posterior(PRIOR, np.vstack([B.real, B.imag]), np.r_[y.real, y.imag], [1, 2, 3] * 2)
    assert_same(gp.Posterior(PRIOR, B, y, [1, 2, 3]), stacked)


@pytest.mark.parametrize("y", [np.array([3, np.nan, 5]), np.ma.array(Y, mask=[0, 1, 0])])
@pytest.mark.parametrize("correlated", [False, True])
def test_missing_measurements_are_dropped_and_counted(y, correlated):
    kept = np.ix_([0, 2], [0, 2])
    full, less = (
        gp.GaussianNoise(covariance=c) if correlated else 0.5
        for c in (COVARIANCE, COVARIANCE[kept])
    )
    posterior = gp.Posterior(PRIOR, A, y, full)
    assert posterior.missing == posterior.sample(4).posterior.attrs["missing_measurements"] == 1
    assert_same(posterior, gp.Posterior(PRIOR, A[[0, 2]], Y[[0, 2]], less))


def test_all_missing_gives_the_prior():
    posterior = gp.Posterior(PRIOR, A, np.full(3, np.nan), 0.5)
    factor = PRIOR.body.matrix
    np.testing.assert_allclose(posterior.mean(), PRIOR.center)
    np.testing.assert_allclose(posterior.covariance(), 3 * factor @ factor.T)
    assert posterior.log_evidence().value == pytest.approx(0, abs=1e-10)
    sparse = gp.Posterior(gp.GibbsPrior(gp.LpBall(2, 1)), A, np.full(3, np.nan), 0.5)
    assert_chain_mean(abs(sparse.draws()), [1, 1])


def test_each_row_of_a_stack_is_its_own_problem():
    stack = np.array([Y, [1, np.nan, 2], -Y, [np.nan, 1, 1], [4, np.nan, 0]])
    posterior = gp.Posterior(PRIOR, A, stack, 0.5)
    alone = [gp.Posterior(PRIOR, A, y, 0.5) for y in stack]
    np.testing.assert_allclose(posterior.map(), [p.map() for p in alone])
    np.testing.assert_allclose(
        posterior.log_evidence().value, [p.log_evidence().value for p in alone]
    )
    assert_chain_mean(posterior.draws(), [p.mean() for p in alone])


def test_correlated_pointwise_terms_are_the_conditionals():
    posterior = gp.Posterior(PRIOR, A, Y, gp.GaussianNoise(covariance=COVARIANCE))
    result = posterior.sample(2, 1, log_likelihood=True)
    mean = A @ result.posterior["x"].values[0, 0]
    joint = stats.multivariate_normal(mean, COVARIANCE).logpdf(Y)
    others = stats.multivariate_normal(mean[1:], COVARIANCE[1:, 1:]).logpdf(Y[1:])
    assert result.log_likelihood["y"].values[0, 0, 0] == pytest.approx(joint - others)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"noise": 0}, "must be positive"),
        ({"noise": -1}, "must be positive"),
        ({"noise": np.nan}, "must be finite"),
        ({"noise": [1, 2]}, r"one for each measurement \(shape \(3,\)\)"),
        ({"noise": gp.GaussianNoise(covariance=np.eye(2))}, "there are 3 measurements"),
        ({"noise": gp.PoissonCounts()}, r"bounds=\(0, None\)"),
        ({"noise": gp.PoissonCounts(), "y": [0.5, 1, 1], "bounds": (0, None)}, "whole numbers"),
        ({"y": [1.0]}, r"\(1,\).*\(3,\)"),
        ({"y": np.ones(4)}, r"\(4,\).*\(3,\)"),
        ({"y": [1, np.inf, 1]}, "finite"),
        ({"y": [1j, 1, 1]}, "y is complex"),
        ({"A": np.ones((3, 3))}, r"\(2,\)"),
        ({"bounds": (1, 0)}, "below its upper bound"),
        ({"bounds": 0}, "must be a pair"),
        ({"prior": PRIOR.body}, "must be a GibbsPrior"),
    ],
)
def test_bad_input_names_its_cause(change, message):
    with pytest.raises((ValueError, TypeError), match=message):
        gp.Posterior(**{"prior": PRIOR, "A": A, "y": Y, "noise": 1.0} | change)


def test_a_covariance_must_be_positive_definite():
    with pytest.raises(ValueError, match="positive definite"):
        gp.GaussianNoise(covariance=np.ones((2, 2)))


def test_the_model_leaves_y_unobserved_on_request():
    from numpyro.infer import Predictive

    model = gp.Posterior(PRIOR, A, Y, 0.5).model
    draws = Predictive(model, num_samples=2000)(jax.random.key(0), y=None)
    assert_chain_mean(np.asarray(draws["y"] - draws["x"] @ A.T)[None] ** 2, [0.25] * 3)


@pytest.mark.parametrize(("y", "scale"), [(Y, None), (-Y, gp.RandomScale(9, 8))])
@pytest.mark.parametrize("is_large", [False, True])
def test_gibbs_with_bounds_matches_quadrature(y, scale, is_large, monkeypatch):
    monkeypatch.setattr(
        "gibbsprior.inference.routes.gibbs.is_matrix_free", lambda problem: is_large
    )
    prior = gp.GibbsPrior(gp.LpBall(2, 1), [1, 0.5], scale=scale)
    posterior = gp.Posterior(prior, A, y, 1.0, bounds=(0, [3, 1]))
    truth = Plane(prior, posterior.log_likelihood, [(0, 3), (0, 1)])
    truth.assert_matches(posterior.sample(2500, sampler="gibbs").posterior["x"].values)


def test_bounded_images_take_gibbs_and_stay_inside(rng):
    prior = gp.GibbsPrior(gp.TotalVariation((24, 24), weight=10.0))
    posterior = gp.Posterior(prior, 1.0, 0.1 * rng.normal(size=(24, 24)), 0.1, bounds=(0, None))
    assert posterior.choose_sampler() == "gibbs"
    x = posterior.draws(400).reshape(4, 400, -1)
    assert x.min() >= 0
    # With m at the walls the identity E[(x − m)·∇U] = d has no boundary term.
    misfit_slope = (x - posterior._stack.measurements.values[0]) / 0.1**2
    assert_chain_mean(prior.body.gauge_rows(x) + (x * misfit_slope).sum(axis=-1), 576)


def test_non_negative_compressed_sensing_mixes_at_low_noise(rng):
    A = rng.normal(size=(8, 20))
    y = A[:, :3].sum(axis=1)
    posterior = gp.Posterior(gp.GibbsPrior(gp.LpBall(20, 1)), A, y, 1e-3, bounds=(0, None))
    x = posterior.draws()
    assert_chain_mean((x * (1 + (x @ A.T - y) @ A / 1e-6)).sum(axis=-1), 20)


def test_nearly_noiseless_measurements(rng):
    A, y = rng.normal(size=(5, 6)), rng.normal(size=5)
    x = gp.Posterior(gp.GibbsPrior(gp.LpBall(6, 1)), A, y, 1e-9).draws()
    assert_chain_mean(((x @ A.T - y) / 1e-9) ** 2, np.ones(5))


@pytest.mark.parametrize(
    ("y", "noise", "bounds", "expected"),
    [
        # The Laplace prior against a far-off truncated Gaussian, and against many counts.
        (-1.0, 0.01, (0, None), 1 + 0.01**2 / 2 + stats.norm.logsf(100.01)),
        (1e4, gp.PoissonCounts(), (0, None), -10_001 * np.log(2)),
    ],
)
def test_annealed_evidence_far_from_the_stand_in(y, noise, bounds, expected):
    posterior = gp.Posterior(gp.GibbsPrior(gp.LpBall(1, 1)), [[1.0]], [y], noise, bounds=bounds)
    evidence = posterior.log_evidence()
    assert_within_errors(evidence.value, expected, evidence.stderr)


def test_annealed_evidence_with_a_poor_guess_at_the_noise(rng):
    prior, y = gp.GibbsPrior(gp.LpBall(1, 1)), 2 + rng.normal(size=6)
    posterior = gp.Posterior(prior, np.ones((6, 1)), y, gp.UnknownNoise(1e-4))
    x = np.linspace(-20, 20, 40_001)[:, None]
    mass = integrate.trapezoid(np.exp(prior.log_density(x) + posterior.log_likelihood(x)), dx=1e-3)
    evidence = posterior.log_evidence()
    assert_within_errors(evidence.value, np.log(mass), np.hypot(evidence.stderr, 1e-6))


@pytest.mark.filterwarnings("ignore::gibbsprior.SamplingWarning")
def test_nearly_noiseless_data_with_a_far_bound_keep_the_exact_mean(rng):
    prior, A = gp.GibbsPrior(gp.Ellipsoid(np.tri(30) / 31**0.5)), rng.normal(size=(15, 30))
    signal, errors = rng.normal(size=30).cumsum(), rng.normal(size=15)
    for noise in (3e-7, 1e-9):
        y = A @ signal + noise * errors
        exact = gp.Posterior(prior, A, y, noise)
        x = gp.Posterior(prior, A, y, noise, bounds=(-1e4, None)).sample(thin=1).posterior["x"]
        assert_chain_mean(x.values, exact.mean())
        assert_chain_mean((x.values - exact.mean()) ** 2, np.diag(exact.covariance()))
