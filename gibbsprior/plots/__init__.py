"""Plots. Each draws on ``ax``, or on a new figure, and returns the axes."""

from gibbsprior.plots.comparisons import plot_calibration, plot_comparison
from gibbsprior.plots.posteriors import plot_band, plot_map
from gibbsprior.plots.priors import plot_body, plot_gauges

__all__ = [
    "plot_band",
    "plot_body",
    "plot_calibration",
    "plot_comparison",
    "plot_gauges",
    "plot_map",
]
