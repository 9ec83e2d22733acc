"""The support function and the radii of a body: closed for a few bodies, else found by search."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.tree_util import Partial
from scipy import linalg

from gibbsprior.bodies.base import StarBody, numpy_draws, require_body
from gibbsprior.bodies.linear import ellipsoid_whitener
from gibbsprior.core.checks import integer, real_array
from gibbsprior.core.estimate import Estimate
from gibbsprior.core.precision import Array, in_float64
from gibbsprior.gauges.rounding import colored, gauges_and_gradients, rounding_factor
from gibbsprior.numerics.r_algorithm import Objective, minimize_rows

SEARCH_LIMIT = 128
"""The largest dimension in which extremes are searched for."""

STARTS = 16

_LOWER, _UPPER = "search; a lower bound", "search; an upper bound"


@in_float64
def support(body: StarBody, u: Any, *, seed: int = 0) -> Estimate:
    """The support function h_K(u) = max{u·x : x in K}.

    Args:
        body: K.
        u: Vectors, of shape (..., dim).
        seed: The seed of the search, where one is needed.

    Returns:
        One value for each vector: exact for an ellipsoid, else a lower bound.

    Example:
        >>> gp.geometry.support(gp.LpBall(2, 2), [3, 4]).value
        5.0
    """
    u, dim = real_array("u", u), require_body(body).dim
    if u.shape[-1:] != (dim,) or u.size == 0:
        raise ValueError(f"u must have shape (..., {dim}), but has {u.shape}.")
    if (whitener := ellipsoid_whitener(body)) is not None:
        return Estimate(np.linalg.norm(u @ np.linalg.inv(whitener), axis=-1))
    points, rows = boundary_points(body, seed), u.reshape(-1, dim)
    starts = np.concatenate([points[np.argsort(points @ row)[-4:]] for row in rows])
    values = farthest(body, starts, np.repeat(rows, 4, axis=0))[0]
    return best_of(values.reshape(*u.shape[:-1], 4), _LOWER)


@in_float64
def outer_radius(body: StarBody, *, seed: int = 0) -> Estimate:
    """The radius of the smallest ball about the origin that contains the body.

    Args:
        body: A body.
        seed: The seed of the search, where one is needed.

    Returns:
        The radius: exact by a formula, or else a lower bound.

    Example:
        >>> gp.geometry.outer_radius(gp.LpBall(4, np.inf)).value
        2.0
    """
    if radii := _closed_radii(body):
        return Estimate(radii[1])
    return best_of(np.exp(_extreme_log_radii(body, 1, seed)), _LOWER)


@in_float64
def inner_radius(body: StarBody, *, seed: int = 0) -> Estimate:
    """The radius of the largest ball about the origin inside the body.

    Args:
        body: A body.
        seed: The seed of the search, where one is needed.

    Returns:
        The radius: exact by a formula, or else an upper bound.

    Example:
        >>> gp.geometry.inner_radius(gp.LpBall(4, 1)).value
        0.5
    """
    if radii := _closed_radii(body):
        return Estimate(radii[0])
    return best_of(-np.exp(_extreme_log_radii(body, -1, seed)), _UPPER) * -1


@in_float64
def kernel_radius(body: StarBody, *, seed: int = 0) -> Estimate:
    """The radius of the largest ball about the origin from all of which the whole body is visible.

    It is 1 over the gauge's Lipschitz constant, and the inner radius if the body is convex.

    Args:
        body: A body.
        seed: The seed of the search, where one is needed.

    Returns:
        The radius, or an upper bound. At a cusp the value is 0, and ``stderr`` is an upper bound.

    Example:
        >>> gp.geometry.kernel_radius(gp.LpBall(4, 1)).value
        0.5
    """
    verdict = require_body(body).convexity(seed)
    if verdict.holds:
        return inner_radius(body, seed=seed)
    points, factor = boundary_points(body, seed), rounding_factor(body)
    slopes = gauges_and_gradients(body, points)[1]
    steepness = np.linalg.norm(slopes, axis=1)
    best = np.argsort(steepness)[-STARTS:]
    starts = np.concatenate([points[best], slopes[best] / steepness[best, None] ** 2], axis=1)
    metric = linalg.block_diag(factor, body.dim * np.eye(body.dim) / steepness.max())
    flatness, lengths = Partial(_log_flatness, body), np.ones((STARTS, 1))
    near, ends = minimize_rows(flatness, metric, starts, 1e-8 * lengths)
    far = minimize_rows(flatness, metric, ends, 1e-6 * lengths)[0]
    if near.min() < far.min() - 0.02:
        return Estimate(0, np.exp(near.min()), "search; the slope grows as at a cusp")
    return best_of(-np.minimum(np.exp(far), 1 / steepness[best]), _UPPER) * -1


def boundary_points(body: StarBody, seed: int, count: int = 2048) -> np.ndarray:
    """Points to start from: on the axes, round the rounding ellipsoid, and at the body's draws."""
    if body.dim > SEARCH_LIMIT:
        raise ValueError(
            f"This quantity is found by search, in up to {SEARCH_LIMIT} dimensions, but the body "
            f"has {body.dim}."
        )
    rng, factor = np.random.default_rng(integer("seed", seed, 0)), rounding_factor(body)
    axes = np.concatenate([np.eye(body.dim), np.ones((1, body.dim)), np.linalg.svd(factor)[0].T])
    groups = [axes, -axes, colored(factor, rng.standard_normal((count, body.dim)))]
    # Draws find the arms that a body with known radii does not have.
    if body.has_independent_draws and not _closed_radii(body):
        groups.append(numpy_draws(body, seed, count))
    points = np.concatenate(groups)
    return points / body.gauge_rows(points)[:, None]


def farthest(body: StarBody, starts: np.ndarray, u: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each row, the largest u·x found in the body, and that x."""
    values, points = minimize_on(body, Partial(_negative_reach, body), starts, u)
    return -values, points


def minimize_on(
    body: StarBody, objective: Objective, starts: np.ndarray, given: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """``minimize_rows`` in the body's own metric, with the points returned on its boundary."""
    values, points = minimize_rows(objective, rounding_factor(body), starts, given)
    return values, points / body.gauge_rows(points)[:, None]


def best_of(values: np.ndarray, method: str) -> Estimate:
    """The largest along the last axis. Its lead over the runner-up stands in for an error."""
    second, first = np.moveaxis(np.sort(values)[..., -2:], -1, 0)
    return Estimate(first, np.maximum(first - second, 1e-9 * abs(first)), method)


def _closed_radii(body: StarBody) -> tuple[float, float] | None:
    radii = require_body(body).closed_radii()
    if radii or (whitener := ellipsoid_whitener(body)) is None:
        return radii
    return float(1 / np.linalg.norm(whitener, 2)), float(np.linalg.norm(np.linalg.inv(whitener), 2))


def _extreme_log_radii(body: StarBody, sign: int, seed: int) -> np.ndarray:
    points = boundary_points(body, seed)
    starts = points[np.argsort(sign * np.linalg.norm(points, axis=1))[-STARTS:]]
    signs = np.full((STARTS, 1), -sign)
    return -sign * minimize_on(body, Partial(_signed_log_radius, body), starts, signs)[0]


def _negative_reach(body: StarBody, x: Array, u: Array) -> Array:
    return -(u @ x) / body.point_gauge(x)


def _signed_log_radius(body: StarBody, x: Array, sign: Array) -> Array:
    return sign[0] * jnp.log(jnp.linalg.norm(x) / body.point_gauge(x))


def _log_flatness(body: StarBody, pair: Array, distance: Array) -> Array:
    """−log of the gauge's slope from a point to one nearby."""
    x, towards = pair.reshape(2, -1)
    length = distance[0] * jnp.linalg.norm(x)
    ends = jnp.stack([x, x + length * towards / jnp.linalg.norm(towards)])
    return jnp.log(length / abs(jnp.diff(jax.vmap(body.point_gauge)(ends))[0]))
