import functools

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pytest
from body_laws import LAWS

import gibbsprior as gp
from gibbsprior.bodies.base import Pullback
from gibbsprior.bodies.channels import CoupledBody
from gibbsprior.bodies.experts import ExpertsBody
from gibbsprior.bodies.filters import FilterBody
from gibbsprior.bodies.radial import RadialMean
from gibbsprior.bodies.stationary import StationaryBody
from gibbsprior.bodies.wavelet import WaveletBody
from gibbsprior.core.space import SignalSpace
from gibbsprior.io.schema import SCHEMA
from gibbsprior.operators.base import Scaling
from gibbsprior.structure.experts import Bank

SKEW = np.array([[2.0, 0.5], [-0.3, 0.4]])
WIDE = np.array([[1.0, 0.2, -0.7], [0.1, 1.5, 0.9]])
# A custom gauge closes over this, and must still work in both precisions.
STRETCH = np.array([1.0, 1 / 3])


def normal(*shape):
    return np.random.default_rng(1).standard_normal(shape)


def ellipses():
    return [gp.Ellipsoid(SKEW), gp.Ellipsoid(SKEW.T[::-1]), gp.LpBall(2, 2).dilate(0.7)]


BODIES = {
    "l0.7": lambda: gp.LpBall(2, 0.7),
    "ellipsoid of condition 1e8": lambda: gp.Ellipsoid(np.diag([1e-4, 1e4])),
    "tall ellipsoid": lambda: gp.Preimage(gp.LpBall(3, 2), WIDE.T),
    "image of l1": lambda: gp.LinearImage(gp.LpBall(2, 1), SKEW),
    "tall preimage, ill-conditioned": lambda: gp.Preimage(gp.LpBall(3, 1), WIDE.T * [1e-4, 1e4]),
    "dictionary": lambda: gp.LinearImage(gp.LpBall(3, 1), WIDE),
    "wide nuclear image": lambda: gp.LinearImage(gp.SchattenBall((2, 2), 1), normal(2, 4)),
    "polytope": lambda: gp.Polytope.from_vertices([[3, 0], [-1, 1], [-1, -2], [0, 0.1]]),
    "groups": lambda: gp.GroupBall([[0, 3], [1], [4, 2]]),
    "nuclear": lambda: gp.SchattenBall((2, 3), 1),
    "union": lambda: gp.Union(ellipses()),
    "soft union": lambda: gp.SoftUnion(ellipses()),
    "radial sum": lambda: RadialMean([gp.LpBall(2, 1), gp.Ellipsoid(SKEW)], [0.0, -1.0], 1),
    "stretched l3": lambda: Pullback(gp.LpBall(2, 3), Scaling(STRETCH, (2,))),
    "dilated cube": lambda: gp.LpBall(3, np.inf).dilate(2),
    "flow": lambda: gp.HomogeneousFlow([SKEW, SKEW.T], normal(1, 4, 1), normal(1, 1, 4) / 2),
    "rays": lambda: gp.project(dist.Normal(np.array([0.5, 0]), 1), center=None).body,
    "total variation on a line": lambda: gp.TotalVariation(4, weight=2),
    "isotropic total variation": lambda: gp.TotalVariation((2, 2), isotropic=True),
    "coupled channels": lambda: CoupledBody(gp.TotalVariation(2), SignalSpace((2, 2), 1), SKEW),
    "wavelet": lambda: WaveletBody(gp.operators.Wavelet(4, "haar"), [1, 2]),
    "stationary": lambda: StationaryBody(np.exp(normal(2, 3))),
    "filters": lambda: FilterBody(normal(2, 1, 3), 2),
    "experts": lambda: ExpertsBody([Bank(normal(1, 2, 1, 2), normal(2, 2), [0.3, 2])], 2),
    "custom, uneven and not convex": lambda: gp.CustomBody(
        lambda x: (
            jnp.minimum(jnp.linalg.norm(STRETCH * x), 3 * abs(x[1]) + abs(x[0]) / 2) + x[0] / 4
        ),
        2,
    ),
}
# The laws of one body share their compilations, so a body is slow or quick as a whole.
QUICK = {
    "l0.7",
    "ellipsoid of condition 1e8",
    "tall ellipsoid",
    "image of l1",
    "dictionary",
    "polytope",
    "groups",
    "total variation on a line",
    "wavelet",
    "stationary",
}


@functools.cache
def body_named(name):
    return BODIES[name]()


@pytest.mark.parametrize("law", LAWS)
@pytest.mark.parametrize(
    "name",
    [name if name in QUICK else pytest.param(name, marks=pytest.mark.slow) for name in BODIES],
)
def test_law(name, law):
    law(body_named(name))


def kinds_in(tree):
    """The classes of the outermost bodies, and of the bodies that those hold."""
    nodes = jax.tree.leaves(tree, lambda node: node is not tree and isinstance(node, gp.StarBody))
    bodies = [node for node in nodes if isinstance(node, gp.StarBody)]
    return set(map(type, bodies)).union(*map(kinds_in, bodies))


def test_the_laws_meet_every_kind_of_body():
    saved = {entry.kind for tag, entry in SCHEMA.items() if tag.startswith("body.")}
    assert kinds_in([body_named(name) for name in BODIES]) == saved | {gp.CustomBody}
