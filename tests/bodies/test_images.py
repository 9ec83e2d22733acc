import subprocess
import sys

import jax
import numpy as np
import pytest
from body_laws import structure_agrees_with_the_gauge
from scipy.optimize import linprog

import gibbsprior as gp
from gibbsprior.core.precision import map_rows
from gibbsprior.operators.base import Scaling
from gibbsprior.structure.unions import EllipsoidUnion


def test_a_dictionary_agrees_with_highs(rng):
    M = rng.standard_normal((12, 30)) * np.geomspace(1e-3, 1e3, 12)[:, None]
    # Sparse points have no unique dual, which is the hard case for an interior point method.
    x = np.concatenate([rng.standard_normal((4, 30)), np.tri(4, 30)]) @ M.T
    expected = [linprog(np.ones(60), A_eq=np.hstack([M, -M]), b_eq=row).fun for row in x]
    body = gp.LinearImage(gp.LpBall(30, 1), M)
    np.testing.assert_allclose(body.gauge_rows(x), expected, rtol=1e-8)
    assert body.convexity().proved


def test_a_large_polytope_agrees_with_highs(rng):
    vertices, x = rng.standard_normal((50, 12)), rng.standard_normal((4, 12))
    expected = [linprog(np.ones(50), A_eq=vertices.T, b_eq=row).fun for row in x]
    np.testing.assert_allclose(gp.Polytope.from_vertices(vertices).gauge_rows(x), expected, 1e-8)


def singular_values(s):
    return np.linalg.svd(s.reshape(-1, 3, 3), compute_uv=False)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("inner", "dual_norm"),
    [
        (gp.SchattenBall((3, 3), 1), lambda s: singular_values(s).max(axis=1)),
        (gp.SchattenBall((3, 3), 1.5), lambda s: np.linalg.norm(singular_values(s), 3, axis=1)),
        (gp.LpBall(9, np.inf), lambda s: abs(s).sum(axis=1)),
        (
            gp.GroupBall([[0, 3, 6], [1, 4, 7], [2, 5, 8]]),
            lambda s: np.linalg.norm(s.reshape(-1, 3, 3), axis=1).max(axis=1),
        ),
    ],
)
def test_primal_and_dual_certify_the_gauge(inner, dual_norm, rng):
    M = rng.standard_normal((5, 9))
    x = np.vstack([rng.standard_normal((5, 9)), np.eye(2, 9), np.eye(3).ravel()]) @ M.T
    body = gp.LinearImage(inner, M)
    value, z, y = map_rows(body.body.solve, body.operator.apply_rows(x))
    y = body.operator.adjoint_rows(y)
    np.testing.assert_allclose(z @ M.T, x, atol=1e-10)
    np.testing.assert_allclose(inner.gauge_rows(z), value, rtol=1e-8)
    np.testing.assert_allclose((x * y).sum(axis=1) / dual_norm(y @ M), value, rtol=1e-8)


@pytest.mark.slow
def test_large_batches_of_gauges_that_call_lapack_do_not_deadlock():
    script = """
import numpy as np, gibbsprior as gp
rng, nuclear = np.random.default_rng(0), gp.SchattenBall((8, 8), 1)
image = gp.LinearImage(nuclear, rng.normal(size=(20, 64)))
for body in image, gp.Union([nuclear, nuclear.dilate(2)]):
    for x in rng.normal(size=(3, 256, body.dim)):
        assert (body.gauge(x) > 0).all()
"""
    subprocess.run([sys.executable, "-c", script], check=True, timeout=120)


def test_a_batch_too_large_for_memory_is_cut_into_blocks(rng, monkeypatch):
    monkeypatch.setattr("gibbsprior.gauges.base.piece_entries", lambda: 35)
    x = rng.standard_normal((11, 2, 7))
    np.testing.assert_allclose(gp.LpBall(7, 1).gauge(x), abs(x).sum(axis=-1), rtol=1e-5)


def test_the_gauge_is_differentiable_in_the_dictionary(rng, x64):
    (M, change), x = rng.standard_normal((2, 3, 6)), rng.standard_normal(3)

    @jax.jit
    @jax.value_and_grad
    def gauge(M):
        return gp.LinearImage(gp.LpBall(6, 1), M).gauge(x)

    difference = (gauge(M + 1e-6 * change)[0] - gauge(M - 1e-6 * change)[0]) / 2e-6
    assert np.vdot(gauge(M)[1], change) == pytest.approx(float(difference), rel=1e-5)


def test_images_compose(rng):
    A, B, C = (rng.standard_normal(shape) for shape in [(5, 5), (4, 5), (3, 4)])
    for p in (1, 2):
        nested = gp.LinearImage(gp.LinearImage(gp.LinearImage(gp.LpBall(5, p), A), B), C)
        direct = gp.LinearImage(gp.LpBall(5, p), C @ B @ A)
        assert nested.log_volume().value == pytest.approx(direct.log_volume().value)
    M = C @ B @ A
    expected = np.log(4 * np.pi / 3) + np.linalg.slogdet(M @ M.T)[1] / 2
    assert direct.log_volume().value == pytest.approx(expected)


def test_a_section_of_a_soft_union_is_not_declared_one(rng):
    parts, W = (
        [gp.Ellipsoid(M) for M in rng.standard_normal((2, 3, 3))],
        rng.standard_normal((3, 2)),
    )
    assert not isinstance(gp.Preimage(gp.SoftUnion(parts), W).structure(), EllipsoidUnion)
    structure_agrees_with_the_gauge(gp.Preimage(gp.Union(parts), W))


def test_an_operator_with_an_inverse_is_never_made_dense():
    ball = gp.LpBall(10**5, 1)
    body = gp.LinearImage(ball, Scaling(2.0, (10**5,)))
    assert body.log_volume().value == pytest.approx(ball.log_volume().value + 1e5 * np.log(2))
