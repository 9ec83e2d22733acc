"""Optimisers, quadrature, importance weights and running summaries, each written once."""
