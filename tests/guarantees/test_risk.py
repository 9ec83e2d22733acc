"""Robustness and generalisation bounds, in simulation."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import optimize, stats
from scipy.spatial import ConvexHull, distance

import gibbsprior as gp
from gibbsprior import guarantees

THIN = gp.Ellipsoid(np.diag([2.0, 0.25]))
TURN = np.linspace(0, 2 * np.pi, 360, endpoint=False)
CIRCLE = np.stack([np.cos(TURN), np.sin(TURN)], axis=1)


def test_a_shift_along_the_shortest_axis_attains_the_bound():
    points = np.array([[0.0, 1.0], [0.0, 3.0]])
    change = (THIN.gauge_rows(points + np.array([0, 0.1])) - THIN.gauge_rows(points)).mean()
    assert guarantees.shift_bound(0.1, THIN).value == pytest.approx(change)


def test_the_bounds_hold_for_a_body_that_is_not_convex(rng):
    cross = gp.Union([THIN, gp.Ellipsoid(np.diag([0.25, 2.0]))])
    x, z = rng.standard_normal((2, 300, 2))
    for shifted in (x + 0.3 * z, 0.01 * x, x + 1):
        change = abs(cross.gauge_rows(shifted).mean() - cross.gauge_rows(x).mean())
        moved = np.linalg.norm(shifted - x, axis=1).mean()
        assert change < guarantees.shift_bound(moved, cross).value
    bound = guarantees.noise_bound(0.3, cross)
    assert cross.gauge_rows(0.3 * z).mean() < bound.value == pytest.approx(1.2 * np.sqrt(2))


@given(st.integers(0, 10**6), st.sampled_from([gp.Union, gp.SoftUnion]), st.integers(-20, 20))
def test_the_bounds_hold_for_random_unions_in_any_units(seed, union, power):
    rng, unit = np.random.default_rng(seed), 10.0**power
    body = union([gp.Ellipsoid(unit * factor) for factor in rng.standard_normal((3, 2, 2))])
    x, z = unit * rng.standard_normal((2, 64, 2))
    # Moving each point up its own steepest slope comes near the bound.
    steps = 0.01 * unit * CIRCLE[::6]
    others = x + steps[body.gauge_rows(x[:, None] + steps).argmax(axis=1)]
    costs = distance.cdist(x, others)
    wasserstein = costs[optimize.linear_sum_assignment(costs)].mean()
    before = body.gauge_rows(x).mean()
    assert (
        0
        < body.gauge_rows(others).mean() - before
        <= guarantees.shift_bound(wasserstein, body).value
    )
    assert abs(body.gauge_rows(x + z).mean() - before) <= guarantees.noise_bound(unit, body).value


def test_the_noise_bound_is_nearly_attained_by_a_ball():
    exact = stats.chi(100).mean() * 0.1 / 2
    assert exact < guarantees.noise_bound(0.1, 2.0, dim=100).value < 1.01 * exact


def test_a_searched_radius_is_not_called_proved():
    exact = guarantees.shift_bound(1, gp.LpBall(2, 1))
    assert (exact.value, exact.method) == (pytest.approx(np.sqrt(2)), "closed form")
    bound = guarantees.shift_bound(1, gp.Preimage(gp.LpBall(2, 1), np.diag([1.0, 2.0])))
    assert bound.value == pytest.approx(np.sqrt(5))
    assert "not proved" in bound.method


def test_cusps_are_refused():
    with pytest.raises(ValueError, match="cusps"):
        guarantees.noise_bound(0.1, gp.LpBall(2, 0.9))


def hull_gauges(vertices):
    facets = ConvexHull(vertices).equations
    return (CIRCLE @ (facets[:, :2] / -facets[:, 2:]).T).max(axis=1)


def ellipse(rng):
    axes = stats.ortho_group.rvs(2, random_state=rng)
    return np.linalg.norm(CIRCLE @ axes / rng.uniform(0.5, 1, 2), axis=1)


def pentagon(rng):
    return hull_gauges(
        CIRCLE[(72 * np.arange(5) + rng.integers(360) + rng.integers(30, size=5)) % 360]
    )


def dictionary(rng):
    atoms = CIRCLE[60 * np.arange(3) + rng.integers(120) + rng.integers(15, size=3)]
    return hull_gauges(np.r_[atoms, -atoms])


def nuclear_image(rng):
    maps = stats.ortho_group.rvs(4, random_state=rng)[:2].reshape(2, 2, 2)
    support = np.linalg.norm(np.tensordot(CIRCLE, maps, 1), 2, axis=(1, 2))
    return (CIRCLE @ CIRCLE.T / support).max(axis=1)


ELLIPSES = guarantees.ellipsoids(2, 0.5, 1)
CLASSES = {
    "ellipsoids": (ELLIPSES, ellipse),
    "polytopes": (guarantees.polytopes(2, 5, 0.5, 1), pentagon),
    "dictionaries": (guarantees.dictionaries(2, 3, 1.0), dictionary),
    "schatten": (guarantees.schatten_images(2, (2, 2), 0.7, 1), nuclear_image),
    "unions": (guarantees.unions(ELLIPSES, 2), lambda rng: np.minimum(ellipse(rng), ellipse(rng))),
}


@pytest.mark.parametrize("name", CLASSES)
def test_the_generalization_bound_holds_in_simulation(name, rng):
    bodies, member = CLASSES[name]
    gauges = np.array([member(rng) for _ in range(200)])
    assert 1 / bodies.outer - 1e-3 <= gauges.min() <= gauges.max() <= 1 / bodies.inner
    # Half of the population sits at the origin, so that the mean gauge varies as much as it can.
    chances, count = np.r_[rng.dirichlet(np.ones(360)) / 2, 0.5], 20_000
    errors = (chances - rng.multinomial(count, chances, 500) / count)[:, :-1]
    bound = guarantees.generalization_bound(bodies, count, data_radius=1)
    worst = np.quantile((errors @ gauges.T).max(axis=1), bound.level)
    assert not bound.vacuous
    assert 0 < worst < bound.gap
    # No packing can outnumber the cover of half its spacing.
    packing = []
    for gauge in gauges:
        if all(abs(gauge - other).max() > 0.2 for other in packing):
            packing.append(gauge)
    assert np.log(len(packing)) < bodies.log_covering_number(0.1)


def test_the_formula_against_a_grid():
    epsilon = np.geomspace(1e-6, 1, 100_000)
    complexity = (epsilon + 2 * np.sqrt(2 * 3 * np.log(1 + 8 / epsilon) / 1000)).min()
    expected = 3 * (2 * complexity + 8 * np.sqrt(2 * np.log(4 / 0.05) / 1000))
    assert float(guarantees.generalization_bound(ELLIPSES, 1000, data_radius=3)) == pytest.approx(
        expected
    )
    assert "vacuous" in str(guarantees.generalization_bound(ELLIPSES, 10, data_radius=1))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: guarantees.generalization_bound(ELLIPSES, 2 * CIRCLE, data_radius=1), "length 2"),
        (lambda: guarantees.ellipsoids(2, 3, 1), "inner radius"),
        (lambda: guarantees.polytopes(3, 3, 1, 2), "surround the origin"),
        (lambda: guarantees.dictionaries(2, 3, 5), "least singular value"),
        (lambda: guarantees.schatten_images(2, (2, 2), 1, 2, p=0.5), "p ≥ 1"),
        (lambda: guarantees.shift_bound(1, 0), "positive"),
    ],
)
def test_assumptions_are_checked(call, message):
    with pytest.raises(ValueError, match=message):
        call()
