"""Fit the quadrature to a source: along each ray and, in the plane, over the directions."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import special

from gibbsprior.core.precision import BLOCK_ENTRIES
from gibbsprior.gauges.rounding import DENSE_LIMIT
from gibbsprior.projection.sources.base import NoProjection, Rays, Source
from gibbsprior.projection.sources.rays import NumericRays

_FARTHEST = 30.0
_PANELS = (12, 48, 192, 768)
_PROBES = 256


def require_ray_dimension(dim: int) -> None:
    """Refuse a source that is too large for integrals along rays."""
    if dim > DENSE_LIMIT:
        raise ValueError(
            f"Integrals along rays are limited to {DENSE_LIMIT} dimensions, but this distribution "
            f"has {dim} and no closed form about that centre. Use fit on its draws."
        )


def offsets_from(source: Source, center: np.ndarray) -> np.ndarray:
    """Enough draws of the source to show its shape, relative to ``center``."""
    require_ray_dimension(source.dim)
    return source.sample(max(4096, 8 * source.dim), 0) - center


def radii(rows: np.ndarray, factor: np.ndarray) -> np.ndarray:
    """The gauge of each row in the ellipsoid factor·B."""
    return np.linalg.norm(np.linalg.solve(factor, rows.T), axis=0)


def scatter_factor(offsets: np.ndarray) -> np.ndarray:
    """F such that the rows lie around F·(the unit sphere), however heavy their tails."""
    factor = np.diag(abs(offsets).mean(axis=0))
    for _ in range(4):
        white = np.linalg.solve(factor, offsets.T)
        lengths = np.linalg.norm(white, axis=0)
        white /= np.maximum(lengths, np.median(lengths))
        factor = factor @ np.transpose(np.linalg.qr(white.T, mode="r"))
    return factor * np.median(radii(offsets, factor))


def rays_of(source: Source, center: np.ndarray) -> Rays:
    """The source's own rays, or a quadrature fine enough to find the peaks in which draws lie."""
    if (special_rays := source.special_rays(center)) is not None:
        return special_rays
    offsets = offsets_from(source, center)
    factor = scatter_factor(offsets)
    whitener = np.linalg.inv(factor)
    probes = offsets[:_PROBES]
    _require_decay(source, center, probes, factor)
    width = max(np.log(radii(offsets, factor)).std(), 0.05)
    box = source.box()
    limits = np.outer([-np.inf, np.inf], np.ones(source.dim)) if box is None else box - center
    expected, steps = _scan_through(source, center, probes)
    has_hidden_jumps = box is None and not source.is_continuous and (steps > 1e-2).mean() > 0.01
    has_jumps = bool(has_hidden_jumps or (limits[0] >= 0).any() or (limits[1] <= 0).any())
    # A short chord of the support gives no sign of itself between nodes.
    for count in _PANELS[1:] if has_hidden_jumps else _PANELS:
        edges = width * np.sinh(np.linspace(-1, 1, count + 1) * np.arcsinh(_FARTHEST / width))
        rays = NumericRays(source, center, factor, whitener, edges, limits, has_jumps)
        if (rays.log_moment_rows(probes)[:, 1] < expected - 0.02).mean() < 0.01:
            return rays
    raise ValueError(
        "This density has peaks too narrow for the quadrature along rays to find. Give it as a "
        "mixture, whose components are integrated one at a time, or use fit on its draws."
    )


def _scan_through(
    source: Source, center: np.ndarray, offsets: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Along the ray through each draw, a log lower sum, and the largest jump as a share of it."""

    def log_integrand(s: np.ndarray) -> np.ndarray:
        count = -(-s.size * source.dim // BLOCK_ENTRIES)
        blocks = zip(np.array_split(s, count), np.array_split(offsets, count), strict=True)
        logs = [source.log_density(center + np.exp(t)[..., None] * x[:, None]) for t, x in blocks]
        return np.concatenate(logs) + (source.dim + 1) * s

    s = np.tile(1e-5 * np.sinh(np.linspace(-14, 14, 1024)), (len(offsets), 1))
    logs = log_integrand(s)
    sums = special.logsumexp(np.minimum(logs[:, 1:], logs[:, :-1]) + np.log(np.diff(s)), axis=1)
    # Only a jump keeps its second difference as the grid around it is magnified.
    for _ in range(5):
        with np.errstate(invalid="ignore", over="ignore"):
            bends = abs(np.diff(np.exp(logs - sums[:, None]), 2))
        ends = np.take_along_axis(s, bends.argmax(axis=1)[:, None] + [0, 2], axis=1)
        s = np.linspace(ends[:, 0], ends[:, 1], 32, axis=1)
        logs = log_integrand(s)
    return sums, bends.max(axis=1)


def tail_exponents(
    log_density: Callable[[np.ndarray], np.ndarray],
    center: np.ndarray,
    rows: np.ndarray,
    factor: np.ndarray,
) -> np.ndarray:
    """The power of r with which a density falls far out along each row; NaN if it is zero."""
    units = rows / radii(rows, factor)[:, None]
    near, far = log_density(center + np.exp([[[14.0]], [[15.0]]]) * units)
    with np.errstate(invalid="ignore"):
        return far - near


def _require_decay(
    source: Source, center: np.ndarray, offsets: np.ndarray, factor: np.ndarray
) -> None:
    rows = np.concatenate([offsets, np.eye(source.dim), -np.eye(source.dim)])
    diverges = tail_exponents(source.log_density, center, rows, factor) > -source.dim - 1 - 1e-3
    if diverges[: len(offsets)].mean() > 0.05:
        raise NoProjection.for_infinite_mean()
    if diverges.any():
        raise NoProjection(
            "Theorem 3 needs ρ_P finite and continuous, but ∫ r^d p(ru) dr diverges along "
            f"{direction(rows[diverges][0])}, so the best body is unbounded. Independent Student "
            "coordinates need more degrees of freedom than dimensions. Use convex=True, or fit."
        )


def direction(row: np.ndarray) -> str:
    """A vector's direction, for an error message."""
    unit = row / np.linalg.norm(row) + 0.0
    return np.array2string(unit, precision=3, suppress_small=True, threshold=8)


class AngularGrid(NamedTuple):
    """Rays x with their two integrals, weighted so that sums over them are integrals over R^d.

    ``totals`` are the mass and vol(L_P); ``error`` is their relative change from half the rays.
    """

    points: np.ndarray
    moments: np.ndarray
    totals: np.ndarray
    error: float


def on_circle(plane: np.ndarray, angles: np.ndarray) -> np.ndarray:
    """Points on the ellipse that has the two rows of ``plane`` as conjugate radii."""
    return np.stack([np.cos(angles), np.sin(angles)], axis=1) @ plane


def angular_grid(rays: Rays, factor: np.ndarray, least_mass: float) -> AngularGrid:
    """The trapezoid rule around the ellipse factor·B (two points on a line), doubled to converge.

    A grid that holds less than ``least_mass`` has missed a spike, and is refined.
    """
    dim, weight = len(factor), abs(np.linalg.det(factor))
    points, logs = np.empty((0, dim)), np.empty((0, 2))
    totals, angles = np.full(2, np.inf), np.arange(512) * 2 * np.pi / 512
    while len(points) < 2**14:
        new = on_circle(factor.T, angles) if dim == 2 else np.r_[factor, -factor]
        points, logs = np.r_[points, new], np.r_[logs, rays.log_moment_rows(new)]
        log_weight = np.log(weight * (2 * np.pi if dim == 2 else 2) / len(points))
        sums = np.exp(logs * [1, dim / (dim + 1)] + log_weight).sum(axis=0) / [1, dim]
        change, totals = abs(totals / sums - 1).max(), sums
        if change < 1e-7 and (totals[0] > least_mass or dim == 1):
            break
        angles = (np.arange(len(points)) + 0.5) * 2 * np.pi / len(points)
    return AngularGrid(points, np.exp(logs + log_weight), totals, max(change, 1e-9))
