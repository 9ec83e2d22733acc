"""The bodies that a union or a radial mean combines."""

from collections.abc import Iterable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from gibbsprior.bodies.base import StarBody, require_body
from gibbsprior.bodies.linear import Ellipsoid, ellipsoid_whitener
from gibbsprior.bodies.lp import LpBall, lp_norm
from gibbsprior.core.checks import is_traced
from gibbsprior.core.lapack import waiting_for
from gibbsprior.core.precision import Array
from gibbsprior.gauges.rounding import rounding_factor


class Assorted(eqx.Module):
    """Bodies of any kinds."""

    bodies: tuple[StarBody, ...]

    def separately(self) -> tuple[StarBody, ...]:
        return self.bodies

    def gauges(self, x: Array) -> Array:
        return gauges_in_turn(self.bodies, x)

    def closed_log_volumes(self) -> Array | None:
        return _stack([body.closed_log_volume() for body in self.bodies])

    def directions(self, key: Array, choices: Array) -> Array:
        """For each index in ``choices``, a point in the direction of a draw of that part."""
        points = jnp.zeros((len(choices), self.shape[1]))
        for index, body in enumerate(self.bodies):
            drawn = body.draw(jax.random.fold_in(key, index), len(choices))
            points = jnp.where(choices[:, None] == index, drawn, points)
        return points

    def factors(self) -> np.ndarray:
        """For each part, the matrix (or its diagonal) of an ellipsoid of about its shape."""
        return np.stack([rounding_factor(body) for body in self.bodies])

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.bodies), self.bodies[0].dim

    @property
    def has_independent_draws(self) -> bool:
        return all(body.has_independent_draws for body in self.bodies)


class Ellipsoids(eqx.Module):
    """Ellipsoids in stacked arrays, so that the compiled code does not grow with their number."""

    whiteners: Float[np.ndarray, "parts dim dim"]
    matrices: Float[np.ndarray, "parts dim dim"]
    log_determinants: Array

    has_independent_draws = True

    def separately(self) -> tuple[StarBody, ...]:
        return tuple(Ellipsoid(matrix) for matrix in self.matrices)

    def gauges(self, x: Array) -> Array:
        return jax.vmap(lp_norm, (0, None))(self.whiteners @ x, 2)

    def closed_log_volumes(self) -> Array:
        return self.log_determinants + LpBall(self.shape[1], 2).closed_log_volume()

    def directions(self, key: Array, choices: Array) -> Array:
        noise = jax.random.normal(key, (len(choices), self.shape[1]))
        matrices = jnp.asarray(self.matrices, dtype=float)

        def fill(index: Array, points: Array) -> Array:
            return jnp.where(choices[:, None] == index, noise @ matrices[index].T, points)

        return jax.lax.fori_loop(0, len(matrices), fill, noise)

    def factors(self) -> np.ndarray:
        return np.asarray(self.matrices)

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.whiteners), self.whiteners.shape[1]


Parts = Assorted | Ellipsoids
"""Bodies of one dimension, evaluated together. ``shape`` is their number and that dimension."""


def gauges_in_turn(bodies: Iterable[StarBody], x: Array) -> Array:
    """Each body's gauge of one point. Two that call LAPACK at once could deadlock under vmap."""
    gauges: list[Array] = []
    for body in bodies:
        gauges.append(body.point_gauge(waiting_for(gauges[-1], x) if gauges else x))
    return jnp.stack(gauges)


def same_dimension(bodies: Any) -> tuple[StarBody, ...]:
    """Check one or more bodies of one dimension."""
    if not isinstance(bodies, Iterable):
        raise TypeError(f"bodies must be a list of bodies, but got {type(bodies).__name__}.")
    bodies = tuple(require_body(body, "Each body") for body in bodies)
    dims = [body.dim for body in bodies]
    if len(set(dims)) != 1:
        raise ValueError(f"Expected bodies of one dimension, but got the dimensions {dims}.")
    return bodies


def as_parts(bodies: Any) -> Parts:
    """The bodies, stacked if all are ellipsoids."""
    bodies = same_dimension(bodies)
    whiteners = _stack([ellipsoid_whitener(body) for body in bodies])
    if whiteners is None:
        return Assorted(bodies)
    linalg = whiteners.__array_namespace__().linalg
    return Ellipsoids(whiteners, linalg.inv(whiteners), -linalg.slogdet(whiteners)[1])


def _stack(arrays: list[Array | float | None]) -> np.ndarray | None:
    """The arrays as one, unless any is missing."""
    if any(array is None for array in arrays):
        return None
    return (jnp if is_traced(arrays) else np).array(arrays, float)
