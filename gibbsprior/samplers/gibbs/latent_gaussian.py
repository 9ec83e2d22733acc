"""Gibbs sampling for priors that are Gaussian given a variance for each row of Wx."""

import abc
from functools import partial

import jax.numpy as jnp
import numpy as np

from gibbsprior.core.precision import Array
from gibbsprior.operators.base import Operator
from gibbsprior.samplers.chains import Draws, Kernel, State
from gibbsprior.samplers.gibbs.move import Clock, Move
from gibbsprior.samplers.gibbs.variates import GAMMA_SIZES, random_numbers, standard_gamma
from gibbsprior.structure.scale import ScaleLaw

Random = tuple[Array, Array]
"""Uniform numbers, and normal numbers."""


class LatentGaussian(Kernel):
    """What the sweeps share. They run in coordinates z, with x = to_signal(z).

    ``data`` holds "y" and its "backprojection" Aᵀy.

    Attributes:
        forward: A, with unit noise.
        to_signal: The change of coordinates.
        move: The step of the signal.
        level: The law of the noise variance.
        half_count: Half the number of measurements.
    """

    forward: Operator
    to_signal: Operator
    move: Move
    level: ScaleLaw
    half_count: np.ndarray

    @abc.abstractmethod
    def gauge(self, z: Array) -> Array:
        """The prior's gauge."""

    def init(self, z: np.ndarray) -> Draws:
        """States at the points along the last axis."""
        return {"z": z} | self.move.init(z)

    def precision(self, random: Random, z: Array, data: State) -> Array:
        """A draw of the noise's precision."""
        if not self.level.is_random:
            return jnp.ones((), z.dtype)
        gamma = partial(standard_gamma, *random)
        return 1 / self.level.given(gamma, self._misfit(z, data), self.half_count)

    def record(self, state: State, data: State) -> State:
        z = state["z"]
        draw = {"x": self.to_signal.apply(z), "gauge": self.gauge(z)}
        statistics = {name: value for name, value in state.items() if value.ndim == 0}
        return draw | {"misfit": self._misfit(z, data)} | statistics

    def _misfit(self, z: Array, data: State) -> Array:
        return self.move.misfit(self.forward.apply(z), data["y"])


class Sweep(LatentGaussian):
    """The usual sweep: the scale, the variances, the noise, the signal. A subclass gives two."""

    @abc.abstractmethod
    def random_sizes(self) -> list[tuple[int, int]]:
        """How many uniform and normal numbers ``rescale`` takes, and ``variances``."""

    @abc.abstractmethod
    def rescale(self, random: Random, state: State, data: State) -> State:
        """The entries changed by moves of the prior's scale, with the variances summed out."""

    @abc.abstractmethod
    def variances(self, random: Random, state: State) -> Array:
        """A draw of the variance of each row of Wz."""

    def step(self, key: Array, state: State, data: State, time: Array, warmup: Array) -> State:
        z, clock = state["z"], (time, warmup)
        sizes = [*self.random_sizes(), gamma_sizes(self.level), (0, self.move.noise_size(len(z)))]
        for_scale, for_prior, for_noise, (_, for_move) = random_numbers(key, sizes, z.dtype, time)
        state = state | _followed(state, clock) | self.move.reflected(state)

        state |= self.rescale(for_scale, state, data)
        variances = self.variances(for_prior, state)
        precision = self.precision(for_noise, state["z"], data)
        return state | self.move.advance(for_move, state, variances, precision, data, clock)


def gamma_sizes(law: ScaleLaw) -> tuple[int, int]:
    """How many uniform and normal numbers a draw from this law takes."""
    return GAMMA_SIZES if law.is_random else (0, 0)


def _followed(state: State, clock: Clock) -> State:
    """The "anchor", if there is one, brought towards the warm-up's mean."""
    if "anchor" not in state:
        return {}
    return {"anchor": state["anchor"] + warm_up_rate(clock) * (state["z"] - state["anchor"])}


def warm_up_rate(clock: Clock) -> Array:
    """How far a running mean moves towards this step's value. After the warm-up it stands."""
    return jnp.where(clock[0] < clock[1], 1 / (2 + clock[0] / 5), 0)
