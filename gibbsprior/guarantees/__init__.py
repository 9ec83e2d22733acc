"""Distance, robustness and generalisation bounds, as mathematics on numbers."""
