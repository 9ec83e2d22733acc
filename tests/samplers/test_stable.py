"""The variances behind exp(−|t|^p), against their Laplace transform."""

import jax
import numpy as np
import pytest
from tolerances import assert_mean

from gibbsprior.samplers.gibbs.stable import stable_variances


@pytest.mark.parametrize("p", [0.25, 0.9])
def test_the_precision_has_a_tilted_stable_law(p, x64):
    tilts = np.array([0, 0.05, 0.69, 0.71, 3, 40, 5000])
    logs = stable_variances(jax.random.key(0), np.tile(tilts, 20_000), p).reshape(-1, len(tilts))
    squares = tilts ** (2 / p)
    for drop in (0.1, 1, 3):
        # E exp(−r/2v) = exp(|t|^p − (t² + r)^(p/2)).
        r = (tilts + drop) ** (2 / p) - squares
        assert_mean(np.exp(-r / 2 * np.exp(-np.asarray(logs))), np.exp(-drop))
