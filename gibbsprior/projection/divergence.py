"""The Kullback–Leibler divergence from a distribution to a Gibbs prior."""

import math
from typing import Any

import numpy as np

from gibbsprior.core.checks import integer
from gibbsprior.core.estimate import Estimate
from gibbsprior.core.precision import BLOCK_ENTRIES, in_float64
from gibbsprior.numerics.importance import error_of_mean
from gibbsprior.priors.base import Prior
from gibbsprior.priors.gibbs import GibbsPrior
from gibbsprior.priors.mixture import GibbsMixture
from gibbsprior.projection.sources.base import Source
from gibbsprior.projection.sources.convert import as_source

_BATCHES = 16
_TOLERANCE = 2e-3


@in_float64
def kl_divergence(P: Any, prior: Prior, *, dim: Any = None, seed: int = 0) -> Estimate:
    """KL(P‖prior) = E_P[log p − log prior], in nats.

    It is exact for a Gaussian P with an ellipsoid, ℓ1 or group prior, and for P = ψ(‖x‖) with a
    dilate of its own body. Otherwise it is a mean over draws of P. The standard error includes
    those of the prior's volume and of an unnormalised P's constant.

    Args:
        P: Anything that ``project`` takes.
        prior: A ``GibbsPrior`` or a ``GibbsMixture`` on signals of the same size.
        dim: The shape of the argument of a log density. By default it is the prior's.
        seed: Seeds the draws.

    Returns:
        The divergence. Its ``method`` says if it rests on a search for the modes of a log density.

    Example:
        >>> from scipy.stats import norm
        >>> kl = gp.kl_divergence(norm(), gp.project(norm()))
    """
    if not isinstance(prior, GibbsPrior | GibbsMixture):
        raise TypeError(f"prior must be a GibbsPrior or mixture, but got {type(prior).__name__}.")
    source = source_for(P, prior, dim, integer("seed", seed, 0))
    scale = prior.scale if isinstance(prior, GibbsPrior) else prior.clusters.scale
    if not (source.has_mean or scale.is_random):
        return Estimate(math.inf, 0.0, "infinite, as P has no finite mean")
    entropy, mean_gauge = source.entropy(), None
    if entropy is not None and isinstance(prior, GibbsPrior) and not scale.is_random:
        mean_gauge = source.closed_cross_gauge(prior.body, prior.flat_center)
    if entropy is None or mean_gauge is None:
        unnormalised = _mean_log_ratio(source, prior, seed)
    else:
        unnormalised = Estimate(mean_gauge - entropy)
    constant = Estimate(0.0, source.normalizer_error, "limited by P's estimated normaliser")
    total = unnormalised + prior.log_normalizer() + constant
    if total.upper(0.99) < 1e-13 * (source.dim + abs(unnormalised.value)) and total.stderr < 1e-12:
        return Estimate(0.0, 0.0, total.method)
    return Estimate(max(total.value, 0.0), total.stderr, total.method + source.caveat)


def source_for(P: Any, prior: Prior, dim: Any, seed: int) -> Source:
    """``P`` as a source on the signals of ``prior``."""
    source = as_source(P, prior.event_shape if dim is None else dim, seed)
    shapes = {shape for shape in (source.shape, prior.event_shape) if len(shape) > 1}
    if source.dim != prior.dim or len(shapes) > 1:
        raise ValueError(
            f"P describes signals of shape {source.shape}, but the prior describes signals of "
            f"shape {prior.event_shape}."
        )
    return source


def _mean_log_ratio(source: Source, prior: Prior, seed: int) -> Estimate:
    """E[log p + the prior's energy], from batches of draws until it is precise."""
    size = min(4096, max(BLOCK_ENTRIES // source.dim, 16))
    ratios = np.empty(0)
    is_costly = isinstance(prior, GibbsPrior) and prior.body.has_costly_gauge
    batches = _BATCHES // 4 if is_costly else _BATCHES
    for batch_seed in np.random.default_rng(seed).integers(2**31, size=batches).tolist():
        points = source.sample(size, batch_seed)
        finite = points[np.isfinite(points).all(axis=1)]
        terms = source.log_density(finite) + prior.energies(finite.reshape(-1, *prior.event_shape))
        # Rounding can put a draw on the edge of the support, where the density has no value.
        ratios = np.append(ratios, terms[np.isfinite(terms)])
        if len(ratios) < 0.99 * size:
            raise ValueError(
                "P's log density is not finite at its own draws. Check its parameters."
            )
        if (stderr := error_of_mean(ratios)) < _TOLERANCE:
            break
    return Estimate(ratios.mean(), stderr, f"mean over {len(ratios):,} draws")
