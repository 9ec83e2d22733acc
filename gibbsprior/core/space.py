"""The space that signals live in. Everything inside the library works on their flat vectors."""

import math
from dataclasses import dataclass

import numpy as np

from gibbsprior.core.precision import AnyArray


@dataclass(frozen=True)
class SignalSpace:
    """Real arrays of one shape, flattened by rows."""

    shape: tuple[int, ...]

    @property
    def dim(self) -> int:
        """The number of real unknowns."""
        return math.prod(self.shape)

    def flatten(self, signals: AnyArray) -> AnyArray:
        """Signals as flat vectors, refusing any other shape."""
        shape, rank = signals.shape, len(self.shape)
        if shape[-rank:] != self.shape:
            raise ValueError(
                f"This prior describes signals of shape {self.shape}, but got shape {shape}."
            )
        return signals.reshape(*shape[:-rank], self.dim)

    def unflatten(self, vectors: np.ndarray) -> np.ndarray:
        """Flat vectors along the last axis, as signals."""
        return vectors.reshape(vectors.shape[:-1] + self.shape)
