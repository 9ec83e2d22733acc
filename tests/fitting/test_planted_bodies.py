"""Each family recovers a planted body from that body's own draws."""

import math

import jax
import numpy as np
import pytest
from scipy import stats
from tolerances import assert_follows, assert_mean

import gibbsprior as gp
from gibbsprior.bodies.flow import HomogeneousFlow


def turns(rng, count, dim):
    return np.linalg.qr(rng.normal(size=(count, dim, dim)))[0]


def planted_flow(rng, dim):
    head = dim // 2
    outputs = 0.4 * rng.normal(size=(3, dim - head, 8))
    return HomogeneousFlow(turns(rng, 4, dim), rng.normal(size=(3, 8, head)), outputs)


def fan(count):
    angles = 0.3 + np.pi * np.arange(count) / count
    return np.array([[2.0, 1.0], [0.0, 0.5]]) @ np.stack([np.cos(angles), np.sin(angles)])


def draws(body, rng, count, a=None):
    """Exact draws in low dimension: directions kept with odds ρ^d, at Gamma(d) gauges."""
    pilot = rng.normal(size=(4000, body.dim))
    pilot /= body.gauge_rows(pilot)[:, None]
    factor = np.linalg.cholesky(pilot.T @ pilot)
    kept, ceiling = np.empty((0, body.dim)), None
    while len(kept) < count:
        sphere = stats.uniform_direction(body.dim).rvs(4096, rng)
        points = sphere @ factor.T
        gauges = body.gauge_rows(points)
        odds = gauges**-body.dim
        ceiling = ceiling or 1.5 * odds.max()
        assert odds.max() <= ceiling
        keep = ceiling * rng.uniform(size=len(odds)) < odds
        kept = np.concatenate([kept, points[keep] / gauges[keep, None]])
    scales = 1 if a is None else a / rng.gamma(a, size=count)
    return kept[:count] * (scales * rng.gamma(body.dim, size=count))[:, None]


def assert_recovered(prior, body, training, unseen, share):
    """The fit leaves at most ``share`` of the ellipsoid's error in the body's shape."""
    truth = body.gauge_rows(unseen.reshape(len(unseen), -1))

    def error(fitted):
        return np.log(fitted.gauges(unseen) / truth).std()

    assert prior.report.converged
    assert error(prior) < share * error(gp.fit(training, "ellipsoid", center=None))
    assert np.mean(np.log(prior.gauges(unseen) / truth)) == pytest.approx(0, abs=0.05)


@pytest.mark.parametrize("p", [0.6, 1.0, 1.4, 4.0])
def test_lp(rng, p):
    M = rng.normal(size=(5, 5))
    z = stats.gennorm(p).rvs((12_000, 5), rng)
    X = z / np.linalg.norm(z, p, axis=1)[:, None] * rng.gamma(5, size=(12_000, 1)) @ M.T
    prior = gp.fit(X[:10_000], "lp", center=None)
    assert prior.body.body.p == pytest.approx(p, rel=0.1)
    assert not prior.report.notes
    assert_recovered(prior, gp.LinearImage(gp.LpBall(5, p), M), X[:10_000], X[10_000:], 0.3)


def test_independent_columns_are_not_blurred_by_shrinkage(rng):
    prior = gp.fit(rng.laplace(size=(2000, 8)), "lp", center=None)
    assert prior.report.shrinkage == 1e-4
    assert prior.body.body.p == pytest.approx(1, abs=0.07)


@pytest.mark.parametrize(("dim", "a"), [(2, None), (10, None), (24, 3.0)])
def test_union(rng, dim, a):
    matrices = turns(rng, 3, dim) * np.geomspace(1, 0.1, dim)
    body = gp.SoftUnion([gp.Ellipsoid(M) for M in matrices])
    # The volumes are equal, so each component gives a third of the directions.
    X = np.einsum(
        "nij,nj->ni", matrices[rng.integers(3, size=12_000)], rng.normal(size=(12_000, dim))
    )
    radii = rng.gamma(dim, size=12_000) * (1 if a is None else a / rng.gamma(a, size=12_000))
    X *= (radii / body.gauge_rows(X))[:, None]
    scale = "fixed" if a is None else "random"
    prior = gp.fit(X[:10_000], "union", components=3, center=None, scale=scale)
    assert isinstance(prior.body, gp.SoftUnion)
    assert_recovered(prior, body, X[:10_000], X[10_000:], 0.2)
    if a:
        assert prior.scale.a == pytest.approx(a, rel=0.1)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("family", "body", "a"),
    [
        ("analysis", gp.Preimage(gp.LpBall(3, 1), fan(3).T), 4.0),
        ("dictionary", gp.LinearImage(gp.LpBall(3, 1), fan(3)), None),
    ],
)
def test_overcomplete_families(rng, family, body, a):
    X = draws(body, rng, 62_000, a)
    scale = "fixed" if a is None else "random"
    prior = gp.fit(X[:60_000], family, components=3, center=None, scale=scale, convex=True)
    assert prior.body.convexity().holds
    assert_recovered(prior, body, X[:60_000], X[60_000:], 0.4)


@pytest.mark.slow
def test_the_atoms_of_sparse_signals_are_found(rng):
    atoms = stats.uniform_direction(16).rvs(32, rng)
    is_used = rng.permuted(np.tile(np.arange(32) < 3, (6000, 1)), axis=1)
    X = (rng.laplace(size=(6000, 32)) * (is_used + 0.02)) @ atoms
    body = gp.fit(X, "dictionary", center=None).body
    found = body.as_image()[1]
    cosines = abs(atoms @ found / np.linalg.norm(found, axis=0)).max(axis=1)
    assert np.mean(cosines > 0.98) > 0.9


@pytest.mark.parametrize("family", ["analysis", "dictionary"])
def test_a_square_dictionary_or_operator_is_the_l1_fit(rng, family):
    M = rng.normal(size=(3, 3))
    X = rng.laplace(size=(6000, 3)) @ M.T
    prior = gp.fit(X[:5000], family, components=3, center=None)
    assert_recovered(prior, gp.LinearImage(gp.LpBall(3, 1), M), X[:5000], X[5000:], 0.3)


@pytest.mark.slow
@pytest.mark.parametrize("shape", [(2, 2), (3, 2)])
def test_schatten(rng, shape):
    dim = math.prod(shape)
    ball, M = gp.SchattenBall(shape, 1), rng.normal(size=(dim, dim))
    X = (draws(ball, rng, 22_000) @ M.T).reshape(-1, *shape)
    prior = gp.fit(X[:20_000], "schatten", center=None)
    assert prior.event_shape == shape
    assert_recovered(prior, gp.LinearImage(ball, M), X[:20_000], X[20_000:], 0.3)


@pytest.mark.slow
def test_wide_schatten(rng):
    # Taking the symmetric part maps the nuclear ball onto its own symmetric matrices.
    symmetric = np.array([[1, 0, 0], [0, 1, 0], [0, 1, 0], [0, 0, 1.0]])
    body = gp.Preimage(gp.SchattenBall((2, 2), 1), symmetric @ rng.normal(size=(3, 3)))
    X = draws(body, rng, 9000)
    prior = gp.fit(X[:8000], "schatten", center=None)
    assert prior.report.components == 2
    assert_recovered(prior, body, X[:8000], X[8000:], 0.4)


@pytest.mark.slow
def test_flow(rng):
    body = planted_flow(rng, 4)
    X = np.array(gp.GibbsPrior(body).sample(jax.random.key(0), (10_000,)), float)
    assert_follows(body.gauge_rows(X), stats.gamma(4).cdf)
    prior = gp.fit(X[:8000], "flow", center=None)
    assert_recovered(prior, body, X[:8000], X[8000:], 0.35)


def test_a_flow_has_the_volume_and_the_draws_of_its_gauge(rng, x64):
    flow = planted_flow(rng, 2)
    body = HomogeneousFlow(flow.linears * [1.5, 0.8], flow.inputs, flow.outputs)
    angles = np.linspace(-np.pi, np.pi, 2**14 + 1)[1:]
    wedges = body.gauge_rows(np.stack([np.cos(angles), np.sin(angles)], 1)) ** -2 * np.pi / 2**14
    assert body.log_volume().value == pytest.approx(math.log(wedges.sum()), abs=1e-4)
    X = np.array(gp.GibbsPrior(body).sample(jax.random.key(0), (4000,)))
    shares = wedges.cumsum() / wedges.sum()
    assert_follows(np.arctan2(X[:, 1], X[:, 0]), lambda t: np.interp(t, angles, shares))
    assert_mean(body.gauge_rows(X), 2)
    assert np.isfinite(jax.grad(body.gauge)(np.zeros(2))).all()
    with pytest.raises(ValueError, match="singular"):
        HomogeneousFlow(0 * flow.linears, flow.inputs, flow.outputs)
    with pytest.raises(ValueError, match="shapes"):
        HomogeneousFlow(flow.linears[1:], flow.inputs, flow.outputs)
