"""The best Gibbs density for a source, with or without convexity."""

from typing import Any

import numpy as np

from gibbsprior.core.checks import integer, shape_tuple
from gibbsprior.core.estimate import Estimate
from gibbsprior.core.precision import in_float64
from gibbsprior.fitting.examples import check_center
from gibbsprior.priors.gibbs import GibbsPrior
from gibbsprior.projection.convex import convex_projection
from gibbsprior.projection.ray_body import ray_projection
from gibbsprior.projection.report import ProjectionReport
from gibbsprior.projection.sources.base import NoProjection, Projection, Source
from gibbsprior.projection.sources.convert import as_source


@in_float64
def project(
    P: Any, *, dim: Any = None, center: Any = "auto", convex: bool = False, seed: int = 0
) -> GibbsPrior:
    """The Gibbs density closest to ``P`` in KL(P‖p_K), on the scale of P.

    Its body is a dilate of the one with ρ(u)^(d+1) = ∫ r^d p(center + r·u) dr: in closed form where
    there is one, and otherwise an integral along each ray. ``prior.report`` says which.

    Args:
        P: A NumPyro distribution, a frozen SciPy distribution, a distribution from ``sources``, or
            a JAX log density of one signal, normalised or not. Batch axes and array parameters
            are independent coordinates. The modes of a log density come from a search, which
            can miss a narrow one; ``sources.mix`` takes modes that you know.
        dim: The length or the shape of a signal. A log density needs it.
        center: "auto" is the mean (for ψ(‖x − c‖), it is c); None is the origin; or a signal.
        convex: Give the best convex prior, with the price of convexity in ``prior.report``. Above
            two dimensions it is the best of the families of ``fit``.
        seed: Seeds whatever is estimated.

    Returns:
        The prior.

    Raises:
        ValueError: If P breaks a condition of Theorem 3: a density, a finite mean, and a ρ that
            is positive and continuous. ``convex=True`` needs only the first two.

    Example:
        >>> prior = gp.project(gp.sources.uniform_on(gp.LpBall(2, 1)))
    """
    if not isinstance(convex, bool | np.bool_):
        raise TypeError(f"convex must be True or False, but got {convex!r}.")
    source = as_source(P, dim, integer("seed", seed, 0), for_rays=True)
    if not source.has_mean:
        raise NoProjection.for_infinite_mean()
    shape = source.shape if np.ndim(dim) == 0 else shape_tuple("dim", dim)
    origin = check_center(center, shape)
    origin = source.location() if origin is None else origin
    if convex:
        best, price = _best_convex(source, origin, seed)
    else:
        best, price = _best(source, origin, seed), None
    report = ProjectionReport(best.method + source.caveat, best.cross_entropy, price)
    return GibbsPrior(best.body, origin, shape=shape, report=report)


def _best(source: Source, center: np.ndarray, seed: int) -> Projection:
    return source.closed_projection(center, seed) or ray_projection(source, center, seed)


def _best_convex(
    source: Source, center: np.ndarray, seed: int
) -> tuple[Projection, Estimate | None]:
    """The convex projection, and its cross-entropy above the best star body's if there is one."""
    try:
        star = _best(source, center, seed)
    except NoProjection as refusal:
        if source.dim == 1 or refusal.args == NoProjection.for_infinite_mean().args:
            raise
        return convex_projection(source, center, seed), None
    if star.body.convexity(seed).holds:
        return star, Estimate(0.0, 0.0, "the best star body is convex")
    best = convex_projection(source, center, seed)
    price = best.cross_entropy - star.cross_entropy
    return best, Estimate(max(price.value, 0.0), price.stderr, price.method)
