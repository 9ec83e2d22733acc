"""A gauge made of the responses to a bank of filters."""

from __future__ import annotations

from typing import Any

import numpy as np

from gibbsprior.bodies.block_norm import MEAN_WEIGHT, block_norm
from gibbsprior.bodies.image import ImageBody
from gibbsprior.core.checks import real_array, shape_tuple
from gibbsprior.core.precision import Array
from gibbsprior.operators.filter_bank import FilterBank


class FilterBody(ImageBody):
    """The body with the gauge Σ_pixels Σ_groups ‖the group's responses‖₂, completed by the mean.

    Args:
        filters: Of shape (group size, groups, *window). Together they must be blind to nothing but
            the constants, as those that ``fit`` learns are.
        shape: The shape of a signal.
    """

    operator: FilterBank

    def __init__(self, filters: Any, shape: Any) -> None:
        shape = shape_tuple("shape", shape)
        filters = real_array("filters", filters, len(shape) + 2)
        mean_weight = np.asarray(MEAN_WEIGHT * abs(filters).max())
        self.operator = FilterBank(filters, mean_weight, shape)
        self.body = block_norm(self.operator.blocks)

    @property
    def filters(self) -> Array:
        """The filters, of shape (group size, groups, *window)."""
        return self.operator.filters

    def resized(self, shape: tuple[int, ...]) -> FilterBody:
        return FilterBody(self.filters, self._checked_shape(shape))
