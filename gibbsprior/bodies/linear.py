"""Linear images and preimages of bodies."""

from typing import Any

from gibbsprior.bodies.base import Pullback, StarBody, require_body
from gibbsprior.bodies.lp import LpBall
from gibbsprior.bodies.rounding import DENSE_LIMIT
from gibbsprior.operators.convert import as_injective
from gibbsprior.operators.matrix import invertible
from gibbsprior.results.checks import real_array
from gibbsprior.results.precision import Array
from gibbsprior.samplers.groups import GroupSum


class Preimage(Pullback):
    """The body with the gauge ‖Wx‖ of ``body``. W is square or tall, a matrix or an operator."""

    def __init__(self, body: StarBody, W: Any) -> None:
        self.body = require_body(body)
        self.operator = as_injective(W)
        if self.operator.shape[0] != body.dim:
            raise ValueError(
                f"W must have {body.dim} rows, one for each of the body's dimensions, but has "
                f"shape {self.operator.shape}."
            )


class LinearImage(Pullback):
    """The set {Mz : z in body}, for a square M."""

    def __init__(self, body: StarBody, M: Any) -> None:
        self.body = require_body(body)
        M = real_array("M", M, 2)
        if M.shape != (body.dim, body.dim):
            raise ValueError(f"M must have shape {(body.dim, body.dim)}, but has {M.shape}.")
        self.operator = invertible("M", M).inverse()


class Ellipsoid(Pullback):
    """The image of the Euclidean unit ball under a square matrix M; its gauge is ‖M⁻¹x‖₂."""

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
