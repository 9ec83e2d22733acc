"""The posteriors of the sampler benchmark. Each builder takes a size, a noise level and a seed."""

import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np

import gibbsprior as gp

sys.path.insert(0, str(Path(__file__).parents[1] / "case_studies"))
import datasets


@dataclass
class Problem:
    """``prior`` builds the prior, so that a first call pays for that too."""

    prior: Callable[[], gp.GibbsPrior]
    A: np.ndarray
    signals: np.ndarray
    noise: float

    def measurements(self, seed):
        clean = self.signals @ self.A.T
        return clean + self.noise * np.random.default_rng(seed).standard_normal(clean.shape)


def blur(dim, width):
    weights = np.exp(-(np.subtract.outer(np.arange(dim), np.arange(dim)) ** 2) / (2 * width**2))
    return weights / weights.sum(axis=1, keepdims=True)


def ellipsoid(dim, noise, seed):
    """Deconvolution under the projection of an exponential-kernel Gaussian process."""
    rng = np.random.default_rng(seed)
    covariance = np.exp(-abs(np.subtract.outer(np.arange(dim), np.arange(dim))) / 10)
    factor = np.linalg.cholesky(covariance)
    signals = rng.standard_normal((2, dim)) @ factor.T
    return Problem(
        lambda: gp.GibbsPrior(gp.Ellipsoid(factor / dim**0.5)), blur(dim, 2), signals, noise
    )


def union(count, noise, seed, planted=False):
    """Compressed sensing of held-out 8×8 patches, or of the prior's own draws."""
    patches = datasets.without_mean(datasets.patches(20_100))
    fitted = gp.fit(patches[100:], "union", components=16, center=None, scale="fixed")
    matrices = [part.matrix for part in fitted.body.bodies]
    signals = fitted.sample(jax.random.key(seed), (2,)) if planted else patches[2 * seed :][:2]
    A = np.random.default_rng(seed).standard_normal((count, 63)) / 63**0.5

    def prior():
        return gp.GibbsPrior(gp.SoftUnion([gp.Ellipsoid(matrix) for matrix in matrices]))

    return Problem(prior, A, np.asarray(signals, float), noise)


def sparse(dim, noise, seed):
    """Compressed sensing, with dim/4 measurements of a signal with dim/25 spikes."""
    rng = np.random.default_rng(seed)
    A = rng.standard_normal((dim // 4, dim)) / (dim // 4) ** 0.5
    spikes = rng.permuted(np.tile(np.arange(dim) < dim // 25, (2, 1)), axis=1)
    signals = spikes * rng.choice([-1, 1], (2, dim)) * rng.uniform(0.5, 1.5, (2, dim))
    dilate = abs(signals).mean()
    return Problem(lambda: gp.GibbsPrior(gp.LpBall(dim, 1).dilate(dilate)), A, signals, noise)


def total_variation(dim, noise, seed):
    """Deconvolution of a signal with eight jumps."""
    rng = np.random.default_rng(seed)
    jumps = rng.permuted(np.tile(np.arange(dim) < 8, (2, 1)), axis=1) * rng.normal(size=(2, dim))
    weight = 1 / abs(jumps).mean()
    body = gp.TotalVariation(dim, weight=weight)
    return Problem(lambda: gp.GibbsPrior(body), blur(dim, 2), jumps.cumsum(axis=1), noise)


def custom(dim, noise, seed):
    """The gauge ‖x‖₁ + √d·‖x‖₂, with singular values of A from 1 down to 1e-4."""
    rng = np.random.default_rng(seed)
    left, right = np.linalg.qr(rng.standard_normal((2, dim, dim)))[0]
    A = left * np.geomspace(1, 1e-4, dim) @ right

    def gauge(x):
        return (jnp.abs(x).sum() + dim**0.5 * jnp.linalg.norm(x)) / 2

    return Problem(
        lambda: gp.GibbsPrior(gp.CustomBody(gauge, dim)), A, rng.normal(size=(2, dim)), noise
    )
