"""Maximum likelihood by stochastic gradients, for the families with no better iteration.

Where the volume has no formula its gradient is −E[∇‖x‖] under the prior, which persistent
Hamiltonian chains estimate. The devices share each batch and the chains, and average their
gradients.
"""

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

from gibbsprior.core import devices
from gibbsprior.core.devices import AXIS, CUT, WHOLE
from gibbsprior.core.precision import Array
from gibbsprior.fitting.sample import Sample
from gibbsprior.samplers.hamiltonian import hamiltonian_move

_ACCEPTANCE = 0.65
_ADAM = optax.scale_by_adam(b1=0.8, b2=0.99)


class Objective(eqx.Module):
    """A family's loss, and the prior that its chains follow. Its own arrays stay fixed."""

    leapfrog_steps: ClassVar[int]

    @abc.abstractmethod
    def loss(self, parameters: Any, batch: jax.Array, chains: jax.Array) -> Array:
        """A mean over examples and chains, whose gradient is that of the negative likelihood."""

    @abc.abstractmethod
    def potential(self, parameters: Any, x: Array) -> Array:
        """−log of the prior's density at one chain's position, up to a constant."""

    @abc.abstractmethod
    def moved(self, parameters: Any, change: Any) -> Any:
        """The parameters after a step against ``change``, whose entries are of size 1 at most."""

    def perturbed(self, key: jax.Array, batches: jax.Array) -> jax.Array:
        """Hook: the examples as the loss takes them."""
        return batches

    def refreshed(self, key: jax.Array, parameters: Any, chains: jax.Array) -> jax.Array:
        """Hook: the chains after an exact move that the family knows."""
        return chains


class State(NamedTuple):
    """Where a descent stands. ``mean`` and ``gradient`` are averages over the last round."""

    parameters: Any
    mean: Any
    gradient: Any
    moments: Any
    step_size: Array
    chains: Array | None  # None where the volume has a formula.


@dataclass(frozen=True)
class Descent:
    """Rounds of Adam's steps in float32. Each round is one compiled loop."""

    objective: Objective
    batch: int  # The examples in a step, before it is rounded up to suit the devices.
    steps: int  # In a round.
    rng: np.random.Generator
    bar: tqdm

    def start(self, parameters: Any, chains: int, dim: int, step_size: float) -> State:
        """The state before the first round, with at least so many chains of this dimension."""
        zeros = jax.tree.map(np.zeros_like, parameters)
        moments = optax.ScaleByAdamState(np.zeros((), np.int32), zeros, zeros)
        positions = self.rng.standard_normal((_shareable(chains), dim)) if chains else None
        return State(parameters, parameters, zeros, moments, np.array(step_size), positions)

    def round(self, sample: Sample, state: State, decay: float | np.ndarray) -> State:
        """The state after one more round. ``decay`` scales the learning rate, or each step's."""
        index = self.rng.choice(len(sample), (_shareable(self.batch), self.steps), p=sample.shares)
        batches = sample.read(index.ravel()).astype(np.float32).reshape(*index.shape, -1)
        seed, decays = np.uint32(self.rng.integers(2**31)), np.full(self.steps, decay, float)
        shared = self.objective, state._replace(chains=None), decays, seed
        # A GPU's default for float32 products keeps only three digits.
        with jax.enable_x64(False), jax.default_matmul_precision("highest"):
            shared, chains = _cast((shared, state.chains), np.float32)
            arguments = *devices.replicate(shared), *devices.spread((chains, batches))
            state = devices.gather(_round(devices.mesh(), *arguments))
        self.bar.update(self.steps)
        return _cast(state, np.float64)


def _shareable(count: int) -> int:
    return devices.mesh().size * math.ceil(count / devices.mesh().size)


def _cast(tree: Any, dtype: type) -> Any:
    return jax.tree.map(lambda x: np.asarray(x, dtype if x.dtype.kind == "f" else None), tree)


@eqx.filter_jit
def _round(mesh: Mesh, *arguments: Any) -> State:
    inputs, outputs = (*[WHOLE] * 4, CUT, CUT), State._make([*[WHOLE] * 5, CUT])
    return devices.on_each_device(_own_round, mesh, inputs, outputs)(*arguments)


def _own_round(
    objective: Objective, state: State, decays: Array, seed: Array, chains: Array, batches: Array
) -> State:
    """One device's part of a round."""

    def add_to_mean(totals: Any, terms: Any) -> Any:
        return jax.tree.map(lambda total, x: total + x / len(decays), totals, terms)

    def step(state: State, inputs: tuple[jax.Array, Array, jax.Array]) -> tuple[State, None]:
        batch, decay, key = inputs
        if state.chains is not None:
            state = _move_chains(key, objective, state, jnp.asarray(state.chains))
        gradient = jax.grad(objective.loss)(state.parameters, batch, state.chains)
        gradient = jax.lax.pmean(gradient, AXIS)
        change, moments = _ADAM.update(gradient, state.moments)
        parameters = objective.moved(state.parameters, optax.tree.scale(decay, change))
        mean, slope = add_to_mean((state.mean, state.gradient), (parameters, gradient))
        return State(parameters, mean, slope, moments, state.step_size, state.chains), None

    zeros = jax.tree.map(jnp.zeros_like, state.parameters)
    state = state._replace(mean=zeros, gradient=zeros, chains=chains)
    # This generator compiles in half the time of the default one.
    key = jax.random.key(seed + jax.lax.axis_index(AXIS).astype(np.uint32), impl="unsafe_rbg")
    keys = jax.random.split(key, len(decays) + 1)
    batches = objective.perturbed(keys[0], jnp.swapaxes(batches, 0, 1))
    return jax.lax.scan(step, state, (batches, decays, keys[1:]))[0]


def _move_chains(key: jax.Array, objective: Objective, state: State, chains: jax.Array) -> State:
    def potential(x: Array) -> Array:
        return objective.potential(state.parameters, x)

    def move(key: jax.Array, x: Array) -> tuple[Array, Array]:
        return hamiltonian_move(key, potential, x, state.step_size, objective.leapfrog_steps)

    keys = jax.random.split(key, len(chains) + 1)
    chains = objective.refreshed(keys[0], state.parameters, chains)
    moved, acceptance = jax.vmap(move)(keys[1:], chains)
    excess = jax.lax.pmean(acceptance.mean(), AXIS) - _ACCEPTANCE
    return state._replace(chains=moved, step_size=state.step_size * jnp.exp(0.2 * excess))
