"""The structure that a body may declare to get a faster sampler."""

from __future__ import annotations

import equinox as eqx
import numpy as np

from gibbsprior.operators.base import Operator
from gibbsprior.structure.experts import ExpertField
from gibbsprior.structure.groups import GroupSum


class EllipsoidUnion(eqx.Module):
    """A union of the ellipsoids with gauges a_i = ‖W_i x‖₂.

    Attributes:
        whiteners: The W_i, of shape (components, rows, dim).
        soft: True for the gauge (Σ a_i^(−d))^(−1/d), False for min a_i.
    """

    whiteners: np.ndarray
    soft: bool = eqx.field(static=True)

    def after(self, inner: Operator) -> EllipsoidUnion | None:
        """The structure of the gauge x ↦ ‖inner(x)‖."""
        if self.soft and inner.shape[0] != inner.shape[1]:
            return None  # A section keeps the old exponent, which is not its own dimension.
        return EllipsoidUnion(inner.adjoint_rows(self.whiteners), self.soft)


Structure = GroupSum | EllipsoidUnion | ExpertField
