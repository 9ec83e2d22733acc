"""The mode against convex solvers, and the Gaussian moves against dense algebra."""

import jax.numpy as jnp
import numpy as np
import pytest
from scipy import optimize, sparse
from sklearn.linear_model import Lasso
from tolerances import assert_within_errors

import gibbsprior as gp
from gibbsprior.samplers.gibbs.flow import flow


@pytest.mark.parametrize(
    ("dim", "bounds"), [(60, None), (60, (0, None)), (600, None), (600, (0, None))]
)
def test_the_l1_mode_is_the_lasso(dim, bounds, rng):
    A = rng.normal(size=(dim // 3, dim)) / (dim / 3) ** 0.5
    y = A[:, :6] @ [3, -2, 1, 2, -3, 1] + 0.1 * rng.standard_normal(len(A))
    mode = gp.Posterior(
        gp.GibbsPrior(gp.LpBall(dim, 1).dilate(0.1)), A, y, 0.1, bounds=bounds
    ).map()
    solver = Lasso(
        0.1 / len(A), fit_intercept=False, tol=1e-12, max_iter=10**5, positive=bool(bounds)
    )
    np.testing.assert_allclose(mode, solver.fit(A, y).coef_, atol=1e-5 if dim == 60 else 2e-3)


def test_the_mode_of_a_custom_polyhedral_gauge_solves_its_dual(rng):
    W, A, y = rng.normal(size=(30, 20)), rng.normal(size=(25, 20)), 4 * rng.normal(size=25)
    prior = gp.GibbsPrior(gp.CustomBody(lambda x: jnp.abs(W @ x).sum(), 20))
    # min ‖Ax − y‖²/2 + ‖Wx‖₁ has as its dual a least-squares problem on the cube.
    Q, R = np.linalg.qr(A)
    B = np.linalg.solve(R.T, W.T)
    dual = optimize.lsq_linear(B, Q.T @ y, (-1, 1), method="bvls", tol=1e-14).x
    expected = np.linalg.solve(R, Q.T @ y - B @ dual)
    assert abs(expected).max() > 0.05
    np.testing.assert_allclose(gp.Posterior(prior, A, y, 1.0).map(), expected, atol=1e-6)


def test_a_large_smooth_mode_and_a_mode_at_the_centre(rng):
    y, identity = rng.normal(size=700), sparse.eye(700)
    prior = gp.GibbsPrior(gp.CustomBody(jnp.linalg.norm, 700, convex=True).dilate(0.1))
    expected = y * (1 - 10 / np.linalg.norm(y))
    np.testing.assert_allclose(gp.Posterior(prior, identity, y, 1.0).map(), expected, atol=1e-5)
    ball = gp.GibbsPrior(gp.LpBall(700, 2).dilate(0.1))
    np.testing.assert_allclose(gp.Posterior(ball, 1.0, y, 1.0).map(), expected)
    assert not gp.Posterior(ball, 1.0, y / 10, 1.0).map().any()


@pytest.mark.parametrize("duration", [5.0, 40.0, 400.0])
def test_the_chebyshev_flow_keeps_the_variance_at_low_and_high_noise(duration, x64):
    # In each eigendirection the flow gives x' = (1 − λf)·x + g·p, and x has variance 1/λ.
    eigenvalues = np.geomspace(1e-10, 1, 400)
    one, zero = np.ones(400), np.zeros(400)
    f, g = (flow(lambda x: eigenvalues * x, *pair, duration) for pair in [(one, zero), (zero, one)])
    np.testing.assert_allclose((1 - eigenvalues * f) ** 2 + eigenvalues * g**2, 1, atol=2e-5)
    np.testing.assert_allclose(1 - eigenvalues * f, np.cos(duration * eigenvalues**0.5), atol=1e-5)


@pytest.mark.parametrize("shape", [(16,), (24, 24)])
def test_an_inferred_weight_keeps_a_clear_step(shape, rng):
    truth = np.broadcast_to(np.arange(shape[-1]) >= shape[-1] // 2, shape) * 0.6
    y = truth + 0.1 * rng.standard_normal(shape)
    mode = gp.Posterior(gp.total_variation_prior(shape), 1.0, y, 0.1).map()
    assert np.linalg.norm(mode - truth) < np.linalg.norm(y - truth)


def test_a_random_scale_is_held_at_its_posterior_mean(rng):
    body, y = gp.LpBall(30, 2), 2 * rng.normal(size=30)
    posterior = gp.Posterior(gp.GibbsPrior(body, scale=gp.RandomScale(1, 1e-3)), 1.0, y, 1.0)
    rates = 1 / posterior.sample(seed=1).posterior["scale"].values
    shrinkage = np.linalg.norm(y) - np.linalg.norm(posterior.map())
    assert_within_errors(shrinkage, rates.mean(), rates.std() * np.sqrt(2 / rates.size))


@pytest.mark.parametrize("dim", [4, 600])
def test_the_mode_for_counts_where_rates_could_be_negative(dim):
    # Each pair (a, b) has the rates a − b and b. With counts (1, 30) and the prior exp(−a − b),
    # these are 1/2 and 30/3. With (0, 30), a = 0 costs nothing, as a negative rate counts as 0.
    A = sparse.kron(sparse.eye(dim // 2), [[1, -1], [0, 1]])
    y, expected = np.resize([1, 30, 0, 30], dim), np.resize([10.5, 10, 0, 15], dim)
    posterior = gp.Posterior(
        gp.GibbsPrior(gp.LpBall(dim, 1)), A, y, gp.PoissonCounts(), bounds=(0, None)
    )
    np.testing.assert_allclose(posterior.map(), expected, atol=0.02)


def relative_error(x, expected):
    return np.linalg.norm(x - expected) / np.linalg.norm(expected)


@pytest.mark.slow
@pytest.mark.filterwarnings("error::gibbsprior.ConvergenceWarning")
@pytest.mark.parametrize("p", [1, 0.5])
def test_a_large_matrix_is_completed(p, rng):
    X, mask = rng.normal(size=(24, 2)) @ rng.normal(size=(2, 24)), rng.random((24, 24)) < 0.4
    y = X[mask] + 0.05 * rng.normal(size=mask.sum())
    prior = gp.GibbsPrior(gp.SchattenBall((24, 24), p).dilate(0.1), shape=(24, 24))
    mode = gp.Posterior(prior, gp.operators.Mask(mask), y, 0.05).map()
    # Accelerated singular value thresholding, at the slopes that the gauge has at the answer.
    values = np.linalg.svd(mode, compute_uv=False)
    slopes = 10 * (np.linalg.norm(values, p) / (values + 1e-12)) ** (1 - p)
    Z = ahead = X
    for step in range(3000):
        filled = ahead.copy()
        filled[mask] = y
        left, values, right = np.linalg.svd(filled)
        Z, last = left * np.maximum(values - slopes * 0.05**2, 0) @ right, Z
        ahead = Z + step / (step + 3) * (Z - last)
    assert relative_error(mode, Z) < 2e-3
    assert np.linalg.matrix_rank(mode, 1e-3) == np.linalg.matrix_rank(Z, 1e-3)
    assert p == 1 or np.linalg.matrix_rank(mode, 1e-3) == 2


@pytest.mark.filterwarnings("error::gibbsprior.ConvergenceWarning")
@pytest.mark.parametrize("bounds", [None, pytest.param((0, None), marks=pytest.mark.slow)])
@pytest.mark.parametrize("dim", [200, 600])
def test_a_sparse_mode_beats_the_planted_signal_and_is_stationary(dim, bounds, rng):
    A, x = rng.normal(size=(150, dim)) / 150**0.5, (np.arange(dim) < 15) * dim / 15**1.25
    noise, prior = 0.01 * x[0], gp.GibbsPrior(gp.LpBall(dim, 0.8))
    y = A @ x + noise * rng.normal(size=150)
    posterior = gp.Posterior(prior, A, y, noise, bounds=bounds)
    mode = posterior.map()
    assert np.diff(prior.log_density([x, mode]) + posterior.log_likelihood([x, mode])) > 0
    assert relative_error(mode, x) < 0.1
    is_on = abs(mode) > 1e-6
    slopes = np.sign(mode[is_on]) * (prior.gauges(mode) / abs(mode[is_on])) ** 0.2
    np.testing.assert_allclose(((y - A @ mode) @ A / noise**2)[is_on], slopes, rtol=0.02)


def custom_lasso(dim, rng):
    A = rng.normal(size=(dim // 6, dim)) / (dim / 6) ** 0.5
    y = A[:, :6] @ [3, -2, 1, 2, -3, 1] + 0.1 * rng.standard_normal(len(A))
    body = gp.CustomBody(lambda x: 10 * jnp.abs(x).sum(), dim, convex=True)
    return gp.Posterior(gp.GibbsPrior(body), A, y, 0.1), A, y


@pytest.mark.slow
@pytest.mark.filterwarnings("error::gibbsprior.ConvergenceWarning")
def test_a_custom_gauge_with_kinks_is_minimised_above_512_unknowns(rng):
    posterior, A, y = custom_lasso(600, rng)
    solver = Lasso(0.1 / len(A), fit_intercept=False, tol=1e-12, max_iter=10**5)
    np.testing.assert_allclose(posterior.map(), solver.fit(A, y).coef_, atol=1e-4)


def test_a_stall_is_reported_as_one(rng):
    with pytest.warns(gp.ConvergenceWarning, match="stalled"):
        custom_lasso(1100, rng)[0].map()


@pytest.mark.filterwarnings("error::gibbsprior.ConvergenceWarning")
@pytest.mark.parametrize("isotropic", [False, True])
def test_a_denoised_step_loses_its_perimeter_over_its_area(isotropic):
    is_right = np.broadcast_to(np.arange(45) >= 15, (31, 45))
    prior = gp.total_variation_prior(is_right.shape, weight=30, isotropic=isotropic)
    mode = gp.Posterior(prior, 1.0, 1.0 * is_right, 0.1).map()
    np.testing.assert_allclose(mode, np.where(is_right, 1 - 0.3 / 30, 0.3 / 15), atol=5e-4)
