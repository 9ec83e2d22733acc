"""Star geometry: sums of bodies, dual mixed volumes, distances, radii and thresholds."""

from gibbsprior.geometry.distances import hausdorff_distance, radial_distance
from gibbsprior.geometry.dual_volumes import (
    harmonic_blaschke,
    log_dual_mixed_volume,
    lutwak_gap,
    radial_sum,
)
from gibbsprior.geometry.extremes import inner_radius, kernel_radius, outer_radius, support
from gibbsprior.geometry.threshold import convexity_threshold

__all__ = [
    "convexity_threshold",
    "harmonic_blaschke",
    "hausdorff_distance",
    "inner_radius",
    "kernel_radius",
    "log_dual_mixed_volume",
    "lutwak_gap",
    "outer_radius",
    "radial_distance",
    "radial_sum",
    "support",
]
