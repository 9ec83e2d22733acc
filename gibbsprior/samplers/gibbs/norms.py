"""Sums of group norms, as Gaussian scale mixtures.

exp(−‖t‖/s) is a mixture of N(t; 0, vI), and 1/v given t is inverse Gaussian.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from gibbsprior.core.precision import Array
from gibbsprior.samplers.chains import Draws, State
from gibbsprior.samplers.gibbs.latent_gaussian import LatentGaussian, Random, gamma_sizes
from gibbsprior.samplers.gibbs.variates import standard_gamma, unit_variances
from gibbsprior.structure.groups import GroupSum
from gibbsprior.structure.scale import ScaleLaw

_STRETCHES = 5


class NormGibbs(LatentGaussian):
    """The sweep for the gauge ``penalty``, whose dilate has the law ``scale``."""

    penalty: GroupSum
    scale: ScaleLaw

    def init(self, z: np.ndarray) -> Draws:
        return super().init(z) | ({"anchor": z} if self.scale.is_random else {})

    def random_sizes(self) -> list[tuple[int, int]]:
        groups, (uniform, normal) = self.penalty.count, gamma_sizes(self.scale)
        return [(2 * _STRETCHES * self.scale.is_random, 0), (groups + uniform, groups + normal)]

    def gauge(self, z: Array) -> Array:
        return self.penalty.gauge(z)

    def variances(self, random: Random, state: State) -> Array:
        z, groups, (uniform, normal) = state["z"], self.penalty.count, random
        norms = self.penalty.norms(self.penalty.operator.apply(z))
        dilate: Array = jnp.ones((), z.dtype)
        if self.scale.is_random:
            gamma: Callable[[Any], Any] = partial(standard_gamma, uniform[groups:], normal[groups:])
            dilate = self.scale.given(gamma, norms.sum(), len(z))
        unit = unit_variances(norms / dilate, normal[:groups], uniform[:groups])
        return self.penalty.per_row(dilate**2 * unit)

    def rescale(self, random: Random, state: State, data: State) -> State:
        """Metropolis moves that stretch z about the warm-up's mean, with the scale integrated out.

        Given x the scale is known to 1/√d, so alternating the two would creep where data are weak.
        """
        if not self.scale.is_random:
            return {}
        z, anchor = state["z"], state["anchor"]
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
        uniform = random[0].reshape(2, _STRETCHES)
        draws = jnp.stack([(2 * uniform[0] - 1) * reach, uniform[1]], axis=1)
        start: tuple[Array, Array] = (jnp.zeros((), z.dtype), jnp.full((), jnp.inf, z.dtype))
        return {"z": z + (jnp.exp(jax.lax.scan(attempt, start, draws)[0][0]) - 1) * gap}
