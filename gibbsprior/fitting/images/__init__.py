"""The families for whole signals and images, whose priors apply at any size."""
