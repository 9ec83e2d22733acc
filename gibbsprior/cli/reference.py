"""The reference density that the command line bounds distances against."""

import math

import numpy as np
from scipy import stats

from gibbsprior.bodies.linear import ellipsoid_whitener
from gibbsprior.priors.gibbs import GibbsPrior

MATCHED_GAUSSIAN = "the Gaussian with the prior's mean and covariance"


def matched_gaussian(prior: GibbsPrior) -> object | None:
    """The Gaussian with the moments of an ellipsoid prior of fixed scale; None for other priors."""
    whitener = ellipsoid_whitener(prior.body)
    if whitener is None or prior.scale.is_random:
        return None
    factor = np.linalg.inv(whitener) * math.sqrt(prior.body.dim + 1)
    covariance = stats.Covariance.from_cholesky(np.linalg.cholesky(factor @ factor.T))
    return stats.multivariate_normal(prior.center.ravel(), covariance)
