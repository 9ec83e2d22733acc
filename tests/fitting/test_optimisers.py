"""The searches that are written as steps, against SciPy's."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import optimize, special

from gibbsprior.fitting.dilate import SHAPE_BOUNDS, Dilation, fit_dilate
from gibbsprior.fitting.lbfgs import MOST_STEPS, Limits, search_step, start_search


@pytest.mark.parametrize("ceiling", [np.inf, 0.5, -0.5])
def test_lbfgs_follows_rosenbrocks_valley_to_a_bound(ceiling):
    def loss(x):
        return optimize.rosen(x), optimize.rosen_der(x)

    low, high = np.full(3, -np.inf), np.array([np.inf, np.inf, ceiling])
    state = start_search(np.array([2.0, 2.0, -1.0]))
    while not state.is_done:
        state = search_step(loss, Limits(low, high, 1e-14), state)
    bounds = optimize.Bounds(low, high)
    polished = optimize.minimize(loss, state.x, jac=True, bounds=bounds, tol=1e-15)
    assert state.steps < MOST_STEPS / 10
    np.testing.assert_allclose(state.x, polished.x, atol=1e-4)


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

    found = fit_dilate(gauges, dim, random=True, start=start)
    bounds = np.log([SHAPE_BOUNDS, (1e-9, 1e9)])
    best = optimize.minimize(loss, [1, 0.1], method="Nelder-Mead", bounds=bounds)
    assert loss(np.log([found.a, found.factor])) < best.fun + 1e-6
