"""The interface of a sweep's last step, which moves the signal given all the variances."""

import abc
from collections.abc import Callable

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from gibbsprior.core.precision import Array
from gibbsprior.samplers.chains import Draws, State

Clock = tuple[Array, Array]
"""The time, and the length of the warm-up."""


class Fit(eqx.Module):
    """A misfit that need not be quadratic, of a prediction that may have parameters u."""

    @abc.abstractmethod
    def predict(self, z: Array, u: Array) -> Array:
        """The standardised measurements without their noise."""

    @abc.abstractmethod
    def misfit(self, prediction: Array, y: Array) -> Array:
        """A sum of one term for each measurement."""

    @abc.abstractmethod
    def slope_near(self, typical: Array, y: Array) -> tuple[Callable[[Array], Array], Array]:
        """About the misfit's gradient as a function, and its curvature at a typical prediction."""

    @abc.abstractmethod
    def parameter_energy(self, u: Array) -> Array:
        """Minus the log prior density of u."""


class Move(eqx.Module):
    """A move that is reversible for exp(−τ·misfit(Az, y) − Σ (Wz)²/2v).

    Some sweeps use it as the proposal of a Metropolis test, so invariance is not enough.
    """

    def init(self, z: np.ndarray) -> Draws:
        """What it adds to the state. The kernel keeps an "anchor" at the warm-up's mean."""
        return {}

    def reflected(self, state: State) -> State:
        """Its own entries, after a step that leaves z alone and needs no test."""
        return {}

    @abc.abstractmethod
    def noise_size(self, dim: int) -> int:
        """How many standard normal numbers a move takes."""

    def at(self, u: Array) -> "Move":
        """The move whose ``misfit`` is for these parameters, if it has any."""
        return self

    def allows(self, z: Array) -> Array:
        """Whether z is in the support, for a move that truncates the density."""
        return jnp.array(True)

    @abc.abstractmethod
    def misfit(self, prediction: Array, y: Array) -> Array:
        """The misfit of Az."""

    @abc.abstractmethod
    def advance(
        self, noise: Array, state: State, v: Array, precision: Array, data: State, clock: Clock
    ) -> State:
        """The state's changed entries."""


class GaussianMove(Move):
    """A move that leaves N(Q⁻¹·τAᵀy, Q⁻¹) invariant, where Q = τAᵀA + Wᵀ diag(1/v) W."""

    @abc.abstractmethod
    def __call__(self, noise: Array, z: Array, v: Array, precision: Array, data: State) -> Array:
        """The next z, for one variance v for each row of W and the noise precision τ."""

    def misfit(self, prediction: Array, y: Array) -> Array:
        return ((prediction - y) ** 2).sum() / 2

    def advance(
        self, noise: Array, state: State, v: Array, precision: Array, data: State, clock: Clock
    ) -> State:
        return {"z": self(noise, state["z"], v, precision, data)}


class Wrapper(Move):
    """A move that adds steps of its own to another."""

    move: Move

    def init(self, z: np.ndarray) -> Draws:
        return self.move.init(z)

    def noise_size(self, dim: int) -> int:
        return self.move.noise_size(dim)

    def allows(self, z: Array) -> Array:
        return self.move.allows(z)

    def misfit(self, prediction: Array, y: Array) -> Array:
        return self.move.misfit(prediction, y)


def in_either_order(
    coin: Array, first: Callable[[State], State], second: Callable[[State], State], state: State
) -> State:
    """Two reversible steps, ordered by a normal number's sign, which keeps the pair reversible."""

    def take(index: Array, state: State) -> State:
        steps = (lambda state, step=step: state | step(state) for step in (first, second))
        return jax.lax.cond((index == 0) == (coin > 0), *steps, state)

    return jax.lax.fori_loop(0, 2, take, state)
