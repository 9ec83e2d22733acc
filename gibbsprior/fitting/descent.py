"""Maximum likelihood by stochastic gradients, for the families with no better iteration.

Where the volume has no formula its gradient is −E[∇‖x‖] under the prior, which persistent
Hamiltonian chains estimate. The devices share each batch and the chains, and average their
gradients.
"""

from __future__ import annotations

import abc
import math
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax.sharding import Mesh
from tqdm import tqdm

from gibbsprior.core.devices import (
    AXIS,
    CUT,
    WHOLE,
    gather,
    mesh,
    on_each_device,
    replicate,
    spread,
)
from gibbsprior.core.precision import Array
from gibbsprior.fitting.sample import Sample
from gibbsprior.samplers.hamiltonian import hamiltonian_move

_ACCEPTANCE = 0.65
_ADAM = optax.scale_by_adam(b1=0.8, b2=0.99)


class Objective(eqx.Module):
    """A family's loss, and the prior that its chains follow. Its own arrays stay fixed."""

    leapfrog_steps: ClassVar[int]

    @abc.abstractmethod
    def loss(self, parameters: Any, batch: Array, chains: Array) -> Array:
        """A mean over examples and chains, whose gradient is that of the negative likelihood."""

    @abc.abstractmethod
    def potential(self, parameters: Any, x: Array) -> Array:
        """−log of the prior's density at one chain's position, up to a constant."""

    @abc.abstractmethod
    def moved(self, parameters: Any, change: Any) -> Any:
        """The parameters after a step against ``change``, whose entries are of size 1 at most."""

    def perturbed(self, key: Array, batches: Array) -> Array:
        """Hook: the examples as the loss takes them."""
        return batches

    def refreshed(self, key: Array, parameters: Any, chains: Array) -> Array:
        """Hook: the chains after an exact move that the family knows."""
        return chains


class State(NamedTuple):
    """Where a descent stands. ``mean`` and ``gradient`` are averages over the last round."""

    parameters: Any
    mean: Any
    gradient: Any
    moments: Any
    step_size: Array
    chains: Array


@dataclass(frozen=True)
class Descent:
    """Rounds of Adam's steps in float32. Each round is one compiled loop.

    Attributes:
        objective: What is minimised.
        batch: The examples in a step, before it is rounded up to suit the devices.
        steps: The steps in a round.
        rng: Draws the batches.
        bar: Counts the steps.
    """

    objective: Objective
    batch: int
    steps: int
    rng: np.random.Generator
    bar: tqdm

    def start(self, parameters: Any, chains: int, dim: int, step_size: float) -> State:
        """The state before the first round, with at least so many chains of this dimension."""
        zeros = jax.tree.map(np.zeros_like, parameters)
        moments = optax.ScaleByAdamState(np.zeros((), np.int32), zeros, zeros)
        positions = self.rng.standard_normal((_shareable(chains), dim)) if chains else None
        return State(parameters, parameters, zeros, moments, np.array(step_size), positions)

    def round(self, sample: Sample, state: State, slowing: Array) -> State:
        """The state after one more round. ``slowing`` scales the rate, or that of each step."""
        batches = sample.batches(self.rng, _shareable(self.batch), self.steps)
        seed, slowings = np.uint32(self.rng.integers(2**31)), np.full(self.steps, slowing, float)
        shared = self.objective, state._replace(chains=None), slowings, seed
        with jax.enable_x64(False), jax.default_matmul_precision("highest"):
            shared, chains = _cast((shared, state.chains), np.float32)
            state = gather(_round(mesh(), *replicate(shared), spread(chains), batches))
        self.bar.update(self.steps)
        return _cast(state, np.float64)


def _shareable(count: int) -> int:
    return mesh().size * math.ceil(count / mesh().size)


def _cast(tree: Any, dtype: type) -> Any:
    return jax.tree.map(lambda x: np.asarray(x, dtype if x.dtype.kind == "f" else None), tree)


@eqx.filter_jit
def _round(devices: Mesh, *arguments: Any) -> State:
    inputs, outputs = (*[WHOLE] * 4, CUT, CUT), State._make([*[WHOLE] * 5, CUT])
    return on_each_device(_own_round, devices, inputs, outputs)(*arguments)


def _own_round(
    objective: Objective, state: State, slowings: Array, seed: Array, chains: Array, batches: Array
) -> State:
    """One device's part of a round."""

    def add_to_mean(totals: Any, terms: Any) -> Any:
        return jax.tree.map(lambda total, x: total + x / len(slowings), totals, terms)

    def step(state: State, inputs: tuple[Array, Array, Array]) -> tuple[State, None]:
        batch, slowing, key = inputs
        if state.chains is not None:
            state = _move_chains(key, objective, state)
        gradient = jax.grad(objective.loss)(state.parameters, batch, state.chains)
        gradient = jax.lax.pmean(gradient, AXIS)
        change, moments = _ADAM.update(gradient, state.moments)
        parameters = objective.moved(state.parameters, optax.tree.scale(slowing, change))
        mean, slope = add_to_mean((state.mean, state.gradient), (parameters, gradient))
        return State(parameters, mean, slope, moments, state.step_size, state.chains), None

    zeros = jax.tree.map(jnp.zeros_like, state.parameters)
    state = state._replace(mean=zeros, gradient=zeros, chains=chains)
    # This generator compiles in half the time of the default one.
    key = jax.random.key(seed + jax.lax.axis_index(AXIS).astype(np.uint32), impl="unsafe_rbg")
    keys = jax.random.split(key, len(slowings) + 1)
    batches = objective.perturbed(keys[0], batches.swapaxes(0, 1))
    return jax.lax.scan(step, state, (batches, slowings, keys[1:]))[0]


def _move_chains(key: Array, objective: Objective, state: State) -> State:
    def potential(x: Array) -> Array:
        return objective.potential(state.parameters, x)

    def move(key: Array, x: Array) -> tuple[Array, Array]:
        return hamiltonian_move(key, potential, x, state.step_size, objective.leapfrog_steps)

    keys = jax.random.split(key, len(state.chains) + 1)
    chains = objective.refreshed(keys[0], state.parameters, state.chains)
    chains, acceptance = jax.vmap(move)(keys[1:], chains)
    excess = jax.lax.pmean(acceptance.mean(), AXIS) - _ACCEPTANCE
    return state._replace(chains=chains, step_size=state.step_size * jnp.exp(0.2 * excess))
