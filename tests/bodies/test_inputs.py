import jax
import jax.numpy as jnp
import numpy as np
import pytest

import gibbsprior as gp
from gibbsprior import geometry

DISC = gp.LpBall(2, 2)


def draw(body):
    return gp.GibbsPrior(body).sample(jax.random.key(0))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: gp.LpBall(2, 0), "p must be above 0"),
        (lambda: DISC.gauge([1.0]), r"shape \(\.\.\., 2\), but got \(1,\)"),
        (lambda: DISC.dilate(-1), "must be positive"),
        (lambda: gp.Ellipsoid([[1, 2], [2, 4]]), "rank 2, but has rank 1"),
        (lambda: gp.Ellipsoid([[1, np.nan], [0, 1]]), r"nan at index \(0, 1\)"),
        (lambda: gp.Preimage(gp.LpBall(3, 1), np.ones((3, 2))), "seminorm"),
        (lambda: gp.Preimage(DISC, np.eye(3)), "must have 2 rows"),
        (lambda: gp.LinearImage(DISC, np.eye(3, 2)), "at most as many rows"),
        (lambda: gp.LinearImage(gp.LpBall(3, 1), np.ones((2, 3))), "rank 2, but has rank 1"),
        (lambda: gp.LinearImage(gp.LpBall(3, 0.5), np.eye(2, 3)), "LpBall is not convex"),
        (lambda: gp.LinearImage(gp.GroupBall([[0, 1], [1, 2]]), np.eye(2, 3)), "no solver"),
        (lambda: gp.CustomBody(lambda x: x @ x, 2), "homogeneous"),
        (lambda: gp.CustomBody(lambda x: abs(x[0]), 2), "seminorm"),
        (lambda: gp.CustomBody(lambda x: abs(x[0] - np.pi * x[1]), 2), "seminorm"),
        (lambda: gp.CustomBody(abs, 2), "one number"),
        (lambda: gp.Union([]), r"dimensions \[\]"),
        (lambda: gp.SoftUnion([DISC, gp.LpBall(3, 2)]), r"dimensions \[2, 3\]"),
        (lambda: gp.GroupBall([[0], [2]]), "none holds 1"),
        (lambda: gp.GroupBall([[0, 0]]), "distinct whole numbers"),
        (lambda: gp.SchattenBall(4, 1), "rows, columns"),
        (lambda: gp.Polytope.from_vertices([[0, 0], [1, 0], [0, 1]]), "strictly inside"),
        (lambda: gp.Polytope.from_facets([[1, 0], [-1, 0], [0, 1]]), "must be bounded"),
        (lambda: gp.Polytope.from_facets([[1], [-1]], [1, 0]), "origin inside"),
        (lambda: geometry.support(DISC, [1, 2, 3]), "u must have shape"),
        (lambda: geometry.support(gp.LpBall(500, 1), np.ones(500)), "up to 128 dimensions"),
        (lambda: gp.GroupBall([range(5000), [0]]).log_volume(), "only up to 4096 dimensions"),
        (lambda: draw(gp.TotalVariation((100, 100))), "only up to 4096 dimensions"),
        (lambda: draw(gp.LinearImage(gp.LpBall(301, 1), np.eye(300, 301))), "only up to 256"),
        (lambda: gp.SchattenBall((200, 300), 1).log_volume(), "up to 128 singular values"),
        (lambda: draw(gp.SchattenBall((200, 300), np.inf)), "up to 128 singular values"),
        (lambda: gp.HomogeneousFlow(*np.ones((3, 1, 2, 2))), "must have shapes"),
        (lambda: gp.TotalVariation(4, weight=0), "weight must be positive"),
        (lambda: geometry.harmonic_blaschke([DISC], [1, 2]), "length 1"),
    ],
)
def test_a_bad_value_is_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: gp.Union(DISC), "list of bodies"),
        (lambda: gp.Union([DISC, np.eye(2)]), "must be a StarBody"),
        (lambda: gp.GroupBall([0, 0, 1]), "lists of indices"),
        (lambda: gp.LinearImage(DISC, 1j * np.eye(2)), "must be real"),
        (lambda: gp.CustomBody(np.linalg.norm, 2), "jax.numpy"),
    ],
)
def test_a_bad_type_is_named(call, message):
    with pytest.raises(TypeError, match=message):
        call()


@pytest.mark.parametrize(
    "body", [gp.GroupBall([[0, 1]]), gp.SoftUnion([DISC, DISC]), gp.LpBall(2, 30)]
)
def test_float32_gauges_neither_overflow_nor_vanish(body):
    sizes = np.array([1e-20, 1, 1e20])
    values = np.asarray(body.gauge(sizes[:, None] * np.ones(2))) / sizes
    np.testing.assert_allclose(values, values[1], rtol=1e-5)


def test_a_union_of_ellipsoids_does_not_grow_the_compiled_code(rng):
    def size(count):
        body = gp.SoftUnion([gp.Ellipsoid(M) for M in rng.standard_normal((count, 3, 3))])
        return len(jax.make_jaxpr(body.point_gauge)(jnp.ones(3)).eqns)

    assert size(40) == size(2)
