"""Outliers, baselines, cameras and forward models, against quadrature and calibration."""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pytest
from likelihoods import camera, robust
from posterior_checks import Plane, assert_calibrated, assert_chain_mean, chain_mean
from scipy import special, stats
from tolerances import assert_within_errors

import gibbsprior as gp

pytestmark = [
    pytest.mark.slow,
    pytest.mark.filterwarnings(
        "ignore::gibbsprior.SamplingWarning", "ignore::gibbsprior.MisfitWarning"
    ),
]

A = np.array([[1.0, 0.1], [0.0, 2.0], [1.0, 1.0], [0.5, 0.2]])
RAMP = np.array([1.0, 0.5, 0.0, 2.0])
Y, COUNTS = np.array([1.2, 1.9, 5.0, np.nan]), np.array([3.0, 1.0, 6.0, np.nan])


def tilted(x, tilt):
    return x @ A.T + tilt * RAMP * x[..., :1]


def bent(x, xp=jnp):
    a, b = x[..., 0], x[..., 1]
    return xp.stack([a**2, a + 4 * b, xp.tanh(b), a], axis=-1)


class Case(NamedTuple):
    """``log_likelihood`` takes x, and a value from the grid ``extra`` of the unknown ``name``."""

    arguments: dict[str, Any]
    log_likelihood: Any
    name: str | None = None
    extra: np.ndarray = np.zeros(1)


def student(mean):
    return stats.multivariate_t(Y[:3], 0.25 * np.eye(3), df=5).logpdf(mean[..., :3])


def counted(rate):
    return stats.poisson.logpmf(COUNTS[:3], rate[..., :3].clip(0)).sum(axis=-1)


WIDE = np.linspace(-14, 14, 85)
CASES = {
    "robust": Case(
        {"y": Y, "noise": gp.RobustNoise(0.5, 0.05)}, lambda x, _: robust(Y, x @ A.T, 0.5, 0.05)
    ),
    "baseline": Case(
        {"y": Y, "noise": gp.UnknownNoise(0.5, 5), "baseline": RAMP},
        lambda x, beta: student(x @ A.T + beta * RAMP),
        "baseline",
        WIDE,
    ),
    "robust baseline": Case(
        {"y": Y / 2, "noise": gp.RobustNoise(0.5), "baseline": "constant"},
        lambda x, beta: robust(Y / 2, x @ A.T + beta, 0.5),
        "baseline",
        WIDE,
    ),
    "camera": Case(
        {"y": 2 * Y + 7, "noise": gp.PoissonCounts(0.2, 2, 10, 1.5), "bounds": (0, None)},
        lambda x, _: camera(2 * Y + 7, x @ A.T + 0.2, 2, 10, 1.5),
    ),
    "counts baseline": Case(
        {"y": COUNTS, "noise": gp.PoissonCounts(), "bounds": (0, None), "baseline": "constant"},
        lambda x, beta: counted(x @ A.T + beta),
        "baseline",
        WIDE,
    ),
    "transmission": Case(
        {"y": COUNTS, "noise": gp.TransmissionCounts(9)},
        lambda x, _: counted(9 * np.exp(-x @ A.T)),
    ),
    "parameter": Case(
        {
            "A": gp.Forward(tilted, tilt=dist.Normal(0.2, 0.4)),
            "y": Y,
            "noise": gp.UnknownNoise(0.5, 5),
        },
        lambda x, tilt: student(tilted(x, tilt)) + stats.norm.logpdf(tilt, 0.2, 0.4),
        "tilt",
        np.linspace(-2, 2.4, 67),
    ),
    "two modes": Case(
        {"A": gp.Forward(bent), "y": [4, 1, 0.2, np.nan], "noise": 0.4},
        lambda x, _: stats.norm.logpdf([4, 1, 0.2], bent(x, np)[:, :3], 0.4).sum(axis=1),
    ),
}
PRIOR = gp.GibbsPrior(gp.LpBall(2, 1), [1, 0.5], scale=gp.RandomScale(30, 29))


def plane_problem(name, bounds=None):
    """The posterior, its quadrature, and the mean of the extra unknown."""
    case, logs = CASES[name], []
    arguments = {"A": A, "bounds": bounds} | case.arguments
    low = -12 if arguments["bounds"] is None else 0
    step = np.diff(case.extra)[0] if case.name else 1

    def log_likelihood(x):
        logs.extend(case.log_likelihood(x, value) for value in case.extra)
        return special.logsumexp(logs, axis=0) + np.log(step)

    truth = Plane(PRIOR, log_likelihood, [(low, 12), (low / 2, 7)], 130 if case.name else 300)
    extra = truth.weights @ (case.extra @ special.softmax(logs, axis=0))
    return gp.Posterior(PRIOR, **arguments), truth, extra


def assert_matches_plane(name, sampler, bounds=None):
    posterior, truth, extra = plane_problem(name, bounds)
    assert posterior.choose_sampler() == sampler
    result = posterior.sample(2500, thin=2).posterior
    truth.assert_matches(result["x"].values)
    if CASES[name].name:
        assert_chain_mean(result[CASES[name].name].values, extra)


def treat_as_large(monkeypatch):
    for module in ("gibbs", "data_moves"):
        monkeypatch.setattr(f"gibbsprior.inference.routes.{module}.is_matrix_free", lambda _: True)


@pytest.mark.parametrize("name", CASES)
def test_draws_match_quadrature_in_the_plane(name):
    is_gaussian = name in ("robust", "baseline", "robust baseline", "parameter")
    assert_matches_plane(name, "gibbs" if is_gaussian else "nuts")


def test_a_parameter_under_bounds_matches_quadrature_in_the_plane():
    assert_matches_plane("parameter", "gibbs", (0, None))


@pytest.mark.parametrize("name", [name for name in CASES if name != "two modes"])
def test_the_moves_for_images_match_quadrature_in_the_plane(name, monkeypatch):
    treat_as_large(monkeypatch)
    assert_matches_plane(name, "gibbs", (0, None))


@pytest.mark.parametrize("name", CASES)
def test_the_evidence_matches_quadrature_in_the_plane(name):
    posterior, truth, _ = plane_problem(name)
    evidence = posterior.log_mass()
    # The grid itself is good to about 2e-3 at the cusps.
    assert_within_errors(evidence.value, truth.log_mass, np.hypot(evidence.stderr, 2e-3))


@pytest.mark.parametrize("is_large", [False, True], ids=["dense", "pixels"])
def test_an_outlier_that_the_signal_could_fit_gets_its_probability(is_large, monkeypatch):
    if is_large:
        treat_as_large(monkeypatch)
    y, gains = np.array([6.5, 0.3]), np.array([1.0, 0.5])
    posterior = gp.Posterior(PRIOR, np.diag(gains), y, gp.RobustNoise(0.1, 0.05), bounds=(0, 12))
    truth = Plane(PRIOR, lambda x: robust(y, gains * x, 0.1, 0.05), [(0, 12)] * 2, 400)
    result = posterior.sample(4000, thin=2).posterior
    truth.assert_matches(result["x"].values)

    def chance(x):
        good = 0.95 * stats.norm.pdf(y[0], x[:, 0], 0.1)
        return 1 - good / np.exp(robust(y[:1], x[:, :1], 0.1, 0.05))

    assert 0.1 < truth.expect(chance) < 0.9
    assert_chain_mean(result["outlier"].values[..., 0], truth.expect(chance))


def test_a_gain_mixes_along_a_thin_curved_ridge():
    forward = gp.Forward(lambda x, gain: gain * x, gain=dist.LogNormal(0.0, 0.5))
    y, gains = np.array([1.0, -2.0, 0.5]), np.linspace(0.05, 12, 4000)
    posterior = gp.Posterior(gp.GibbsPrior(gp.LpBall(3, 1)), forward, y, 1e-5)
    drawn = posterior.sample(1000, thin=1).posterior["gain"].values
    # With no noise x is y/gain, and the Jacobian is gain⁻³.
    weights = stats.lognorm.pdf(gains, 0.5) * np.exp(-abs(y).sum() / gains) / gains**3
    assert_chain_mean(drawn, np.average(gains, weights=weights))
    assert chain_mean(drawn)[1] < drawn.std() / 400**0.5


def simulated(name, x, matrix, rng):
    """Arguments of ``Posterior`` for measurements of x, and the true extra unknowns."""
    mean, count = x @ matrix.T, len(x)
    noise = rng.standard_normal(mean.shape)
    if name == "robust":
        rungs = rng.geometric(0.5, mean.shape).clip(max=12)
        sizes = np.where(rng.random(mean.shape) < 0.1, 2 * 4.0**rungs, 1)
        return {"y": mean + 0.3 * sizes * noise, "noise": gp.RobustNoise(0.3, 0.1)}, {}
    if name == "baseline":
        # Under a flat prior the ranks are uniform for any true β.
        beta, curves = rng.normal(0, 1e3, (count, 2)), np.vander(np.arange(len(matrix)), 2)
        sd = 0.5 / np.sqrt(rng.gamma(3, 1 / 3, (count, 1)))
        y, extras = mean + beta @ curves.T + sd * noise, {"baseline": beta, "noise": sd}
        return {"y": y, "noise": gp.UnknownNoise(0.5, 6), "baseline": curves}, extras
    if name == "camera":
        y = 2 * rng.poisson(mean + 0.5) + 10 + 3 * noise
        return {"y": y, "noise": gp.PoissonCounts(0.5, 2, 10, 3), "bounds": (0, None)}, {}
    if name == "transmission":
        y = rng.poisson(50 * np.exp(-mean / 4))
        return {"A": matrix / 4, "y": y, "noise": gp.TransmissionCounts(50)}, {}
    gain, saturates = np.exp(0.3 * rng.standard_normal((count, 1))), name == "saturation"
    forward = gp.Forward(
        lambda x, gain: gain * (4 * jnp.tanh(matrix @ x / 4) if saturates else matrix @ x),
        gain=dist.LogNormal(0.0, 0.3),
    )
    y = gain * (4 * np.tanh(mean / 4) if saturates else mean) + 0.5 * noise
    return {"A": forward, "y": y, "noise": 0.5}, {"gain": gain}


@pytest.mark.parametrize(
    "name", ["robust", "baseline", "camera", "transmission", "gain", "saturation"]
)
def test_simulation_based_calibration(name, rng):
    prior, stack = gp.GibbsPrior(gp.LpBall(4, 1)), 200
    x, matrix = rng.laplace(size=(stack, 4)), rng.normal(size=(6, 4))
    if name == "camera":
        # This prior, cut off at 0, is that of the sizes of its entries.
        x, matrix = abs(x), 2 * abs(matrix)
    arguments, extras = simulated(name, x, matrix, rng)
    posterior = gp.Posterior(prior, **{"A": matrix} | arguments)
    result = posterior.sample(19, 1, warmup=100, thin=6)
    drawn = [result.posterior[n].values[0].reshape(19, stack, -1) for n in ("x", *extras)]
    truths, draws = np.hstack([x, *extras.values()]), np.concatenate(drawn, axis=2)

    def features(values):
        return np.concatenate([values, abs(values[..., :4]).sum(axis=-1, keepdims=True)], axis=-1)

    assert_calibrated(features(truths), features(draws))
