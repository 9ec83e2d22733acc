"""Examples that break plain maximum likelihood, and arguments that are refused."""

import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import integrate

import gibbsprior as gp
from gibbsprior.fitting import problem

QUICK = [("ellipsoid", None), ("union", 2), ("lp", None)]


def sparse(rng, count, dim=3):
    return rng.laplace(size=(count, dim)) ** 3 @ rng.normal(size=(dim, dim))


def low_rank(rng, count, rank, dim=32):
    mixing = rng.normal(size=(rank, dim)) / np.sqrt(np.arange(1, rank + 1))[:, None]
    return rng.normal(size=(count, rank)) @ mixing


def coverage(prior, signals, rng):
    """How often the posterior's 90% intervals hold the truth, given four measurements."""
    A = rng.normal(size=(4, signals.shape[1]))
    y = signals @ A.T + 0.05 * rng.normal(size=(len(signals), 4))
    summary = gp.Posterior(prior, A, y, 0.05).summarize(200, 2)
    return np.mean(abs(signals - summary.mean) < 1.645 * summary.sd)


@pytest.mark.parametrize("scale", ["fixed", "random"])
@pytest.mark.parametrize(
    "fault", ["rank 8", "few", "few of rank 8", "constant", "duplicated", "repeated", "zeros"]
)
def test_degenerate_examples_give_priors_that_cover(rng, fault, scale):
    count = 20 if "few" in fault or fault == "repeated" else 300
    X = low_rank(rng, count + 100, 8 if "rank" in fault else 32)
    if fault == "constant":
        X[:, ::2] = 3.0
    if fault == "duplicated":
        X[:, ::2] = X[:, 1::2]
    training, unseen = X[:count], X[count:]
    if fault == "repeated":
        training = np.repeat(training, 10, axis=0)
    if fault == "zeros":
        training = np.concatenate([training, 0 * training])
    prior = gp.fit(training, scale=scale)
    assert prior.report.shrinkage >= 1e-4
    assert np.isfinite(prior.log_density(unseen)).all()
    varying = unseen.std(axis=0) > 0
    covered = (coverage(prior, unseen, rng) - (~varying).mean()) / varying.mean()
    assert 0.83 < covered < 0.98


def test_the_fewest_examples_that_are_taken_give_intervals_that_cover(rng):
    def walks(count):
        return rng.normal(size=(count, 40)).cumsum(axis=1)

    assert np.mean([coverage(gp.fit(walks(4)), walks(20), rng) for _ in range(10)]) > 0.75


@pytest.mark.parametrize(("family", "components"), QUICK)
@pytest.mark.parametrize("scale", ["fixed", "random"])
def test_fits_follow_shifts_and_changes_of_units(rng, family, components, scale):
    X, units, shift = sparse(rng, 1500), np.array([1e-6, 1, 1e9]), np.array([3.0, -40, 7])
    options = {"components": components, "scale": scale}
    plain, moved = (gp.fit(x, family, **options) for x in (X, (X + shift) * units))
    expected = plain.log_density(X) - np.log(units).sum()
    # Rounding errors steer L-BFGS among the cusps of p < 1, within its tolerance.
    error = abs(moved.log_density((X + shift) * units) - expected).mean()
    assert error < (0.02 if family == "lp" else 1e-5)


@given(st.integers(1, 6), st.sampled_from(["fixed", "random"]), st.integers(0, 99))
def test_the_plain_ellipsoid_follows_any_affine_map_and_any_order_of_rows(dim, scale, seed):
    rng = np.random.default_rng(seed)
    X, weights = sparse(rng, 200, dim), rng.uniform(size=200)
    M = np.linalg.qr(rng.normal(size=(dim, dim))).Q * np.exp(rng.normal(size=dim))
    moved, order = X @ M.T + rng.normal(size=dim), rng.permutation(200)
    options = {"scale": scale, "shrinkage": 0}
    plain = gp.fit(X, "ellipsoid", weights=weights, **options)
    other = gp.fit(moved[order], "ellipsoid", weights=weights[order], **options)
    expected = plain.log_density(X) - np.linalg.slogdet(M)[1]
    np.testing.assert_allclose(other.log_density(moved), expected, atol=5e-3)


@given(st.integers(-20, 20), st.sampled_from([np.float32, np.int16]), st.integers(0, 99))
def test_any_type_and_magnitude_gives_the_same_prior(power, dtype, seed):
    X = np.random.default_rng(seed).integers(-100, 100, size=(60, 2, 2))
    factor = 10.0**power if dtype == np.float32 else 300
    plain, scaled = gp.fit(X, "ellipsoid"), gp.fit((X * factor).astype(dtype), "ellipsoid")
    assert scaled.event_shape == (2, 2)
    np.testing.assert_allclose(scaled.gauges(X * factor), plain.gauges(X), rtol=1e-4)


@pytest.mark.parametrize(("family", "components"), QUICK)
def test_a_fitted_density_integrates_to_one(rng, family, components):
    units = np.array([1e-4, 1e4])
    prior = gp.fit(sparse(rng, 500, 2) * units, family, components=components, scale="random")
    angles, logs = np.linspace(0, 2 * np.pi, 1001), np.linspace(-12, 40, 105)
    rays = np.stack([np.cos(angles), np.sin(angles)], axis=1) * units
    points = prior.center + np.exp(logs)[:, None, None] * rays
    mass = np.exp(prior.log_density(points) + 2 * logs[:, None])
    assert integrate.trapezoid(integrate.trapezoid(mass, angles), logs) == pytest.approx(
        1, abs=5e-3
    )


@pytest.mark.parametrize("family", ["ellipsoid", "union", gp.LpBall(3, 1)])
def test_whole_weights_are_repetitions(rng, family):
    X, weights = sparse(rng, 200), rng.integers(4, size=200)
    options = {"scale": "random", "components": 2 if family == "union" else None}
    weighted = gp.fit(X, family, weights=weights, **options)
    repeated = gp.fit(np.repeat(X, weights, axis=0), family, **options)
    np.testing.assert_allclose(weighted.log_density(X), repeated.log_density(X), atol=1e-4)


def test_exact_zeros_stop_p_at_a_bound_that_is_reported(rng):
    X = rng.normal(size=(600, 1)) * np.eye(8)[rng.integers(8, size=600)]
    prior = gp.fit(X, "lp", center=None, scale="fixed")
    assert prior.body.body.p >= 0.25
    assert "Exact zeros would drive p lower" in str(prior.report)


@pytest.mark.parametrize(("count", "dim"), [(4, 1), (4, 6), (4, 2), (5, 40), (30, 1)])
@pytest.mark.parametrize("family", ["auto", "lp"])
def test_tiny_sets_of_examples_give_finite_priors(rng, count, dim, family):
    X = rng.normal(size=(count + 5, dim))
    assert np.isfinite(gp.fit(X[:count], family).log_density(X)).all()


@pytest.mark.parametrize(
    ("family", "components"), [*QUICK[:2], pytest.param("lp", None, marks=pytest.mark.slow)]
)
def test_a_mapped_file_is_read_in_blocks(rng, tmp_path, monkeypatch, family, components):
    X = rng.laplace(size=(30_000, 4, 4)).astype(np.float32)
    np.save(tmp_path / "x.npy", X)
    whole = gp.fit(X, family, components=components)
    monkeypatch.setattr(problem, "POOL_ROWS", 1500)
    monkeypatch.setattr("gibbsprior.fitting.sample._BLOCK_ROWS", 500)
    monkeypatch.setattr("gibbsprior.fitting.sample._BLOCKS_IN_FLIGHT", 2)
    tracemalloc.start()
    streamed = gp.fit(np.load(tmp_path / "x.npy", mmap_mode="r"), family, components=components)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2 * X.nbytes
    assert streamed.log_density(X).mean() == pytest.approx(whole.log_density(X).mean(), abs=0.03)


def with_entry(value):
    X = np.ones((5000, 2, 3), type(value))
    X[4500, 1, 1] = X[4600, 0, 0] = value
    return X


GOOD = np.random.default_rng(0).normal(size=(30, 4))


@pytest.mark.parametrize(
    ("X", "options", "message"),
    [
        (with_entry(np.inf), {}, "inf at row 4500, column 4"),
        (with_entry(complex(0, np.inf)), {}, "infj at row 4500, column 4"),
        (np.ma.masked_equal(with_entry(7.0), 7), {}, "No column of X varies"),
        (np.zeros((9, 3)), {}, "all zero"),
        (np.zeros((9, 3)), {"family": gp.LpBall(3, 1)}, "at the center"),
        (np.full((9, 3), 0.1), {}, "one signal only"),
        (np.ones((9, 3)), {"center": None}, "at least 4 different"),
        (GOOD[:3], {}, "error bars would be far too narrow"),
        (np.ones(5), {}, r"X\[:, None\]"),
        (np.ones((0, 3)), {}, "shape"),
        ([[1, 2], [3]], {}, "array of numbers"),
        (np.eye(2, 5000), {"family": "ellipsoid"}, "up to 2,048"),
        (np.eye(2, 5000), {"components": 2}, "on whole images, has no components"),
        (GOOD[:3], {"shrinkage": 0}, "span 2 of 4"),
        (GOOD, {"family": "elipsoid"}, "'ellipsoid'"),
        (GOOD, {"family": gp.LpBall(3, 1)}, "3 dimensions"),
        (GOOD, {"family": gp.LpBall(4, 0.5), "convex": True}, "Not convex"),
        (GOOD, {"family": "union", "convex": True}, "not convex"),
        (GOOD, {"family": "flow", "convex": True}, "not convex"),
        (GOOD, {"family": "union", "components": 31}, "Lower components"),
        (GOOD, {"family": "dictionary", "components": 3}, "at least 4"),
        (GOOD, {"family": "analysis", "components": 10**7}, "Lower components"),
        (GOOD, {"family": "flow", "components": 10**9}, "Lower components"),
        (GOOD, {"family": "filters", "components": 10**9}, "Lower components"),
        (GOOD, {"family": "lp", "components": 3}, "no components"),
        (GOOD, {"family": "tv", "shrinkage": 0.1}, "no shrinkage"),
        (GOOD, {"components": 0}, "at least 1"),
        (GOOD, {"convex": "yes"}, "True or False"),
        (GOOD, {"scale": 2.0}, "'fixed', 'random'"),
        (GOOD, {"center": np.ones(3)}, r"shape \(4,\)"),
        (GOOD, {"center": "median"}, "'auto'"),
        (GOOD, {"shrinkage": -1}, "from 0 up"),
        (GOOD, {"weights": np.ones(29)}, "30 examples"),
        (GOOD, {"weights": -np.ones(30)}, "at least 0"),
    ],
)
def test_bad_input_is_refused_with_its_cause(X, options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        gp.fit(X, **options)
