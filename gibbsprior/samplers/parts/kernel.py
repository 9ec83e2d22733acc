"""Jumps between the parts of a prior, and Hamiltonian moves within them.

The prior is a mixture of ellipsoids' Gibbs priors, times a correction if they form a union. Given
x, a step draws the part and the variances. It then proposes others from the mesh, with a handful
of signals for each, and compares the mean weights of the two handfuls, of which the present x is
one (Andrieu, Doucet and Holenstein). So a single step can cross between modes, at their exact odds.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.linalg import block_diag, solve_triangular

from gibbsprior.core.precision import AnyArray, Array
from gibbsprior.samplers.chains import Draws, Kernel, State
from gibbsprior.samplers.gibbs.factor import stable_factor
from gibbsprior.samplers.gibbs.reflections import Walls
from gibbsprior.samplers.gibbs.variates import (
    GAMMA_SIZES,
    choice,
    random_numbers,
    standard_gamma,
    unit_variances,
)
from gibbsprior.samplers.parts.billiards import billiard_path
from gibbsprior.samplers.parts.sequential import Guide, sequential_draws
from gibbsprior.samplers.tuning import tuned_step
from gibbsprior.samplers.variance import log_level_density, log_variance_density
from gibbsprior.structure.mixtures import EllipsoidMixture
from gibbsprior.structure.scale import RandomScale, ScaleLaw

_TRIES = 8
_WEIGHED_TRIES = 32
_BLUR = 0.35
_GOAL = 0.7
_MOST_STEPS = 24


class Place(NamedTuple):
    """A part, and the logarithms of its variance and of any unknown variance of the noise."""

    part: Array
    point: Array

    @property
    def log_level(self) -> Array:
        return self.point[1:].sum()


class Parts(eqx.Module):
    """The posterior of w, which is x followed by any parameters of the data term.

    ``data`` holds "y", the arrays of its ``mesh``, and for each part the "measured" sites that are
    exact. Unless there is a ``forward``, it holds each part's own as "slopes".

    Attributes:
        mixture: The parts.
        grams: WᵀW for each.
        scale: With ``gauge``, the true prior.
        forward: The prediction's derivative in w.
        terms: A pytree that maps w and y to the misfit and the parameters' prior energy.
        curvatures: About the curvature of that energy in each parameter.
        level: The law of the noise's variance.
    """

    mixture: EllipsoidMixture
    grams: Array
    gauge: Callable[[Array], Array]
    scale: ScaleLaw
    forward: Array | None
    terms: Callable[[Array, Array], tuple[Array, Array]]
    curvatures: Array
    level: ScaleLaw
    half_count: Array
    walls: Walls

    def log_correction(self, w: Array) -> Array:
        """The true prior over the mixture."""
        x = w[: self.mixture.dim]
        return -self.scale.energy(self.gauge(x), len(x)) - self.mixture.log_density(x)

    def potential(self, place: Place, y: Array, w: Array) -> Array:
        """The terms of the energy, given the place, that depend on w."""
        mixture, (misfit, own) = self.mixture, self.terms(w, y)
        white = mixture.whiteners[place.part] @ (w[: mixture.dim] - mixture.centers[place.part])
        return (
            white @ white / 2 * jnp.exp(-place.point[0]) + misfit * jnp.exp(-place.log_level) + own
        )

    def prior_rows(self, part: Any, log_variance: AnyArray) -> AnyArray:
        """[M b], where the part's Gaussian energy is ‖Mw − b‖²/2, in NumPy or JAX."""
        xp, (dim, count) = (
            log_variance.__array_namespace__(),
            (self.mixture.dim, len(self.curvatures)),
        )
        whitener = self.mixture.whiteners[part] * xp.exp(-log_variance / 2)
        upper = whitener, xp.zeros((dim, count)), (whitener @ self.mixture.centers[part])[:, None]
        lower = xp.sqrt(self.curvatures)[:, None] * xp.eye(count, dim + count + 1, dim)
        return xp.vstack([xp.hstack(upper), lower])

    def log_prior(self, part: Any, point: AnyArray) -> AnyArray:
        """The rest of the log density, in NumPy or JAX."""
        mixture, u, t = self.mixture, point[0], point[1:].sum()
        logs = mixture.log_weights[part] + mixture.log_determinants[part]
        logs += log_variance_density(u, self._law(part), mixture.dim)
        if isinstance(self.level, RandomScale):
            logs += log_level_density(t, self.level) - self.half_count * t
        return logs - mixture.dim / 2 * (u + math.log(2 * math.pi))

    def given(self, random: list[tuple[Array, Array]], w: Array, y: Array) -> Place:
        """A draw of the place, given w."""
        ((uniform, normal), for_scale, for_level), x = random, w[: self.mixture.dim]
        gauges = self.mixture.gauges(x)
        part = _choice(uniform[0], self.mixture.log_joint(gauges))
        dilate = self._law(part).given(partial(standard_gamma, *for_scale), gauges[part], len(x))
        variances = [dilate**2 * unit_variances(gauges[part] / dilate, normal[0], uniform[1])]
        if self.level.is_random:
            gamma = partial(standard_gamma, *for_level)
            variances.append(self.level.given(gamma, self.terms(w, y)[0], self.half_count))
        return Place(part, jnp.log(jnp.stack(variances)))

    def proposed(self, uniform: Array, data: State) -> Place:
        """A node of the mesh, blurred, from three uniform numbers."""
        logs = data["log_weights"]
        part, node = jnp.divmod(_choice(uniform[0], logs.ravel()), logs.shape[1])
        blur = jax.scipy.special.logit(uniform[1 : 1 + data["spacing"].shape[1]])
        return Place(part, data["nodes"][part, node] + _BLUR * data["spacing"][part] * blur)

    def guide(self, place: Place, data: State) -> Guide:
        """The Gaussian with the sites of the nearest anchor."""
        part, (u, *_), dim = place.part, place.point, len(self.walls.lower)
        anchor = ((data["anchors"][part] - place.point) ** 2).sum(axis=1).argmin()
        order, own = jnp.asarray(data["orders"])[part, anchor], data["sites"][part, anchor]
        fixed = data["measured"][part] * jnp.stack([jnp.exp(-place.log_level), 1])[:, None]
        precisions, places = jnp.concatenate([fixed, own], axis=1)
        forward = data["slopes"][part] if self.forward is None else self.forward
        prior, weighted = self.prior_rows(part, u), forward.T * precisions[:-dim]
        gram = block_diag(self.grams[part] * jnp.exp(-u), jnp.diag(self.curvatures))
        gram += weighted @ forward + jnp.diag(precisions[-dim:])
        information = prior[:, -1] @ prior[:, :-1] + weighted @ places[:-dim]
        information += (precisions * places)[-dim:]

        def rows() -> Array:
            sites = (
                jnp.sqrt(precisions)[:, None] * jnp.c_[jnp.vstack([forward, jnp.eye(dim)]), places]
            )
            return jnp.vstack([sites, prior])[:, jnp.append(order, dim)]

        factor, half = stable_factor(gram[order][:, order], information[order], rows)
        mean = solve_triangular(factor, half, lower=True, trans=1)
        return Guide(order, factor, mean, own[:, -dim:][:, order], jnp.stack(self.walls)[:, order])

    def tries(
        self, place: Place, guide: Guide, uniform: Array, given: Array, data: State
    ) -> tuple[Array, Array]:
        """Signals proposed at this place, and their log weights for the mixture's posterior."""
        x, log_proposal = sequential_draws(guide, uniform, given)
        nodes, width = data["nodes"][place.part], _BLUR * data["spacing"][place.part]
        blurs = jax.scipy.stats.logistic.logpdf(place.point, nodes, width).sum(axis=1)
        log_proposal += jax.nn.logsumexp(data["log_weights"][place.part] + blurs)
        potentials = jax.vmap(partial(self.potential, place, data["y"]))(x)
        logs = self.log_prior(*place) - potentials - log_proposal
        return x, jnp.where(jnp.isfinite(logs), logs, -jnp.inf)

    def _law(self, part: Array) -> ScaleLaw:
        return jax.tree.map(lambda values: values[part], self.mixture.scale)


class PartJumps(Kernel):
    """The kernel."""

    parts: Parts

    @staticmethod
    def init(x: np.ndarray) -> Draws:
        """States at the points along the last axis."""
        zero = np.zeros(x.shape[:-1])
        return {"z": x, "step_size": zero + 0.3, "acceptance_rate": zero, "jump_rate": zero}

    def step(self, key: Array, state: State, data: State, time: Array, warmup: Array) -> State:
        parts, x, y = self.parts, state["z"], data["y"]
        sizes = [(2, 1), GAMMA_SIZES, GAMMA_SIZES, (2 * len(x) * _TRIES, 0), (7, len(x))]
        *for_place, (for_tries, _), (uniform, momentum) = random_numbers(key, sizes, x.dtype, time)
        pair = parts.given(for_place, x, y), parts.proposed(uniform, data)
        places = jax.tree.map(lambda *both: jnp.stack(both), *pair)
        guides = jax.lax.map(lambda place: parts.guide(place, data), places)
        tries, logs = jax.vmap(parts.tries, (0, 0, 0, 0, None))(
            places, guides, for_tries.reshape(2, -1, _TRIES), jnp.stack([x, jnp.nan * x]), data
        )
        both = jnp.stack([x, tries[1, _choice(uniform[3], logs[1])]])
        corrections = jax.vmap(parts.log_correction)(both)
        # A start that the likelihood rules out takes any way out.
        gain = jnp.diff(jax.nn.logsumexp(logs, axis=1) + corrections)[0]
        jump_rate = _chance(gain + jnp.where(jnp.isfinite(logs[0, 0]), 0, jnp.inf))
        chosen = (uniform[4] < jump_rate).astype(int)
        x, correction, place, guide = jax.tree.map(
            lambda each: each[chosen], (both, corrections, places, guides)
        )

        inverse = solve_triangular(guide.factor, jnp.eye(len(x)), lower=True)
        # Steps of many sizes serve parts and regions that need different ones.
        size = state["step_size"] * 4 ** (uniform[5] - 0.5)
        steps = jnp.minimum(jnp.ceil(1.5 / size), _MOST_STEPS).astype(int)
        potential, root = partial(parts.potential, place, y), inverse.T[jnp.argsort(guide.order)]
        end, loss = billiard_path(potential, parts.walls, root, x, momentum, size, steps)
        acceptance = _chance(loss + parts.log_correction(end) - correction)
        step_size = tuned_step(state["step_size"], acceptance, _GOAL, time, warmup)
        return {
            "z": jnp.where(uniform[6] < acceptance, end, x),
            "step_size": jnp.minimum(step_size, 1),
            "acceptance_rate": acceptance,
            "jump_rate": jump_rate,
        }

    def record(self, state: State, data: State) -> State:
        x, u = jnp.split(state["z"], [self.parts.mixture.dim])
        draw = {
            "x": x,
            "gauge": self.parts.gauge(x),
            "misfit": self.parts.terms(state["z"], data["y"])[0],
        }
        statistics = {name: value for name, value in state.items() if name != "z"}
        return draw | statistics | ({"unconstrained": u} if len(u) else {})


class PartWeights(Kernel):
    """Each step gives an independent "log_weight", whose mean weight is ∫ exp(−energy) dx."""

    parts: Parts

    def step(self, key: Array, state: State, data: State, time: Array, warmup: Array) -> State:
        parts, nothing = self.parts, jnp.nan * self.parts.walls.lower
        sizes = [(len(nothing) * _WEIGHED_TRIES, 0), (4, 0)]
        (for_tries, _), (uniform, _) = random_numbers(key, sizes, nothing.dtype, time)
        place, for_tries = parts.proposed(uniform, data), for_tries.reshape(-1, _WEIGHED_TRIES)
        x, logs = parts.tries(place, parts.guide(place, data), for_tries, nothing, data)
        total = jax.nn.logsumexp(logs) + parts.log_correction(x[_choice(uniform[3], logs)])
        return {"log_weight": jnp.where(jnp.isnan(total), -jnp.inf, total - math.log(len(x)))}

    def record(self, state: State, data: State) -> State:
        return state


def _choice(uniform: Array, log_weights: Array) -> Array:
    return choice(uniform, jnp.exp(log_weights - log_weights.max()))


def _chance(log_ratio: Array) -> Array:
    return jnp.exp(jnp.minimum(jnp.nan_to_num(log_ratio, nan=-jnp.inf), 0))
