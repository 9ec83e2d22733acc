"""The axes that a plot draws on. Matplotlib is slow to import, so it loads on first use."""

from typing import Any


def axes_or_new(ax: Any, projection: str | None = None) -> Any:
    """``ax``, or else the axes of a new figure."""
    if ax is not None:
        return ax
    from matplotlib import pyplot

    return pyplot.figure(layout="constrained").add_subplot(projection=projection)
