"""What the bodies for whole signals and images share."""

from typing import Any

from gibbsprior.bodies.base import Pullback
from gibbsprior.core.checks import shape_tuple


class ImageBody(Pullback):
    """A body whose gauge is the same rule at every size, so that it can be ``resized``."""

    @property
    def signal_shape(self) -> tuple[int, ...]:
        return self.operator.input_shape

    def _checked_shape(self, shape: Any) -> tuple[int, ...]:
        """A shape that this body can be resized to."""
        shape = shape_tuple("shape", shape)
        if len(shape) != len(self.signal_shape):
            raise ValueError(
                f"This prior describes signals of shape {self.signal_shape}, and can be resized "
                f"only to shapes with {len(self.signal_shape)} axes, not to {shape}. Call "
                "prior.resized(shape) with the signal's shape, or give the operator that shape."
            )
        return shape
