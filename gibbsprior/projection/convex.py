"""The best convex prior of a source whose best star body is not known to be convex."""

import math

import numpy as np

from gibbsprior.bodies.polytope import Polytope
from gibbsprior.core.devices import own_mesh
from gibbsprior.core.estimate import Estimate
from gibbsprior.core.progress import progress_bar
from gibbsprior.core.threads import one_blas_thread
from gibbsprior.fitting.examples import check_examples
from gibbsprior.fitting.pipeline import Request, fit_examples
from gibbsprior.fitting.problem import Options
from gibbsprior.numerics.importance import error_of_mean
from gibbsprior.projection.polygon import best_polygon
from gibbsprior.projection.sources.base import NoProjection, Projection, Source, dilated_to_fit
from gibbsprior.projection.sources.quadrature import (
    angular_grid,
    offsets_from,
    rays_of,
    scatter_factor,
)

_FRESH_DRAWS = 2**16


def convex_projection(source: Source, center: np.ndarray, seed: int) -> Projection:
    """The convex program's answer in the plane, and above that the best of ``fit``'s families."""
    if source.dim == 2:
        return _in_the_plane(source, center, seed)
    count = int(np.clip(4 * source.dim**2, 8192, 16384))
    examples = check_examples(source.sample(count, seed), None, center)
    options = Options(convex=True, random=False, components=None, shrinkage=None, seed=seed)
    with own_mesh(), progress_bar(None, "Fitting", False) as bar, one_blas_thread():
        fitted = fit_examples(examples, Request("auto", options), bar)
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
    factor = scatter_factor(offsets_from(source, center))
    _require_surrounded(source, center, np.linalg.inv(factor))
    try:
        grid = angular_grid(rays_of(source, center), factor, math.inf)
        error = max(grid.error, abs(grid.totals[0] - 1), 1e-7)
    except NoProjection:
        error = math.inf
    if error < 1e-3:
        body, mean = _polygon(grid.points, grid.moments[:, 1], factor)
        mean_gauge = Estimate(mean, mean * error, "quadrature over rays")
    else:
        points, fresh = np.split(source.sample(8 * _FRESH_DRAWS, seed) - center, 2)
        body, _ = _polygon(points, np.full(len(points), 1 / len(points)), factor)
        mean_gauge = _mean(body.gauge_rows(fresh))
    method = "the best convex body, by a convex program over polygons"
    return dilated_to_fit(body, mean_gauge, method)


def _polygon(points: np.ndarray, weights: np.ndarray, factor: np.ndarray) -> tuple[Polytope, float]:
    vertices, mean_gauge = best_polygon(np.linalg.solve(factor, points.T).T, weights)
    return Polytope.from_vertices(vertices @ factor.T), mean_gauge


def _require_surrounded(source: Source, center: np.ndarray, whitener: np.ndarray) -> None:
    white = (source.sample(_FRESH_DRAWS, 0) - center) @ whitener.T
    angles = np.sort(np.arctan2(white[:, 1], white[:, 0]))
    if np.diff(angles, append=angles[0] + 2 * np.pi).max() >= np.pi:
        raise NoProjection(
            "The best convex body needs mass on both sides of every line through the centre, but "
            'all draws of P lie to one side of such a line. Use center="auto".'
        )
