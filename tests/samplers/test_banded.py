"""The banded Gaussian move against dense linear algebra, and when it is chosen."""

import jax
import numpy as np
import pytest

import gibbsprior as gp
from gibbsprior.core.precision import to_jax
from gibbsprior.inference.routes.gibbs import gibbs_sweep


def blur(dim):
    return np.exp(-(np.subtract.outer(np.arange(dim), np.arange(dim)) ** 2) / 4)


def kernel_of(body, A):
    y = np.ones(A.shape[0])
    return gibbs_sweep(gp.Posterior(gp.GibbsPrior(body), A, y, 0.1)._stack.target)


@pytest.mark.parametrize(
    ("body", "A"),
    [
        (gp.TotalVariation(203, weight=3.0), blur(203)),
        (gp.LpBall(210, 1), blur(210)[::3]),
        (gp.TotalVariation(410), gp.operators.Convolution([1.0, 2.0, 1.5], (410,), "periodic")),
    ],
    ids=["a wide row", "few measurements", "periodic"],
)
def test_the_move_keeps_its_gaussian(body, A, rng, x64):
    kernel = kernel_of(body, A)
    assert type(kernel.move).__name__ == "BandedCholesky"
    forward, rows = kernel.forward.dense(), kernel.penalty.operator.dense()
    v, back = rng.exponential(size=len(rows)), rng.normal(size=len(forward)) @ forward
    covariance = np.linalg.inv(0.7 * forward.T @ forward + rows.T / v @ rows)
    mean, sd = covariance @ (0.7 * back), np.sqrt(np.diag(covariance))

    @jax.jit
    def shift(noise, gap):
        return to_jax(kernel.move)(noise, mean + gap, v, 0.7, {"backprojection": back}) - mean

    # The move is affine, so its values at 0 and on a basis give its whole law.
    size, zero = kernel.move.noise_size(body.dim), np.zeros(body.dim)
    np.testing.assert_allclose(shift(np.zeros(size), zero) / sd, 0, atol=1e-6)
    memory = float(shift(np.zeros(size), sd)[0] / sd[0])
    kicks = np.array([shift(noise, zero) for noise in np.eye(size)])
    error = memory**2 * covariance + kicks.T @ kicks - covariance
    np.testing.assert_allclose(error / np.outer(sd, sd), 0, atol=1e-6)


@pytest.mark.parametrize(
    "A",
    [np.tri(203), np.diff(np.eye(203), axis=0), np.r_[np.eye(203), np.tri(100, 203)]],
    ids=["no band", "blind to the mean", "a band in the middle column only"],
)
def test_other_problems_are_factorised_whole(A):
    assert type(kernel_of(gp.TotalVariation(203), A).move).__name__ == "PrecisionCholesky"


def test_a_float32_kernel_is_factorised_whole(monkeypatch):
    monkeypatch.setattr("gibbsprior.inference.routes.gibbs.overrelaxed", lambda target: None)
    posterior = gp.Posterior(gp.GibbsPrior(gp.TotalVariation(203)), np.eye(203), np.ones(203), 1)
    assert type(posterior.kernel()._parts[0].move).__name__ == "PrecisionCholesky"
