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

    Returns:
        A distribution for ``project``, ``kl_divergence`` and ``Posterior.tv_bound``.

    Example:
        >>> P = gp.sources.from_gauge(gp.LpBall(2, 1), lambda t: -t**2)
    """
    profile = custom_profile(log_profile, require_body(body).dim)
    return Contoured(body, profile, _signal(body, center))


def uniform_on(body: StarBody, center: Any = None) -> Source:
    """The uniform density on ``center`` + ``body``.

    Args:
        body: The support, about the origin.
        center: A signal or one number. None is the origin.

    Returns:
        A distribution for ``project``, ``kl_divergence`` and ``Posterior.tv_bound``.

    Example:
        >>> P = gp.sources.uniform_on(gp.LpBall(2, 1), center=3.0)
    """
    return Contoured(body, Flat(require_body(body).dim), _signal(body, center))


def mix(weights: Any, parts: Sequence[Any], *, dim: Any = None, seed: int = 0) -> Source:
    """A mixture, whose parts are integrated one at a time so that none is missed.

    Args:
        weights: One for each part. They need not sum to 1.
        parts: Each is anything that ``project`` takes.
        dim: The length or the shape of a signal, if the first part is a log density.
        seed: Seeds the exploration of a log density.

    Returns:
        A distribution for ``project``, ``kl_divergence`` and ``Posterior.tv_bound``.

    Example:
        >>> P = gp.sources.mix([1, 3], [gp.GibbsPrior(gp.LpBall(2, p)) for p in (1, 2)])
    """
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
