import math
import tracemalloc

import numpy as np
import numpyro.distributions as dist
import pytest
from scipy import stats
from tolerances import assert_mean, assert_within_errors

import gibbsprior as gp
from gibbsprior.core.space import SignalSpace
from gibbsprior.inference.box import Box
from gibbsprior.inference.draws import keep
from gibbsprior.inference.evidence import log_evidence
from gibbsprior.inference.mode import find_modes
from gibbsprior.inference.run import begin
from gibbsprior.inference.stack import Stack
from gibbsprior.inference.terms.density import density_term
from gibbsprior.projection.sources.convert import as_source

MEANS = np.array([[1.0, 0.0], [-1.0, 0.5]])
COVARIANCES = np.array([[[1.0, 0.6], [0.6, 0.5]], [[0.2, 0.0], [0.0, 1.5]]])
WEIGHTS = np.array([0.3, 0.7])


def mixture():
    parts = dist.MultivariateNormal(MEANS, COVARIANCES)
    return dist.MixtureSameFamily(dist.Categorical(WEIGHTS), parts)


def test_scores_of_the_true_gaussian_match_their_closed_forms(rng):
    signals, noise = 2 * rng.standard_normal((400, 5)), 1.5
    priors = {"narrow": dist.Normal(np.zeros(5), 0.5), "true": dist.Normal(np.zeros(5), 2.0)}
    table = gp.compare(priors, np.eye(5), signals, noise)
    assert list(table.index) == ["true", "narrow"]
    true, sd, count = table.loc["true"], 1.2, signals.size
    assert (true.sampler, true.log_concave, true.crps_diff, true.note) == (
        "conjugate",
        "yes",
        0,
        "",
    )
    assert_within_errors(true.rmse, sd, sd / math.sqrt(2 * count))
    assert_within_errors(true.map_rmse, sd, sd / math.sqrt(2 * count))
    assert_within_errors(true.crps, sd / math.sqrt(math.pi), 0.41 * sd / math.sqrt(count))
    levels = np.linspace(0, 1, 21)[1:-1]
    curve = table.attrs["calibration"]["true"][1:-1]
    assert_within_errors(curve, levels, np.sqrt(levels * (1 - levels) / count))
    assert_within_errors(true.coverage, 0.9, true.coverage_se)
    assert true.width == pytest.approx(2 * stats.norm.ppf(0.95) * sd, rel=0.01)
    assert table.coverage["narrow"] < 0.6

    logs = [stats.norm(0, s).logpdf(signals).sum(axis=1) for s in (2, 0.5)]
    np.testing.assert_allclose(table.log_likelihood, np.mean(logs, axis=1))
    assert table.log_likelihood_diff_se["narrow"] == pytest.approx(stats.sem(logs[1] - logs[0]))


def test_paired_standard_errors_match_the_scatter_over_repeats(rng):
    priors = {"true": dist.Normal(np.zeros(2), 1.0), "off": dist.Normal(np.ones(2), 0.5)}
    rows = [
        gp.compare(priors, np.eye(2), rng.standard_normal((60, 2)), 1.0, draws=20, seed=seed).loc[
            "off"
        ]
        for seed in range(60)
    ]
    for score in ("crps", "rmse"):
        values, errors = np.array(
            [row[[f"{score}_diff", f"{score}_diff_se"]] for row in rows], float
        ).T
        assert_within_errors(values.std(ddof=1) / errors.mean(), 1, 1 / math.sqrt(2 * len(rows)))


def test_the_conjugate_mixture_agrees_with_quadrature(rng):
    forward, y = np.array([[1.0, -0.5]]), np.array([[0.2], [-2.0]])
    term, A = density_term(as_source(mixture())), gp.operators.as_operator(forward, (2,))
    stack = Stack.of(term, SignalSpace((2,)), A, y, 1.0, Box(None, None))
    grid = np.stack(np.meshgrid(*[np.linspace(-7, 7, 701)] * 2), axis=-1).reshape(-1, 2)
    prior = sum(
        w * stats.multivariate_normal(m, c).pdf(grid)
        for w, m, c in zip(WEIGHTS, MEANS, COVARIANCES, strict=True)
    )
    weights = prior * stats.norm.pdf(y - forward @ grid.T)
    np.testing.assert_allclose(log_evidence(stack, 0).value, np.log(weights.sum(1) * 0.02**2), 1e-5)
    weights /= weights.sum(axis=1, keepdims=True)
    draws = keep(begin(stack, 1, 0), stack, 20_000, None)[1]["x"][0]
    assert_mean(draws, weights @ grid)
    assert_mean(draws**2, weights @ grid**2)
    np.testing.assert_allclose(find_modes(stack, 0), grid[weights.argmax(axis=1)], atol=0.03)


def test_each_rival_is_calibrated_on_its_own_draws_by_its_own_route():
    A = np.array([[1.0, 0.5]])
    rivals = {
        "conjugate": mixture(),
        "gibbs": dist.Laplace(np.array([1.0, -1.0]), np.array([0.5, 2.0])),
        "nuts": dist.Gamma(np.array([2.0, 3.0]), 1.0),
    }
    for sampler, rival in rivals.items():
        signals = as_source(rival).sample(150, 0)
        row = gp.compare({"rival": rival}, A, signals, 1.0, level=0.5, chains=2, warmup=150).iloc[0]
        assert row.sampler == sampler
        assert_within_errors(row.coverage, 0.5, row.coverage_se)
        assert row.log_likelihood == pytest.approx(float(rival.log_prob(signals).sum()) / 150, 1e-5)
        assert row.map_rmse < 1.5 * row.rmse


def test_every_prior_sees_the_same_noise_and_complex_measurements_work(rng):
    prior = gp.GibbsPrior(gp.LpBall(6, 2), shape=(2, 3))
    A = rng.standard_normal((2, 6)) + 1j * rng.standard_normal((2, 6))
    signals = rng.standard_normal((5, 2, 3))
    table = gp.compare({"a": prior, "b": prior}, A, signals, 0.1)
    stacked = gp.compare({"a": prior}, np.vstack([A.real, A.imag]), signals, 0.1)
    assert table.crps["a"] == table.crps["b"] == pytest.approx(stacked.crps["a"])


def test_memory_does_not_follow_the_number_of_draws(rng):
    signals = rng.standard_normal((100, 40))
    tracemalloc.start()
    gp.compare({"a": dist.Normal(np.zeros(40))}, np.eye(40), signals, 1.0, draws=1500)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8 * 4 * 1500 * signals.size * 0.6


def test_a_volume_out_of_reach_is_nan_and_short_chains_are_named(rng):
    prior = gp.GibbsPrior(gp.TotalVariation((4, 4)))
    with pytest.warns(gp.SamplingWarning, match="'tv'"):
        row = gp.compare(
            {"tv": prior}, 1.0, rng.random((1, 12, 12)), 0.5, draws=4, chains=2, modes=False
        ).iloc[0]
    assert np.isnan([row.log_likelihood, row.map_rmse]).all()
    assert "volume" in row.note
    assert row.crps > 0


@pytest.mark.parametrize(
    ("priors", "signals", "message"),
    [
        ([dist.Normal()], np.ones((4, 2)), "must be a dict"),
        ({"a": dist.Normal(np.zeros(3))}, np.ones((4, 2)), r"'a'.*\(3,\).*\(2,\)"),
        ({"a": gp.GibbsPrior(gp.LpBall(3, 2))}, np.ones((4, 2)), "'a'.*dimension of 3"),
        ({"a": "ellipsoid"}, np.ones((4, 2)), "'a'.*but got str"),
        ({"a": dist.Normal(np.zeros(2))}, np.ones(2), r"signal\[None\]"),
    ],
)
def test_bad_input_is_named(priors, signals, message):
    with pytest.raises((TypeError, ValueError), match=message):
        gp.compare(priors, np.eye(2), signals, 0.1)


@pytest.mark.parametrize("kind", ["full", "tied", "diag", "spherical"])
def test_a_scikit_learn_mixture_is_taken_as_it_is(kind):
    mixtures, rng = pytest.importorskip("sklearn.mixture"), np.random.default_rng(0)
    signals = rng.normal(size=(200, 2, 2)).cumsum(axis=2) + rng.choice([-4, 4], (200, 1, 1))
    model, rows = mixtures.GaussianMixture(2, covariance_type=kind), signals.reshape(-1, 4)
    with pytest.raises(ValueError, match=r"'rival'.*not fitted"):
        gp.compare({"rival": model}, np.eye(4), signals, 1.0)
    row = gp.compare({"rival": model.fit(rows)}, np.eye(4), signals, 1.0, draws=20).loc["rival"]
    assert row.sampler == "conjugate"
    assert row.log_likelihood == pytest.approx(model.score(rows))
