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
import optax

from gibbsprior.operators.filter_bank import patches
from gibbsprior.results.precision import Array, in_float64, to_jax, to_numpy
from gibbsprior.results.progress import progress_bar
from gibbsprior.samplers.groups import safe_sqrt
from gibbsprior.samplers.hamiltonian import hamiltonian_move

_ROUNDS, _ROUND_STEPS = 10, 60
_RATE = 0.05
_BATCH = 2048
_CHAINS, _CHAIN_PIXELS = 8, 256
_LEAPFROG_STEPS = 5
_ACCEPTANCE = 0.7


class Trained(NamedTuple):
    """Filters of shape (size, groups, *window), and the part of the gradient that is left."""

    filters: np.ndarray
    steps: int
    residual: float


class _State(NamedTuple):
    weights: Array  # The filters in whitened coordinates, where Adam's steps are well scaled.
    moments: optax.OptState
    chains: Array  # Whitened too, so that they follow the filters as those move.
    step_size: Array


_OPTIMISER = optax.adam(optax.cosine_decay_schedule(_RATE, _ROUNDS * _ROUND_STEPS), b1=0.8)


def _energy(filters: Array, columns: Array) -> Array:
    """The sum of the group norms over the patches in ``columns``."""
    squares = (filters.reshape(-1, len(columns)) @ columns).reshape(len(filters), -1) ** 2
    return safe_sqrt(sum(squares)).sum()


def _advance_chains(
    key: Array, filters: Array, window: tuple[int, ...], state: _State
) -> tuple[Array, Array, Array]:
    """The chains after one move, their patches, and the mean acceptance."""
    grid, axes = state.chains.shape[1:], range(-len(window), 0)
    power = (abs(jnp.fft.rfftn(filters.reshape(-1, *window), grid, axes)) ** 2).sum(axis=0)
    # The filters are blind to the constant, so the chains hold it at zero.
    origin = (0,) * len(grid)
    gains = power.at[origin].set(jnp.inf) ** -0.5

    def patches_of(z: Array) -> Array:
        return patches(jnp.fft.irfftn(gains * jnp.fft.rfftn(z.reshape(grid)), grid), window, "wrap")

    def move(key: Array, z: Array) -> tuple[Array, Array]:
        return hamiltonian_move(
            key, lambda z: _energy(filters, patches_of(z)), z, state.step_size, _LEAPFROG_STEPS
        )

    chains, acceptance = jax.vmap(move)(
        jax.random.split(key, _CHAINS), state.chains.reshape(_CHAINS, -1)
    )
    columns = jax.vmap(patches_of, out_axes=1)(chains).reshape(math.prod(window), -1)
    return chains.reshape(state.chains.shape), columns, acceptance.mean()


@eqx.filter_jit
def _round(
    key: Array, state: _State, examples: Array, whitener: Array, window: tuple[int, ...]
) -> tuple[_State, Array]:
    def step(state: _State, key: Array) -> tuple[_State, Array]:
        batch_key, chain_key = jax.random.split(key)
        batch = examples[jax.random.randint(batch_key, (_BATCH,), 0, len(examples))].T
        filters = state.weights @ whitener
        chains, drawn, acceptance = _advance_chains(chain_key, filters, window, state)
        slope = jax.grad(_energy)
        pull = slope(filters, batch) @ whitener.T / _BATCH
        # Each chain has one free dimension fewer than it has pixels.
        push = slope(filters, drawn) @ whitener.T / (drawn.shape[1] - _CHAINS)
        updates, moments = _OPTIMISER.update(pull - push, state.moments)
        step_size = state.step_size * jnp.exp(0.2 * (acceptance - _ACCEPTANCE))
        return _State(state.weights + updates, moments, chains, step_size), jnp.stack([pull, push])

    state, gradients = jax.lax.scan(step, state, jax.random.split(key, _ROUND_STEPS))
    pull, push = gradients.mean(axis=0)
    return state, jnp.linalg.norm(pull - push) / jnp.linalg.norm(pull)


@in_float64
def train_filters(
    examples: np.ndarray, size: int, groups: int, seed: int, progress: bool | None
) -> Trained:
    """Filters that sum to zero, in ``groups`` groups of ``size``.

    Args:
        examples: Patches of shape (n, *window), which vary in every direction but the constant.
    """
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
    chains = rng.standard_normal((_CHAINS, *(side if k > 1 else 1 for k in window)))
    start = jnp.asarray(weights / unit)
    state = to_jax(_State(start, _OPTIMISER.init(start), chains, np.array(0.1)))
    data = to_jax((rows, unit * whitener))
    with progress_bar(_ROUNDS * _ROUND_STEPS, "filters", progress) as bar:
        for key in jax.random.split(jax.random.key(seed), _ROUNDS):
            state, residual = to_numpy(_round(key, state, *data, window))
            bar.update(_ROUND_STEPS)
    filters = (state.weights @ (unit * whitener)).reshape(size, groups, *window)
    return Trained(filters, _ROUNDS * _ROUND_STEPS, float(residual))
