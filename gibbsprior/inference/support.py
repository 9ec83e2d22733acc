"""Bounds as a NumPyro constraint. NumPyro's own cannot mix finite and infinite ones."""

from typing import Any

import jax
import jax.numpy as jnp
from numpyro.distributions import biject_to, constraints, transforms

from gibbsprior.core.precision import Array


class Between(constraints.Constraint):
    """lower ≤ x ≤ upper in each entry, where either side may be infinite."""

    def __init__(self, lower: Array, upper: Array) -> None:
        self.lower, self.upper = lower, upper

    def __call__(self, x: Array) -> Array:
        return (self.lower <= x) & (x <= self.upper)

    def __repr__(self) -> str:
        return f"Between({self.lower}, {self.upper})"

    def feasible_like(self, prototype: Array) -> Array:
        return _Inside(self)(jnp.zeros_like(prototype))

    def tree_flatten(self) -> Any:
        return (self.lower, self.upper), (("lower", "upper"), {})


class _Inside(transforms.Transform):
    """In each entry, NumPyro's usual map: a sigmoid, an exponential or the identity."""

    def __init__(self, limits: Between) -> None:
        self.limits = limits

    @property
    def codomain(self) -> Between:  # type: ignore[override]
        return self.limits

    def __call__(self, u: Array) -> Array:
        cases, low, high = self._cases()
        growth = jnp.exp(jnp.where(cases[1] | cases[2], u, 0))
        inside = (low + (high - low) * jax.nn.sigmoid(u)).clip(low, high)
        return jnp.select(cases, [inside, low + growth, high - growth], u)

    def _inverse(self, x: Array) -> Array:
        (both, floor, ceiling), low, high = self._cases()
        above = jnp.log(jnp.where(both | floor, x - low, 1))
        below = jnp.log(jnp.where(both | ceiling, high - x, 1))
        return jnp.select([both, floor, ceiling], [above - below, above, below], x)

    def log_abs_det_jacobian(self, u: Array, x: Array, intermediates: Any = None) -> Array:
        cases, low, high = self._cases()
        inside = jnp.log(jnp.where(cases[0], high - low, 1)) + 2 * jax.nn.log_sigmoid(u) - u
        return jnp.select(cases, [inside, u, u], 0)

    def _cases(self) -> tuple[list[jax.Array], jax.Array, jax.Array]:
        """Where there are both bounds, a lower one alone and an upper one alone; finite bounds."""
        lower, upper = self.limits.lower, self.limits.upper
        floor, ceiling = jnp.isfinite(lower), jnp.isfinite(upper)
        cases = [floor & ceiling, floor & ~ceiling, ~floor & ceiling]
        return cases, jnp.where(floor, lower, 0), jnp.where(ceiling, upper, 0)

    def tree_flatten(self) -> Any:
        return (self.limits,), (("limits",), {})


biject_to.register(Between, _Inside)
