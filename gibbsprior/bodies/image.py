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
        return resized_shape(self.signal_shape, shape)


def resized_shape(old: tuple[int, ...], shape: Any) -> tuple[int, ...]:
    """``shape``, if a body for signals of the ``old`` one can be resized to it."""
    shape = shape_tuple("shape", shape)
    if len(shape) != len(old):
        raise ValueError(
            f"This prior describes signals of shape {old}, and can be resized only to shapes with "
            f"{len(old)} axes, not to {shape}. Call prior.resized(shape) with the signal's shape, "
            "or give the operator that shape."
        )
    return shape
