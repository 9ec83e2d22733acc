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
from gibbsprior.operators.base import Operator
from gibbsprior.samplers.chains import Draws, State
from gibbsprior.samplers.gibbs.latent_gaussian import LatentGaussian, Random, Sweep, gamma_sizes
from gibbsprior.samplers.gibbs.variates import standard_gamma, unit_variances
from gibbsprior.structure.groups import GroupSum
from gibbsprior.structure.scale import ScaleLaw

_STRETCHES = 5
STRETCH_SIZE = 2 * _STRETCHES
"""How many uniform numbers ``stretched`` takes."""


class NormGibbs(Sweep):
    """The sweep for the gauge ``penalty``, whose dilate has the law ``scale``."""

    penalty: GroupSum
    scale: ScaleLaw

    def init(self, z: np.ndarray) -> Draws:
        return super().init(z) | ({"anchor": z} if self.scale.is_random else {})

    def random_sizes(self) -> list[tuple[int, int]]:
        groups, (uniform, normal) = self.penalty.count, gamma_sizes(self.scale)
        return [(STRETCH_SIZE * self.scale.is_random, 0), (groups + uniform, groups + normal)]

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
        if not self.scale.is_random:
            return {}
        z, rows = state["z"], self.penalty.operator

        def energy(values: Array) -> Array:
            return self.scale.energy(self.penalty.norms(values).sum(), len(z))

        return {"z": stretched(self, rows, energy, random[0], z, state["anchor"], data["y"])}


def stretched(
    sweep: LatentGaussian,
    rows: Operator,
    prior_energy: Callable[[Array], Array],
    uniform: Array,
    z: Array,
    anchor: Array,
    y: Array,
) -> Array:
    """Metropolis moves that stretch z about the ``anchor``, under this energy of rows(z).

    Given x the scale is known to 1/√d, so alternating the two would creep where data are weak.
    """
    gap, dim = z - anchor, len(z)
    base, offset = rows.apply(anchor), rows.apply(gap)
    typical, shift = sweep.forward.apply(anchor), sweep.forward.apply(gap)

    def attempt(carry: tuple[Array, Array], draw: Array) -> tuple[tuple[Array, Array], None]:
        log_factor = carry[0] + draw[0]
        factor = jnp.exp(log_factor)
        energy = prior_energy(base + factor * offset)
        misfit = sweep.move.misfit(typical + factor * shift, y)
        energy += sweep.level.energy(misfit, sweep.half_count) - dim * log_factor
        accept = (energy - carry[1] < -jnp.log(draw[1])) & sweep.move.allows(z + (factor - 1) * gap)
        return (
            jnp.where(accept, log_factor, carry[0]),
            jnp.where(accept, energy, carry[1]),
        ), None

    # The first attempt stands still, to find the current energy.
    reach = np.r_[0, np.geomspace(min(4 / dim**0.5, 1), min(40 / dim**0.5, 1), _STRETCHES - 1)]
    uniform = uniform.reshape(2, _STRETCHES)
    draws = jnp.stack([(2 * uniform[0] - 1) * reach, uniform[1]], axis=1)
    start: tuple[Array, Array] = (jnp.zeros((), z.dtype), jnp.full((), jnp.inf, z.dtype))
    return z + (jnp.exp(jax.lax.scan(attempt, start, draws)[0][0]) - 1) * gap
