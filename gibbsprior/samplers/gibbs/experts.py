"""Gibbs sampling under the body of a field of experts p.

A sweep is reversible for q(x, s) ∝ likelihood·s^(−d) p(x/s), with s flat in its logarithm, under
which x has the prior ‖x‖^(−d). One Metropolis test after it turns that into the prior's own radial
law. Under a vague scale its ratio is nearly 1.
"""

from typing import NamedTuple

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
from gibbsprior.samplers.gibbs.reflections import Walls
from gibbsprior.samplers.gibbs.variates import GAMMA_SIZES, random_numbers, standard_gamma
from gibbsprior.structure.experts import ExpertField
from gibbsprior.structure.scale import RandomScale

_STRETCHES = 8
_UNTESTED = 20
"""The most steps in which a start may fall freely towards the posterior."""


class ExpertGibbs(LatentGaussian):
    """The sweep for the body of ``field``, whose dilate has the law ``scale``.

    The state's "contrast" is s. It starts infinite, which makes the first prior nearly Gaussian,
    and edges sharpen as it falls. Its "profile" is the energy along the ray of z.
    """

    field: ExpertField
    scale: RandomScale
    walls: Walls

    def init(self, z: np.ndarray) -> Draws:
        one = np.ones(z.shape[:-1])
        return super().init(z) | {
            "anchor": z,
            "spread": 0 * z,
            "contrast": np.inf * one,
            "gauge": one,
            "profile": np.ones((*one.shape, 2 + Profile.size(z.shape[-1]))),
        }

    def gauge(self, z: Array) -> Array:
        return self.field.gauge(z)

    def step(self, key: Array, state: State, data: State, time: Array, warmup: Array) -> State:
        z, field = state["z"], self.field
        for_scale = 2 * _STRETCHES + GAMMA_SIZES[0], GAMMA_SIZES[1]
        sizes = [(field.count, 0), for_scale, for_scale, gamma_sizes(self.level)]
        sizes.append((2, self.move.noise_size(len(z))))
        (first, _), before, after, for_noise, (uniform, for_move) = random_numbers(
            key, sizes, z.dtype, time
        )
        state = state | _followed(state, time, warmup)

        # The same move on both sides of the Gaussian one keeps the whole reversible.
        precisions = field.draw_precisions(field.single_responses(z), first, state["contrast"])
        new = state | self._stretched(before, state, precisions, data)
        v = field.per_row([new["contrast"] ** 2 / part for part in precisions])
        precision = self.precision(for_noise, new["z"], data)
        new |= self.move.advance(for_move, new, v, precision, data, (time, warmup))
        new |= self._stretched(after, new, precisions, data)
        profile = field.profile(field.single_responses(new["z"]))
        new |= {"gauge": field.gauge_of(profile), "profile": jnp.hstack(profile)}

        gain = self._log_weight(new["gauge"], len(z)) - self._log_weight(state["gauge"], len(z))
        accept = (jnp.log(uniform[0]) < gain) | (time <= jnp.minimum(warmup // 2, _UNTESTED))
        state = {name: jnp.where(accept, new[name], old) for name, old in state.items()}
        # The variances pin s, so this move sums them out.
        profile = Profile(*state["profile"][:2], state["profile"][2:])
        log_radius = profile.opposite(len(z), -jnp.log(state["contrast"]), uniform[1])
        return state | {"contrast": jnp.exp(-log_radius)}

    def _stretched(self, random: Random, state: State, precisions: list[Array], data: State) -> State:
        """Metropolis moves that stretch z with s integrated out, and then a draw of s.

        Most of what tells s is the size of fluctuations that the data do not see, so the two
        would creep if they moved in turn.
        """
        z, pivot, (uniform, normal) = state["z"], self._pivot(state), random
        gap, dim = z - pivot, len(z)
        now, base = self.field.single_responses(z), self.field.single_responses(pivot)
        pairs = [(now, now), (now, base), (base, base)]
        own, mixed, fixed = (first.inner_product(second, precisions) for first, second in pairs)
        typical, shift = self.forward.apply(pivot), self.forward.apply(gap)

        def squares(factor: Array) -> Array:
            return factor**2 * own + (1 - factor) * (2 * factor * mixed + (1 - factor) * fixed)

        def attempt(last: _Stretch, draw: Array) -> tuple[_Stretch, None]:
            factor = last.factor * jnp.exp(draw[0])
            misfit = self.move.misfit(typical + factor * shift, data["y"])
            energy = self.level.energy(misfit, self.half_count)
            energy += dim * jnp.log(jnp.sqrt(squares(factor) / own) / factor)
            is_allowed = self.move.allows(z + (factor - 1) * gap)
            accept = (energy - last.energy < -jnp.log(draw[1])) & is_allowed
            pairs = zip((factor, energy), last, strict=True)
            return _Stretch(*(jnp.where(accept, *pair) for pair in pairs)), None

        # Cubes give steps of many sizes. The first stands still, to find the current energy.
        steps, tests = uniform[: 2 * _STRETCHES].reshape(2, -1)
        steps = (2 * steps - 1) ** 3 * min(20 / dim**0.5, 2) * (np.arange(_STRETCHES) > 0)
        start = _Stretch(jnp.ones((), z.dtype), jnp.full((), jnp.inf, z.dtype))
        factor = jax.lax.scan(attempt, start, jnp.stack([steps, tests], axis=1))[0].factor
        gamma = standard_gamma(uniform[2 * _STRETCHES :], normal, jnp.asarray(dim / 2))
        return {"z": z + (factor - 1) * gap, "contrast": jnp.sqrt(squares(factor) / (2 * gamma))}

    def _pivot(self, state: State) -> Array:
        """The warm-up's mean, or the wall where that is near, since no stretch may cross it."""
        pivot = state["anchor"]
        for wall in self.walls:
            nearness = jnp.clip(2 - abs(pivot - wall) / (3 * state["spread"]), 0, 1)
            pivot += jnp.where(nearness > 0, nearness * (wall - pivot), 0)
        return pivot

    def _log_weight(self, gauge: Array, dim: int) -> Array:
        """log of the prior's density over ‖x‖^(−d), but for a constant."""
        return -(dim + self.scale.a) * jnp.log1p(self.scale.b / gauge) - self.scale.a * jnp.log(
            gauge
        )


class _Stretch(NamedTuple):
    factor: Array
    energy: Array


def _followed(state: State, time: Array, warmup: Array) -> State:
    """Running means over the warm-up: of z, and of its distance from that mean."""
    rate, gap = warm_up_rate((time, warmup)), state["z"] - state["anchor"]
    spread = state["spread"] + rate * (abs(gap) - state["spread"])
    return {"anchor": state["anchor"] + rate * gap, "spread": spread}
