"""Trades a baseline against the part of the signal that looks like it.

The data are nearly blind to that trade and a prior on differences holds it loosely, so it is far
slower than anything else that a matrix-free move has to cross.
"""

from dataclasses import replace

import jax
import jax.numpy as jnp
from jax.scipy.linalg import solve_triangular
from jax.scipy.special import log_ndtr, ndtr

from gibbsprior.core.precision import Array
from gibbsprior.operators.base import Operator
from gibbsprior.samplers.chains import State
from gibbsprior.samplers.gibbs.cholesky import lower_factor
from gibbsprior.samplers.gibbs.move import Clock, Fit, Move, Wrapper, in_either_order

_TRIES = 4
_SHORTEST = 12.0
"""Walls can hold the trade to exp(−this) of its free range."""


class Shifts(Wrapper):
    """Metropolis moves in a subspace, towards its Gaussian approximation, and ``move``.

    ``data`` holds "weights", which make the misfit roughly a sum of squares.

    Attributes:
        forward: That of the sweep.
        rows: W.
        directions: In each row, a change of z and then of the parameters.
    """

    fit: Fit
    forward: Operator
    rows: Operator
    directions: Array

    def at(self, u: Array) -> Move:
        return replace(self, move=self.move.at(u))

    def noise_size(self, dim: int) -> int:
        return self.move.noise_size(dim) + _TRIES * (len(self.directions) + 2) + 1

    def advance(
        self, noise: Array, state: State, v: Array, precision: Array, data: State, clock: Clock
    ) -> State:
        for_move, own = jnp.split(noise, [self.move.noise_size(len(state["z"]))])

        def move(state: State) -> State:
            inner = self.move.at(state["u"]) if "u" in state else self.move
            return inner.advance(for_move, state, v, precision, data, clock)

        def shift(state: State) -> State:
            return self._shifted(own[1:], state, v, precision, data)

        return in_either_order(own[0], shift, move, state)

    def _shifted(self, own: Array, state: State, v: Array, precision: Array, data: State) -> State:
        z, u, dim = state["z"], state.get("u", state["z"][:0]), len(state["z"])
        # The approximation may depend on nothing that these moves change.
        where = state.get("anchor", 0 * z), jnp.where((self.directions[:, dim:] != 0).any(0), 0, u)
        push = jax.linearize(self.fit.predict, *where)[1]
        seen = jax.vmap(push)(self.directions[:, :dim], self.directions[:, dim:]) * data["weights"]
        held = jax.vmap(self.rows.apply)(self.directions[:, :dim])
        factor = lower_factor(precision * seen @ seen.T + (held / v) @ held.T)
        unit = solve_triangular(factor, self.directions, lower=True)

        def energy(t: Array) -> Array:
            x, shifted = z + t @ unit[:, :dim], u + t @ unit[:, dim:]
            misfit = (self.move.at(shifted) if len(u) else self.move).misfit(
                self.forward.apply(x), data["y"]
            )
            total = precision * misfit + (self.rows.apply(x) ** 2 / v).sum() / 2
            return jnp.where(self.allows(x), total, jnp.inf)

        def attempt(carry: tuple[Array, ...], draw: Array) -> tuple[tuple, None]:
            t, value, slope = carry
            # Some attempts are independent draws, and the others of every shorter length.
            spread = jnp.exp(-_SHORTEST * jnp.maximum(1.5 * ndtr(draw[0]) - 0.5, 0) ** 2)
            spread *= jnp.isfinite(value)
            pull = spread**2 / (1 + jnp.sqrt(1 - spread**2))
            moved = t - pull * slope + spread * draw[2:]
            new_value, new_slope = jax.value_and_grad(energy)(moved)
            back = (t - moved + pull * new_slope) / spread
            gain = value - new_value + (draw[2:] @ draw[2:] - back @ back) / 2
            accept = (log_ndtr(draw[1]) < gain) | ~jnp.isfinite(value)
            pairs = zip((moved, new_value, new_slope), carry, strict=True)
            return tuple(jnp.where(accept, new, old) for new, old in pairs), None

        # An attempt from an infinite energy stands still, so the first finds the current one.
        origin, draws = jnp.zeros_like(factor[0]), own.reshape(_TRIES, -1)
        start = origin, jnp.full((), jnp.inf, z.dtype), origin
        t = jax.lax.scan(attempt, start, jnp.vstack([draws[:1], draws]))[0][0]
        change = jnp.nan_to_num(t @ unit)
        return {"z": z + change[:dim]} | ({"u": u + change[dim:]} if "u" in state else {})
