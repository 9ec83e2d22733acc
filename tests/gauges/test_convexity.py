import math

import jax.numpy as jnp
import numpy as np
import pytest
from body_laws import assert_witness

import gibbsprior as gp


def example_3_gauge(x, epsilon):
    squares = x[0] ** 2 + x[1] ** 2 / epsilon, x[1] ** 2 + x[0] ** 2 / epsilon
    return (squares[0] ** -1.5 + squares[1] ** -1.5) ** (-1 / 3)


def example_3(epsilon):
    return gp.CustomBody(lambda x: example_3_gauge(x, epsilon), 2)


@pytest.mark.slow
def test_example_3_turns_convex_at_the_golden_section():
    threshold = gp.geometry.convexity_threshold(example_3, 0.3, 0.45)
    assert threshold.value == pytest.approx((3 - math.sqrt(5)) / 2, abs=1e-7)
    assert_witness(body := example_3(0.38196), body.convexity())
    verdict = example_3(0.38197).convexity()
    assert (verdict.holds, verdict.proved) == (True, False)


def test_a_threshold_above_three_dimensions_follows_the_verdicts():
    threshold = gp.geometry.convexity_threshold(lambda p: gp.LpBall(9, p), 0.5, 3)
    assert abs(threshold.value - 1) < threshold.stderr
    with pytest.raises(ValueError, match="neither is convex"):
        gp.geometry.convexity_threshold(lambda p: gp.LpBall(9, p), 0.5, 0.9)


@pytest.mark.parametrize("dim", [3, 128])
def test_a_shallow_hollow_in_one_hidden_plane_is_found(dim, rng):
    turn = np.linalg.qr(rng.standard_normal((dim, dim)))[0]

    def gauge(x):
        z = turn @ x
        return jnp.hypot(example_3_gauge(z, 0.37), jnp.linalg.norm(z[2:]))

    body = gp.CustomBody(gauge, dim)
    assert_witness(body, body.convexity())


def test_rounding_error_on_flat_faces_is_no_witness(rng):
    left, right = np.linalg.qr(rng.standard_normal((2, 6, 6)))[0]
    W = left * np.geomspace(1e-4, 1e4, 6) @ right
    verdict = gp.CustomBody(lambda x: abs(W @ x).sum(), 6).convexity()
    assert (verdict.holds, verdict.proved) == (None, False)


def test_unions_of_ellipsoids():
    ball, axes = gp.LpBall(30, 2), np.r_[1.001, np.full(29, 0.5)]
    assert gp.Union([ball, gp.Ellipsoid(np.diag(axes / 1.1))]).convexity().proved
    assert gp.SoftUnion([ball, ball.dilate(2)]).convexity().holds
    barely = gp.Union([ball, gp.Ellipsoid(np.diag(axes))])
    assert_witness(barely, barely.convexity())


@pytest.mark.parametrize(
    "body",
    [
        gp.SchattenBall((2, 3), 0.9),
        gp.LinearImage(gp.LpBall(2, 0.5), [[1, 5], [0, 2]]),
        gp.Preimage(gp.LpBall(5, 0.9), np.vstack([np.eye(4), np.ones(4)])),
    ],
)
def test_a_body_that_fails_gives_a_witness(body):
    assert_witness(body, body.convexity())


def test_a_declaration_is_not_a_proof():
    verdict = gp.CustomBody(jnp.linalg.norm, 2, convex=True).convexity()
    assert (verdict.holds, verdict.proved) == (True, False)
