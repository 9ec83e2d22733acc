"""Convex polytopes around the origin."""

from __future__ import annotations

from typing import Any

import numpy as np
from jaxtyping import Float
from scipy import optimize

from gibbsprior.bodies.base import Pullback, StarBody
from gibbsprior.bodies.hull import polar, triangulate
from gibbsprior.bodies.programs import LinearProgram, Program
from gibbsprior.bodies.shadow import Shadow, Triangulated, orthonormal_rows
from gibbsprior.core.checks import is_traced, positive, real_array
from gibbsprior.core.precision import Array
from gibbsprior.core.verdict import Verdict
from gibbsprior.operators.matrix import invertible

# With more facets than this, the linear program is the cheaper gauge.
_MOST_NORMALS = 2048


class Faceted(Triangulated):
    """The set where normals·x ≤ 1."""

    normals: Float[Array, "facets dim"]

    @property
    def dim(self) -> int:
        return self.normals.shape[1]

    def point_gauge(self, x: Array) -> Array:
        return (self.normals @ x).max()

    def decide_convexity(self, seed: int) -> Verdict:
        return Verdict(True, True, "the body is an intersection of half-spaces")

    def as_image(self) -> tuple[Program, Array] | None:
        return None if self.cones is None else (LinearProgram(False), self.cones.vertices.T)


def image_under(Q: Array, program: Program) -> StarBody:
    """The image of the program's unit ball, by its facets if it is a polytope with few."""
    vertices = None if is_traced(Q) else program.vertices(np.asarray(Q))
    normals = None if vertices is None else polar(vertices)
    if normals is None or len(normals) > _MOST_NORMALS:
        return Shadow(program, Q)
    return Faceted(triangulate(vertices), normals)


class Polytope(Pullback):
    """A convex polytope with the origin inside, made by ``from_vertices`` or ``from_facets``.

    Its volume and its draws are exact when it is small enough to triangulate.

    Example:
        >>> triangle = gp.Polytope.from_vertices([[2, 0], [-1, 1], [-1, -1]])
    """

    @classmethod
    def from_vertices(cls, vertices: Any) -> Polytope:
        """The convex hull of points. It need not be symmetric.

        Args:
            vertices: One point in each row.

        Returns:
            The polytope.

        Example:
            >>> diamond = gp.Polytope.from_vertices([[1, 0], [0, 1], [-1, 0], [0, -1]])
        """
        vertices = real_array("vertices", vertices, 2)
        if not _surround_origin(vertices):
            raise ValueError(
                "The origin must lie strictly inside the hull of the vertices, one to a row, but "
                f"it does not for these of shape {vertices.shape}. Subtract their mean, or add "
                "their negatives."
            )
        whitener, Q = orthonormal_rows("vertices", vertices.T)
        return cls(image_under(Q, LinearProgram(signed=False)), whitener)

    @classmethod
    def from_facets(cls, A: Any, b: Any = 1.0) -> Polytope:
        """The set where Ax ≤ b, which must be bounded.

        Args:
            A: One facet's normal in each row.
            b: One positive number, or one for each row of A.

        Returns:
            The polytope.

        Example:
            >>> square = gp.Polytope.from_facets([[1, 0], [0, 1], [-1, 0], [0, -1]])
        """
        A, b = real_array("A", A, 2), positive("b, to keep the origin inside,", b, None)
        if b.shape not in {(), (len(A),)}:
            raise ValueError(f"b must be one number or have shape {(len(A),)}, not {b.shape}.")
        normals = A / b[..., None]
        if not _surround_origin(normals):
            raise ValueError(
                f"Ax ≤ b must be bounded, but is not for this A of shape {A.shape}. Add facets "
                "that close it, such as the rows of −A."
            )
        Q, R = np.linalg.qr(normals)
        return cls(Faceted(triangulate(polar(Q)), Q), invertible("A", R))


def _surround_origin(points: np.ndarray) -> bool:
    """Whether the points span the space, and some combination with positive weights is zero."""
    sizes = abs(points).max(axis=0, initial=0)
    if len(points) <= points.shape[1] or points.size == 0 or not sizes.all():
        return False
    basis, spreads, _ = np.linalg.svd(points / sizes, full_matrices=False)
    if spreads[-1] < 1e-14 * spreads[0]:
        return False
    lengths = np.linalg.norm(basis, axis=1, keepdims=True)
    units = basis / np.maximum(lengths, 1e-12)
    zeros = np.zeros(points.shape[1])
    return optimize.linprog(np.ones(len(units)), A_eq=units.T, b_eq=zeros, bounds=(1, 1e9)).success
