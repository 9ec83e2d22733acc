"""Decides afresh whether single entries are details or outliers, where A reads each by itself.

The prior's variances adapt to either answer and then defend it, so these Metropolis steps use the
gauge itself. Each costs an evaluation of it, so they go to the measurements that stand out.
"""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax.scipy.special import ndtri
from jax.scipy.stats import norm

from gibbsprior.core.precision import Array
from gibbsprior.operators.base import Operator
from gibbsprior.samplers.chains import Kernel, State
from gibbsprior.samplers.gibbs.reflections import Walls
from gibbsprior.structure.outliers import OutlierLaw

_MOST_TRIES = 64


class Suspects(Kernel):
    """Those steps, and then ``sweep``. An entry is proposed near its y, or near its neighbours'.

    ``data`` holds, for each measurement, the cumulative "suspicion" by which it is chosen, and the
    "usual" value and the "scatter" of its neighbours.

    Attributes:
        prior_energy: A pytree that maps x − center to minus its log prior.
        entries: The entry that each measurement reads.
        gains: The factor with which it does.
    """

    sweep: Kernel
    to_signal: Operator
    from_signal: Operator
    prior_energy: Callable[[Array], Array]
    law: OutlierLaw
    walls: Walls
    entries: Array
    gains: Array

    def step(self, key: Array, state: State, data: State, time: Array, warmup: Array) -> State:
        (own_key, key), x = jax.random.split(key), self.to_signal.apply(state["z"])
        shape = (4, min(len(x) // 16 + 1, _MOST_TRIES))
        choice, side, step, test = jax.random.uniform(own_key, shape, x.dtype)
        chosen = (data["suspicion"] <= choice[:, None]).sum(axis=1)
        y, usual, scatter, entries, gains = (
            jnp.asarray(values)[chosen]
            for values in (data["y"], data["usual"], data["scatter"], self.entries, self.gains)
        )
        values = jnp.where(side < 0.5, y + ndtri(step), usual + scatter * ndtri(step)) / gains
        lower, upper = (jnp.broadcast_to(wall, x.shape)[entries] for wall in self.walls)
        limits = jnp.where((lower <= values) & (values <= upper), -jnp.log(test), -jnp.inf)

        def attempt(carry: tuple[Array, Array], i: Array) -> tuple[tuple[Array, Array], None]:
            x, energy = jnp.asarray(carry[0]), carry[1]
            old, seen = x[entries[i]], gains[i] * jnp.stack([x[entries[i]], values[i]])
            logs = norm.logpdf(seen, y[i]), norm.logpdf(seen, usual[i], scatter[i])
            own = self.law.energies(seen - y[i]) + jnp.logaddexp(*logs)
            x = x.at[entries[i]].set(values[i])
            new_energy = self.prior_energy(x)
            accept = new_energy - energy + own[1] - own[0] < limits[i]
            x = x.at[entries[i]].set(jnp.where(accept, values[i], old))
            return (x, jnp.where(accept, new_energy, energy)), None

        moved = jax.lax.scan(attempt, (x, self.prior_energy(x)), jnp.arange(len(chosen)))[0][0]
        state = state | {"z": state["z"] + self.from_signal.apply(moved - x)}
        return self.sweep.step(key, state, data, time, warmup)

    def record(self, state: State, data: State) -> State:
        return self.sweep.record(state, data)
