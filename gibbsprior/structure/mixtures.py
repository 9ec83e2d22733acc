"""Finite mixtures of Gaussians."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from gibbsprior.operators.base import Operator


class GaussianMixture(NamedTuple):
    """The density Σ w_k N(mean_k, F_k F_kᵀ), where the F_k are the ``factors``."""

    log_weights: np.ndarray
    means: Float[np.ndarray, "parts dim"]
    factors: list[Operator]
