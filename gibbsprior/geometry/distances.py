"""The radial and Hausdorff distances between two bodies, found by search."""

import jax.numpy as jnp
import numpy as np
from jax.tree_util import Partial
from scipy import spatial

from gibbsprior.bodies.base import StarBody
from gibbsprior.bodies.parts import gauges_in_turn, same_dimension
from gibbsprior.core.estimate import Estimate
from gibbsprior.core.precision import Array, in_float64
from gibbsprior.gauges.quadrature import QUADRATURE_LIMIT
from gibbsprior.geometry.extremes import STARTS, best_of, boundary_points, farthest, minimize_on

_ASCENTS = 20


@in_float64
def radial_distance(K: StarBody, L: StarBody, *, seed: int = 0) -> Estimate:
    """The largest |ρ_K(u) − ρ_L(u)| over unit vectors u.

    Args:
        K: A body.
        L: A body of the same dimension.
        seed: The seed of the search.

    Returns:
        A lower bound, found by search.

    Example:
        >>> gap = gp.geometry.radial_distance(gp.LpBall(2, 1), gp.LpBall(2, 2))
    """
    same_dimension([K, L])
    points = np.concatenate([boundary_points(K, seed), boundary_points(L, seed)])
    gaps = np.linalg.norm(points, axis=1) * (1 / K.gauge_rows(points) - 1 / L.gauge_rows(points))
    order = np.argsort(gaps)
    starts = points[np.concatenate([order[:STARTS], order[-STARTS:]])]
    signs = np.repeat([[1.0], [-1.0]], STARTS, axis=0)
    values = minimize_on(K, Partial(_signed_gap, K, L), starts, signs)[0]
    return best_of(np.maximum(-values, 0), "search; a lower bound")


@in_float64
def hausdorff_distance(K: StarBody, L: StarBody, *, seed: int = 0) -> Estimate:
    """The farthest that a point of either body lies from the other.

    Args:
        K: A body.
        L: A body of the same dimension.
        seed: The seed of the search.

    Returns:
        A lower bound if both are convex. Otherwise the search may err either way.

    Example:
        >>> gap = gp.geometry.hausdorff_distance(gp.LpBall(2, 1), gp.LpBall(2, 2))
    """
    count = 2**14 if same_dimension([K, L])[0].dim <= QUADRATURE_LIMIT else 1024
    on_K, on_L = boundary_points(K, seed, count), boundary_points(L, seed, count)
    return best_of(np.concatenate([_excess(K, L, on_K, on_L), _excess(L, K, on_L, on_K)]), "search")


def _excess(K: StarBody, L: StarBody, on_K: np.ndarray, on_L: np.ndarray) -> np.ndarray:
    """The distances to L of the points of K that seem farthest from it."""
    tree = spatial.KDTree(on_L)
    radial = np.linalg.norm(on_K, axis=1) * (1 - 1 / L.gauge_rows(on_K))
    points = on_K[np.argsort(np.minimum(tree.query(on_K)[0], radial))[-STARTS:]]
    largest = np.zeros(STARTS)
    for _ in range(_ASCENTS):
        # The nearest point is sought both from the nearest known one and along the ray.
        starts = np.concatenate([on_L[tree.query(points)[1]], points])
        squares, nearest = minimize_on(L, Partial(_square, L), starts, np.tile(points, (2, 1)))
        closer = np.arange(STARTS) + STARTS * (squares[STARTS:] < squares[:STARTS])
        distances = np.sqrt(squares[closer]) * (L.gauge_rows(points) > 1)
        has_grown = (distances > largest * (1 + 1e-9)).any()
        largest = np.maximum(largest, distances)
        if not has_grown:
            break
        points = farthest(K, points, points - nearest[closer])[1]
    return largest


def _signed_gap(K: StarBody, L: StarBody, x: Array, sign: Array) -> Array:
    first, second = 1 / gauges_in_turn((K, L), x)
    return sign[0] * jnp.linalg.norm(x) * (first - second)


def _square(body: StarBody, y: Array, x: Array) -> Array:
    return ((x - y / body.point_gauge(y)) ** 2).sum()
