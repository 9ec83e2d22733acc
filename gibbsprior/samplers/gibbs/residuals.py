"""Stretches the residuals, with the noise's level integrated out.

Given the signal, the level is known to within 1/√m. So where the data say little about it, as
far below the true level, alternating the two only creeps.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import log_ndtr

from gibbsprior.core.precision import Array
from gibbsprior.operators.base import Operator
from gibbsprior.samplers.chains import State
from gibbsprior.samplers.gibbs.move import Clock, Move, Wrapper
from gibbsprior.structure.scale import ScaleLaw

_REACHES = np.array([0.1, 0.3, 1, 3])


class ResidualStretches(Wrapper):
    """``move``, and then Metropolis moves that stretch z about a least-squares solution.

    Attributes:
        forward: That of the sweep.
        rows: W.
        inverse: A pseudo-inverse of ``forward``, of this ``rank``.
    """

    forward: Operator
    rows: Operator
    inverse: np.ndarray
    rank: np.ndarray
    level: ScaleLaw
    half_count: np.ndarray

    def __init__(
        self, move: Move, forward: Operator, rows: Operator, level: ScaleLaw, half_count: np.ndarray
    ) -> None:
        self.move, self.forward, self.rows = move, forward, rows
        self.level, self.half_count, matrix = level, half_count, forward.dense()
        self.inverse = np.linalg.pinv(matrix, rtol=1e-6)
        self.rank = np.asarray((self.inverse * matrix.T).sum().round())

    def noise_size(self, dim: int) -> int:
        return self.move.noise_size(dim) + 2 * len(_REACHES)

    def advance(
        self, noise: Array, state: State, v: Array, precision: Array, data: State, clock: Clock
    ) -> State:
        first, own = jnp.split(noise, [len(noise) - 2 * len(_REACHES)])
        changed = self.move.advance(first, state, v, precision, data, clock)
        z, y = changed["z"], data["y"]
        gap = self.inverse @ (self.forward.apply(z) - y)
        rows, seen = (jax.vmap(A.apply)(jnp.stack([z, gap])) for A in (self.rows, self.forward))

        def energy(log_factor: Array) -> Array:
            mix = jnp.stack([1, jnp.expm1(log_factor)])
            total = self.level.energy(self.misfit(mix @ seen, y), self.half_count)
            return total + ((mix @ rows) ** 2 / v).sum() / 2 - self.rank * log_factor

        def attempt(now: jax.Array, draw: tuple[jax.Array, ...]) -> tuple[jax.Array, None]:
            moved = now + draw[0]
            accept = log_ndtr(draw[1]) < energy(now) - energy(moved)
            return jnp.where(accept & self.allows(z + jnp.expm1(moved) * gap), moved, now), None

        steps, bars = own.reshape(2, -1)
        draws = steps * _REACHES.astype(z.dtype), bars
        log_factor = jax.lax.scan(attempt, jnp.zeros((), z.dtype), draws)[0]
        return changed | {"z": z + jnp.expm1(log_factor) * gap}
