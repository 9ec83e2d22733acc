"""Mixtures of ellipsoid priors, each with its own centre and scale law."""
