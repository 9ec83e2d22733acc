import math

import numpy as np
import pytest
from scipy import special
from tolerances import assert_within_errors

import gibbsprior as gp
from gibbsprior import geometry


def turned(body):
    turn = np.linalg.qr(np.random.default_rng(0).standard_normal((body.dim, body.dim)))[0]
    return gp.LinearImage(body, turn), turn


@pytest.mark.slow
def test_extremes_of_a_turned_cross_polytope(rng):
    (body, turn), u = turned(gp.LpBall(12, 1)), rng.standard_normal((3, 12))
    support = geometry.support(body, u)
    np.testing.assert_allclose(support.value, abs(u @ turn).max(axis=1), rtol=1e-7)
    assert "search" in support.method
    assert geometry.outer_radius(body).value == pytest.approx(1)
    assert geometry.inner_radius(body).value == pytest.approx(12**-0.5)
    assert geometry.kernel_radius(body).value == pytest.approx(12**-0.5)


def test_extremes_of_an_ellipsoid_are_exact():
    body = gp.Ellipsoid([[0, 3], [0.5, 0]])
    results = (
        geometry.inner_radius(body),
        geometry.outer_radius(body),
        geometry.support(body, [1, 2]),
    )
    assert [result.value for result in results] == pytest.approx([0.5, 3, math.sqrt(10)])
    assert not any(result.stderr for result in results)


@pytest.mark.slow
def test_the_kernel_of_a_cross_is_cut_by_the_tangents_at_its_corners():
    cross = gp.Union([gp.Ellipsoid(np.diag([3, 1])), gp.Ellipsoid(np.diag([1, 3]))])
    expected = math.sqrt((1 + 1 / 9) / (1 + 1 / 81))
    assert geometry.kernel_radius(cross).value == pytest.approx(expected, rel=1e-3)


@pytest.mark.slow
def test_a_cusp_leaves_no_kernel():
    radius = geometry.kernel_radius(turned(gp.LpBall(2, 0.9))[0])
    assert radius.value == 0
    assert "cusp" in radius.method


@pytest.mark.slow
def test_closed_radii_agree_with_the_search():
    body = gp.LpBall(12, 1).dilate(2)
    for radius in (geometry.inner_radius, geometry.outer_radius):
        assert radius(body).stderr == 0
        assert radius(body).value == pytest.approx(2 * radius(turned(body.body)[0]).value)


@pytest.mark.slow
def test_the_two_distances_differ():
    diamond = gp.LinearImage(gp.LpBall(2, 1), np.diag([4.0, 1.0]))
    thin = gp.LinearImage(gp.LpBall(2, 1), np.diag([4.0, 0.01]))
    assert geometry.hausdorff_distance(diamond, thin).value == pytest.approx(0.99)
    angles = np.linspace(0, 0.3, 10**6)
    radii = [1 / (np.cos(angles) / 4 + np.sin(angles) / height) for height in (1, 0.01)]
    assert geometry.radial_distance(diamond, thin).value == pytest.approx(
        np.max(np.subtract(*radii))
    )


@pytest.mark.parametrize("dim", [2, 12])
def test_dual_mixed_volume_and_lutwak_gap(dim):
    K, L = gp.LpBall(dim, 1), gp.LpBall(dim, 2)
    mean_l1 = dim * math.exp(special.gammaln(dim / 2) - special.gammaln((dim + 1) / 2)) / np.pi**0.5
    mixed, gap = geometry.log_dual_mixed_volume(K, L), geometry.lutwak_gap(K, L)
    assert_within_errors(mixed.value, math.log(mean_l1) + L.log_volume().value, mixed.stderr)
    expected = dim * math.log(mean_l1) + K.log_volume().value - L.log_volume().value
    assert expected > 0
    assert_within_errors(gap.value, expected, gap.stderr)
    assert geometry.lutwak_gap(L.dilate(5), L).value == pytest.approx(0, abs=1e-9)


def test_sums_obey_their_definitions(rng):
    bodies, u = [gp.LpBall(2, 1), gp.Ellipsoid(np.diag([3, 0.5]))], rng.standard_normal((8, 2))

    def density(body):
        return body.gauge_rows(u) ** -3 / math.exp(body.log_volume().value)

    radii = sum(1 / body.gauge_rows(u) for body in bodies)
    np.testing.assert_allclose(1 / geometry.radial_sum(bodies).gauge_rows(u), radii)
    combined = geometry.harmonic_blaschke(bodies, [2, 0.3])
    np.testing.assert_allclose(density(combined), 2 * density(bodies[0]) + 0.3 * density(bodies[1]))
