"""Total variation as a gauge."""

from __future__ import annotations

from typing import Any

from gibbsprior.bodies.block_norm import MEAN_WEIGHT, block_norm
from gibbsprior.bodies.image import ImageBody
from gibbsprior.core.checks import positive, shape_tuple
from gibbsprior.core.precision import Array
from gibbsprior.operators.differences import Differences


class TotalVariation(ImageBody):
    """The body with the gauge weight·(TV(x) + mean_weight·|mean x|), for signals of any rank.

    TV sums over the forward differences, which do not wrap around the edges. It is blind to
    constants, so the second term completes it to a norm: under the prior the mean is Laplace,
    1/mean_weight times as wide as a difference. On 1-D signals the volume and the draws are exact.

    Args:
        shape: The shape of a signal.
        isotropic: Sum the Euclidean norm of each pixel's differences, not their absolute values.
        weight: The factor of the whole gauge.
        mean_weight: The weight of the mean.

    Example:
        >>> float(gp.TotalVariation(4).gauge([-1, -1, 1, 1]))
        2.0
    """

    operator: Differences

    def __init__(
        self,
        shape: int | tuple[int, ...],
        *,
        isotropic: bool = False,
        weight: Any = 1.0,
        mean_weight: Any = MEAN_WEIGHT,
    ) -> None:
        self.operator = Differences(
            positive("weight", weight),
            positive("mean_weight", mean_weight),
            shape_tuple("shape", shape),
            bool(isotropic),
        )
        self.body = block_norm(self.operator.blocks)

    @property
    def weight(self) -> Array:
        """The factor of the whole gauge."""
        return self.operator.weight

    def resized(self, shape: tuple[int, ...]) -> TotalVariation:
        return TotalVariation(
            self._checked_shape(shape),
            isotropic=self.operator.by_pixel,
            weight=self.weight,
            mean_weight=self.operator.mean_weight,
        )
