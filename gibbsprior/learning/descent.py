"""Maximum likelihood by stochastic gradients, for the families with no better iteration.

Where the volume has no formula its gradient is −E[∇‖x‖] under the prior, which persistent
Hamiltonian chains estimate.
"""

from __future__ import annotations

import abc
import functools
import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax

from gibbsprior.bodies.base import StarBody, with_gibbs_radii
from gibbsprior.learning.dilate import SHAPE_BOUNDS
from gibbsprior.learning.problem import Problem
from gibbsprior.learning.rounding import Rounding
from gibbsprior.learning.whitening import Sample
from gibbsprior.results.precision import Array
from gibbsprior.samplers.hamiltonian import hamiltonian_move
from gibbsprior.samplers.scale import FixedScale, RandomScale

_ACCEPTANCE = 0.65
_LEAPFROG_STEPS = 3
_LOG_A_RATE = 0.02
_ADAM = optax.scale_by_adam(b1=0.8, b2=0.99)


class Trainable(StarBody):
    """A body in rounded coordinates, all of whose arrays are free parameters.

    ``point_gauge`` may be a quick approximation, in which case ``has_costly_gauge`` is True.
    """

    @abc.abstractmethod
    def finished(self, to_signals: np.ndarray, from_signals: np.ndarray) -> StarBody:
        """Its image under ``to_signals``, whose inverse is also given, as a library body."""


class State(NamedTuple):
    """Where a descent stands. ``mean`` is the body averaged over the steps of the last round."""

    body: Trainable
    log_a: Array
    moments: Any
    chains: Array
    step_size: Array
    mean: Trainable


@dataclass(frozen=True)
class Descent:
    """Rounds of Adam's steps on noisy batches of examples, in float32.

    Attributes:
        problem: The call of ``fit``.
        rounding: The coordinates.
        shrinkage: The noise.
        rng: Draws the batches.
        rate: The first learning rate.
        batch: The examples in a step. Half as many chains run beside them.
        steps: The steps in a round.
    """

    problem: Problem
    rounding: Rounding
    shrinkage: float
    rng: np.random.Generator
    rate: float
    batch: int
    steps: int

    def start(self, body: Trainable, a: float) -> State:
        """The state before the first round, where ``a`` is a guess at the random scale's shape."""
        log_a = np.array(math.log(min(a, 100)))
        zeros = jax.tree.map(np.zeros_like, (body, log_a))
        moments = optax.ScaleByAdamState(np.zeros((), np.int32), zeros, zeros)
        chains = self.rng.standard_normal((self.batch // 2, body.dim))
        return State(body, log_a, moments, chains, np.array(0.2), body)

    def round(self, sample: Sample, state: State, slowing: float) -> State:
        """The state after one more round, at ``slowing`` times the first learning rate."""
        index = self.rng.choice(len(sample), self.steps * self.batch, p=sample.shares)
        y = self.rounding.noisy(sample.read(index), self.shrinkage, self.rng)
        inputs = (
            state,
            y.reshape(self.steps, self.batch, -1),
            np.array(self.rate),
            np.array(slowing, float),
        )
        seed = np.uint32(self.rng.integers(2**31))
        with jax.enable_x64(False):
            state = _round(*_cast(inputs, np.float32), seed, self.problem.random)
        self.problem.bar.update(self.steps)
        return _cast(state, np.float64)


def _cast(tree: Any, dtype: type) -> Any:
    return jax.tree.map(lambda x: np.asarray(x, dtype if x.dtype.kind == "f" else None), tree)


@functools.partial(jax.jit, static_argnames="random")
def _round(
    state: State, batches: Array, rate: Array, slowing: Array, seed: Array, random: bool
) -> State:
    def loss(parameters: tuple[Trainable, Array], y: Array, chains: Array) -> Array:
        body, log_a = parameters
        a: Array = jnp.exp(log_a)
        law = RandomScale(a, a) if random else FixedScale()
        log_volume = body.closed_log_volume()
        if log_volume is not None:
            return law.energy(jax.vmap(body.point_gauge)(y), body.dim).mean() + log_volume
        gauges = jax.vmap(body.point_gauge)(jnp.concatenate([y, chains]))
        # A chain's gauge has the mean d whatever its direction, so its radius is averaged out.
        log_volume = -body.dim * jnp.log(gauges[len(y) :]).mean()
        return law.energy(gauges[: len(y)], body.dim).mean() + log_volume

    def step(state: State, inputs: tuple[Array, Array]) -> tuple[State, None]:
        y, key = inputs
        if state.body.closed_log_volume() is None:
            state = _move_chains(key, state)
        gradients = jax.grad(loss)((state.body, state.log_a), y, state.chains)
        (change, a_change), moments = _ADAM.update(gradients, state.moments)
        body = jax.tree.map(lambda x, dx: x - slowing * rate * dx, state.body, change)
        # Float32 cannot resolve the likelihood at a larger a, where it hardly matters.
        limits = math.log(SHAPE_BOUNDS[0]), math.log(1e3)
        log_a = jnp.clip(state.log_a - slowing * _LOG_A_RATE * a_change, *limits)
        mean = jax.tree.map(lambda total, x: total + x / len(batches), state.mean, body)
        return state._replace(body=body, log_a=log_a, moments=moments, mean=mean), None

    state = state._replace(mean=jax.tree.map(jnp.zeros_like, state.body))
    # This generator compiles in half the time of the default one.
    keys = jax.random.split(jax.random.key(seed, impl="unsafe_rbg"), len(batches))
    return jax.lax.scan(step, state, (batches, keys))[0]


def _move_chains(key: Array, state: State) -> State:
    def move(key: Array, x: Array) -> tuple[Array, Array]:
        return hamiltonian_move(key, state.body.point_gauge, x, state.step_size, _LEAPFROG_STEPS)

    keys = jax.random.split(key, len(state.chains) + 1)
    chains, acceptance = jax.vmap(move)(
        keys[1:], with_gibbs_radii(state.body, keys[0], state.chains)
    )
    step_size = state.step_size * jnp.exp(0.2 * (acceptance.mean() - _ACCEPTANCE))
    return state._replace(chains=chains, step_size=step_size)
