"""The families for whole signals and images, whose priors apply at any size."""

from gibbsprior.learning.images.fitting import fit_image_family

__all__ = ["fit_image_family"]
