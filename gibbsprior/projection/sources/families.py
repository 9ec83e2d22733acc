"""The named families that are contoured, from parameters that are already broadcast."""

import math

import numpy as np

from gibbsprior.bodies.linear import Ellipsoid
from gibbsprior.core.checks import positive, real_array, require_memory
from gibbsprior.projection.sources.base import Source
from gibbsprior.projection.sources.contoured import Contoured, Cuboid, scaled_ball
from gibbsprior.projection.sources.gaussian import Gaussian
from gibbsprior.projection.sources.profiles import PowerLaw, Stretched


def independent_powers(loc: np.ndarray, scale: np.ndarray, p: float) -> Source:
    """The density ∝ exp(−Σ |z_i|^p / p) of z = (x − loc)/scale: Laplace, normal or uniform."""
    loc = real_array("The distribution's location", loc)
    scale = positive("The distribution's scale", scale, None)
    if p == math.inf:
        return Cuboid(loc, scale)
    ball = scaled_ball(scale, p)
    return Gaussian(ball, loc) if p == 2 else Contoured(ball, Stretched(loc.size, p), loc)


def require_dense(dim: int) -> None:
    """Refuse, before building it, a scale matrix whose factors would not fit in memory."""
    remedy = "Give independent coordinates as Normal or Laplace, or use fit on its draws."
    require_memory(
        f"The dense matrices of this distribution of {dim:,} entries", (4, dim, dim), remedy
    )


def elliptical(loc: np.ndarray, factor: np.ndarray, df: float = math.inf) -> Source:
    """The Gaussian, or Student's t, whose scale matrix is factor·factorᵀ."""
    loc = real_array("The distribution's location", loc)
    factor = real_array("The factor of the covariance, which must be positive definite,", factor)
    if df == math.inf:
        return Gaussian(Ellipsoid(factor), loc)
    df = float(positive("The degrees of freedom", df))
    return Contoured(Ellipsoid(factor * math.sqrt(df)), PowerLaw(loc.size, 2.0, df), loc)
