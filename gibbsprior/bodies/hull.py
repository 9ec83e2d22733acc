"""Exact volumes and draws for polytopes that Qhull can triangulate."""

import itertools
import math

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float, Int
from scipy import spatial, special

from gibbsprior.core.precision import Array

HULL_LIMIT = 10
"""The largest dimension in which Qhull is used."""

_MOST_FACETS = 200_000


class Cones(eqx.Module):
    """A polytope cut into simplices that meet at the origin. ``corners`` index ``vertices``."""

    vertices: Float[Array, "n dim"]
    corners: Int[Array, "simplices dim"]
    log_volumes: Array

    def log_volume(self) -> Array:
        is_stored = isinstance(self.log_volumes, np.ndarray)
        return (special.logsumexp if is_stored else jax.nn.logsumexp)(self.log_volumes)

    def draw(self, key: Array, count: int) -> Array:
        """Points of p_K: in a simplex's cone the gauge is the sum of the corners' weights."""
        choice_key, weight_key = jax.random.split(key)
        chances = jax.nn.softmax(jnp.asarray(self.log_volumes, dtype=float))
        corners = jax.random.choice(choice_key, jnp.asarray(self.corners), (count,), p=chances)
        weights = jax.random.exponential(weight_key, corners.shape)
        return jnp.einsum("nk,nkd->nd", weights, jnp.asarray(self.vertices, dtype=float)[corners])


def triangulate(points: np.ndarray | None) -> Cones | None:
    """The hull of well-spread points around the origin, or None if it may have too many facets."""
    if points is None or not _is_small(*points.shape):
        return None
    dim = points.shape[1]
    # Joggling keeps the simplices of a flat facet from overlapping. Only their indices are used.
    corners = spatial.ConvexHull(points, qhull_options="QJ").simplices
    log_volumes = np.linalg.slogdet(points[corners])[1] - math.lgamma(dim + 1)
    is_solid = log_volumes > log_volumes.max() - 35
    used, corners = np.unique(corners[is_solid], return_inverse=True)
    return Cones(points[used], corners.reshape(-1, dim), log_volumes[is_solid])


def polar(points: np.ndarray) -> np.ndarray | None:
    """The normals a of the hull's facets a·x ≤ 1, or None if they may be too many.

    Given the normals of a polytope, these are its vertices.
    """
    if points.shape[1] == 1:
        return 1 / np.array([[points.min()], [points.max()]])
    if not _is_small(*points.shape):
        return None
    try:
        equations = np.unique(spatial.ConvexHull(points).equations, axis=0)
    except spatial.QhullError:  # Nearly flat facets can defeat it; the general routes remain.
        return None
    return -equations[:, :-1] / equations[:, -1:]


def l1_section_vertices(W: np.ndarray) -> np.ndarray | None:
    """The vertices of ‖Wx‖₁ ≤ 1, at each of which dim − 1 terms vanish, if they are few."""
    rows, dim = W.shape
    if dim > HULL_LIMIT or not _is_small(2 * math.comb(rows, dim - 1), dim):
        return None
    subsets = np.array(list(itertools.combinations(range(rows), dim - 1)))
    rays = np.linalg.svd(W[subsets])[2][:, -1]
    rays /= abs(rays @ W.T).sum(axis=1, keepdims=True)
    return np.concatenate([rays, -rays])


def _is_small(count: int, dim: int) -> bool:
    """Whether McMullen's bound on the facets of the hull of ``count`` points is moderate."""
    if not 2 <= dim <= HULL_LIMIT:
        return False
    low, high = dim // 2, (dim + 1) // 2
    return math.comb(count - high, low) + math.comb(count - low - 1, high - 1) <= _MOST_FACETS
