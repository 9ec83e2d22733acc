"""The gauge ‖Wx‖_p with p < 1, by way of the Bayesian bridge (Polson, Scott and Windle).

Given the scale, the energy is S^(1/p) with S = Σ|Wx|^p. Its tangent λS gives independent entries,
each a Gaussian scale mixture. A sweep is reversible under that prior, so a Metropolis test on the
gap between the energy and its tangent makes it exact. The warm-up places the tangent.
"""

from functools import partial

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from gibbsprior.core.precision import Array, to_jax
from gibbsprior.operators.base import Operator
from gibbsprior.samplers.chains import Draws, State
from gibbsprior.samplers.gibbs.latent_gaussian import (
    Random,
    Sweep,
    gamma_sizes,
    warm_up_rate,
)
from gibbsprior.samplers.gibbs.norms import STRETCH_SIZE, stretched
from gibbsprior.samplers.gibbs.stable import stable_variances
from gibbsprior.samplers.gibbs.variates import choice, standard_gamma
from gibbsprior.structure.scale import ScaleLaw

_SWAPS = 4
_UNTESTED = 0.3
"""For this share of the warm-up the tangent is still moving, and every sweep is accepted."""


class Columns(eqx.Module):
    """What the data see of each coefficient.

    Attributes:
        images: In each row, one coefficient's image under the sweep's ``forward``.
        sizes: Their lengths.
        likeness: The signed fourth power of the cosine between each two, and 0 on the diagonal.
    """

    images: np.ndarray
    sizes: np.ndarray
    likeness: np.ndarray

    def __init__(self, images: np.ndarray) -> None:
        self.images, self.sizes = images, np.linalg.norm(images, axis=1)
        units = images / np.where(self.sizes > 0, self.sizes, 1)[:, None]
        cosines = units @ units.T
        self.likeness = cosines**3 * abs(cosines) * (1 - np.eye(len(images)))


class BridgeGibbs(Sweep):
    """The sweep. Its move must be reversible in z.

    Attributes:
        rows: W, which is square.
        from_rows: Its inverse.
    """

    rows: Operator
    from_rows: Operator
    p: float = eqx.field(static=True)
    scale: ScaleLaw
    columns: Columns

    def init(self, z: np.ndarray) -> Draws:
        gauge = np.linalg.norm(self.rows.apply_rows(z), self.p, axis=-1)
        tangent = np.maximum(gauge * self.scale.slope(gauge, z.shape[-1]), z.shape[-1])
        own = {"tangent": tangent, "dilate": 0 * gauge + 1, "sweep_rate": 0 * gauge}
        return super().init(z) | own | ({"anchor": z} if self.scale.is_random else {})

    def random_sizes(self) -> list[tuple[int, int]]:
        uniform, normal = gamma_sizes(self.scale)
        return [(3 * _SWAPS + STRETCH_SIZE + uniform, normal), (2, 0)]

    def gauge(self, z: Array) -> Array:
        return self._gauge_of_rows(self.rows.apply(z))

    def rescale(self, random: Random, state: State, data: State) -> State:
        """Swaps, stretches and a draw of the scale. The tested move begins at "before"."""
        for_swaps, for_stretch, for_scale = jnp.split(
            random[0], np.cumsum([3 * _SWAPS, STRETCH_SIZE])
        )
        z = self._swapped(for_swaps.reshape(_SWAPS, 3), state["z"], data["y"])
        if not self.scale.is_random:
            return {"z": z, "before": z}
        z = stretched(self, self.rows, self._energy, for_stretch, z, state["anchor"], data["y"])
        gamma = partial(standard_gamma, for_scale, random[1])
        return {"z": z, "before": z, "dilate": self.scale.given(gamma, self.gauge(z), len(z))}

    def variances(self, random: Random, state: State) -> Array:
        words = jnp.asarray(random[0] * 2.0**32).astype(jnp.uint32)
        log_rate = jnp.log(self._rate(state))
        tilts = jnp.exp(log_rate) * jnp.abs(self.rows.apply(state["z"])) ** self.p
        logs = stable_variances(jax.random.wrap_key_data(words, impl="threefry2x32"), tilts, self.p)
        return jnp.exp(logs - 2 / self.p * log_rate)

    def step(self, key: Array, state: State, data: State, time: Array, warmup: Array) -> State:
        key, test_key = jax.random.split(key)
        state = super().step(key, state, data, time, warmup)
        pair = jnp.stack([state.pop("before"), state["z"]])
        gauges = jax.vmap(self.gauge)(pair)
        energies = gauges / state["dilate"]
        gaps = energies - self._rate(state) * gauges**self.p
        chance = jnp.exp(jnp.minimum(jnp.nan_to_num(gaps[0] - gaps[1], nan=-jnp.inf), 0))
        is_untested = (time < _UNTESTED * warmup) & jnp.isfinite(gaps[1])
        chosen = (is_untested | (jax.random.uniform(test_key) < chance)).astype(int)
        # A steeper tangent shrinks the gauge, so a full step would overshoot.
        rate = jnp.minimum(warm_up_rate((time, warmup)), self.p / 2)
        tangent = state["tangent"] * (jnp.maximum(energies[chosen], 1) / state["tangent"]) ** rate
        return state | {"z": pair[chosen], "tangent": tangent, "sweep_rate": chance}

    def record(self, state: State, data: State) -> State:
        return super().record(
            {n: a for n, a in state.items() if n not in ("tangent", "dilate")}, data
        )

    def _rate(self, state: State) -> Array:
        """λ, for the tangent at which the gauge over the scale is "tangent"."""
        return state["tangent"] ** (1 - self.p) / state["dilate"] ** self.p / self.p

    def _gauge_of_rows(self, rows: Array) -> Array:
        return (jnp.abs(rows) ** self.p).sum(axis=-1) ** (1 / self.p)

    def _energy(self, rows: Array) -> Array:
        return self.scale.energy(self._gauge_of_rows(rows), len(rows))

    def _swapped(self, uniform: Array, z: Array, y: Array) -> Array:
        """Metropolis moves that hand a large coefficient's effect to one that looks like it.

        Sharing it on the way would cost far more energy than a sweep can find.
        """
        columns = to_jax(self.columns)

        def energy(rows: Array, prediction: Array) -> Array:
            misfit = self.move.misfit(prediction, y)
            return self._energy(rows) + self.level.energy(misfit, self.half_count)

        def attempt(carry: tuple[Array, ...], draw: Array) -> tuple[tuple, None]:
            rows, prediction, now = carry
            i = choice(draw[0], (rows * columns.sizes) ** 2)
            pair = jnp.stack([i, choice(draw[1], abs(columns.likeness[i]))])
            sizes, totals = columns.sizes[pair], abs(columns.likeness[pair]).sum(axis=1)
            values = jnp.sign(columns.likeness[i, pair[1]]) * (rows[pair] * sizes)[::-1] / sizes
            moved = (
                jnp.asarray(rows).at[pair].set(values),
                prediction + (values - rows[pair]) @ columns.images[pair],
            )
            new = energy(*moved)
            accept = jnp.log(draw[2]) < now - new + jnp.log(totals[0] / totals[1])
            accept &= (totals[0] > 0) & self.move.allows(self.from_rows.apply(moved[0]))
            return jax.tree.map(partial(jnp.where, accept), (*moved, new), carry), None

        start = self.rows.apply(z), self.forward.apply(z)
        first: tuple[Array, ...] = (*start, energy(*start))
        rows = jax.lax.scan(attempt, first, uniform)[0][0]
        return jnp.where((rows == start[0]).all(), z, self.from_rows.apply(rows))
