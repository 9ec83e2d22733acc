"""Geometry: gauges, volumes, convexity, and the structure that a body declares."""
