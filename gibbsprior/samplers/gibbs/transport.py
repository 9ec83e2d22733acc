"""Moves the parameters of a small model that is linear in z, with z integrated out.

The signal is carried along at fixed standard scores under its Gaussian conditional. So the steps
stay long however low the noise, where a path in (z, u) would have to follow a thin, curved ridge.
"""

from dataclasses import replace
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.linalg import cho_solve, solve_triangular
from jax.scipy.special import log_ndtr, ndtr

from gibbsprior.core.precision import Array
from gibbsprior.samplers.chains import Draws, State
from gibbsprior.samplers.gibbs.cholesky import NOISE_GAIN, lower_factor, overrelax
from gibbsprior.samplers.gibbs.joint import JointReflections
from gibbsprior.samplers.gibbs.move import Clock, Move, in_either_order
from gibbsprior.samplers.tuning import tuned_step

_TRIES = 3
_GOAL = 0.4


class _Point(NamedTuple):
    u: Array
    z: Array
    scores: Array
    energy: Array
    mean: Array
    factor: Array
    reach: Array


class Transport(Move):
    """Random-walk Metropolis on one of the first ``count`` parameters at a time.

    Attributes:
        rows: W.
        is_enough: Whether to draw z too, and do without ``joint``. That needs no walls.
    """

    joint: JointReflections
    rows: Array
    count: int = eqx.field(static=True)
    is_enough: bool = eqx.field(static=True)

    def init(self, z: np.ndarray) -> Draws:
        own = {"reach": np.full((*z.shape[:-1], self.count), 0.3)}
        return own if self.is_enough else own | self.joint.init(z)

    def at(self, u: Array) -> Move:
        return replace(self, joint=self.joint.at(u))

    def noise_size(self, dim: int) -> int:
        return 3 * (_TRIES + 1) + (dim if self.is_enough else 1 + self.joint.noise_size(dim))

    def allows(self, z: Array) -> Array:
        return self.joint.allows(z)

    def misfit(self, prediction: Array, y: Array) -> Array:
        return self.joint.misfit(prediction, y)

    def advance(
        self, noise: Array, state: State, v: Array, precision: Array, data: State, clock: Clock
    ) -> State:
        own, rest = jnp.split(noise, [3 * (_TRIES + 1)])

        def carried(state: State) -> State:
            end = self._walk(own.reshape(-1, 3), state, v, precision, data["y"], clock)
            z = end.z
            if self.is_enough:
                kick = solve_triangular(end.factor, NOISE_GAIN * rest, lower=True, trans=1)
                z = overrelax(z, end.mean + kick)
            return {"u": end.u, "z": jnp.where(jnp.isfinite(z).all(), z, end.z), "reach": end.reach}

        def joint(state: State) -> State:
            return self.joint.advance(rest[1:], state, v, precision, data, clock)

        return carried(state) if self.is_enough else in_either_order(rest[0], carried, joint, state)

    def _walk(
        self, noise: Array, state: State, v: Array, precision: Array, y: Array, clock: Clock
    ) -> _Point:
        fit, z, prior = self.joint.fit, state["z"], (self.rows.T / v) @ self.rows

        def attempt(last: _Point, given: tuple[Array, Array]) -> tuple[_Point, None]:
            (choice, step, test), is_first = given
            which = jnp.minimum(ndtr(choice) * self.count, self.count - 1).astype(int)
            u = jnp.asarray(last.u).at[which].add(jnp.where(is_first, 0, last.reach[which] * step))
            offset, push = jax.linearize(lambda z: fit.predict(z, u), 0 * z)
            columns = jax.vmap(push)(jnp.eye(len(z), dtype=z.dtype))
            factor = lower_factor((columns * precision) @ columns.T + prior)
            mean = cho_solve((factor, True), columns @ (precision * (y - offset)))
            gaps, held = offset + mean @ columns - y, self.rows @ mean
            energy = (gaps @ (precision * gaps) + held @ (held / v)) / 2 + fit.parameter_energy(u)
            energy += jnp.log(jnp.diag(factor)).sum()
            scores = jnp.where(is_first, (z - mean) @ factor, last.scores)
            moved = mean + solve_triangular(factor, scores, lower=True, trans=1)
            gain = jnp.where(self.allows(moved), last.energy - energy, -jnp.inf)
            chance = jnp.exp(jnp.minimum(jnp.nan_to_num(gain, nan=-jnp.inf), 0))
            reach = tuned_step(last.reach[which], jnp.where(is_first, _GOAL, chance), _GOAL, *clock)
            new = _Point(u, jnp.where(is_first, z, moved), scores, energy, mean, factor, last.reach)
            accept = is_first | (log_ndtr(test) < gain)
            kept = jax.tree.map(lambda a, b: jnp.where(accept, a, b), new, last)
            return kept._replace(reach=kept.reach.at[which].set(reach)), None

        # The first attempt stands still, to find the current scores and energy.
        start = _Point(state["u"], z, z, z[0], z, prior, state["reach"])
        return jax.lax.scan(attempt, start, (noise, np.arange(len(noise)) == 0))[0]
