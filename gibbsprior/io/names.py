"""Matching the entries of several files by their labels, by the library's own rule."""

from dataclasses import dataclass

import numpy as np

from gibbsprior.core.labels import Axis, match


@dataclass
class Order:
    """The order of a signal's or a measurement's entries. The first file to label them sets it."""

    axis: Axis | None = None
    origin: str = ""

    def match(self, axis: Axis | None, origin: str) -> np.ndarray | slice:
        """The index that puts a file's entries in this order. Another length resets it."""
        if axis is None or not axis.labels:
            return slice(None)
        if self.axis is None or not self.axis.labels or len(self.axis.labels) != len(axis.labels):
            self.axis, self.origin = axis, origin
            return slice(None)
        remedy = f"Give both the same labels, or write {origin}:by-position."
        index = match(self.axis.labels, axis.labels, self.origin, origin, remedy)
        if axis.name and not self.axis.name:
            self.axis = Axis(axis.name, self.axis.labels)
        return index

    def coordinates(self, size: int) -> np.ndarray | None:
        """The labels as numbers or texts, if there are this many."""
        labels = None if self.axis is None else self.axis.coordinates
        return labels if labels is not None and len(labels) == size else None
