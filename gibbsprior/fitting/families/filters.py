"""The family "filters": a convolutional filter bank, learned with persistent chains.

Per pixel, the loss is the mean of Σ_g ‖F_g patch‖ over the examples plus the log volume, whose
gradient is minus that of the same mean under the prior. The chains live on a small periodic grid,
where the FFT whitens the prior well enough for Hamiltonian moves to mix at once.
"""

import math

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from gibbsprior.bodies.filters import FilterBody
from gibbsprior.bodies.total_variation import TotalVariation
from gibbsprior.core.checks import require_memory
from gibbsprior.core.precision import Array
from gibbsprior.fitting.methods.adam import Descent, Objective
from gibbsprior.fitting.problem import Problem
from gibbsprior.fitting.sample import Sample, blocks
from gibbsprior.fitting.validation import Learned, Outcome
from gibbsprior.operators.filter_bank import patches
from gibbsprior.structure.groups import safe_sqrt

_WINDOW_SIDES = {1: 5, 2: 3, 3: 3}
_GROUP_SIZE, _GROUPS = 2, 4
_PATCHES, _BATCH = 100_000, 2048
_ROUNDS, _ROUND_STEPS, _RATE = 10, 60, 0.05
_CHAINS, _CHAIN_PIXELS = 8, 256
_SETTLED = 0.1

# Patches get noise of this part of their variation, or a direction that they lack would draw an
# infinite weight.
_NOISE = 0.01


class _FilterObjective(Objective):
    """The parameters are the filters in whitened coordinates, where Adam's steps are well scaled.

    The chains are whitened too, so that they follow the filters as those move.
    """

    whitener: Array
    window: tuple[int, ...] = eqx.field(static=True)
    grid: tuple[int, ...] = eqx.field(static=True)

    leapfrog_steps = 5

    def loss(self, parameters: Array, batch: jax.Array, chains: jax.Array) -> Array:
        filters = parameters @ self.whitener
        drawn = jax.vmap(self._patches, (None, 0), 1)(jax.lax.stop_gradient(filters), chains)
        # Each chain has one free dimension fewer than it has pixels.
        expected = _energy(filters, drawn.reshape(len(drawn), -1)) / (chains.size - len(chains))
        return _energy(filters, batch.T) / len(batch) - expected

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
    return safe_sqrt(sum(squares[1:], squares[0])).sum()


def learn(problem: Problem, sample: Sample) -> Learned:
    """``components`` groups of filters that sum to zero."""
    rank = sum(n > 1 for n in problem.shape)
    if rank not in _WINDOW_SIDES:
        raise ValueError(
            f"The 'filters' family takes signals with at most 3 axes, but got {problem.shape}."
        )
    window = tuple(min(n, _WINDOW_SIDES[rank]) for n in problem.shape)
    groups, rng = problem.options.components or _GROUPS, np.random.default_rng(problem.options.seed)
    require_memory("The filter bank", (8 * _GROUP_SIZE, groups, _BATCH), "Lower components.")
    rows = _random_patches(problem, sample, window)
    rows = rows - rows.mean(axis=1, keepdims=True)
    # Directions weighted as the gauge weighs them, so that rare strong edges do not set the axes.
    lengths = np.linalg.norm(rows, axis=1, keepdims=True)
    variances, axes = np.linalg.eigh(rows.T @ (rows / lengths) * lengths.mean() / len(rows))
    whitener = (axes[:, 1:] / np.sqrt(variances[1:])).T

    weights = rng.standard_normal((_GROUP_SIZE, groups, len(whitener)))
    weights /= np.linalg.norm(weights @ whitener @ rows[:_BATCH].T, axis=0).sum(axis=0).mean()
    unit = abs(weights).mean()
    side = round(_CHAIN_PIXELS ** (1 / rank))
    grid = tuple(side if k > 1 else 1 for k in window)
    objective = _FilterObjective(unit * whitener, window, grid)
    descent = Descent(objective, _BATCH, _ROUND_STEPS, rng, problem.bar)
    state = descent.start(weights / unit, _CHAINS, math.prod(grid), 0.1)
    pool, steps = Sample.held(rows, np.full(len(rows), 1 / len(rows))), _ROUNDS * _ROUND_STEPS
    for decays in np.split(np.cos(np.pi / 2 * np.arange(steps) / steps) ** 2, _ROUNDS):
        state = descent.round(pool, state, decays)
    # The examples' part of the gradient has the product 1 with the parameters: their mean energy.
    residual = np.linalg.norm(state.gradient) * np.linalg.norm(state.parameters)
    filters = (state.parameters @ objective.whitener).reshape(_GROUP_SIZE, groups, *window)
    outcome = Outcome(bool(residual < _SETTLED), steps)
    return Learned("filters", FilterBody(filters, problem.shape), groups, outcome)


def _random_patches(problem: Problem, sample: Sample, window: tuple[int, ...]) -> np.ndarray:
    """Flat patches of unit variation, from examples weighted as the likelihood weighs them."""
    rng, shape = np.random.default_rng(problem.options.seed), problem.shape
    # Under a random scale each example counts in units of its own contrast, for which total
    # variation stands in.
    gauges = sample.measure_in_turn(TotalVariation(shape).gauge_rows)
    factors = problem.dilation(gauges, sample.shares).slope(gauges, problem.dim)
    owners = rng.choice(len(gauges), _PATCHES, p=sample.shares)
    corners = np.stack([rng.integers(n, size=_PATCHES) for n in np.subtract(shape, window) + 1])
    rows = np.empty((_PATCHES, math.prod(window)))
    for part in blocks(len(sample), sample.dim):
        here = np.flatnonzero((part.start <= owners) & (owners < part.stop))
        windows = sliding_window_view(sample.read(part).reshape(-1, *shape), (1, *window))
        cut = windows[(owners[here] - part.start, *corners[:, here])]
        rows[here] = cut.reshape(len(here), rows.shape[1])
    rows = factors[owners, None] * (rows - rows.mean(axis=1, keepdims=True))
    return rows / (abs(rows).mean() or 1) + _NOISE * rng.standard_normal(rows.shape)
