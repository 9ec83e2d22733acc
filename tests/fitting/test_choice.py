"""The automatic choice, the report, and the limit of many clean examples."""

import numpy as np
import numpyro.distributions as dist
import pytest
from scipy import stats
from tolerances import assert_within_errors

import gibbsprior as gp
from gibbsprior.fitting.methods import scatter

COVARIANCES = np.array([[[1.0, 0.0], [0.0, 0.06]], [[0.2, 0.3], [0.3, 0.7]]])


def cross(rng, count):
    factors = np.linalg.cholesky(COVARIANCES)[rng.integers(2, size=count)]
    return np.einsum("nij,nj->ni", factors, rng.normal(size=(count, 2)))


def test_auto_finds_the_family_of_the_source(rng):
    mixing = rng.normal(size=(8, 8))
    gaussian = rng.normal(size=(3000, 8))
    lines = np.linalg.qr(rng.normal(size=(2, 8, 8)))[0] * np.geomspace(1, 0.05, 8)
    sources = {
        "ellipsoid": gaussian @ mixing,
        "lp": rng.laplace(size=(3000, 8)) @ mixing,
        "union": np.einsum("nij,nj->ni", lines[rng.integers(2, size=3000)], gaussian),
    }
    assert [gp.fit(X).report.family for X in sources.values()] == list(sources)


def test_auto_takes_no_lp_ball_that_is_not_convex(rng):
    X = rng.laplace(size=(1000, 4)) ** 3
    assert gp.fit(X, "lp").body.body.p < 1
    (lp,) = (candidate for candidate in gp.fit(X).report.candidates if candidate.family == "lp")
    assert lp.convex


def test_held_out_examples_choose_the_scale(rng):
    steps = rng.normal(size=(1000, 12))
    even, uneven = steps.cumsum(axis=1), steps.cumsum(axis=1) / rng.gamma(4, size=(1000, 1))
    for X, scale in [(even, "fixed"), (uneven, "random")]:
        chosen, named = gp.fit(X, "ellipsoid"), gp.fit(X, "ellipsoid", scale=scale)
        assert chosen.scale.is_random == (scale == "random")
        np.testing.assert_allclose(chosen.log_density(X), named.log_density(X), atol=0.05)
    assert not gp.fit(uneven, "ellipsoid", convex=True).scale.is_random
    assert not gp.fit(uneven, gp.LpBall(12, 2)).scale.is_random


@pytest.mark.parametrize(("count", "dim"), [(40, 60), (3000, 5)])
def test_the_range_of_gauges_is_that_of_new_examples(rng, count, dim, tmp_path):
    X = rng.normal(size=(count + 5000, dim)).cumsum(axis=1) / rng.gamma(9, size=(count + 5000, 1))
    gp.save(gp.fit(X[:count], "ellipsoid"), tmp_path / "prior.npz")
    prior = gp.load(tmp_path / "prior.npz")
    (least, greatest), gauges = prior.report.gauge_range, prior.gauges(X[count:])
    # The mass beyond the k-th extreme of n gauges is about Gamma(k)/n, and k is 1% of n, or 1.
    for beyond in (gauges < least, gauges > greatest):
        assert beyond.mean() < stats.gamma.isf(1e-5, 1 + count // 100) / count
    assert gauges.min() / 1.5 < least < greatest < 1.5 * gauges.max()


def test_the_report_predicts_unseen_examples_and_prices_convexity(rng):
    X, unseen = cross(rng, 4000), cross(rng, 40_000)
    free, convex = gp.fit(X), gp.fit(X, convex=True)
    assert free.body.convexity().holds is False
    assert convex.body.convexity().holds
    for prior in (free, convex):
        held_out = prior.report.held_out
        assert_within_errors(prior.log_density(unseen).mean(), held_out.value, held_out.stderr)
        assert sum(candidate.chosen for candidate in prior.report.candidates) == 1
    price = convex.report.convexity_price
    gap = (free.log_density(unseen) - convex.log_density(unseen)).mean()
    assert_within_errors(gap, price.value, price.stderr)
    assert price.value > 2 * price.stderr
    assert "Price of convexity" in str(convex.report)


def test_a_fit_that_runs_out_of_steps_warns(rng, monkeypatch):
    monkeypatch.setattr(scatter, "_MOST_STEPS", 2)
    with pytest.warns(gp.ConvergenceWarning, match="did not converge") as caught:
        prior = gp.fit(cross(rng, 500), "union", components=3)
    assert caught[0].filename == __file__
    assert "NOT converge" in str(prior.report)


def test_progress_changes_nothing_but_the_output(rng, capsys):
    X = cross(rng, 300)
    quiet = gp.fit(X, progress=False)
    assert capsys.readouterr() == ("", "")
    shown = gp.fit(X, progress=True)
    assert "Fitting" in capsys.readouterr().err
    np.testing.assert_array_equal(quiet.log_density(X), shown.log_density(X))


@pytest.mark.slow
def test_the_fit_approaches_the_projection_with_more_examples_and_less_noise(rng):
    angles = np.linspace(0, np.pi, 180)
    directions = np.stack([np.cos(angles), np.sin(angles)], axis=1)
    parts = dist.MultivariateNormal(np.zeros((2, 2)), COVARIANCES)
    source = dist.MixtureSameFamily(dist.Categorical(np.array([0.5, 0.5])), parts)
    target = 1 / gp.project(source, center=None).gauges(directions)

    def distance(count, noise):
        X = cross(rng, count) + noise * rng.normal(size=(count, 2))
        prior = gp.fit(X, "union", components=4, center=None, scale="fixed")
        return abs(1 / prior.gauges(directions) - target).max() / target.max()

    clean = distance(60_000, 0)
    assert clean < 0.04
    assert clean < distance(200, 0) / 2
    assert clean < distance(30_000, 0.2) < distance(30_000, 0.6)
