"""Bodies whose radial function is a power sum of other bodies' radial functions."""

import copy
import itertools
import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from scipy import special

from gibbsprior.bodies.base import StarBody, with_gibbs_radii
from gibbsprior.bodies.lp import lp_norm
from gibbsprior.bodies.parts import Ellipsoids, Parts, as_parts
from gibbsprior.core.checks import is_traced, positive, real_array
from gibbsprior.core.estimate import Estimate
from gibbsprior.core.memo import remembered
from gibbsprior.core.precision import BLOCK_ENTRIES, Array, to_jax
from gibbsprior.core.seeds import key_of
from gibbsprior.core.verdict import Verdict
from gibbsprior.gauges.convexity import general_convexity
from gibbsprior.gauges.quadrature import QUADRATURE_LIMIT, quadrature_log_volume
from gibbsprior.gauges.rounding import DENSE_LIMIT
from gibbsprior.gauges.volume import annealed_body
from gibbsprior.structure.unions import EllipsoidBlend, Structure

_VOLUME_DRAWS = 2**15
_VOLUME_ERROR = 5e-4
_WIDEST_WEIGHTS = math.log(64)

_Rejection = tuple[jax.Array, jax.Array, jax.Array]


class PowerSum(StarBody):
    """The body with ρ = ‖(s_i ρ_i)‖_power, for parts with radial functions ρ_i and scales s_i.

    At power = dim its volume is the sum of the scaled parts', and its directions are a mixture of
    theirs. That mixture is the proposal for the draws and the volume at every other power.
    """

    parts: Parts

    if TYPE_CHECKING:

        @property
        def power(self) -> float: ...

    @property
    def dim(self) -> int:
        return self.parts.shape[1]

    @property
    def bodies(self) -> tuple[StarBody, ...]:
        """The parts."""
        return _separately(self.parts)

    @property
    def _log_scales(self) -> Array:
        """The log of each s_i."""
        return np.zeros(self.parts.shape[0])

    def point_gauge(self, x: Array) -> Array:
        smallest, radii = self._relative_radii(x)
        return smallest / lp_norm(radii, self.power)

    def closed_log_volume(self) -> Array | None:
        is_sum = self.power == self.dim or self.parts.shape[0] == 1
        volumes = self.parts.closed_log_volumes() if is_sum else None
        if volumes is None:
            return None
        volumes = volumes + self.dim * self._log_scales
        return jax.nn.logsumexp(volumes) if is_traced(volumes) else special.logsumexp(volumes)

    def measure_log_volume(self, seed: int) -> Estimate:
        if self.dim <= QUADRATURE_LIMIT and (estimate := quadrature_log_volume(self)).stderr < 1e-4:
            return estimate
        if not self._has_good_proposal:
            return super().measure_log_volume(seed)
        closed = self.parts.closed_log_volumes()
        if closed is None:
            known = [body.log_volume(seed) for body in self.bodies]
            values, errors = np.array([[e.value, e.stderr] for e in known]).T
        else:
            values, errors = np.asarray(closed), np.zeros(len(closed))
        values = values + self.dim * self._log_scales
        # The parts share a seed, so their errors may be correlated.
        total = Estimate(
            special.logsumexp(values), special.softmax(values) @ errors, "sum of estimated volumes"
        )
        return total if self.power == self.dim else total + self._log_mean_weight(values, seed)

    def decide_convexity(self, seed: int) -> Verdict:
        if self.parts.shape[0] == 1:
            return self.bodies[0].convexity(seed)
        if self.dim > DENSE_LIMIT:
            return general_convexity(self, seed)
        factors = self.parts.factors() * np.exp(self._log_scales)[:, None, None]
        by_size = factors[np.argsort(-np.linalg.slogdet(factors)[1])]
        # Two ellipsoids cross most sharply in the plane of their extreme relative axes.
        pairs = list(itertools.islice(itertools.combinations(by_size, 2), 32))
        axes, ratios, _ = np.linalg.svd([np.linalg.solve(*pair) for pair in pairs])
        if isinstance(self.parts, Ellipsoids) and len(pairs) >= len(factors) - 1:
            against_largest = ratios[: len(factors) - 1]
            nested = self.power == math.inf and against_largest.max() <= 1 + 1e-13
            if nested or np.allclose(against_largest, against_largest[:, :1], rtol=1e-13, atol=0):
                return Verdict(True, True, "the parts combine into one ellipsoid")
        planes = np.array([first for first, _ in pairs]) @ axes[..., [0, -1]]
        return general_convexity(self, seed, planes=planes.swapaxes(1, 2))

    def structure(self) -> Structure | None:
        if not isinstance(self.parts, Ellipsoids) or self.power < self.dim:
            return None
        xp = jnp if is_traced(self) else np
        return EllipsoidBlend(self.parts.whiteners * xp.exp(-self._log_scales)[:, None, None])

    @property
    def has_independent_draws(self) -> bool:
        is_exact = self.parts.has_independent_draws and self._has_good_proposal
        return is_exact and self.parts.closed_log_volumes() is not None

    @property
    def has_costly_gauge(self) -> bool:
        is_stacked = isinstance(self.parts, Ellipsoids)
        return not is_stacked and any(body.has_costly_gauge for body in self.bodies)

    def draw(self, key: Array, count: int) -> Array:
        if not self._has_good_proposal:
            return super().draw(key, count)
        if self.has_independent_draws or is_traced(self):
            return self._draw_from_parts(key, count)
        return _sampler(self, jax.enable_x64.value)(key, count)

    def _draw_from_parts(self, key: Array, count: int) -> Array:
        volumes = self.parts.closed_log_volumes()
        if volumes is None:
            volumes = jnp.array([_log_volume_value(body) for body in self.bodies])
        volumes = volumes + self.dim * self._log_scales
        first_key, radius_key = jax.random.split(key)
        if self.power == self.dim:
            return with_gibbs_radii(self, radius_key, self._propose(first_key, volumes, count)[0])

        def add_accepted(state: _Rejection) -> _Rejection:
            key, kept, filled = state
            key, proposal_key, uniform_key = jax.random.split(key, 3)
            points, log_weights = self._propose(proposal_key, volumes, count)
            acceptances = jnp.exp(log_weights - max(self._extreme_log_weight, 0))
            accepted = ~(jax.random.uniform(uniform_key, (count,)) > acceptances)
            places = jnp.where(accepted, filled + jnp.cumsum(accepted) - 1, count)
            return key, kept.at[places].set(points, mode="drop"), filled + accepted.sum()

        start: _Rejection = (first_key, jnp.zeros((count, self.dim)), jnp.array(0))
        _, points, _ = jax.lax.while_loop(lambda state: state[2] < count, add_accepted, start)
        return with_gibbs_radii(self, radius_key, points)

    @property
    def _extreme_log_weight(self) -> float:
        """The proposal's log weights lie between 0 and this."""
        return (self.dim / self.power - 1) * math.log(self.parts.shape[0])

    @property
    def _has_good_proposal(self) -> bool:
        return self._extreme_log_weight <= _WIDEST_WEIGHTS

    def _relative_radii(self, x: Array) -> tuple[Array, Array]:
        """The smallest gauge of the scaled parts, and each s_i ρ_i times that."""
        gauges = self.parts.gauges(x) * jnp.exp(-self._log_scales)
        smallest = jax.lax.stop_gradient(gauges.min())
        at_origin = smallest == 0
        return smallest, 1 / jnp.where(at_origin, 1, gauges / jnp.where(at_origin, 1, smallest))

    def _propose(self, key: Array, log_volumes: Array, count: int) -> tuple[Array, Array]:
        """Points in the directions of the mixture, with their log weights."""
        choice_key, point_key = jax.random.split(key)
        choices = jax.random.categorical(choice_key, log_volumes, shape=(count,))
        points = self.parts.directions(point_key, choices)

        def log_weight(x: Array) -> Array:
            radii = self._relative_radii(x)[1]
            return self.dim * jnp.log(lp_norm(radii, self.power) / lp_norm(radii, self.dim))

        return points, jax.vmap(log_weight)(points)

    def _log_mean_weight(self, log_volumes: np.ndarray, seed: int) -> Estimate:
        total = _VOLUME_DRAWS if self.parts.has_independent_draws else _VOLUME_DRAWS // 16
        count = min(total, max(BLOCK_ENTRIES // math.prod(self.parts.shape), 1))
        keys = jax.random.split(key_of(seed), min(total // count, 64))
        arguments = to_jax((self, log_volumes))
        weights = np.empty(0)
        for key in keys:
            weights = np.append(weights, np.exp(_log_weights(*arguments, key, count)))
            # An overlap too rare to have been drawn still moves the mean this far.
            unseen = abs(math.expm1(self._extreme_log_weight)) / len(weights)
            error = math.hypot(weights.std() / math.sqrt(len(weights)), unseen) / weights.mean()
            if error < _VOLUME_ERROR:
                break
        return Estimate(math.log(weights.mean()), error, "importance sampling from the parts")


def _log_volume_value(body: StarBody) -> Array | float:
    """The value of log vol(K), also for a body whose arrays are traced."""
    if not is_traced(body):
        with jax.core.eval_context():
            return body.log_volume().value
    if (closed := body.closed_log_volume()) is not None:
        return closed
    target, population = annealed_body(body, 0)
    return jax.nn.logmeanexp(population.log_ratios) + target.reference_log_volume()


@eqx.filter_jit
def _log_weights(body: PowerSum, log_volumes: Array, key: Array, count: int) -> Array:
    return body._propose(key, log_volumes, count)[1]


@remembered
def _sampler(body: PowerSum, x64: bool) -> Callable[[Array, int], Array]:
    """Compiled draws that hold the parts as constants, since traced ones would anneal each time."""
    # A copy lets the body be freed, and keeps each precision's arrays apart.
    own = jax.tree.map(copy.copy, body)
    return jax.jit(lambda key, count: own._draw_from_parts(key, count), static_argnums=1)


@remembered
def _separately(parts: Parts) -> tuple[StarBody, ...]:
    return parts.separately()


class RadialMean(PowerSum):
    """The body with ρ^power = Σ w_i ρ_i^power. The weights need not sum to 1.

    Power 1 is the radial sum. Power dim + 1 is the body of a mixture of distributions.

    Args:
        bodies: The parts, of one dimension.
        log_weights: The log of each w_i.
        power: A positive number.
    """

    log_weights: Array
    power: float = eqx.field(static=True)

    def __init__(self, bodies: Any, log_weights: Any, power: float) -> None:
        self.parts = as_parts(bodies)
        self.log_weights = real_array("log_weights", log_weights, 1)
        self.power = float(positive("power", power))
        if len(self.log_weights) != self.parts.shape[0]:
            raise ValueError(
                f"There must be one weight for each of the {self.parts.shape[0]} bodies, but got "
                f"{len(self.log_weights)}."
            )

    @property
    def _log_scales(self) -> Array:
        return self.log_weights / self.power
