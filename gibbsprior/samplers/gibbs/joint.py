"""Moves the signal together with the parameters u of a forward model, which need not be linear.

Given the signal, the data pin such parameters, so the two travel along one path of corrected
reflections. Its mass comes from the Gauss–Newton curvature at the warm-up's mean.
"""

from collections.abc import Callable
from dataclasses import replace

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from gibbsprior.core.precision import AnyArray, Array
from gibbsprior.samplers.chains import Draws, Kernel, State
from gibbsprior.samplers.gibbs.counts import corrected, first_state
from gibbsprior.samplers.gibbs.latent_gaussian import LatentGaussian, warm_up_rate
from gibbsprior.samplers.gibbs.matrix_free import Dynamics, MatrixFreePrecision, prior_precision
from gibbsprior.samplers.gibbs.move import Clock, Fit, Move
from gibbsprior.samplers.gibbs.reflections import Walls

_FIRST_ITERATIONS = 24
_MARGIN = 1.1
# The signal can mimic a parameter. With equal masses the pair would double the stiffness.
_HEAVIER = 3.0


class JointReflections(Move):
    """The move. Its sweep's ``forward`` is the identity, so a "prediction" is z itself.

    Attributes:
        matrix: The prior's part of the precision, with the identity as A.
        curvatures: About those of the parameters' prior.
        u: The parameters at which ``misfit`` works.
    """

    matrix: MatrixFreePrecision
    walls: Walls
    fit: Fit
    curvatures: Array
    u: Array

    def init(self, z: np.ndarray) -> Draws:
        zeros = np.zeros((*z.shape[:-1], z.shape[-1] + len(self.u)))
        return first_state(z) | {"diagonal": zeros, "probe": zeros, "mass": zeros}

    def at(self, u: Array) -> "JointReflections":
        return replace(self, u=u)

    def noise_size(self, dim: int) -> int:
        return 3 * (dim + len(self.u)) + 2

    def allows(self, z: Array) -> Array:
        return self.walls.hold(z)

    def misfit(self, prediction: Array, y: Array) -> Array:
        return self.fit.misfit(self.fit.predict(prediction, self.u), y)

    def advance(
        self, noise: Array, state: State, v: Array, precision: Array, data: State, clock: Clock
    ) -> State:
        fit, rows, dim, root = self.fit, self.matrix.rows, len(state["z"]), jnp.sqrt(precision)
        u_anchor = state["u_anchor"] + warm_up_rate(clock) * (state["u"] - state["u_anchor"])

        def predict(w: Array) -> Array:
            return fit.predict(w[:dim], w[dim:])

        anchor = jnp.concatenate([state["anchor"], u_anchor])
        typical, push = jax.linearize(predict, anchor)
        pull = jax.vjp(predict, anchor)[1]
        # A precision other than 1 goes with Gaussian noise, whose slope it multiplies.
        slope, curvature = fit.slope_near(typical, data["y"])
        tuned = _tuned_mass(push, lambda r: pull(r)[0], curvature, state, clock)
        pulled = prior_precision(rows, self.matrix.rows_bound, v)[0]

        def prior(w: Array) -> Array:
            return (rows.apply(w[:dim]) ** 2 / v).sum() / 2 + fit.parameter_energy(w[dim:])

        def force(w: Array) -> Array:
            prediction, back = jax.vjp(predict, w)
            held = [pulled(w[:dim]), jax.grad(fit.parameter_energy)(w[dim:])]
            return back(precision * slope(prediction))[0] + jnp.concatenate(held)

        def potential(w: Array) -> Array:
            return prior(w) + fit.misfit(root * predict(w), root * data["y"])

        matrix = eqx.tree_at(lambda matrix: matrix.forward_bound, self.matrix, tuned["mass"][:dim])
        _, inverse_mass, duration = matrix.dynamics(v, jnp.max(precision), noise[0])
        own_mass = jnp.max(precision) * tuned["mass"][dim:] + self.curvatures + 1e-12
        inverse_mass = jnp.concatenate([jnp.broadcast_to(inverse_mass, (dim,)), 1 / own_mass])

        def stiffness(w: Array) -> Array:
            held = [pulled(w[:dim]), self.curvatures * w[dim:]]
            return inverse_mass * (pull(precision * curvature * push(w))[0] + jnp.concatenate(held))

        lower, upper = (jnp.broadcast_to(side, (dim,)) for side in self.walls)
        free = jnp.full_like(state["u"], jnp.inf)
        walls = Walls(jnp.concatenate([lower, -free]), jnp.concatenate([upper, free]))
        both = state | {"z": jnp.concatenate([state["z"], state["u"]])}
        dynamics = Dynamics(stiffness, inverse_mass, duration)
        moved = corrected(noise[1:], both, potential, force, dynamics, walls, clock)
        return moved | tuned | {"z": moved["z"][:dim], "u": moved["z"][dim:], "u_anchor": u_anchor}


def _tuned_mass(
    push: Callable[[Array], Array],
    pull: Callable[[Array], Array],
    curvature: Array,
    state: State,
    clock: Clock,
) -> State:
    """A diagonal "mass" of at least Jᵀ·curvature·J, which only the warm-up changes.

    Its shape is that matrix's row sums plus its diagonal, and power iteration finds its size.
    """
    (time, warmup), is_signal = clock, np.arange(len(state["mass"])) < len(state["z"])

    def iterate(index: Array, tuned: State) -> State:
        count, probe = index + jnp.where(time > 0, _FIRST_ITERATIONS + time, 0), tuned["probe"]
        key = jax.random.fold_in(jax.random.key(0), count)
        signs = jax.random.rademacher(key, (len(curvature) + len(probe),), probe.dtype)
        squares = pull(jnp.sqrt(curvature) * signs[: len(curvature)]) ** 2
        rate = 1 / jnp.minimum(count + 1, 10 + count / 10)
        diagonal = tuned["diagonal"] + rate * (squares - tuned["diagonal"])
        sums = jnp.abs(pull(curvature * push(jnp.asarray(is_signal, probe.dtype))))
        shape = jnp.where(is_signal, sums + diagonal, _HEAVIER * diagonal)
        scales = jnp.where(shape > 0, shape, jnp.inf) ** -0.5
        # Fresh noise keeps every direction in the probe, since the largest one may move.
        probe += 0.01 * signs[len(curvature) :] / len(probe) ** 0.5
        image = scales * pull(curvature * push(scales * probe / jnp.linalg.norm(probe)))
        size = jnp.linalg.norm(image)
        probe = image / jnp.where(size > 0, size, 1)
        return {"diagonal": diagonal, "probe": probe, "mass": _MARGIN * size * shape}

    count = jnp.where(time == 0, _FIRST_ITERATIONS, time < warmup)
    return jax.lax.fori_loop(
        0, count, iterate, {n: state[n] for n in ("diagonal", "probe", "mass")}
    )


class JointSweep(Kernel):
    """A sweep whose state also holds the parameters "u". Its draws have them as "unconstrained"."""

    sweep: LatentGaussian

    def init(self, z: np.ndarray, u: np.ndarray) -> Draws:
        """States at the points along the last axes."""
        # A saved result can hold no empty array, so u has a spare entry.
        return self.sweep.init(z) | {name: _padded(u) for name in ("u", "u_anchor")}

    def step(self, key: Array, state: State, data: State, time: Array, warmup: Array) -> State:
        own = state | {name: state[name][:-1] for name in ("u", "u_anchor")}
        moved = self._at(state).step(key, own, data, time, warmup)
        return moved | {name: _padded(moved[name]) for name in ("u", "u_anchor")}

    def record(self, state: State, data: State) -> State:
        u = state["u"][:-1]
        return self._at(state).record(state, data) | ({"unconstrained": u} if len(u) else {})

    def _at(self, state: State) -> LatentGaussian:
        return eqx.tree_at(lambda s: s.move, self.sweep, self.sweep.move.at(state["u"][:-1]))


def _padded(u: AnyArray) -> AnyArray:
    xp = u.__array_namespace__()
    return xp.concatenate([u, xp.zeros((*u.shape[:-1], 1), u.dtype)], axis=-1)
