"""The structure that a body may declare to get a faster sampler."""

from __future__ import annotations

import equinox as eqx
import numpy as np

from gibbsprior.operators.base import Operator
from gibbsprior.structure.experts import ExpertField
from gibbsprior.structure.groups import GroupSum
from gibbsprior.structure.powers import PowerNorm


class EllipsoidBlend(eqx.Module):
    """A gauge within a factor k^(1/d) of the least of the k gauges ‖W_i x‖₂.

    Attributes:
        whiteners: The W_i, of shape (components, rows, dim).
    """

    whiteners: np.ndarray

    def after(self, inner: Operator) -> EllipsoidBlend:
        """The structure of the gauge x ↦ ‖inner(x)‖."""
        return EllipsoidBlend(inner.adjoint_rows(self.whiteners))


class EllipsoidUnion(EllipsoidBlend):
    """A union of the ellipsoids with gauges a_i = ‖W_i x‖₂.

    Attributes:
        soft: True for the gauge (Σ a_i^(−d))^(−1/d), False for min a_i.
    """

    soft: bool = eqx.field(static=True)

    def after(self, inner: Operator) -> EllipsoidBlend:
        if self.soft and inner.shape[0] != inner.shape[1]:
            # A section keeps the old exponent, which is not its own dimension.
            return super().after(inner)
        return EllipsoidUnion(inner.adjoint_rows(self.whiteners), self.soft)


Structure = GroupSum | EllipsoidBlend | ExpertField | PowerNorm
