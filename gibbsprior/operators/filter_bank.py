"""A bank of small convolutions, completed by the mean."""

import math
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from gibbsprior.core.precision import Array
from gibbsprior.operators.base import Operator, as_stored, with_absolute_arrays


def patches(signal: Array, window: tuple[int, ...], mode: str) -> Array:
    """The patch around each entry, as the columns of a matrix; ``mode`` extends the signal."""
    padded = jnp.pad(signal, [((k - 1) // 2, k // 2) for k in window], mode)
    shifts = [
        jax.lax.slice(padded, start, np.add(start, signal.shape).tolist())
        for start in np.ndindex(window)
    ]
    return jnp.stack(shifts).reshape(len(shifts), -1)


class FilterBank(Operator):
    """x ↦ (the correlation of x with each filter, then mean_weight·mean x), with mirrored edges.

    Attributes:
        filters: Of shape (size, groups, *window). The rows follow that order.
    """

    filters: Array
    mean_weight: Array
    input_shape: tuple[int, ...] = eqx.field(static=True)

    @property
    def blocks(self) -> tuple[tuple[int, int], ...]:
        """The rows as (size, count) blocks: each group of filters at each pixel, then the mean."""
        size, groups = self.filters.shape[:2]
        return (size, groups * math.prod(self.input_shape)), (1, 1)

    @property
    def output_shape(self) -> tuple[int, ...]:
        return (math.prod(self.blocks[0]) + 1,)

    def apply(self, x: Array) -> Array:
        columns = patches(x.reshape(self.input_shape), self.filters.shape[2:], "symmetric")
        responses = self.filters.reshape(-1, len(columns)) @ columns
        return jnp.append(responses.ravel(), self.mean_weight * x.mean())

    def absolute(self) -> Operator:
        return with_absolute_arrays(self)

    def scaled(self, factor: Any) -> Operator:
        mean_weight = as_stored(factor * self.mean_weight)
        return FilterBank(factor * self.filters, mean_weight, self.input_shape)
