"""The paper's bounds, as mathematics on numbers."""

from gibbsprior.guarantees.generalization import (
    BodyClass,
    GeneralizationBound,
    dictionaries,
    ellipsoids,
    generalization_bound,
    polytopes,
    schatten_images,
    unions,
)
from gibbsprior.guarantees.robustness import noise_bound, shift_bound
from gibbsprior.guarantees.total_variation import TVBound, posterior_tv_bound, prior_tv_bound

__all__ = [
    "BodyClass",
    "GeneralizationBound",
    "TVBound",
    "dictionaries",
    "ellipsoids",
    "generalization_bound",
    "noise_bound",
    "polytopes",
    "posterior_tv_bound",
    "prior_tv_bound",
    "schatten_images",
    "shift_bound",
    "unions",
]
