"""Priors of clean signals from noisy, incomplete and indirect examples."""

import jax
import numpy as np
import pandas as pd
import pytest
from tolerances import assert_within_errors

import gibbsprior as gp
from gibbsprior.learning.expectation import Part, Readings, expect


def curves(count, seed, dim=40):
    """Smooth Gaussian curves about 1."""
    t, k = np.linspace(0, 1, dim), np.arange(1, 13)[:, None]
    waves = np.sin(3 * k * t + k) / k**2
    return 1 + np.random.default_rng(seed).normal(size=(count, 12)) @ waves


def noisy(X, sd, missing=0.0):
    rng = np.random.default_rng(7)
    return np.where(rng.random(X.shape) < missing, np.nan, X + sd * rng.normal(size=X.shape))


def table(priors, A, signals, noise):
    return gp.compare(priors, A, signals, noise, draws=25, modes=False)


def test_the_evidence_is_that_of_the_exact_posterior_even_with_gaps():
    rng, law = np.random.default_rng(0), gp.RandomScale(4, 4)
    B, M, y = rng.normal(size=(6, 4)), rng.normal(size=(4, 4)) / 3, rng.normal(size=6)
    y = np.tile(y, (4000, 1))
    y[1:, :2] = np.nan
    readings = Readings(B[None], y, np.ones(4000), 4)
    logs = expect(readings, Part(np.ones(4), M, law), np.full(4000, 20.0), rng).log_evidence
    prior = gp.GibbsPrior(gp.Ellipsoid(M), 1.0, scale=law)
    exact = (
        gp.Posterior(prior, B, y[:2], 1.0).log_evidence().value + np.log(2 * np.pi) * np.r_[3, 2]
    )
    assert logs[0] == pytest.approx(exact[0], abs=1e-3)
    ratios = np.exp(logs[1:] - exact[1])
    assert_within_errors(ratios.mean(), 1, ratios.std() / np.sqrt(len(ratios)))


@pytest.mark.parametrize(("sd", "missing"), [(0.1, 0), (0.1, 0.2), (None, 0.2)])
def test_bands_are_within_30_percent_of_the_clean_ones_and_cover(sd, missing):
    X = curves(200, 0)
    priors = {
        "clean": gp.fit(X, "ellipsoid"),
        "learned": gp.fit(noisy(X, sd or 0, missing), "ellipsoid", noise=sd),
        "naive": gp.fit(noisy(X, 0.1), "ellipsoid"),
    }
    found = table(priors, np.eye(40)[::5], curves(150, 1), 0.03)
    assert found.width["learned"] < 1.3 * found.width["clean"] < found.width["naive"] / 2
    assert found.coverage["learned"] > 0.85


@pytest.mark.parametrize("form", ["array", "list", "gaps", "levels"])
def test_a_few_measurements_of_each_signal_give_the_covariance(form):
    rng, count = np.random.default_rng(0), 1500
    root = np.diag([3, 2, 1, 1, 0.5]) @ (np.eye(5) + 0.3 * rng.normal(size=(5, 5)))
    X, A = 5 + rng.normal(size=(count, 5)) @ root, rng.normal(size=(count, 2, 5))
    sd = rng.choice([0.1, 3], (count, 1)) if form == "levels" else np.full((count, 1), 0.2)
    if form in ("gaps", "levels"):
        A, Y = np.broadcast_to(np.eye(5), (count, 5, 5)), noisy(X, sd, 0.55 * (form == "gaps"))
        prior = gp.fit(Y, noise=sd if form == "levels" else 0.2)
    else:
        Y = noisy(np.einsum("nmd,nd->nm", A, X), sd)
        prior = gp.fit(Y, A=A if form == "array" else list(A), noise=0.2)
    draws = np.asarray(prior.sample(jax.random.key(0), (100_000,)), float)
    # The Cramér–Rao bound for each covariance, from the Fisher information of Gaussian signals.
    truth, B = root.T @ root, A * ~np.isnan(Y)[..., None] / sd[..., None]
    P = B.mT @ np.linalg.solve(B @ truth @ B.mT + np.eye(B.shape[1]), B)
    i, j = np.triu_indices(5)
    E = np.maximum(*(np.eye(5)[a, :, None] * np.eye(5)[b, None] for a, b in [(i, j), (j, i)]))
    fisher = np.einsum("naij,nbji->ab", *[P[:, None] @ E] * 2) / 2
    stderr = np.sqrt(np.linalg.inv(fisher).diagonal())
    assert_within_errors(np.cov(draws.T)[i, j], truth[i, j], stderr)


def test_unseen_directions_stay_wide_and_are_named():
    X = pd.DataFrame(curves(200, 0), columns=400 + 10 * np.arange(40))
    A = pd.DataFrame(np.eye(40)[:30], columns=X.columns)
    indirect = gp.fit(noisy(X.to_numpy()[:, :30], 0.05), A=A, noise=0.05)
    X.loc[:, 700:] = np.nan
    for prior in (indirect, gp.fit(X)):
        assert "10 of the 40 directions" in repr(prior.report)
        assert "entries 700 to 790" in repr(prior.report)
        assert table({0: prior}, np.eye(40)[::5], curves(50, 1), 0.03).coverage[0] > 0.85


@pytest.mark.parametrize("clusters", [2, "auto"])
def test_clusters_that_noise_has_blurred_are_sharpened(clusters):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(1200, 3)) * [0.5, 0.5, 2] + rng.choice([-2, 2], (1200, 1)) * [1, 1, 0]
    prior = gp.fit(noisy(X, 0.7, 0.1), noise=0.7, clusters=clusters)
    clean, naive = gp.fit(X, clusters=2), gp.fit(noisy(X, 0.7), clusters=2)
    best, learned, blurred = (p.log_density(X).mean() for p in (clean, prior, naive))
    assert len(prior.weights) == 2
    assert best - learned < (best - blurred) / 4


@pytest.mark.slow
def test_a_union_is_learned_through_noise():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(1500, 4)) * rng.choice([[2, 2, 0.3, 0.3], [0.3, 0.3, 2, 2]], 1500)
    options = {"family": "union", "components": 2, "center": None}
    fits = (
        gp.fit(X, **options),
        gp.fit(noisy(X, 0.5), noise=0.5, **options),
        gp.fit(noisy(X, 0.5), **options),
    )
    best, learned, blurred = (prior.log_density(X).mean() for prior in fits)
    assert isinstance(fits[1].body, gp.SoftUnion)
    assert best - learned < (best - blurred) / 3


@pytest.mark.slow
@pytest.mark.parametrize(("count", "dim"), [(200, 10), (1, 2000)])
def test_the_weight_of_a_given_body_is_that_of_the_clean_signals(count, dim):
    X = np.random.default_rng(0).laplace(scale=0.02, size=(count, dim))
    prior = gp.fit(noisy(X, 0.03), gp.LpBall(dim, 1), noise=0.03)
    # Noise as large as the signal about doubles the error of a mean of n·d sizes.
    assert_within_errors(prior.gauges(X).mean() / dim, 1, 2 / np.sqrt(X.size))


@pytest.mark.slow
def test_total_variation_is_learned_from_blurred_signals():
    truth = gp.fit(np.random.default_rng(0).laplace(size=(40, 32)).cumsum(1), "tv", scale="fixed")
    X = np.asarray(truth.sample(jax.random.key(0), (40,)), float)
    A = gp.operators.Convolution(np.ones(3) / 3, (32,), "reflect")
    prior = gp.fit(noisy(np.asarray(A(X)), 0.3), "tv", A=A, noise=0.3, scale="fixed")
    assert_within_errors(prior.gauges(X).mean() / 32, 1, 2 / np.sqrt(X.size))


def test_units_do_not_matter():
    X, units = noisy(curves(60, 0, 6), 0.1, 0.1), 10.0 ** np.arange(-9, 9, 3)
    plain, scaled = gp.fit(X, noise=0.1), gp.fit(X * units, noise=0.1 * units)
    x = curves(5, 1, 6)
    np.testing.assert_allclose(scaled.gauges(x * units), plain.gauges(x), 1e-5)


@pytest.mark.parametrize(
    ("X", "options", "message"),
    [
        (curves(9, 0), {"noise": 0}, "noise must be positive"),
        (curves(9, 0), {"noise": np.ones(9)}, "noise must be one number"),
        (curves(9, 0), {"A": np.eye(40)}, "give the standard deviation"),
        (curves(9, 0), {"A": np.eye(3), "noise": 1}, "A gives measurements of shape"),
        (curves(9, 0), {"A": np.ones((8, 40, 2)), "noise": 1}, "8 operators, but X has 9"),
        (curves(9, 0), {"noise": 1, "family": "lp"}, "needs clean, complete examples"),
        (curves(9, 0), {"noise": 1, "shrinkage": 0.1}, "Leave that argument out"),
        (curves(3, 0), {"noise": 1}, "at least 5"),
        (np.full((9, 2), np.nan), {}, "Every entry of X is missing"),
        (np.array([[np.nan, 1], [2, np.inf]]), {}, "inf at row 1, column 1"),
    ],
)
def test_calls_that_cannot_be_honoured_are_refused(X, options, message):
    with pytest.raises(ValueError, match=message):
        gp.fit(X, **options)
