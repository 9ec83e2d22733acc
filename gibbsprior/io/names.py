"""Matching the columns of several files by their names."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

Names = Sequence[str] | None


def _key(name: str) -> str:
    """A name without its letter case, or a number in one spelling, so that 400.0 is 400."""
    try:
        return repr(float(name.replace(",", ".")))
    except ValueError:
        return name.strip().casefold()


@dataclass
class Order:
    """The order of a signal's or a measurement's entries. The first file to name them sets it."""

    names: Names = None
    origin: str = ""

    def match(self, names: Names, origin: str) -> np.ndarray | slice:
        """The index that puts a file's entries in this order."""
        if self.names is None:
            self.names, self.origin = names, origin
        if names is None or self.names is None or len(names) != len(self.names):
            return slice(None)
        wanted, given = ([_key(name) for name in row] for row in (self.names, names))
        if len(set(wanted)) < len(wanted):
            wanted, given = list(self.names), list(names)
        places = {name: place for place, name in enumerate(given)}
        moved = [i for i, name in enumerate(wanted) if name and name in places and name != given[i]]
        if not moved:
            return slice(None)
        if len(places) < len(given) or set(places) != set(wanted):
            raise ValueError(
                f"{self.names[moved[0]]!r} is name {moved[0] + 1} of {self.origin} but name "
                f"{places[wanted[moved[0]]] + 1} of {origin}, and their other names are not the "
                "same or not distinct. Give both the same names, or write FILE:by-position."
            )
        return np.array([places[name] for name in wanted])
