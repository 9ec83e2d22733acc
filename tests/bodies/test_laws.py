import functools

import jax.numpy as jnp
import numpy as np
import pytest
from body_laws import LAWS

import gibbsprior as gp
from gibbsprior.bodies.radial import RadialMean

SKEW = np.array([[2.0, 0.5], [-0.3, 0.4]])
WIDE = np.array([[1.0, 0.2, -0.7], [0.1, 1.5, 0.9]])
# A custom gauge closes over this, and must still work in both precisions.
STRETCH = np.array([1.0, 1 / 3])


def ellipses():
    return [gp.Ellipsoid(SKEW), gp.Ellipsoid(SKEW.T[::-1]), gp.LpBall(2, 2).dilate(0.7)]


BODIES = {
    "l0.7": lambda: gp.LpBall(2, 0.7),
    "l∞": lambda: gp.LpBall(2, np.inf),
    "ellipsoid of condition 1e8": lambda: gp.Ellipsoid(np.diag([1e-4, 1e4])),
    "tall ellipsoid": lambda: gp.Preimage(gp.LpBall(3, 2), WIDE.T),
    "image of l1": lambda: gp.LinearImage(gp.LpBall(2, 1), SKEW),
    "tall preimage, ill-conditioned": lambda: gp.Preimage(gp.LpBall(3, 1), WIDE.T * [1e-4, 1e4]),
    "dictionary": lambda: gp.LinearImage(gp.LpBall(3, 1), WIDE),
    "polytope": lambda: gp.Polytope.from_vertices([[3, 0], [-1, 1], [-1, -2], [0, 0.1]]),
    "groups": lambda: gp.GroupBall([[0, 3], [1], [4, 2]]),
    "nuclear": lambda: gp.SchattenBall((2, 2), 1),
    "union": lambda: gp.Union(ellipses()),
    "soft union": lambda: gp.SoftUnion(ellipses()),
    "radial sum": lambda: RadialMean([gp.LpBall(2, 1), gp.Ellipsoid(SKEW)], [0.0, -1.0], 1),
    "custom, uneven and not convex": lambda: gp.CustomBody(
        lambda x: (
            jnp.minimum(jnp.linalg.norm(STRETCH * x), 3 * abs(x[1]) + abs(x[0]) / 2) + x[0] / 4
        ),
        2,
    ),
}


@functools.cache
def body_named(name):
    return BODIES[name]()


@pytest.mark.parametrize("law", LAWS)
@pytest.mark.parametrize("name", BODIES)
def test_law(name, law):
    law(body_named(name))
