"""An image gauge for signals with channels, or with complex entries."""

from __future__ import annotations

from dataclasses import replace
from typing import Any, cast

import numpy as np

from gibbsprior.bodies.block_norm import block_norm
from gibbsprior.bodies.image import ImageBody
from gibbsprior.core.checks import real_array
from gibbsprior.core.space import SignalSpace
from gibbsprior.operators.coupled import Coupled
from gibbsprior.structure.groups import GroupSum


class CoupledBody(ImageBody):
    """A grey body's sum of group norms, where each group holds the responses of all planes.

    So the channels share their edges, and a global phase leaves the gauge as it is.

    Args:
        grey: The body for one plane.
        space: The signals.
        mixing: The matrix that first acts across the channels. By default it is the identity.
    """

    operator: Coupled
    grey: ImageBody

    def __init__(self, grey: ImageBody, space: SignalSpace, mixing: Any = None) -> None:
        norm = cast(GroupSum, grey.structure())
        mixing = np.eye(space.channels) if mixing is None else real_array("mixing", mixing, 2)
        self.grey, self.operator = grey, Coupled(norm.operator, mixing, space, norm.blocks)
        self.body = block_norm(self.operator.blocks)

    @property
    def space(self) -> SignalSpace:
        return self.operator.space

    @property
    def signal_shape(self) -> tuple[int, ...]:
        return self.space.shape

    @property
    def mixing(self) -> np.ndarray:
        """The matrix that acts across the channels."""
        return np.asarray(self.operator.mixing)

    def dilate(self, t: Any) -> CoupledBody:
        return CoupledBody(cast(ImageBody, self.grey.dilate(t)), self.space, self.mixing)

    def resized(self, shape: tuple[int, ...]) -> CoupledBody:
        space = replace(self.space, shape=self._checked_shape(shape))
        if space.channels != self.space.channels:
            raise ValueError(
                f"This prior describes signals with {self.space.channels} channels along axis "
                f"{space.channel_axis}, so it cannot be resized to {space.shape}."
            )
        return CoupledBody(cast(ImageBody, self.grey.resized(space.grid)), space, self.mixing)


def on_space(grey: ImageBody, space: SignalSpace, mixing: Any = None) -> ImageBody:
    """The body for these signals: the grey one itself, if they are real with no channel axis."""
    is_grey = space.channel_axis is None and not space.is_complex
    return grey if is_grey else CoupledBody(grey, space, mixing)
