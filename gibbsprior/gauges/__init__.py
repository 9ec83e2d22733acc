"""What follows from a gauge alone: its volume, draws, convexity and rounding."""
