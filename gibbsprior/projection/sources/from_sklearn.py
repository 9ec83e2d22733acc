"""Fitted scikit-learn mixtures as sources, read without importing scikit-learn."""

from typing import Any

import numpy as np

from gibbsprior.projection.sources.base import Source
from gibbsprior.projection.sources.gaussian import covariance_factor, elliptical
from gibbsprior.projection.sources.mixture import mixture_of


def is_sklearn_mixture(P: Any) -> bool:
    """Whether P is a ``GaussianMixture`` or a ``BayesianGaussianMixture``."""
    return any(kind.__module__.startswith("sklearn.mixture") for kind in type(P).__mro__)


def sklearn_source(P: Any) -> Source:
    """The mixture of Gaussians that has P's weights, means and covariances."""
    if not hasattr(P, "covariances_"):
        raise ValueError(f"This {type(P).__name__} is not fitted. Call its fit method first.")
    means, covariances = np.asarray(P.means_, float), np.asarray(P.covariances_, float)
    count, dim = means.shape
    if P.covariance_type in ("diag", "spherical"):
        covariances = covariances.reshape(count, -1, 1) * np.eye(dim)
    factors = map(covariance_factor, np.broadcast_to(covariances, (count, dim, dim)))
    parts = [elliptical(mean, factor) for mean, factor in zip(means, factors, strict=True)]
    return mixture_of(np.asarray(P.weights_, float), parts)
