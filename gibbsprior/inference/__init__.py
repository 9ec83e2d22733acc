"""Likelihoods, the posterior, the choice of sampler and the conversion to ArviZ."""
