"""A body as a NumPyro distribution."""
