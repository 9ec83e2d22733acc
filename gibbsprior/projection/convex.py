"""The best convex prior of a source whose best star body is not known to be convex."""

import numpy as np

from gibbsprior.bodies.polytope import Polytope
from gibbsprior.core.estimate import Estimate
from gibbsprior.fitting.fit import fit
from gibbsprior.projection.polygon import best_polygon
from gibbsprior.projection.sources.base import NoProjection, Projection, Source, dilated_to_fit
from gibbsprior.projection.sources.plane import fans
from gibbsprior.projection.sources.survey import offsets_from, spread_factor
from gibbsprior.projection.sources.weighing import error_of_mean

_FRESH_DRAWS = 2**16


def convex_projection(source: Source, center: np.ndarray, seed: int) -> Projection:
    """The convex program's answer in the plane, and above that the best of ``fit``'s families."""
    if source.dim == 2:
        return _in_the_plane(source, center, seed)
    count = int(np.clip(4 * source.dim**2, 8192, 16384))
    fitted = fit(source.sample(count, seed), convex=True, center=center, seed=seed, progress=False)
    closed = source.closed_cross_gauge(fitted.body, center)
    if closed is None:
        mean_gauge = _mean(fitted.gauges(source.sample(_FRESH_DRAWS, seed + 1)))
    else:
        mean_gauge = Estimate(closed)
    method = (
        f"the best of the convex families ({fitted.report.family}) fitted to {count:,} draws, "
        "which need not be the best convex body"
    )
    return dilated_to_fit(fitted.body, mean_gauge, method)


def _mean(gauges: np.ndarray) -> Estimate:
    return Estimate(gauges.mean(), error_of_mean(gauges), f"mean over {len(gauges):,} draws")


def _in_the_plane(source: Source, center: np.ndarray, seed: int) -> Projection:
    factor = spread_factor(offsets_from(source, center))
    _require_surrounded(source, center, np.linalg.inv(factor))
    by_rays = _weighted_rays(source, center, factor)
    if by_rays is None:
        points, fresh = np.split(source.sample(8 * _FRESH_DRAWS, seed) - center, 2)
        body, _ = _polygon(points, np.full(len(points), 1 / len(points)), factor)
        mean_gauge = _mean(body.gauge_rows(fresh))
    else:
        points, weights, error = by_rays
        body, mean = _polygon(points, weights, factor)
        mean_gauge = Estimate(mean, mean * error, "quadrature over rays")
    return dilated_to_fit(
        body, mean_gauge, "the best convex body, by a convex program over polygons"
    )


def _polygon(points: np.ndarray, weights: np.ndarray, factor: np.ndarray) -> tuple[Polytope, float]:
    vertices, mean_gauge = best_polygon(np.linalg.solve(factor, points.T).T, weights)
    return Polytope.from_vertices(vertices @ factor.T), mean_gauge


def _weighted_rays(
    source: Source, center: np.ndarray, factor: np.ndarray
) -> tuple[np.ndarray, np.ndarray, float] | None:
    """Points and weights that give the mean of any gauge, with their error, if rays can."""
    try:
        *_, coarse, fine = fans(source.rays(center), factor)
    except NoProjection:
        return None
    totals = [fan.weight * np.exp(fan.log_moments).sum(axis=0) for fan in (coarse, fine)]
    error = max(abs(totals[0] / totals[1] - 1).max(), abs(totals[1][0] - 1), 1e-7)
    return (
        (fine.points, fine.weight * np.exp(fine.log_moments[:, 1]), error) if error < 1e-3 else None
    )


def _require_surrounded(source: Source, center: np.ndarray, whitener: np.ndarray) -> None:
    white = (source.sample(_FRESH_DRAWS, 0) - center) @ whitener.T
    angles = np.sort(np.arctan2(white[:, 1], white[:, 0]))
    if np.diff(angles, append=angles[0] + 2 * np.pi).max() >= np.pi:
        raise NoProjection(
            "The best convex body needs mass on both sides of every line through the centre, but "
            'all draws of P lie to one side of such a line. Use center="auto".'
        )
