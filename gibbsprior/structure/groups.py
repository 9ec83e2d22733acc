"""The gauge Σ_g ‖(Wx)_g‖₂, whose terms are Gaussian scale mixtures."""

from __future__ import annotations

import equinox as eqx
import jax.numpy as jnp
import numpy as np

from gibbsprior.core.precision import Array
from gibbsprior.operators.base import Operator
from gibbsprior.structure.spectrum import ellipsoid_factor


def safe_sqrt(x: Array) -> Array:
    """The square root, with gradient 0 at 0 where the plain one gives NaN."""
    return jnp.where(x == 0, 0, jnp.sqrt(jnp.where(x == 0, 1, x)))


class GroupSum(eqx.Module):
    """A sum of Euclidean norms of groups of the rows of ``operator``.

    Attributes:
        operator: W, with no null space.
        blocks: Pairs (size, count) that cut W's rows in order. A block's rows, reshaped to
            (size, count), hold one group in each column. ``((1, n),)`` is ‖Wx‖₁, and
            ``((n, 1),)`` is the ellipsoid ‖Wx‖₂.
    """

    operator: Operator
    blocks: tuple[tuple[int, int], ...] = eqx.field(static=True)

    @property
    def count(self) -> int:
        """The number of groups."""
        return sum(count for _, count in self.blocks)

    def norms(self, rows: Array) -> Array:
        """The norm of each group of one vector Wx."""
        ends = np.cumsum([size * count for size, count in self.blocks])
        return jnp.concatenate(
            [
                abs(part) if size == 1 else safe_sqrt((part.reshape(size, count) ** 2).sum(0))
                for part, (size, count) in zip(jnp.split(rows, ends[:-1]), self.blocks, strict=True)
            ]
        )

    def per_row(self, values: Array) -> Array:
        """One value for each group, repeated for each of the group's rows."""
        ends = np.cumsum([count for _, count in self.blocks])
        parts = zip(jnp.split(values, ends[:-1]), self.blocks, strict=True)
        return jnp.concatenate([jnp.tile(part, size) for part, (size, _) in parts])

    def gauge(self, x: Array) -> Array:
        """The gauge of one point."""
        return self.norms(self.operator.apply(x)).sum()

    def ellipsoid_factor(self) -> np.ndarray:
        """L such that ‖Wx‖₂ ≤ 1 is L·B."""
        inverse = self.operator.inverse()
        return ellipsoid_factor(self.operator.dense()) if inverse is None else inverse.dense()

    def after(self, inner: Operator) -> GroupSum:
        """The structure of the gauge x ↦ ‖inner(x)‖."""
        return GroupSum(self.operator.after(inner), self.blocks)
