import itertools
import math

import equinox as eqx
import jax
import numpy as np
import numpyro
import pytest
from hypothesis import given
from hypothesis import strategies as st
from jax.tree_util import Partial
from scipy import stats
from tolerances import FALSE_ALARM, assert_mean, assert_within_errors

import gibbsprior as gp
from gibbsprior.bodies.radial import RadialMean
from gibbsprior.core.precision import to_jax
from gibbsprior.gauges.draws import markov_draws
from gibbsprior.gauges.quadrature import quadrature_log_volume
from gibbsprior.samplers.annealing import ISLANDS, PILOTS, Population, annealed, log_ratio_of


def tied_gauge(x):
    return abs(x).sum() + abs(x.sum())


def tied_log_volume(n):
    return math.log(math.comb(2 * n, n) / (2**n * math.factorial(n)))


@pytest.mark.slow
def test_annealed_volume_is_accurate_and_its_error_is_honest():
    assert tied_log_volume(20) == pytest.approx(-30.5491533, abs=1e-7)
    body = gp.CustomBody(tied_gauge, 20)
    values, errors = np.array([[(e := body.log_volume(s)).value, e.stderr] for s in range(12)]).T
    assert abs(values - tied_log_volume(20)).max() < 0.05
    squares = (((values - tied_log_volume(20)) / errors) ** 2).sum()
    assert FALSE_ALARM < stats.chi2.cdf(squares, len(values)) < 1 - FALSE_ALARM


def test_slow_moves_widen_the_error():
    logs = np.random.default_rng(0).normal(0, 0.1, ISLANDS)
    quick, slow = (
        log_ratio_of(Population(None, None, logs, 1, 0.1, 10, 8, time)) for time in (1, 16)
    )
    assert quick.stderr == pytest.approx(stats.sem(logs[PILOTS:]), rel=0.1)
    assert slow.stderr == pytest.approx(2 * quick.stderr)


def test_annealing_reaches_a_narrow_target_behind_a_wall(rng):
    widths = np.geomspace(1e-3, 1, 6)

    def target(widths, z):
        return jax.numpy.where(z[0] > 0, ((z / widths) ** 2).sum() / 2, np.inf)

    reference, particles = Partial(lambda z: z @ z / 2), rng.standard_normal((1024, 6))
    ratio = annealed(reference, Partial(target, widths), particles, 0)[0]
    assert ratio.stderr < 0.15
    assert_within_errors(ratio.value, np.log(widths).sum() - math.log(2), ratio.stderr)


@pytest.mark.slow
def test_markov_draws_work_under_predictive():
    prior = gp.GibbsPrior(gp.CustomBody(lambda x: abs(x[0]) / 1e3 + 1e3 * abs(x[1:]).sum(), 3))
    model = numpyro.infer.Predictive(
        lambda: numpyro.sample("x", prior), num_samples=500, parallel=True
    )
    assert_mean(abs(model(jax.random.key(0))["x"]), [1e3, 1e-3, 1e-3])


@pytest.mark.slow
def test_markov_draws_of_a_traced_body_in_float32():
    body = gp.LinearImage(gp.LpBall(3, 1), np.diag([1e-4, 1, 1e4]))
    draws = eqx.filter_jit(markov_draws)(to_jax(body), jax.random.key(0), 1000)
    assert_mean(abs(draws), [1e-4, 1, 1e4])


@pytest.mark.slow
def test_a_union_of_markov_parts_weighs_them_and_compiles_once(caplog):
    sizes = np.array([[1e6, 1, 1, 1], [1, 3e6, 1, 1]])
    parts = [gp.LinearImage(gp.SchattenBall((2, 2), 1), np.diag(axes)) for axes in sizes]
    prior = gp.GibbsPrior(gp.SoftUnion(parts))
    prior.sample(jax.random.key(0), (2000,))
    with jax.log_compiles():
        x = np.asarray(prior.sample(jax.random.key(1), (2000,)))
    assert not caplog.records
    assert_mean(abs(x[:, 0]) > abs(x[:, 1]), 1 / 4)


def test_quadrature_in_three_dimensions():
    estimate = gp.CustomBody(tied_gauge, 3).log_volume()
    assert abs(estimate.value - tied_log_volume(3)) < estimate.stderr < 1e-3


def test_quadrature_finds_needles():
    turn = np.array([[0.6, -0.8], [0.8, 0.6]])
    body = gp.SoftUnion([gp.Ellipsoid(turn * [1, 1e-5]), gp.Ellipsoid(turn * [1e-5, 2])])
    assert quadrature_log_volume(body).value == pytest.approx(math.log(3e-5 * math.pi), abs=1e-8)


def test_an_interval_has_its_length():
    assert gp.Polytope.from_vertices([[-1], [3]]).log_volume().value == pytest.approx(math.log(4))


@pytest.mark.parametrize("n", [2, 5])
def test_a_section_of_the_l1_ball_goes_to_qhull(n):
    body = gp.Preimage(gp.LpBall(n + 1, 1), np.vstack([np.eye(n), np.ones(n)]))
    assert body.log_volume().method == "Qhull"
    assert body.log_volume().value == pytest.approx(tied_log_volume(n))


@pytest.mark.parametrize("dim", [2, 5])
def test_a_cube_from_vertices_and_from_facets(dim):
    corners = list(itertools.product([-1, 2], repeat=dim))
    facets = np.vstack([np.eye(dim), -np.eye(dim)]), np.repeat([2, 1], dim)
    for cube in (gp.Polytope.from_vertices(corners), gp.Polytope.from_facets(*facets)):
        assert cube.log_volume().value == pytest.approx(dim * math.log(3))
        np.testing.assert_allclose(cube.gauge_rows(np.array(corners)), 1)


@pytest.mark.parametrize(("p", "volume"), [(1, math.pi**2 / 4), (np.inf, 2 * math.pi**2 / 3)])
def test_two_by_two_schatten_balls(p, volume):
    assert gp.SchattenBall((2, 2), p).log_volume().value == pytest.approx(math.log(volume))


@given(st.integers(1, 5), st.integers(1, 7))
def test_schatten_volumes_are_continuous_in_p(rows, columns):
    def volume(p):
        return gp.SchattenBall((rows, columns), p).closed_log_volume()

    assert volume(2 + 1e-7) == pytest.approx(volume(2), abs=1e-5)
    assert volume(1) <= volume(2) <= volume(np.inf)


@pytest.mark.parametrize(("shape", "p"), [((40, 40), 2), ((21, 300), 2), ((15, 16), 1)])
def test_large_schatten_volumes_are_integrated(shape, p):
    value = gp.SchattenBall(shape, p + 1e-12).closed_log_volume()
    if p == 2:
        assert value == pytest.approx(gp.LpBall(math.prod(shape), 2).closed_log_volume(), abs=1e-6)
    else:
        estimate = gp.SchattenBall(shape, p).measure_log_volume(0)
        assert_within_errors(estimate.value, value, estimate.stderr)


def test_a_group_ball_is_a_double_cone():
    assert gp.GroupBall([[0, 2], [1]]).log_volume().value == pytest.approx(math.log(2 * np.pi / 3))


@pytest.mark.parametrize(
    ("epsilon", "volume"), [(0.01, 0.600369077474), (0.25, 0.893902044395), (0.75, 1.02492554101)]
)
def test_example_3_volumes(epsilon, volume):
    parts = [gp.Ellipsoid(np.diag(np.sqrt(axes))) for axes in ([1, epsilon], [epsilon, 1])]
    weight = math.sqrt(math.pi / 2) / (4 * math.pi * math.sqrt(epsilon))
    body = RadialMean(parts, np.log([weight, weight]), 3)
    assert math.exp(body.log_volume().value) == pytest.approx(volume, rel=1e-10)


def test_overlapping_parts_in_fifty_dimensions(rng):
    """Two ellipsoids that differ in two axes, whose union is decided in that plane."""
    shared = np.linalg.qr(rng.standard_normal((50, 50)))[0] * np.geomspace(1, 1e-4, 50)
    parts = [gp.Ellipsoid(shared * np.r_[axes, np.ones(48)]) for axes in ([2, 1], [1, 2])]
    # Each part is the outer one where the angle in that plane is within atan 2 of its long axis.
    expected = parts[0].log_volume().value + math.log(4 * math.atan(2) / math.pi)
    estimate = gp.Union(parts).log_volume()
    assert estimate.stderr < 0.005
    assert_within_errors(estimate.value, expected, estimate.stderr)
