"""The assembled stencil against the matrix that it stands for."""

import jax
import numpy as np
import pytest
from experts import random_body

from gibbsprior.core.precision import to_jax
from gibbsprior.operators.stencil import Stencil


@pytest.mark.parametrize(
    ("shape", "channel_axis"),
    [
        ((2,), None),
        ((5, 7), None),
        ((4, 2, 3), 1),
        pytest.param((3, 1, 4), None, marks=pytest.mark.slow),
    ],
)
def test_products_and_their_bound(rng, x64, shape, channel_axis):
    field = random_body(shape, channel_axis, 0.5, brightness=True).structure()
    weights = [np.exp(2 * rng.normal(size=block[1:])) for block in field.blocks]
    W = field.operator.dense()
    expected = W.T @ (np.asarray(field.per_row(weights))[:, None] * W)

    @jax.jit
    def assembled(banks, weights):
        stencil = Stencil(banks, weights)
        return jax.lax.map(stencil, np.eye(len(expected))), stencil.diagonal_bound()

    matrix, bound = map(np.array, assembled(to_jax(field.operator), weights))
    np.testing.assert_allclose(matrix, expected, atol=1e-6 * bound.max())
    assert np.linalg.eigvalsh(expected / np.sqrt(np.outer(bound, bound))).max() <= 1 + 1e-6


def test_rounding_follows_the_local_contrast(rng, x64):
    banks = random_body((150, 40), mean_weight=1e-12).structure().operator
    weights = [np.exp(rng.normal(size=block[1:])) for block in banks.blocks]
    # Two flat halves, far apart beside their texture. The rows near their border are left out.
    x = 1e9 + 1e3 * (np.arange(6000) < 3000) + rng.integers(-8, 8, 6000) / 4
    rows = np.concatenate(
        [np.broadcast_to(w, b).ravel() for w, b in zip(weights, banks.blocks, strict=True)]
    )
    expected = banks.adjoint_rows(rows * banks.apply_rows(x))
    found = jax.jit(lambda banks, weights: Stencil(banks, weights)(x))(to_jax(banks), weights)
    errors = np.delete((found - expected).reshape(150, 40), range(70, 80), axis=0)
    assert abs(errors).max() < 1e-3 * np.median(abs(expected))
