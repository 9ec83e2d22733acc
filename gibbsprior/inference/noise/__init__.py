"""Noise models, one kind a file."""
