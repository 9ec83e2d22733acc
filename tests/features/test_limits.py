"""Each row of docs/limits.md is refused in the words that it quotes."""

import re

import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pytest
from features.listed import ROWS
from scipy import sparse

import gibbsprior as gp


def posterior(dim=2, p=1, *, A=1.0, y=None, noise=1.0, scale=None, bounds=None):
    prior = gp.GibbsPrior(gp.LpBall(dim, p), scale=scale)
    return gp.Posterior(prior, A, np.ones(dim) if y is None else y, noise, bounds=bounds)


def examples(dim):
    return np.random.default_rng(0).standard_normal((10, dim))


COMBINATIONS = {
    "Poisson counts need a real A": lambda: posterior(A=1j * np.eye(2), noise=gp.PoissonCounts()),
    "Poisson rates cannot be negative": lambda: posterior(noise=gp.PoissonCounts()),
    "y is complex, but A is real": lambda: posterior(y=[1j, 1]),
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
SIZES = {
    "This family keeps dense matrices": lambda n: gp.fit(examples(n)),
    "A bare log density is limited": lambda n: gp.project(lambda x: -x @ x, dim=n),
    "Integrals along rays are limited": lambda n: gp.project(dist.Gumbel(np.zeros(n)).to_event()),
    "no formula for its volume": lambda n: gp.TotalVariation((2, -(-n // 2))).log_volume(),
    "only up to 256 dimensions": lambda n: gp.LinearImage(
        gp.LpBall(n + 1, 1), np.eye(n, n + 1)
    ).log_volume(),
    "singular values, but shape": lambda n: gp.SchattenBall((n, n), 1).log_volume(),
    "found by search": lambda n: gp.geometry.radial_distance(gp.LpBall(n, 3), gp.LpBall(n, 1)),
    "tempering needs": lambda n: posterior(n, 0.5).sample(),
    "Annealing the evidence is limited": lambda n: posterior(n, bounds=(0, 1)).log_evidence(),
    '"exact" sampler needs': lambda n: posterior(n, 2, A=sparse.eye(n)).sample(sampler="exact"),
}
MEMORY = {"of memory available": lambda: posterior().sample(10**12)}


def test_the_page_lists_these_and_no_others():
    assert set(ROWS) == {*COMBINATIONS, *SIZES, *MEMORY}


@pytest.mark.parametrize("words", ROWS)
def test_a_listed_refusal_is_made(words, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    sizes = []
    if words in SIZES:
        sizes = [int(re.search(r"\| ([\d,]+) ", ROWS[words])[1].replace(",", "")) + 1]
    with pytest.raises((ValueError, TypeError), match=words) as refusal:
        (COMBINATIONS | SIZES | MEMORY)[words](*sizes)
    assert all(str(size - 1) in str(refusal.value).replace(",", "") for size in sizes)
