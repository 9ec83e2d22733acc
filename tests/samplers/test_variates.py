"""The Gibbs sampler's random numbers against SciPy's distributions."""

import jax
import numpy as np
import pytest
from scipy import stats
from tolerances import assert_follows, assert_mean

from gibbsprior.numerics.gamma import gamma_draws
from gibbsprior.samplers.gibbs import variates

SHAPES = np.array([0.25, 1, 3.5, 1e6])


def test_each_follows_its_law(x64):
    @jax.jit
    @jax.vmap
    def draw(key):
        gamma, (uniform, normal) = variates.random_numbers(
            key, [variates.GAMMA_SIZES, (1, 1)], float, 0
        )
        variance = variates.unit_variances(0.7, normal, uniform)[0]
        return jax.vmap(lambda a: variates.standard_gamma(*gamma, a))(SHAPES), variance, normal[0]

    gammas, variances, normals = map(np.asarray, draw(jax.random.split(jax.random.key(0), 50_000)))
    for shape, draws in zip(SHAPES, gammas.T, strict=True):
        assert_follows(draws, stats.gamma(shape).cdf)
    assert_follows(1 / variances, stats.invgauss(1 / 0.7).cdf)
    assert_follows(normals, stats.norm.cdf)
    assert_mean(normals[:, None] * (gammas - SHAPES), 0)


@pytest.mark.parametrize("a", [0.01, 20.0])
def test_an_array_of_gamma_draws_in_float32(a):
    draws = np.asarray(gamma_draws(jax.random.key(0), a, (50_000,)))
    assert draws.min() > 0
    assert_follows(draws, stats.gamma(a + 1).cdf)
