"""The searches, against general optimisers on the plain likelihood."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import optimize, special, stats

import gibbsprior as gp
from gibbsprior.fitting.dilate import SHAPE_BOUNDS, Dilation, fit_dilate
from gibbsprior.fitting.methods import square


@pytest.mark.parametrize(("shape", "convex"), [(1.5, False), (4.0, False), (0.7, True)])
def test_lp_is_the_optimum_within_its_bounds(rng, shape, convex):
    X = stats.gennorm(shape).rvs((2000, 2), rng) @ rng.normal(size=(2, 2))
    prior = gp.fit(X, "lp", center=None, shrinkage=0, convex=convex)

    def loss(vector):
        W, p = vector[:4].reshape(2, 2), vector[4]
        log_area = 2 * special.gammaln(1 + 1 / p) - special.gammaln(1 + 2 / p) + np.log(4)
        gauges = np.linalg.norm(X @ W.T, p, axis=1)
        return gauges.mean() + np.log(2) + log_area - np.linalg.slogdet(W)[1]

    bounds = 4 * [(None, None)] + [(1, 64)]
    starts = [np.append(rng.normal(size=4), p) for p in (1.2, 3, 1.2, 3)]
    best = min(optimize.minimize(loss, x, method="Nelder-Mead", bounds=bounds).fun for x in starts)
    # Sampling error moves the optimum by about 5 / (2 × 2000) nats.
    assert -prior.log_density(X).mean() < best + 5e-4
    assert (prior.body.body.p == 1) == convex == ("p is at its bound of 1." in prior.report.notes)


def test_a_search_that_runs_out_of_steps_warns(rng, monkeypatch):
    monkeypatch.setattr(square, "_MOST_STEPS", 2)
    with pytest.warns(gp.ConvergenceWarning, match="in 2 steps"):
        gp.fit(rng.laplace(size=(300, 4)) @ rng.normal(size=(4, 4)), "lp")


@settings(max_examples=60)
@given(
    st.sampled_from([1, 3, 64, 4096]),
    st.sampled_from([0.3, 0.7, 5.0, 300.0, 1e9]),
    st.sampled_from([None, Dilation(1e-2, 0.2), Dilation(30, 1e6)]),
    st.integers(0, 99),
)
def test_the_random_scale_is_the_best_from_any_start(dim, a, start, seed):
    rng = np.random.default_rng(seed)
    gauges = rng.gamma(dim, size=300) * a / rng.gamma(a, size=300)
    gauges *= dim / np.median(gauges)

    def loss(logs):
        a, b = np.exp(logs[0]), np.exp(logs.sum())
        return (dim + a) * np.log1p(gauges / b).mean() + dim * np.log(b) + special.betaln(a, dim)

    found = fit_dilate(gauges, np.full(300, 1 / 300), dim, random=True, start=start)
    bounds = np.log([SHAPE_BOUNDS, (1e-9, 1e9)])
    best = optimize.minimize(loss, [1, 0.1], method="Nelder-Mead", bounds=bounds)
    assert loss(np.log([found.a, found.factor])) < best.fun + 1e-6
