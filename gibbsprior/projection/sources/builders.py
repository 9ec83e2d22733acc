"""Distributions that NumPyro and SciPy do not have, for ``project`` and the guarantees."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from gibbsprior.bodies.base import StarBody, require_body
from gibbsprior.core.checks import real_array
from gibbsprior.core.precision import Array
from gibbsprior.priors.gibbs import GibbsPrior
from gibbsprior.projection.sources.base import Source
from gibbsprior.projection.sources.contoured import Contoured
from gibbsprior.projection.sources.convert import as_source
from gibbsprior.projection.sources.custom_profile import custom_profile
from gibbsprior.projection.sources.mixture import mixture_of
from gibbsprior.projection.sources.profiles import Flat


def from_gauge(body: StarBody, log_profile: Callable[[Array], Array], center: Any = None) -> Source:
    """The density ∝ ψ(‖x − center‖) in the gauge of ``body``.

    Args:
        body: The shape of the contours.
        log_profile: log ψ, a JAX function of one number. It need not be normalised.
        center: A signal or one number. None is the origin.
    """
    profile = custom_profile(log_profile, require_body(body).dim)
    return Contoured(body, profile, _signal(body, center))


def uniform_on(body: StarBody, center: Any = None) -> Source:
    """The uniform density on ``center`` + ``body``."""
    return Contoured(body, Flat(require_body(body).dim), _signal(body, center))


def mix(weights: Any, parts: Sequence[Any], *, dim: Any = None, seed: int = 0) -> Source:
    """A mixture in proportion to ``weights``. Each part is anything that ``project`` takes."""
    weights = real_array("weights", weights, 1)
    if len(weights) != len(parts) or (weights < 0).any() or not weights.any():
        raise ValueError(
            f"weights must be {len(parts)} numbers, one for each part, none negative and not all "
            f"zero, but got {weights}."
        )
    first = as_source(parts[0], dim, seed)
    return mixture_of(weights, [first, *(as_source(p, first.shape, seed) for p in parts[1:])])


def _signal(body: StarBody, center: Any) -> np.ndarray:
    return GibbsPrior(body, center).center
