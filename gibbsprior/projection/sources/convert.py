"""Whatever a user gives as a distribution, as a ``Source``."""

import math
from typing import Any

from numpyro.distributions import Distribution

from gibbsprior.core.checks import is_traced, shape_tuple
from gibbsprior.core.precision import in_float64
from gibbsprior.projection.sources.bare import bare_source
from gibbsprior.projection.sources.base import Source
from gibbsprior.projection.sources.from_numpyro import numpyro_source
from gibbsprior.projection.sources.from_scipy import is_from_scipy, scipy_source
from gibbsprior.projection.sources.from_sklearn import is_sklearn_mixture, sklearn_source


@in_float64
def as_source(P: Any, dim: Any = None, seed: int = 0, *, for_rays: bool = False) -> Source:
    """``P`` as a source. ``dim``, a length or a shape, is needed for a log density.

    With ``for_rays``, a distribution too large to project is refused before it is tabulated.
    """
    shape = None if dim is None else shape_tuple("dim", dim)
    if is_traced(P):
        raise TypeError("P must have concrete parameters. Call this outside jit, grad and vmap.")
    if isinstance(P, Source):
        source = P
    elif isinstance(P, Distribution):
        source = numpyro_source(P)
    elif is_from_scipy(P):
        source = scipy_source(P, for_rays)
    elif is_sklearn_mixture(P):
        source = sklearn_source(P)
    elif callable(P):
        if shape is None:
            raise TypeError("A log density needs its dimension: pass dim, a length or a shape.")
        source = bare_source(P, shape, seed)
    else:
        raise TypeError(
            "P must be a NumPyro distribution, a frozen SciPy distribution or a JAX log density, "
            f"but got {type(P).__name__}. Examples have no density: learn a prior from them with "
            "fit, and test its intervals on held-out ones with compare."
        )
    if shape is not None and math.prod(shape) != source.dim:
        raise ValueError(
            f"P describes signals of shape {source.shape}, but shape {shape} was expected. For "
            "independent coordinates, give P an array of parameters."
        )
    return source
