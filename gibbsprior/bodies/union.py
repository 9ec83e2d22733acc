"""Unions of bodies, plain and soft."""

import math
from collections.abc import Iterable

from gibbsprior.bodies.base import StarBody
from gibbsprior.bodies.parts import Ellipsoids, as_parts
from gibbsprior.bodies.radial import PowerSum
from gibbsprior.structure.unions import EllipsoidUnion, Structure


class _Union(PowerSum):
    def __init__(self, bodies: Iterable[StarBody]) -> None:
        self.parts = as_parts(bodies)

    def structure(self) -> Structure | None:
        if not isinstance(self.parts, Ellipsoids):
            return None
        return EllipsoidUnion(self.parts.whiteners, soft=self.power < math.inf)


class Union(_Union):
    """The union of bodies. Its gauge is the smallest of theirs.

    Args:
        bodies: One or more bodies of one dimension.

    Example:
        >>> cross = gp.Union([gp.Ellipsoid(np.diag([3, 1])), gp.Ellipsoid(np.diag([1, 3]))])
    """

    power = math.inf


class SoftUnion(_Union):
    """The body with the gauge (Σ a_i^(−d))^(−1/d), where the a_i are the gauges of ``bodies``.

    Its volume is the sum of theirs. It contains their union, and approaches it as d grows.

    Args:
        bodies: One or more bodies of one dimension.

    Example:
        >>> cross = gp.SoftUnion([gp.Ellipsoid(np.diag([3, 1])), gp.Ellipsoid(np.diag([1, 3]))])
    """

    def __init__(self, bodies: Iterable[StarBody]) -> None:  # Or mypy derives one from the fields.
        super().__init__(bodies)

    @property
    def power(self) -> float:
        return self.dim
