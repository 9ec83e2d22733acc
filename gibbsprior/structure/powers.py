"""The gauges (Σ n^p)^(1/p) with p ≤ 1, which are concave in the sizes n."""

from __future__ import annotations

import abc
from dataclasses import replace
from typing import Self

import equinox as eqx
import jax.numpy as jnp

from gibbsprior.core.precision import Array
from gibbsprior.operators.base import Operator


class PowerNorm(eqx.Module):
    """Such a gauge of Wx, where W is the ``operator``."""

    operator: Operator
    p: float = eqx.field(static=True)

    @abc.abstractmethod
    def norms(self, rows: Array) -> Array:
        """The sizes n of one vector Wx."""

    def after(self, inner: Operator) -> Self:
        """The structure of the gauge x ↦ ‖inner(x)‖."""
        return replace(self, operator=self.operator.after(inner))


class LpNorm(PowerNorm):
    """The sizes are those of the entries."""

    def norms(self, rows: Array) -> Array:
        return jnp.abs(rows)


class SchattenNorm(PowerNorm):
    """The sizes are the singular values of Wx, as a matrix of this ``shape``."""

    shape: tuple[int, ...] = eqx.field(static=True)

    def norms(self, rows: Array) -> Array:
        return jnp.linalg.svd(rows.reshape(self.shape), compute_uv=False)
