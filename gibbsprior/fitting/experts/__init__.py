"""Learning a field of experts, and the priors that come already trained."""
