"""Maximum likelihood for a filter bank, with persistent chains for the volume's gradient.

Per pixel, the loss is the mean of Σ_g ‖F_g patch‖ over the examples plus the log volume, whose
gradient is minus that of the same mean under the prior. The chains live on a small periodic grid,
where the FFT whitens the prior well enough for Hamiltonian moves to mix at once.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from tqdm import tqdm

from gibbsprior.core.checks import require_memory
from gibbsprior.core.precision import Array
from gibbsprior.fitting.descent import Descent, Objective
from gibbsprior.fitting.sample import Sample
from gibbsprior.operators.filter_bank import patches
from gibbsprior.structure.groups import safe_sqrt

_ROUNDS, _ROUND_STEPS = 10, 60
_RATE = 0.05
_BATCH = 2048
_CHAINS, _CHAIN_PIXELS = 8, 256


class Trained(NamedTuple):
    """Filters of shape (size, groups, *window), and the part of the gradient that is left."""

    filters: np.ndarray
    steps: int
    residual: float


class _FilterObjective(Objective):
    """The parameters are the filters in whitened coordinates, where Adam's steps are well scaled.

    The chains are whitened too, so that they follow the filters as those move.
    """

    whitener: Array
    window: tuple[int, ...] = eqx.field(static=True)
    grid: tuple[int, ...] = eqx.field(static=True)

    leapfrog_steps = 5

    def loss(self, parameters: Array, batch: Array, chains: Array) -> Array:
        filters = parameters @ self.whitener
        drawn = jax.vmap(self._patches, (None, 0), 1)(jax.lax.stop_gradient(filters), chains)
        # Each chain has one free dimension fewer than it has pixels.
        push = _energy(filters, drawn.reshape(len(drawn), -1)) / (chains.size - len(chains))
        return _energy(filters, batch.T) / len(batch) - push

    def potential(self, parameters: Array, x: Array) -> Array:
        filters = parameters @ self.whitener
        return _energy(filters, self._patches(filters, x))

    def moved(self, parameters: Array, change: Array) -> Array:
        return parameters - _RATE * change

    def _patches(self, filters: Array, z: Array) -> Array:
        """The patches of one chain's image, as columns."""
        grid, axes = self.grid, range(-len(self.grid), 0)
        spectra = jnp.fft.rfftn(filters.reshape(-1, *self.window), grid, axes)
        # The filters are blind to the constant, so the chains hold it at zero.
        gains = (abs(spectra) ** 2).sum(axis=0).at[(0,) * len(grid)].set(jnp.inf) ** -0.5
        image = jnp.fft.irfftn(gains * jnp.fft.rfftn(z.reshape(grid)), grid)
        return patches(image, self.window, "wrap")


def _energy(filters: Array, columns: Array) -> Array:
    """The sum of the group norms over the patches in ``columns``."""
    squares = (filters.reshape(-1, len(columns)) @ columns).reshape(len(filters), -1) ** 2
    return safe_sqrt(sum(squares)).sum()


def train_filters(examples: np.ndarray, size: int, groups: int, seed: int, bar: tqdm) -> Trained:
    """Filters that sum to zero, in ``groups`` groups of ``size``.

    Args:
        examples: Patches of shape (n, *window), which vary in every direction but the constant.
    """
    require_memory("The filter bank", (8 * size, groups, _BATCH), "Lower components.")
    window, rng = examples.shape[1:], np.random.default_rng(seed)
    rows = examples.reshape(len(examples), -1)
    rows = rows - rows.mean(axis=1, keepdims=True)
    # Directions weighted as the gauge weighs them, so that rare strong edges do not set the axes.
    lengths = np.linalg.norm(rows, axis=1, keepdims=True)
    variances, axes = np.linalg.eigh(rows.T @ (rows / lengths) * lengths.mean() / len(rows))
    whitener = (axes[:, 1:] / np.sqrt(variances[1:])).T

    weights = rng.standard_normal((size, groups, len(whitener)))
    weights /= np.linalg.norm(weights @ whitener @ rows[:_BATCH].T, axis=0).sum(axis=0).mean()
    unit = abs(weights).mean()
    side = round(_CHAIN_PIXELS ** (1 / sum(k > 1 for k in window)))
    grid = tuple(side if k > 1 else 1 for k in window)
    objective = _FilterObjective(unit * whitener, window, grid)
    descent = Descent(objective, _BATCH, _ROUND_STEPS, rng, bar)
    state = descent.start(weights / unit, _CHAINS, math.prod(grid), 0.1)
    sample, steps = Sample.held(rows, np.full(len(rows), 1 / len(rows))), _ROUNDS * _ROUND_STEPS
    for slowings in np.split(np.cos(np.pi / 2 * np.arange(steps) / steps) ** 2, _ROUNDS):
        state = descent.round(sample, state, slowings)
    # The examples' part of the gradient has the product 1 with the parameters: their mean energy.
    residual = np.linalg.norm(state.gradient) * np.linalg.norm(state.parameters)
    filters = (state.parameters @ objective.whitener).reshape(size, groups, *window)
    return Trained(filters, steps, float(residual))
