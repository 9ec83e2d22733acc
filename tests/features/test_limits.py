"""The combinations and sizes that are refused, each with the words that a user can look up."""

import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pytest
from scipy import sparse

import gibbsprior as gp


def posterior(dim=2, p=1, *, A=1.0, y=None, noise=1.0, scale=None, bounds=None, baseline=None):
    prior = gp.GibbsPrior(gp.LpBall(dim, p), scale=scale)
    return gp.Posterior(
        prior, A, np.ones(dim) if y is None else y, noise, bounds=bounds, baseline=baseline
    )


def examples(dim):
    return np.random.default_rng(0).standard_normal((10, dim))


COMBINATIONS = {
    "Poisson counts need a real A": lambda: posterior(A=1j * np.eye(2), noise=gp.PoissonCounts()),
    "Poisson rates cannot be negative": lambda: posterior(noise=gp.PoissonCounts()),
    "must be independent where y is present": lambda: posterior(y=[1, np.nan], baseline=np.eye(2)),
    "leaves the signal's level free": lambda: gp.Posterior(
        gp.total_variation_prior(9), 1.0, np.ones(9), 1.0, baseline="constant"
    ),
    "has no formula while": lambda: posterior(
        noise=gp.RobustNoise(1), baseline="constant"
    ).log_likelihood([0, 0]),
    "needs the likelihood's largest value": lambda: posterior(
        p=2, noise=gp.RobustNoise(1), baseline="constant"
    ).tv_bound(dist.Normal(np.zeros(2)).to_event()),
    "too large even for an outlier": lambda: posterior(y=[1, 1e30], noise=gp.RobustNoise(1)),
    "y is complex, but A is real": lambda: posterior(y=[1j, 1]),
    "A complex signal has no order": lambda: gp.Posterior(
        gp.total_variation_prior(2, complex=True), 1.0, [1j, 1], 1.0, bounds=(0, None)
    ),
    "Exact moments need": lambda: posterior().mean(),
    "tails are too heavy for this moment": lambda: posterior(
        p=2, y=[np.nan] * 2, scale=gp.RandomScale(0.5, 1)
    ).mean(),
    "sampler needs": lambda: posterior(p=3).sample(sampler="gibbs"),
    "is for a single y": lambda: posterior(y=np.ones((3, 2))).kernel(),
    "Only the image families can be resized": lambda: posterior().prior.resized(3),
    "cannot be saved": lambda: gp.save(gp.GibbsPrior(gp.CustomBody(jnp.linalg.norm, 2)), "p.npz"),
    "is not convex by construction": lambda: gp.fit(examples(2), "flow", convex=True),
    "With a wide M the gauge is a convex program": lambda: gp.LinearImage(
        gp.LpBall(3, 0.5), np.eye(2, 3)
    ),
}
MEMORY = {"of memory available": lambda: posterior().sample(10**12)}
# The largest size that is allowed, and a call at a given size.
SIZES = {
    "This family keeps dense matrices": (2048, lambda n: gp.fit(examples(n), "ellipsoid")),
    "A bare log density is limited": (256, lambda n: gp.project(lambda x: -x @ x, dim=n)),
    "Integrals along rays are limited": (
        1024,
        lambda n: gp.project(dist.Gumbel(np.zeros(n)).to_event()),
    ),
    "no formula for its volume": (4096, lambda n: gp.TotalVariation((2, -(-n // 2))).log_volume()),
    "only up to 256 dimensions": (
        256,
        lambda n: gp.LinearImage(gp.LpBall(n + 1, 1), np.eye(n, n + 1)).log_volume(),
    ),
    "singular values, but shape": (128, lambda n: gp.SchattenBall((n, n), 1).log_volume()),
    "found by search": (
        128,
        lambda n: gp.geometry.radial_distance(gp.LpBall(n, 3), gp.LpBall(n, 1)),
    ),
    "tempering needs": (
        1024,
        lambda n: gp.Posterior(
            gp.GibbsPrior(gp.CustomBody(gp.LpBall(n, 0.5).point_gauge, n)),
            1.0,
            np.ones(n),
            1.0,
        ).sample(),
    ),
    "Annealing the evidence is limited": (
        1024,
        lambda n: posterior(n, bounds=(0, 1)).log_evidence(),
    ),
    '"exact" sampler needs': (
        4096,
        lambda n: posterior(n, 2, A=sparse.eye(n)).sample(sampler="exact"),
    ),
}


@pytest.mark.parametrize("words", COMBINATIONS | MEMORY)
def test_a_request_is_refused(words, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises((ValueError, TypeError), match=words):
        (COMBINATIONS | MEMORY)[words]()


@pytest.mark.parametrize("words", SIZES)
def test_one_more_than_the_limit_is_refused_and_the_limit_named(words):
    most, call = SIZES[words]
    with pytest.raises((ValueError, TypeError), match=words) as refusal:
        call(most + 1)
    assert str(most) in str(refusal.value).replace(",", "")
