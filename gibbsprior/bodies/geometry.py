"""Star geometry."""

from gibbsprior.bodies.threshold import convexity_threshold

__all__ = ["convexity_threshold"]
