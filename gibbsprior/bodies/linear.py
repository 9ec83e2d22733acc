"""Linear images and preimages of bodies."""

from typing import Any

import numpy as np

from gibbsprior.bodies.base import Pullback, StarBody, require_body
from gibbsprior.bodies.hull import HULL_LIMIT, l1_section_vertices, triangulate
from gibbsprior.bodies.lp import LpBall
from gibbsprior.bodies.polytope import image_under
from gibbsprior.bodies.shadow import orthonormal_rows
from gibbsprior.core.checks import is_traced, real_array
from gibbsprior.core.estimate import Estimate
from gibbsprior.core.precision import Array
from gibbsprior.gauges.rounding import DENSE_LIMIT
from gibbsprior.operators.base import Operator
from gibbsprior.operators.convert import as_injective, as_operator
from gibbsprior.operators.matrix import Matrix, invertible
from gibbsprior.structure.groups import GroupSum


class Preimage(Pullback):
    """The body with the gauge ‖Wx‖ of another.

    Args:
        body: The other body.
        W: A square or tall matrix or operator, with no null space.

    Example:
        >>> body = gp.Preimage(gp.LpBall(3, 1), [[1, 0], [0, 1], [1, -1]])
    """

    def __init__(self, body: StarBody, W: Any) -> None:
        body, operator = require_body(body), as_injective(W)
        if operator.shape[0] != body.dim:
            raise ValueError(
                f"W must have {body.dim} rows, one for each of the body's dimensions, but has "
                f"shape {operator.shape}."
            )
        # A section of an ellipsoid is one, and then has a closed volume and exact draws.
        if isinstance(operator, Matrix):
            whitener = ellipsoid_whitener(Pullback(body, operator))
            if whitener is not None:
                body, operator = LpBall(len(whitener), 2), invertible("W", whitener)
        self.body, self.operator = body, operator

    def measure_log_volume(self, seed: int) -> Estimate:
        structure = None if self._is_square or self.dim > HULL_LIMIT else self.structure()
        if isinstance(structure, GroupSum) and structure.count == structure.operator.shape[0]:
            Q, R = np.linalg.qr(structure.operator.dense())
            if (cones := triangulate(l1_section_vertices(Q))) is not None:
                return Estimate(cones.log_volume() - np.linalg.slogdet(R)[1], method="Qhull")
        return super().measure_log_volume(seed)


class LinearImage(Pullback):
    """The set {Mz : z in body}, whose gauge is min{‖z‖ : Mz = x}.

    Args:
        body: Any body if M is square. If M is wide: an ℓp or Schatten ball with p ≥ 1, a ball of
            disjoint groups, a small polytope, or a linear image of one of these.
        M: A square or wide matrix of full rank, or an operator. With a wide M the gauge is a convex
            program, solved to about nine digits in float64, and differentiable in x and in M.

    Example:
        >>> dictionary = gp.LinearImage(gp.LpBall(3, 1), [[1, 0, 1], [0, 1, 1]])
    """

    def __init__(self, body: StarBody, M: Any) -> None:
        self.body = require_body(body)
        operator = as_operator(M, name="M")
        if operator.is_complex:
            raise TypeError("M must be real, but is complex.")
        if not operator.shape[0] <= operator.shape[1] == body.dim:
            raise ValueError(
                f"M must have {body.dim} columns, one for each of the body's dimensions, and at "
                f"most as many rows, but has shape {operator.shape}."
            )
        if operator.shape[0] == body.dim:
            self.operator = operator.inverse() or invertible("M", operator.dense()).inverse()
        else:
            self.body, self.operator = _wide_image(body, operator.dense())


def _wide_image(body: StarBody, M: Array) -> tuple[StarBody, Operator]:
    """The image as the preimage of a well-rounded body under a square matrix."""
    if isinstance(body, LpBall) and body.p == 2:
        return LpBall(len(M), 2), orthonormal_rows("M", M)[0]
    if (whitener := ellipsoid_whitener(body)) is not None:
        return _wide_image(LpBall(body.dim, 2), M @ invertible("body", whitener).inverse_matrix)
    image = body.as_image()
    if image is None:
        is_concave = not is_traced(body) and body.convexity().holds is False
        cause = "is not convex" if is_concave else "has no solver for that program"
        raise ValueError(
            f"With a wide M the gauge is a convex program, but this {type(body).__name__} {cause}. "
            "Use an ℓp or Schatten ball with p ≥ 1, a ball of disjoint groups, a small polytope, "
            "or a linear image of one of these."
        )
    program, inner = image
    operator, Q = orthonormal_rows("M", M if inner is None else M @ inner)
    return image_under(Q, program), operator


class Ellipsoid(Pullback):
    """The image of the Euclidean unit ball under M; its gauge is ‖M⁻¹x‖₂.

    Args:
        M: An invertible matrix.

    Example:
        >>> float(gp.Ellipsoid(np.diag([4, 1])).gauge([2, 0]))
        0.5
    """

    def __init__(self, M: Any) -> None:
        M = real_array("M", M, 2)
        if M.shape[0] != M.shape[1]:
            raise ValueError(f"An ellipsoid's M must be square, but has shape {M.shape}.")
        self.body = LpBall(len(M), 2)
        self.operator = invertible("M", M).inverse()

    @property
    def matrix(self) -> Array:
        """M."""
        inverse = self.operator.inverse()
        assert inverse is not None
        return inverse.dense()


def ellipsoid_whitener(body: StarBody) -> Array | None:
    """A square W with ‖x‖ = ‖Wx‖₂, if the body declares itself an ellipsoid of moderate size."""
    structure = body.structure() if body.dim <= DENSE_LIMIT else None
    if not isinstance(structure, GroupSum) or structure.count > 1:
        return None
    W = structure.operator.dense()
    return W if len(W) == body.dim else W.__array_namespace__().linalg.qr(W, mode="r")
