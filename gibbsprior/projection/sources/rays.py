"""The integrals ∫ r^n p(c + r·x) dr of a density along the rays from a centre c."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TypeVar

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.custom_batching import sequential_vmap

from gibbsprior.bodies.base import StarBody
from gibbsprior.bodies.lp import lp_norm
from gibbsprior.core.precision import Array, to_jax
from gibbsprior.numerics import panels
from gibbsprior.operators.base import Operator
from gibbsprior.projection.sources.base import Rays, Source

Part = TypeVar("Part")

# Nodes in standard deviations of log r from the peak. They spread out towards the slow left tail.
_STEPS = np.linspace(-14, 9, 70)
_OFFSETS = _STEPS - np.exp(-(_STEPS + 3) / 2.2)
_LOG_WIDTHS = np.log((1 + np.exp(-(_STEPS + 3) / 2.2) / 2.2) * (_STEPS[1] - _STEPS[0]))


def _powers(x: Array) -> np.ndarray:
    return len(x) + np.arange(2.0)


class ContourRays(Rays):
    """Rays from the centre of a density's contours."""

    body: StarBody
    constants: np.ndarray

    def log_moments(self, x: Array) -> Array:
        return self.constants - _powers(x) * jnp.log(self.body.point_gauge(x))


class GaussianRays(Rays):
    """Rays through a Gaussian, whose one peak on each ray is at the root of a quadratic."""

    whitener: Operator
    white_mean: np.ndarray
    log_normalizer: np.ndarray

    def log_moments(self, x: Array) -> Array:
        white, power = self.whitener.apply(x), len(x) + 1
        length = lp_norm(white, 2)
        along = white @ self.white_mean / length
        miss = ((self.white_mean - along * white / length) ** 2).sum()
        peak = np.sqrt(power) * jnp.exp(jnp.arcsinh(along / (2 * np.sqrt(power))))
        peak = jax.lax.stop_gradient(peak)
        spread = jax.lax.rsqrt(peak**2 + power)
        offsets, log_widths = to_jax((_OFFSETS, _LOG_WIDTHS))
        s = jnp.log(peak) + spread * offsets
        logs = _powers(x)[:, None] * s - (jnp.exp(s) - along) ** 2 / 2 + log_widths
        constant = jnp.log(spread) - miss / 2 - self.log_normalizer
        return jax.nn.logsumexp(logs, axis=1) + constant - _powers(x) * jnp.log(length)


def over_parts(function: Callable[[Part, Array], Array], parts: Sequence[Part]) -> Array:
    """Stack ``function(part, index)``, tracing it once for each group of parts of one form."""
    groups: dict[object, list[int]] = {}
    for index, part in enumerate(parts):
        leaves, form = jax.tree.flatten(part)
        groups.setdefault((form, tuple(map(jnp.shape, leaves))), []).append(index)
    results = [
        jax.vmap(function)(
            jax.tree.map(lambda *leaves: jnp.stack(leaves), *(parts[i] for i in group)),
            np.array(group),
        )
        for group in groups.values()
    ]
    return jnp.concatenate(results)[np.argsort(np.concatenate(list(groups.values())))]


class MixedRays(Rays):
    """Rays through a mixture, one component at a time, so that no peak is missed."""

    parts: tuple[Rays, ...]
    log_weights: np.ndarray

    def log_moments(self, x: Array) -> Array:
        logs = over_parts(lambda part, _: part.log_moments(x), self.parts)
        return jax.nn.logsumexp(logs + self.log_weights[:, None], axis=0)

    @property
    def are_costly(self) -> bool:
        return any(part.are_costly for part in self.parts)

    def refined(self) -> Rays:
        return MixedRays(tuple(part.refined() for part in self.parts), self.log_weights)


class NumericRays(Rays):
    """Rays through any density, by adaptive quadrature in s = log r.

    Attributes:
        source: The density.
        center: Where the rays start.
        factor: F, such that the source lies near center + F·(the unit sphere).
        whitener: The inverse of F.
        edges: The ends of the first panels.
        limits: The two corners of the support's box, from the centre; infinite if it has none.
        has_jumps: Whether the density jumps elsewhere. Automatic differentiation cannot see a
            jump move, so the gradient then comes from differences.
    """

    source: Source
    center: np.ndarray
    factor: np.ndarray
    whitener: np.ndarray
    edges: np.ndarray
    limits: np.ndarray
    has_jumps: bool = eqx.field(static=True)

    def log_moments(self, x: Array) -> Array:
        return _log_moments(self, x)

    @property
    def are_costly(self) -> bool:
        return True

    def refined(self) -> Rays:
        places = np.linspace(0, len(self.edges) - 1, 16 * len(self.edges) - 15)
        return replace(self, edges=np.interp(places, np.arange(len(self.edges)), self.edges))

    def _box_gauge(self, x: Array) -> Array:
        return (x / self.limits).max()

    def _log_integrand(self, u: Array, s: jax.Array) -> jax.Array:
        return (len(u) + 1) * s + self.source.point_log_density(self.center + jnp.exp(s) * u)

    def _integrate(self, x: Array) -> tuple[Array, panels.Integral, Array]:
        length = lp_norm(self.whitener @ x, 2)
        u = jax.lax.stop_gradient(x / length)
        crossings, margin = self.limits / u, 64 * jnp.finfo(x.dtype).eps
        entry, end = jnp.nanmax(crossings.min(axis=0)), jnp.nanmin(crossings.max(axis=0))
        entry, end = jnp.log(jnp.maximum(jnp.stack([entry, end]), 1e-30))
        integral = panels.integrate(
            jax.vmap(lambda s: self._log_integrand(u, s)),
            jnp.minimum(jnp.maximum(self.edges, entry + margin), end - margin),
            1e-11 if self.has_jumps else self.source.tolerance,
        )
        return integral.logs - _powers(x) * jnp.log(length), integral, length

    def _logs_and_gradient(self, x: Array) -> tuple[Array, Array]:
        if self.has_jumps:
            step = 0.3 * jnp.finfo(x.dtype).eps ** 0.25 * lp_norm(self.whitener @ x, 2)
            moves = jnp.concatenate([0 * x[None], self.factor.T, -self.factor.T])
            logs = jax.lax.map(lambda move: self._integrate(x + step * move)[0], moves)
            ahead, behind = logs[1:, 1].reshape(2, -1)
            slopes = jnp.nan_to_num(ahead - behind, posinf=0, neginf=0) / (2 * step)
            return logs[0], slopes @ self.whitener
        logs, integral, length = self._integrate(x)
        integrand = jax.vmap(jax.value_and_grad(self._log_integrand), (None, 0))
        gradient = panels.average(lambda s: integrand(x / length, s), integral, len(x)) / length
        # The end of the ray moves with x. That term is parallel to the box's normal, and Euler's
        # identity gives its size.
        defect = -(len(x) + 1) - gradient @ x
        box, normal = jax.value_and_grad(self._box_gauge)(x)
        return logs, gradient + jnp.where(box > 0, defect * normal / jnp.where(box > 0, box, 1), 0)


# Rays are taken one at a time: each needs its own number of splits, and memory stays bounded.
# Batching traces a function a second time, unless it is jitted.
_logs = sequential_vmap(jax.jit(lambda rays, x: rays._integrate(x)[0]))
_logs_and_gradient = sequential_vmap(jax.jit(NumericRays._logs_and_gradient))


@jax.custom_jvp
def _log_moments(rays: NumericRays, x: Array) -> Array:
    return _logs(rays, x)


@_log_moments.defjvp
def _log_moments_jvp(
    primals: tuple[NumericRays, Array], tangents: tuple[NumericRays, Array]
) -> tuple[Array, Array]:
    logs, gradient = _logs_and_gradient(*primals)
    return logs, np.arange(2.0) * (gradient @ tangents[1])
