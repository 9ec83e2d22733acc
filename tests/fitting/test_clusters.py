"""``fit(clusters=...)``, on planted mixtures and on awkward examples."""

import numpy as np
import pytest
from scipy import stats

import gibbsprior as gp
from gibbsprior.fitting import problem
from gibbsprior.fitting.clusters import iteration
from gibbsprior.fitting.clusters.leading import leading_scores
from gibbsprior.fitting.sample import Sample


def planted(dim, count, seed=0, a=(4, 12, 40), spacing=12):
    """Three clusters with weights of 0.5, 0.3 and 0.2, and draws of them made in NumPy."""
    rng = np.random.default_rng(0)
    factors = np.eye(dim) + 0.4 * rng.normal(size=(3, dim, dim)) / np.sqrt(dim)
    centers = spacing * np.linalg.qr(rng.normal(size=(max(dim, 3), 3)))[0].T[:, :dim] * 2
    parts = [
        gp.GibbsPrior(gp.Ellipsoid(M / np.sqrt(dim + 1)), c, scale=k and gp.RandomScale(k, k))
        for M, c, k in zip(factors, centers, a, strict=True)
    ]
    rng = np.random.default_rng([seed, 1])
    labels = rng.choice(3, count, p=[0.5, 0.3, 0.2])
    sd = np.sqrt(rng.chisquare(dim + 1, count) / (dim + 1))
    sd /= rng.gamma(np.array(a)[labels]) / np.array(a)[labels] if a[0] else 1
    z = sd[:, None] * rng.normal(size=(count, dim))
    X = centers[labels] + np.einsum("nij,nj->ni", factors[labels], z)
    return gp.GibbsMixture(parts, [5, 3, 2]), X


@pytest.mark.parametrize(("dim", "clusters"), [(2, "auto"), (12, "auto"), (12, 3)])
def test_planted_clusters_are_found(dim, clusters):
    (truth, X), unseen = planted(dim, 2000), planted(dim, 4000, 1)[1]
    prior = gp.fit(X, clusters=clusters)
    np.testing.assert_allclose(prior.weights, [0.5, 0.3, 0.2], atol=4 * 0.5 / np.sqrt(len(X)))
    # Maximum likelihood loses half a nat for each parameter, shared among the examples.
    parameters = 3 * (dim * (dim + 3) / 2 + 2)
    loss = np.mean(truth.log_density(unseen) - prior.log_density(unseen))
    assert loss < parameters / len(X) + 0.01
    expected = prior.log_density(unseen).mean()
    assert abs(prior.report.held_out.value - expected) < 4 * prior.report.held_out.stderr
    assert prior.parts[0].scale.a < prior.parts[2].scale.a


def test_the_scale_is_fixed_when_asked_or_when_the_examples_allow():
    assert "fixed" in repr(gp.fit(planted(5, 600)[1], clusters=3, scale="fixed"))
    assert "fixed" in repr(gp.fit(planted(5, 600, a=[None] * 3)[1], clusters=3))


def test_one_cloud_gets_one_body_and_no_advice_but_clusters_get_advice():
    cloud = np.random.default_rng(0).standard_t(5, (400, 1)) * np.ones(6)
    cloud += np.random.default_rng(1).normal(size=(400, 6))
    assert isinstance(gp.fit(cloud, clusters="auto"), gp.GibbsPrior)
    assert "clusters" not in repr(gp.fit(cloud, "ellipsoid").report)
    assert 'Try clusters="auto"' in repr(gp.fit(planted(12, 400)[1], "ellipsoid").report)


def test_fifty_examples_of_forty_entries_beat_one_body_and_cover():
    X, unseen = planted(40, 50)[1], planted(40, 200, 1)[1]
    priors = {"one": gp.fit(X, "ellipsoid"), "three": gp.fit(X, clusters=3)}
    table = gp.compare(priors, np.eye(40)[:6], unseen, 0.3, draws=25, modes=False)
    assert table.crps_diff["one"] > 4 * table.crps_diff_se["one"]
    assert 0.85 < table.coverage["three"] < 0.96


def test_units_and_offsets_do_not_matter():
    X, units = planted(4, 300)[1], np.array([1e-12, 1, 1e3, 1e15])
    plain, scaled = gp.fit(X, clusters=3), gp.fit((X + 1e3) * units, clusters=3)
    expected = plain.log_density(X) - np.log(units).sum()
    np.testing.assert_allclose(scaled.log_density((X + 1e3) * units), expected, atol=1e-5)


@pytest.mark.parametrize("clusters", [3, "auto"])
def test_constant_columns_repeats_and_an_outlier_leave_a_finite_prior(clusters):
    X = planted(6, 200)[1]
    X[:, 0], X[:, 1], X[:60], X[-1] = 7, X[:, 2], X[0], X[-1] * 1e3
    assert np.isfinite(gp.fit(X, clusters=clusters).log_density(X)).all()


def test_weights_a_shared_center_and_complex_examples():
    truth, X = planted(4, 900)
    weights = np.where(truth.membership(X).argmax(axis=1) == 2, 10, 1)
    assert gp.fit(X, clusters=3, weights=weights).weights[0] == pytest.approx(2 / 2.8, abs=0.06)
    assert np.allclose([p.center for p in gp.fit(X, clusters=2, center=1.0).parts], 1)
    Z = X[:, :2] + 1j * X[:, 2:]
    expected = gp.fit(X, clusters=3).log_density(X)
    np.testing.assert_allclose(gp.fit(Z, clusters=3).log_density(Z), expected)


def test_examples_beyond_the_pool_are_used(monkeypatch):
    truth, X = planted(10, 6000)
    monkeypatch.setattr(problem, "POOL_ROWS", 300)
    loss = np.mean(truth.log_density(X) - gp.fit(X, clusters=3).log_density(X))
    assert loss < 0.5 * (3 * 65 / 2) / 300


def test_an_example_is_judged_as_if_it_were_left_out():
    rows = np.random.default_rng(0).normal(size=(30, 5))
    ones, settings = np.ones((30, 1)), iteration.Settings(0, 0, False, blur=0)
    start = iteration.Assignment(ones, ones, ones)
    last = iteration.iterate(Sample.held(rows, np.full(30, 1 / 30)), start, settings, 1)
    logs = []
    for index, row in enumerate(rows):
        rest = np.delete(rows, index, axis=0)
        root = np.linalg.cholesky(np.cov(rest.T, ddof=-1) / 6) * last.dilates
        logs.append(gp.GibbsPrior(gp.Ellipsoid(root), rest.mean(axis=0)).log_density(row))
    assert last.score == pytest.approx(np.mean(logs))


def test_the_leading_scores_are_near_the_exact_marginal():
    X = planted(12, 300)[1]
    prior, axes = gp.fit(X, clusters=3), stats.ortho_group.rvs(12, random_state=0)[:, :3]
    exact = gp.Posterior(prior, axes.T, X @ axes, 1e-4).log_evidence().value
    assert abs(leading_scores(prior.clusters, X - prior.center, axes) - exact).mean() < 0.05


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"clusters": 0}, "clusters"),
        ({"clusters": "many"}, "'auto' or a number"),
        ({"clusters": 2, "family": "lp"}, "Leave the family out"),
        ({"clusters": "auto", "convex": True}, "drop convex=True"),
        ({"clusters": 2, "components": 2}, "Leave components out"),
        ({"clusters": 11}, "at least 22 different examples"),
    ],
)
def test_calls_that_cannot_be_honoured_are_refused(options, message):
    with pytest.raises(ValueError, match=message):
        gp.fit(planted(3, 20)[1], **options)
