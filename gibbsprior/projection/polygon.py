"""The best convex body in the plane, by a convex program over polygons.

A polygon with vertices on given rays has a gauge that is linear between them, with values g on
the rays. The mean gauge is linear in g, the area is convex in g, and convexity of the polygon is a
set of linear inequalities. Minimising mean gauge + area gives the best shape.
"""

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import spsolve

_RAYS = 256
_REFINEMENTS = 6


def best_polygon(points: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, float]:
    """The vertices of the best convex polygon for weighted points, and their mean gauge in it.

    The points should be roughly round. Rays are added beside each corner, to place it closely.
    """
    directions = np.arctan2(points[:, 1], points[:, 0]) % (2 * np.pi)
    sizes = weights * np.linalg.norm(points, axis=1)
    angles = 2 * np.pi * np.arange(_RAYS) / _RAYS
    for _ in range(_REFINEMENTS + 1):
        gaps = np.diff(angles, append=2 * np.pi)
        costs = _costs(angles, gaps, directions, sizes)
        bends = _bends(gaps)
        gauges = _minimize(costs / costs.sum(), gaps, bends)
        vertices = np.stack([np.cos(angles), np.sin(angles)], axis=1) / gauges[:, None]
        is_corner = bends @ gauges / gauges > 4 * 2 * np.pi / _RAYS
        angles = np.sort(np.r_[angles, (angles + gaps / 2)[is_corner | np.roll(is_corner, -1)]])
    return vertices, costs @ gauges


def _costs(
    angles: np.ndarray, gaps: np.ndarray, directions: np.ndarray, sizes: np.ndarray
) -> np.ndarray:
    """The mean gauge's coefficient of each g."""
    sector = np.searchsorted(angles, directions, side="right") - 1
    past, gap = directions - angles[sector], gaps[sector]
    before = np.bincount(sector, sizes * np.sin(gap - past) / np.sin(gap), len(angles))
    after = np.bincount(sector, sizes * np.sin(past) / np.sin(gap), len(angles))
    return before + np.roll(after, 1)


def _cyclic(diagonal: np.ndarray, to_next: np.ndarray) -> sparse.csr_array:
    """The symmetric matrix that links each entry to the next, around a circle."""
    index = np.arange(len(diagonal))
    upper = sparse.csr_array((to_next, (index, np.roll(index, -1))))
    return (sparse.diags_array(diagonal) + upper + upper.T).tocsr()


def _bends(gaps: np.ndarray) -> sparse.csr_array:
    """The map from g to the jumps of the gauge's slope, which convexity keeps non-negative."""
    return _cyclic(-1 / np.tan(gaps) - 1 / np.tan(np.roll(gaps, 1)), 1 / np.sin(gaps))


def _minimize(costs: np.ndarray, gaps: np.ndarray, bends: sparse.csr_array) -> np.ndarray:
    """A primal–dual interior point method, from the regular polygon."""
    gauges = np.full(len(costs), (2 * np.pi) ** (1 / 3))
    slack = bends @ gauges
    duals = 0.1 / len(costs) / slack
    for _ in range(200):
        areas = np.sin(gaps) / (2 * gauges * np.roll(gauges, -1))
        touching = areas + np.roll(areas, 1)
        hessian = _cyclic(2 * touching / gauges**2, areas / (gauges * np.roll(gauges, -1)))
        residual, gap = costs - touching / gauges - bends @ duals, slack @ duals
        if gap < 1e-10 and abs(residual).sum() < 1e-7:
            break
        shortfall = 0.2 * gap / len(costs) - slack * duals
        # The unreduced system stays well conditioned as the slacks of flat sides vanish.
        system = sparse.block_array(
            [[hessian, -bends], [-bends, sparse.diags_array(-slack / duals)]], format="csc"
        )
        step, dual_step = np.split(spsolve(system, -np.r_[residual, shortfall / duals]), 2)
        slack_step = (shortfall - slack * dual_step) / duals
        shrinkage = -np.r_[3 * step / gauges, slack_step / slack, dual_step / duals].min()
        size = min(1.0, 0.95 / max(shrinkage, 1e-300))
        gauges, slack, duals = (
            gauges + size * step,
            slack + size * slack_step,
            duals + size * dual_step,
        )
    return gauges
