"""Geometry: gauges, volumes, convexity, and the structure that a body declares."""

import lazy_loader

__getattr__ = lazy_loader.attach(__name__, submodules=["geometry"])[0]
