"""A seed of 128 bits, as ``secrets.randbits`` gives, works wherever a seed does."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

import gibbsprior as gp
from gibbsprior.core.seeds import key_of

SEED = 2**127 + 5
X = np.random.default_rng(0).laplace(size=(60, 2))
BALL = gp.LpBall(2, 1)


def custom(dim):
    return gp.CustomBody(lambda x: jnp.abs(x).sum(), dim)


def posterior():
    return gp.Posterior(gp.GibbsPrior(BALL), np.eye(2), [1, 2], 1.0)


CALLS = {
    "fit": lambda: gp.fit(X, seed=SEED).log_density(X),
    "estimator": lambda: gp.GibbsEstimator("ellipsoid", random_state=SEED).fit(X).sample(),
    "annealed volume": lambda: custom(12).log_volume(SEED).value,
    "union volume": lambda: gp.Union([gp.LpBall(5, 1), gp.LpBall(5, 3)]).log_volume(SEED).value,
    "geometry": lambda: gp.geometry.lutwak_gap(gp.LpBall(5, 1), gp.LpBall(5, 2), seed=SEED).value,
    "project": lambda: gp.project(stats.multivariate_t([0, 0], df=5), seed=SEED).log_density(X),
    "sample": lambda: posterior().summarize(500, seed=SEED).mean,
    "evidence": lambda: posterior().log_evidence(SEED).value,
    "bound": lambda: posterior().tv_bound(stats.multivariate_normal([0, 0]), seed=SEED).bound,
    "compare": lambda: len(gp.compare({"p": gp.fit(X, "ellipsoid")}, np.eye(2), X, 1, seed=SEED)),
}


def test_every_bit_of_a_seed_counts():
    keys = [tuple(jax.random.key_data(key_of(5 + 2**power)).tolist()) for power in (3, 32, 64, 127)]
    assert len(set(keys)) == 4


@pytest.mark.slow
@pytest.mark.parametrize("name", CALLS)
def test_calls_take_a_seed_of_128_bits(name):
    assert np.isfinite(CALLS[name]()).all()
