"""``project`` for each kind of source, the KL divergence and the guarantees."""

from functools import partial

import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from scipy import stats

import gibbsprior as gp
from calls import Call


def gaussian(dim, seed=0):
    rng = np.random.default_rng(seed)
    factor = rng.standard_normal((dim, 2 * dim))
    return stats.multivariate_normal(rng.standard_normal(dim), factor @ factor.T / dim)


def cross(dim):
    widths = np.resize([1, 0.2], dim)
    return gp.sources.mix([1, 1], [stats.norm(0, widths), stats.norm(0, widths[::-1])])


def blobs(dim):
    return gp.sources.mix(np.ones(4), [gaussian(dim, seed) for seed in range(4)])


def quartic(x):
    return -jnp.sum((x - 1) ** 4) - jnp.sum(jnp.diff(x) ** 2) + x[0]


def profiled(dim):
    return gp.project(gp.sources.from_gauge(gp.LpBall(dim, 1), lambda t: -(t**1.5)))


def projection(source, **options):
    return lambda dim: partial(gp.project, source(dim), **options)


def divergence(source):
    return lambda dim: partial(gp.kl_divergence, source(dim), gp.GibbsPrior(gp.LpBall(dim, 1)))


def ray_density(dim):
    points = np.random.default_rng(0).gamma(3, size=(1000, dim))
    return partial(gp.project(stats.gamma(np.full(dim, 3.0))).gauges, points)


def noise_bound(dim):
    body = gp.Preimage(gp.LpBall(dim, 1.5), np.tri(dim))
    return partial(gp.guarantees.noise_bound, 0.1, body)


def generalization_bound(dim):
    bodies = gp.guarantees.ellipsoids(dim, 0.5, 2)
    examples = np.random.default_rng(0).uniform(size=(10_000, dim)) / dim
    return partial(gp.guarantees.generalization_bound, bodies, examples, data_radius=1)


ROWS = [
    ("project, Gaussian", 100, projection(gaussian)),
    ("project, Laplace", 100, projection(lambda dim: dist.Laplace(np.zeros(dim)))),
    ("project, own profile", 10, lambda dim: partial(profiled, dim)),
    ("project, mixture with one centre", 2, projection(cross)),
    ("project, mixture of 4 Gaussians", 2, projection(blobs)),
    ("project, NumPyro gamma", 2, projection(lambda dim: dist.Gamma(np.full(dim, 3.0)))),
    ("project, SciPy skew normal", 2, projection(lambda dim: stats.skewnorm(np.full(dim, 3)))),
    ("project, log density", 2, lambda dim: partial(gp.project, quartic, dim=dim)),
    ("project, convex", 2, projection(cross, convex=True)),
    ("1,000 gauges of a ray body", 2, ray_density),
    ("kl_divergence, closed form", 100, divergence(gaussian)),
    ("kl_divergence, by draws", 10, divergence(lambda dim: dist.Logistic(np.zeros(dim)))),
    ("noise_bound, searched radius", 10, noise_bound),
    ("generalization_bound, 10,000 examples", 10, generalization_bound),
]
CALLS = [
    Call(name, f"d = {dim:,}", partial(prepare, dim))
    for name, usual, prepare in ROWS
    for dim in (usual, 10 * usual)
]
