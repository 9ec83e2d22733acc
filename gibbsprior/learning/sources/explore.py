"""Find where an unnormalised density has its mass, and cover that with a known density."""

import math
from collections.abc import Callable

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from scipy import special

from gibbsprior.learning.sources.base import Source
from gibbsprior.learning.sources.families import elliptical
from gibbsprior.learning.sources.mixture import mixture_of
from gibbsprior.learning.sources.survey import spread_factor
from gibbsprior.results.precision import Array, map_rows, to_jax, to_numpy
from gibbsprior.samplers.annealing import move, spread
from gibbsprior.samplers.bfgs import minimize

Potential = Callable[[Array], Array]

_STARTS = 48
_MOST_MODES = 12
_KEPT_ROUNDS = 12
_SCALE_WEIGHTS = {-1.0: 0.1, 0.0: 0.6, 0.9: 0.2, 2.2: 0.06, 4.0: 0.03, 6.5: 0.01}


def not_integrable() -> ValueError:
    """The error for a function that is no density."""
    return ValueError(
        "P must be a log density with a finite integral, but it does not fall off fast enough in "
        "some direction. Check its sign, and that it depends on every coordinate."
    )


def find_peaks(potential: Potential, dim: int, rng: np.random.Generator) -> np.ndarray:
    """Local minima of the potential, lowest first, from starts at every scale."""
    scales = np.geomspace(1e-24, 1e24, 97)[:, None, None]
    count = 4096 if dim <= 3 else 128
    cloud = rng.standard_normal((count, dim))
    cloud[::2] = rng.uniform(0.5 * (dim > 3), 1.5, (count // 2, dim))
    cloud[::4] *= -1
    values = np.stack([map_rows(potential, scale * cloud) for scale in scales])
    if not np.isfinite(values).any():
        raise ValueError(
            "P's log density is −∞ or NaN at every point tried, at scales from 1e-24 to 1e24 "
            "around the origin. Shift it so that its support is near the origin for its size."
        )
    points = (scales * cloud)[np.isfinite(values)]
    # Starts follow the mass seen at each scale, flattened so that outer basins get some too.
    mass = (dim * np.log(scales[..., 0]) - values)[np.isfinite(values)]
    ranks = np.argsort(-mass)[: 8 * count]
    chosen = np.geomspace(1, len(ranks), _STARTS).astype(int) - 1
    starts = points[ranks[np.minimum(np.maximum(chosen, np.arange(_STARTS)), len(ranks) - 1)]]
    peaks, heights = to_numpy(_descend(to_jax(potential), jnp.asarray(starts, dtype=float)))
    if not np.isfinite(peaks).all() or heights.min() < -1e100:
        raise not_integrable()
    return peaks[np.argsort(heights)]


@eqx.filter_jit
def _descend(potential: Potential, starts: Array) -> tuple[Array, Array]:
    def descend(start: Array) -> tuple[Array, Array]:
        size = abs(start).max()
        z, value, _ = minimize(lambda z: potential(size * z), start / size)
        return size * z, value

    return jax.lax.map(descend, starts)


@eqx.filter_jit
def _round(potential: Potential, key: Array, points: Array, step: Array) -> tuple[Array, Array]:
    moved, step = move(key, potential, points[None], spread(points)[None], step)
    return moved[0], step


def _settle(
    potential: Potential, points: np.ndarray, rng: np.random.Generator
) -> tuple[np.ndarray, float]:
    """Let a cloud of chains take the shape of its basin. Returns its draws, and their step."""
    cloud, step = to_jax((points, np.asarray(0.5)))
    arguments, key = to_jax(potential), jax.random.key(rng.integers(2**31))
    history: list[np.ndarray] = []
    for index in range(240):
        cloud, step = _round(arguments, jax.random.fold_in(key, index), cloud, step)
        history = [*history[1 - 2 * _KEPT_ROUNDS :], np.asarray(cloud)]
        if not (abs(history[-1]) < 1e60).all():
            raise not_integrable()
        if index >= 2 * _KEPT_ROUNDS and index % 6 == 0 and _are_alike(history[0], history[-1]):
            break
    return np.concatenate(history[-_KEPT_ROUNDS:]), float(step)


def _outline(points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The centre of a cloud and its ``spread_factor``, with outliers given less weight."""
    offsets = points - points.mean(axis=0)
    radii = np.linalg.norm(np.linalg.solve(spread_factor(offsets), offsets.T), axis=0)
    middle = np.average(points, axis=0, weights=1 / np.maximum(radii, 1))
    return middle, spread_factor(points - middle)


def _are_alike(first: np.ndarray, second: np.ndarray) -> bool:
    """Whether two clouds differ in place and shape by no more than chance explains."""
    count, dim = first.shape
    middle, factor = _outline(first)
    ratio = np.linalg.solve(factor, spread_factor(second - middle))
    return abs(np.log(np.linalg.svdvals(ratio))).max() < 0.1 + 2 * math.sqrt(dim / count)


def _seed_cloud(potential: Potential, peak: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """A small cloud inside the basin, as wide along each axis as the basin allows."""
    dim, sizes = len(peak), np.geomspace(1e-30, 1e30, 128)
    height = map_rows(potential, peak[None] + np.zeros((128, 1)))[0]
    reach = np.empty((2, dim))
    for side, axis in np.ndindex(2, dim):
        points = peak + (1 - 2 * side) * sizes[:, None] * (np.arange(dim) == axis)
        is_far = ~(map_rows(potential, points) < height + 1)
        if not is_far.any():
            raise not_integrable()
        reach[side, axis] = sizes[max(is_far.argmax() - 1, 0)]
    shares = rng.uniform(size=(_cloud_size(dim), dim))
    offsets = (shares * reach[0] - (1 - shares) * reach[1]) / math.sqrt(dim)
    return _pulled_inside(potential, peak, offsets)


def _pulled_inside(potential: Potential, peak: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    for _ in range(60):
        outside = ~np.isfinite(map_rows(potential, peak + offsets))
        if not outside.any():
            break
        offsets = np.where(outside[:, None], offsets / 2, offsets)
    return peak + offsets


def _cloud_beyond(
    potential: Potential, middle: np.ndarray, factor: np.ndarray, rng: np.random.Generator
) -> np.ndarray | None:
    """Points in any mass that rays meet outside an ellipsoid, such as a wider component's."""
    dim = len(middle)
    rows = rng.standard_normal((128, dim))
    rows[::2] = rows[::2] @ factor.T
    rows /= np.linalg.norm(np.linalg.solve(factor, rows.T), axis=0)[:, None]
    s = np.linspace(-4, 12, 512)
    points = middle + np.exp(s)[:, None, None] * rows
    logs = np.maximum(dim * s[:, None] - map_rows(potential, points), -1e300)
    shares = (special.softmax(logs, axis=0) * (s[:, None] > 0) * (logs > -1e300)).ravel()
    if shares.sum() < 0.02 * len(rows):
        return None
    chosen = rng.choice(points.reshape(-1, dim), _cloud_size(dim), p=shares / shares.sum())
    jitter = rng.standard_normal(chosen.shape) @ factor.T / (10 * math.sqrt(dim))
    return _pulled_inside(potential, chosen, jitter)


def _is_beyond_a_valley(potential: Potential, middle: np.ndarray, peaks: np.ndarray) -> np.ndarray:
    shares = np.linspace(0, 1, 64)[:, None, None]
    values = map_rows(potential, (1 - shares) * peaks + shares * middle)
    return values.max(axis=0) > values[0] + 0.1


def _cloud_size(dim: int) -> int:
    return max(512, 10 * dim)


def cover(
    potential: Potential, peaks: np.ndarray, rng: np.random.Generator
) -> tuple[Source, np.ndarray, float]:
    """A heavy-tailed mixture over the peaks' basins, with a spread and a step for local moves."""
    dim, basins = peaks.shape[1], []
    moves: list[tuple[np.ndarray, float]] = []
    while len(peaks):
        if len(moves) == _MOST_MODES:
            raise ValueError(
                f"A bare log density may have up to {_MOST_MODES} separate modes, but this one has "
                "more. Give it as a mixture or a NumPyro distribution, or use fit on its draws."
            )
        inner, step = _settle(potential, _seed_cloud(potential, peaks[0], rng), rng)
        middle, factor = _outline(inner)
        basins.append((middle, factor))
        moves.append((factor / math.sqrt(dim), step))
        radii, distances = (
            np.linalg.norm(np.linalg.solve(factor, (rows - middle).T), axis=0)
            for rows in (inner, peaks[1:])
        )
        edge = np.quantile(radii, 0.99)
        outer = _cloud_beyond(potential, middle, 1.3 * edge * factor, rng)
        if outer is not None:
            basins.append(_outline(_settle(potential, outer, rng)[0]))
        peaks = peaks[1:][(distances > edge) & _is_beyond_a_valley(potential, middle, peaks[1:])]
    # The spread of a Gaussian's log radius falls as 1/√d, and so must the gaps between the scales.
    scales = np.exp(np.array(list(_SCALE_WEIGHTS)) / math.sqrt(dim)) / math.sqrt(dim - 0.6)
    parts = [elliptical(middle, scale * factor) for middle, factor in basins for scale in scales]
    return mixture_of(np.tile(list(_SCALE_WEIGHTS.values()), len(basins)), parts), *moves[0]
