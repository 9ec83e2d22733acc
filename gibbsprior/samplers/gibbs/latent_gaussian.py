"""Gibbs sampling for sums of group norms, as Gaussian scale mixtures.

exp(−‖t‖/s) is a mixture of N(t; 0, vI), and 1/v given t is inverse Gaussian. A sweep draws the
scale, the noise level, every v, and then moves the signal under the Gaussian that they define.
"""

import abc
from functools import partial

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from gibbsprior.core.precision import Array
from gibbsprior.operators.base import Operator
from gibbsprior.samplers.chains import Kernel, State
from gibbsprior.samplers.gibbs.variates import (
    GAMMA_SIZES,
    random_numbers,
    standard_gamma,
    unit_variances,
)
from gibbsprior.structure.groups import GroupSum
from gibbsprior.structure.scale import ScaleLaw

_STRETCHES = 5


class Move(eqx.Module):
    """A move that leaves exp(−τ·misfit(Az, y) − Σ (Wz)²/2v) invariant."""

    def init(self, z: np.ndarray) -> State:
        """What it adds to the state. The kernel keeps an "anchor" at the warm-up's mean."""
        return {}

    @abc.abstractmethod
    def noise_size(self, dim: int) -> int:
        """How many standard normal numbers a move takes."""

    def allows(self, z: Array) -> Array:
        """Whether z is in the support, for a move that truncates the density."""
        return True

    @abc.abstractmethod
    def misfit(self, prediction: Array, y: Array) -> Array:
        """The misfit of Az."""

    @abc.abstractmethod
    def advance(
        self, noise: Array, state: State, v: Array, precision: Array, data: State, clock: Array
    ) -> State:
        """The state's changed entries. ``clock`` is the time and the length of the warm-up."""


class GaussianMove(Move):
    """A move that leaves N(Q⁻¹·τAᵀy, Q⁻¹) invariant, where Q = τAᵀA + Wᵀ diag(1/v) W."""

    @abc.abstractmethod
    def __call__(self, noise: Array, z: Array, v: Array, precision: Array, data: State) -> Array:
        """The next z, for one variance v for each row of W and the noise precision τ."""

    def misfit(self, prediction: Array, y: Array) -> Array:
        return ((prediction - y) ** 2).sum() / 2

    def advance(
        self, noise: Array, state: State, v: Array, precision: Array, data: State, clock: Array
    ) -> State:
        return {"z": self(noise, state["z"], v, precision, data)}


class LatentGaussian(Kernel):
    """The sweep, in coordinates z with x = to_signal(z).

    ``data`` holds "y" and "pull", which is Aᵀy.

    Attributes:
        forward: A, with unit noise.
        penalty: The gauge.
        to_signal: The change of coordinates.
        move: The step of the signal.
        scale: The law of the prior's dilate.
        level: The law of the noise variance.
        half_count: Half the number of measurements.
    """

    forward: Operator
    penalty: GroupSum
    to_signal: Operator
    move: Move
    scale: ScaleLaw
    level: ScaleLaw
    half_count: Array

    def init(self, z: np.ndarray) -> State:
        """States at the points along the last axis."""
        return {"z": z} | ({"anchor": z} if self.scale.is_random else {}) | self.move.init(z)

    def step(self, key: Array, state: State, data: State, time: Array, warmup: Array) -> State:
        z, groups, state = state["z"], self.penalty.count, dict(state)
        # How many uniform and normal numbers each part of the sweep takes.
        sizes = [
            (groups, groups + self.move.noise_size(len(z))),
            (2 * _STRETCHES * self.scale.is_random, 0),
            *(GAMMA_SIZES if law.is_random else (0, 0) for law in (self.scale, self.level)),
        ]
        (uniform, normal), (stretches, _), *gammas = random_numbers(key, sizes, z.dtype, time)
        if "anchor" in state:
            rate = jnp.where(time < warmup, 1 / (2 + time / 5), 0)
            state["anchor"] += rate * (z - state["anchor"])
        if self.scale.is_random:
            z = state["z"] = self._stretched(stretches, z, state["anchor"], data)
        norms = self.penalty.norms(self.penalty.operator.apply(z))
        dilate = precision = jnp.ones((), z.dtype)
        if self.scale.is_random:
            dilate = self.scale.given(partial(standard_gamma, *gammas[0]), norms.sum(), len(z))
        if self.level.is_random:
            gamma = partial(standard_gamma, *gammas[1])
            precision = 1 / self.level.given(gamma, self._misfit(z, data), self.half_count)
        v = dilate**2 * unit_variances(norms / dilate, normal[:groups], uniform)
        v, clock = self.penalty.per_row(v), (time, warmup)
        return state | self.move.advance(normal[groups:], state, v, precision, data, clock)

    def record(self, state: State, data: State) -> State:
        z = state["z"]
        gauge, misfit = self.penalty.gauge(z), self._misfit(z, data)
        statistics = {name: value for name, value in state.items() if value.ndim == 0}
        return {"x": self.to_signal.apply(z), "gauge": gauge, "misfit": misfit} | statistics

    def _stretched(self, uniform: Array, z: Array, anchor: Array, data: State) -> Array:
        """Metropolis moves that stretch z about the warm-up's mean, with the scale integrated out.

        Given x the scale is known to 1/√d, so alternating the two would creep where data are weak.
        """
        rows, gap, dim = self.penalty.operator, z - anchor, len(z)
        base, offset = rows.apply(anchor), rows.apply(gap)
        typical, shift = self.forward.apply(anchor), self.forward.apply(gap)

        def attempt(carry: tuple[Array, Array], draw: Array) -> tuple[tuple[Array, Array], None]:
            log_factor = carry[0] + draw[0]
            factor = jnp.exp(log_factor)
            energy = self.scale.energy(self.penalty.norms(base + factor * offset).sum(), dim)
            misfit = self.move.misfit(typical + factor * shift, data["y"])
            energy += self.level.energy(misfit, self.half_count) - dim * log_factor
            accept = (energy - carry[1] < -jnp.log(draw[1])) & self.move.allows(
                z + (factor - 1) * gap
            )
            return (
                jnp.where(accept, log_factor, carry[0]),
                jnp.where(accept, energy, carry[1]),
            ), None

        # The first attempt stands still, to find the current energy.
        reach = np.r_[0, np.geomspace(min(4 / dim**0.5, 1), min(40 / dim**0.5, 1), _STRETCHES - 1)]
        uniform = uniform.reshape(2, _STRETCHES)
        draws = jnp.stack([(2 * uniform[0] - 1) * reach, uniform[1]], axis=1)
        start = (jnp.zeros((), z.dtype), jnp.full((), jnp.inf, z.dtype))
        return z + (jnp.exp(jax.lax.scan(attempt, start, draws)[0][0]) - 1) * gap

    def _misfit(self, z: Array, data: State) -> Array:
        return self.move.misfit(self.forward.apply(z), data["y"])
