"""Gibbs sampling under the body of a field of experts p.

Let q(x, s) ∝ likelihood·s^(−d) p(x/s), with s flat in its logarithm, under which x has the prior
‖x‖^(−d). Given s and the variances, a Gaussian move is reversible for q if p has no cap. One
Metropolis test then adds the cap, and turns ‖x‖^(−d) into the prior's own radial law.
"""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np

from gibbsprior.core.precision import Array
from gibbsprior.numerics.ray_integral import Profile
from gibbsprior.samplers.chains import Draws, State
from gibbsprior.samplers.gibbs.latent_gaussian import (
    LatentGaussian,
    Random,
    gamma_sizes,
    warm_up_rate,
)
from gibbsprior.samplers.gibbs.move import Clock
from gibbsprior.samplers.gibbs.reflections import Walls
from gibbsprior.samplers.gibbs.variates import random_numbers
from gibbsprior.structure.experts import ExpertField, Responses
from gibbsprior.structure.scale import RandomScale

_STRETCH_PERIOD = 5
_NEAR_CAP = 0.25
_UNTESTED = 20
"""The most steps in which a start may fall freely towards the posterior."""


class ExpertGibbs(LatentGaussian):
    """The sweep for the body of ``field``, whose dilate has the law ``scale``.

    The state's "contrast" is the last s, and its "profile" is the energy along the ray of z. A
    rough start has a large s, which makes the first priors nearly Gaussian.
    """

    field: ExpertField
    scale: RandomScale
    walls: Walls

    def init(self, z: np.ndarray) -> Draws:
        one = np.ones(z.shape[:-1])
        own = {"anchor": z, "spread": 0 * z, "contrast": one, "gauge": np.inf * one}
        return super().init(z) | own | {"profile": np.ones((*one.shape, Profile.size(z.shape[-1])))}

    def gauge(self, z: Array) -> Array:
        return self.field.gauge(z)

    def step(self, key: Array, state: State, data: State, time: Array, warmup: Array) -> State:
        dim, clock = len(state["z"]), (time, warmup)
        sizes = [(2, 1), (2, 0), (1, 1), gamma_sizes(self.level), (0, self.move.noise_size(dim))]
        sizes.append((self.field.count, 0))
        for_stretch, (for_scale, _), *for_sweep = random_numbers(key, sizes, np.float32, time)
        state = state | _followed(state, time, warmup) | self.move.reflected(state)

        is_due = jnp.isinf(state["gauge"]) | (time % _STRETCH_PERIOD == 0)
        stretched = partial(self._stretched, for_stretch, data)
        state = jax.lax.cond(is_due, stretched, lambda state: state, state)
        # The variances would pin s, so this sums them out. A stretch has summed out s itself.
        last = jnp.where(is_due, jnp.nan, -jnp.log(state["contrast"]))
        state["contrast"] = jnp.exp(-Profile.of(state["profile"]).draw(dim, for_scale, last))
        return self._swept(for_sweep, data, clock, state)

    def _stretched(self, random: Random, data: State, state: State) -> State:
        """A Metropolis stretch of z, whose size would creep where the data say little."""
        z, dim, (uniform, normal), is_new = (
            state["z"],
            len(state["z"]),
            random,
            state["gauge"] == np.inf,
        )
        log_factor = jnp.where(is_new, 0, normal[0] * dim ** (-uniform[0] / 2)).astype(z.dtype)
        new = self._measured(state | {"z": z + jnp.expm1(log_factor) * (z - self._pivot(state))})[0]

        def energy(state: State) -> Array:
            misfit = self.level.energy(self._misfit(state["z"], data), self.half_count)
            return misfit - self._log_prior(state["gauge"], 0)

        gain = energy(state) - energy(new) + dim * log_factor
        return _chosen((jnp.log(uniform[1]) < gain) & self.move.allows(new["z"]), new, state)

    def _swept(self, random: list[Random], data: State, clock: Clock, state: State) -> State:
        """A draw of the variances and of the noise, a move given those, and its test."""
        field, z, s, (time, warmup) = self.field, state["z"], state["contrast"], clock
        wide = jax.tree.map(lambda numbers: numbers.astype(z.dtype), random[:3])
        (uniform, normal), for_noise, (_, for_move) = wide
        responses = field.single_responses(z)
        if field.cap is not None:
            # By itself s would take hundreds of steps to come down to the cap.
            near = jnp.minimum(s, jnp.sqrt(field.cap_size(responses) / _NEAR_CAP))
            s = jnp.where(time < warmup // 2, near, s)
        # The cap enters the Gaussian as its tangent, at a point that a random number blurs.
        blur = normal[0] * ((field.cap_power - 1) / (2 * len(z))) ** 0.5
        root = field.cap_slope(responses, s) ** 0.5 + blur
        precisions = field.draw_precisions(responses, random[3][0], s, root**2)
        v = field.per_row([s**2 / part for part in precisions])
        precision = self.precision(for_noise, z, data)
        new, after = self._measured(
            state | self.move.advance(for_move, state, v, precision, data, clock)
        )

        # A start is too far off for the tangent, and need not be treated exactly.
        capped = self._cap_weight(after, s, root) - self._cap_weight(responses, s, root)
        gain = self._log_prior(new["gauge"], len(z)) - self._log_prior(state["gauge"], len(z))
        accept = jnp.log(uniform[0]) < gain + jnp.where(time < warmup, 0, capped)
        return _chosen(accept | (time < jnp.minimum(warmup // 2, _UNTESTED)), new, state)

    def _measured(self, state: State) -> tuple[State, Responses]:
        responses = self.field.single_responses(state["z"])
        profile = self.field.profile(responses)
        found = {"gauge": self.field.gauge_of(profile), "profile": jnp.hstack(profile)}
        return state | found, responses

    def _cap_weight(self, responses: Responses, s: Array, root: Array) -> Array:
        """log of the cap over its tangent of slope root², with the density of that root."""
        field, dim = self.field, self.field.operator.shape[1]
        if field.cap_power == 1:
            return jnp.zeros_like(s)
        slope, plain = field.cap_slope(responses, s), field.cap_size(responses) / s**2 * dim / 2
        blur = dim * (root - slope**0.5) ** 2 / (field.cap_power - 1)
        return plain * (root**2 - slope / field.cap_power) - blur

    def _pivot(self, state: State) -> Array:
        """The warm-up's mean, or the wall where that is near, since no stretch may cross it."""
        pivot = state["anchor"]
        for wall in self.walls:
            nearness = jnp.clip(2 - jnp.abs(pivot - wall) / (3 * state["spread"]), 0, 1)
            pivot += jnp.where(nearness > 0, nearness * (wall - pivot), 0)
        return pivot

    def _log_prior(self, gauge: Array, power: int) -> Array:
        """log of the prior's density times gauge^power, but for a constant."""
        degrees = self.field.operator.shape[1] + self.scale.a
        return (power - degrees) * jnp.log(gauge) - degrees * jnp.log1p(self.scale.b / gauge)


def _chosen(accept: Array, new: State, old: State) -> State:
    return {name: jnp.where(accept, new[name], value) for name, value in old.items()}


def _followed(state: State, time: Array, warmup: Array) -> State:
    """Running means over the warm-up: of z, and of its distance from that mean."""
    rate, gap = warm_up_rate((time, warmup)), state["z"] - state["anchor"]
    spread = state["spread"] + rate * (jnp.abs(gap) - state["spread"])
    return {"anchor": state["anchor"] + rate * gap, "spread": spread}
