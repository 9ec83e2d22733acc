"""Unions of bodies, plain and soft."""

import math
from typing import Any

from gibbsprior.bodies.parts import as_parts
from gibbsprior.bodies.radial import PowerSum
from gibbsprior.structure.unions import EllipsoidUnion, Structure


class Union(PowerSum):
    """The union of ``bodies``. Its gauge is the smallest of theirs."""

    def __init__(self, bodies: Any) -> None:
        self.parts = as_parts(bodies)

    @property
    def power(self) -> float:
        return math.inf

    def structure(self) -> Structure | None:
        whiteners = self.parts.stacked_whiteners()
        return None if whiteners is None else EllipsoidUnion(whiteners, soft=False)


class SoftUnion(PowerSum):
    """The body with the gauge (Σ a_i^(−d))^(−1/d), where the a_i are the gauges of ``bodies``.

    Its volume is the sum of theirs. It contains their union, and approaches it as d grows.
    """

    def __init__(self, bodies: Any) -> None:
        self.parts = as_parts(bodies)

    @property
    def power(self) -> float:
        return self.dim

    def structure(self) -> Structure | None:
        whiteners = self.parts.stacked_whiteners()
        return None if whiteners is None else EllipsoidUnion(whiteners, soft=True)
