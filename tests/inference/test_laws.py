"""Laws that every posterior obeys, under every sampler, against quadrature in the plane."""

from functools import cache

import jax
import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from numpyro.distributions import biject_to
from posterior_checks import Plane
from scipy import special, stats
from tolerances import FALSE_ALARM, assert_within_errors

import gibbsprior as gp
from gibbsprior.inference.support import Between

pytestmark = pytest.mark.filterwarnings("ignore::gibbsprior.SamplingWarning")

BODIES = {
    "exact": gp.LpBall(2, 2),
    "independence": gp.SoftUnion([gp.Ellipsoid(np.diag(a)) for a in ([1.5, 0.4], [0.3, 1])]),
    "gibbs": gp.LpBall(2, 1),
    "nuts": gp.LpBall(2, 3),
    "bridge": gp.LpBall(2, 0.7),
    "tempering": gp.CustomBody(gp.LpBall(2, 0.7).point_gauge, 2),
}
A, CENTER, SD = np.array([[1, 0.4], [-0.3, 1], [1, 1]]), np.array([0.5, -0.2]), 0.8
# With an entry missing from each, one compilation serves them all.
Y, ZERO, NOTHING = (2.0, 1.0, np.nan), (0.0, 0.0, np.nan), (np.nan,) * 3


@cache
def quadrature(sampler, y):
    def log_likelihood(x):
        return np.nansum(stats.norm.logpdf(y, x @ A.T, SD), axis=-1)

    box = [(-20, 20) if y is NOTHING else (-7, 7)] * 2
    return Plane(gp.GibbsPrior(BODIES[sampler], CENTER), log_likelihood, box, 500)


def mapped(sampler, y, M=((1, 0), (0, 1)), shift=(0, 0), unit=1.0):
    """The problem for the signal Mx + shift, with y in other units."""
    prior = gp.GibbsPrior(gp.LinearImage(BODIES[sampler], M), M @ CENTER + shift)
    B = unit * A @ np.linalg.inv(M)
    posterior = gp.Posterior(prior, B, unit * np.array(y) + B @ shift, unit * SD)
    assert posterior.choose_sampler() == sampler
    return posterior


def rotation(angle):
    return np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]])


@pytest.mark.parametrize("sampler", BODIES)
@settings(max_examples=3)
@given(
    powers=st.tuples(st.integers(-20, 20), st.integers(-4, 4), st.integers(-20, 20)),
    angle=st.floats(0, 6),
    offset=st.floats(-100, 100),
)
@example(powers=(20, 4, -20), angle=1.0, offset=50.0)
@example(powers=(-20, -4, 20), angle=2.0, offset=-3.0)
def test_units_and_linear_maps_of_the_signal_change_nothing(sampler, powers, angle, offset):
    size, stretch, unit = 10.0 ** np.array(powers)
    M = size * np.diag([stretch, 1 / stretch]) @ rotation(angle) @ [[1, 0.5], [0, 1]]
    shift, truth = M @ [offset, 1], quadrature(sampler, Y)
    posterior = mapped(sampler, Y, M, shift, unit)

    def back(x):
        return (x - shift) @ np.linalg.inv(M).T

    truth.assert_matches(back(posterior.draws(500)))
    evidence = posterior.log_evidence() + 2 * np.log(unit)
    assert_within_errors(evidence.value, truth.log_mass, np.hypot(evidence.stderr, 1e-3))
    np.testing.assert_allclose(back(posterior.map()), mapped(sampler, Y).map(), atol=1e-4)
    assert posterior.log_concavity().holds == (sampler in ("exact", "gibbs", "nuts"))


@pytest.mark.parametrize("sampler", BODIES)
@pytest.mark.parametrize("y", [ZERO, NOTHING], ids=["zero", "all missing"])
def test_measurements_that_are_zero_or_absent(sampler, y):
    posterior, truth = mapped(sampler, y), quadrature(sampler, y)
    truth.assert_matches(posterior.draws(500))
    evidence = posterior.log_evidence()
    expected = 0 if y is NOTHING else truth.log_mass
    assert_within_errors(evidence.value, expected, np.hypot(evidence.stderr, 1e-3))
    if y is NOTHING:
        np.testing.assert_allclose(posterior.map(), CENTER, atol=1e-6)


@pytest.mark.parametrize("sampler", BODIES)
def test_a_new_y_compiles_nothing_in_any_call(sampler, rng, caplog):
    def ask():
        posterior = mapped(sampler, [*rng.normal(size=2), np.nan])
        posterior.draws(10), posterior.map(), posterior.log_evidence(), posterior.log_concavity()

    ask()
    with jax.log_compiles(), caplog.at_level("WARNING"):
        for _ in range(3):
            ask()
    assert "Compiling" not in caplog.text


@settings(max_examples=10)
@given(
    sampler=st.sampled_from(["exact", "independence"]),
    y=st.tuples(st.floats(-3, 3), st.floats(-3, 3)),
    mean=st.floats(-1, 1),
    spread=st.floats(0.5, 2.5),
    is_laplace=st.booleans(),
)
def test_the_bounds_on_the_distance_hold(sampler, y, mean, spread, is_laplace):
    y, P = (*y, np.nan), (stats.laplace if is_laplace else stats.norm)([mean, 0], spread)
    gibbs, prior = quadrature(sampler, y), gp.GibbsPrior(BODIES[sampler], CENTER)
    logs = gibbs.log_density - prior.log_density(gibbs.points) + P.logpdf(gibbs.points).sum(axis=1)
    distance = abs(special.softmax(logs) - gibbs.weights).sum() / 2
    report = mapped(sampler, y).tv_bound(P, level=1 - FALSE_ALARM)
    assert distance <= report.sharp < report.proposition7
    assert_within_errors(report.estimate.value, distance, np.hypot(report.estimate.stderr, 1e-3))


def test_the_bound_on_average_holds_over_a_stack(rng):
    P, x = stats.laplace([0.0], 0.8), np.linspace(-15, 15, 3001)
    prior, y = gp.GibbsPrior(gp.LpBall(1, 2)), rng.laplace(0, 0.8, 30) + rng.normal(0, 2, 30)
    likelihoods = stats.norm.logpdf(y[:, None], x, 2)
    true, gibbs = (special.softmax(likelihoods - abs(x) / width, axis=1) for width in (0.8, 1))
    distances = abs(true - gibbs).sum(axis=1) / 2
    reports = gp.Posterior(prior, 1.0, y[:, None], 2.0).tv_bound(P)
    assert (distances < [report.bound for report in reports]).all()
    assert reports[0].on_average / 2 < distances.mean() < reports[0].on_average
    values, errors = np.array([(r.estimate.value, r.estimate.stderr) for r in reports]).T
    assert_within_errors(values, distances, errors)


@pytest.mark.parametrize(("dim", "bounds"), [(24, None), (6, (0, None))])
def test_weighed_evidence_is_unbiased_and_its_error_is_honest(dim, bounds, rng):
    y = abs(rng.laplace(size=(40, dim))) + rng.normal(size=(40, dim))
    evidence = gp.Posterior(
        gp.GibbsPrior(gp.LpBall(dim, 1)), 1.0, y, 1, bounds=bounds
    ).log_evidence()
    # Each coordinate is a Laplace or an exponential variable, plus a normal one.
    law = stats.exponnorm(1)
    expected = np.log(law.pdf(y) if bounds else (law.pdf(y) + law.pdf(-y)) / 2).sum(axis=1)
    scores = (evidence.value - expected) / evidence.stderr
    assert evidence.method == "importance sampling"
    assert_within_errors(scores.mean(), 0, len(y) ** -0.5)
    assert FALSE_ALARM / 2 < stats.chi2(len(y)).cdf(scores @ scores) < 1 - FALSE_ALARM / 2


def test_the_model_maps_the_line_onto_each_kind_of_bounds(rng, x64):
    support = Between(np.array([1, 1, -np.inf, -np.inf]), np.array([3, np.inf, 2, np.inf]))

    @jax.jit
    @jax.vmap
    def facts(u):
        onto = biject_to(support)
        x, slopes = jax.jvp(onto, (u,), (np.ones(4),))
        return support(x), onto.inv(x), slopes, onto.log_abs_det_jacobian(u, x)

    u = 3 * rng.normal(size=(20, 4))
    is_inside, back, slopes, log_slopes = map(np.asarray, facts(u))
    assert is_inside.all()
    np.testing.assert_allclose(back, u)
    np.testing.assert_allclose(abs(slopes), np.exp(log_slopes))
