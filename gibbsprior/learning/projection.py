"""The m-projection of a distribution onto the Gibbs densities (Theorem 3)."""

import math
from typing import Any

import numpy as np

from gibbsprior.learning.sources.base import Source, require_mean
from gibbsprior.learning.sources.convert import as_source
from gibbsprior.learning.sources.report import ProjectionReport
from gibbsprior.priors.gibbs import GibbsPrior
from gibbsprior.results.checks import integer, one_of, real_array, shape_tuple
from gibbsprior.results.precision import in_float64


@in_float64
def project(P: Any, *, dim: Any = None, center: Any = "auto", seed: int = 0) -> GibbsPrior:
    """The Gibbs density closest to ``P`` in KL(P‖p_K)."""
    source = as_source(P, dim, integer("seed", seed, 0))
    require_mean(source)
    shape = source.shape if np.ndim(dim) == 0 else shape_tuple("dim", dim)
    origin = _center(source, center, shape)
    body = source.closed_projection(origin)
    if body is None:
        raise ValueError("This source has no projection in closed form about that centre.")
    cross_entropy = body.log_volume() + source.dim + math.lgamma(source.dim + 1)
    report = ProjectionReport("closed form, a dilate of the density's contours", cross_entropy)
    return GibbsPrior(body, origin, shape=shape, report=report)


def _center(source: Source, center: Any, shape: tuple[int, ...]) -> np.ndarray:
    if isinstance(center, str):
        one_of("center, unless it is a signal or None,", center, ["auto"])
        return source.location()
    center = real_array("center", 0.0 if center is None else center)
    if center.shape not in {(), shape, (source.dim,)}:
        raise ValueError(f"center must be one number or have shape {shape}, not {center.shape}.")
    return center.ravel() + np.zeros(source.dim)
