"""Cover the basins of an unnormalised density with a known density."""

import math
from typing import Any, NamedTuple

import equinox as eqx
import numpy as np
from scipy import special

from gibbsprior.core.precision import to_jax, to_numpy
from gibbsprior.projection.sources.base import Source
from gibbsprior.projection.sources.families import elliptical
from gibbsprior.projection.sources.mixture import mixture_of
from gibbsprior.projection.sources.peaks import distant_peaks, first_peaks, not_integrable
from gibbsprior.projection.sources.potential import Potential
from gibbsprior.projection.sources.survey import radii, spread_factor
from gibbsprior.samplers.hamiltonian import move

_MOST_MODES = 12
_KEPT_ROUNDS = 12
_SCALE_WEIGHTS = {-1.0: 0.1, 0.0: 0.6, 0.9: 0.2, 2.2: 0.06, 4.0: 0.03, 6.5: 0.01}


class Cover(NamedTuple):
    """What exploring a density found.

    Attributes:
        reference: A heavy-tailed mixture over the basins.
        peaks: The highest point of each separate mode.
        root: A square root of the first basin's covariance.
        step: The size of a Hamiltonian move in units of ``root``.
    """

    reference: Source
    peaks: np.ndarray
    root: np.ndarray
    step: float


def cloud_size(dim: int) -> int:
    """The number of chains that move together."""
    return max(512, 10 * dim)


def moved(
    potential: Potential, points: np.ndarray, root: np.ndarray, step: Any, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """A cloud after one Hamiltonian move, and a better step."""
    noise = rng.standard_normal((len(points), points.shape[1] + 2))
    return to_numpy(_move(potential, *to_jax((noise, points, root, np.asarray(step)))))


_move = eqx.filter_jit(move)


def _settle(
    potential: Potential, cloud: np.ndarray, rng: np.random.Generator
) -> tuple[np.ndarray, float]:
    """Let a cloud of chains take the shape of its basin. Returns its draws, and their step."""
    step, history = np.asarray(0.5), [cloud]
    for index in range(240):
        root = np.transpose(np.linalg.qr((cloud - cloud.mean(axis=0)) / len(cloud) ** 0.5, "r"))
        cloud, step = moved(potential, cloud, root, step, rng)
        history = [*history[1 - 2 * _KEPT_ROUNDS :], cloud]
        if not (abs(cloud) < 1e60).all():
            raise not_integrable()
        if index >= 2 * _KEPT_ROUNDS and index % 6 == 0 and _are_alike(history[0], cloud):
            break
    return np.concatenate(history[-_KEPT_ROUNDS:]), float(step)


def _outline(points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The centre of a cloud and its ``spread_factor``, with outliers given less weight."""
    offsets = points - points.mean(axis=0)
    weights = 1 / np.maximum(radii(offsets, spread_factor(offsets)), 1)
    middle = np.average(points, axis=0, weights=weights)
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
    ceiling, reach = potential.rows(peak) + 1, np.empty((2, dim))
    for axis, unit in enumerate(np.eye(dim)):
        is_far = potential.rows(peak + np.outer([1, -1], sizes)[..., None] * unit) >= ceiling
        if not is_far.any(axis=1).all():
            raise not_integrable()
        reach[:, axis] = sizes[np.maximum(is_far.argmax(axis=1) - 1, 0)]
    shares = rng.uniform(size=(cloud_size(dim), dim))
    offsets = (shares * reach[0] - (1 - shares) * reach[1]) / math.sqrt(dim)
    return _pulled_inside(potential, peak, offsets)


def _pulled_inside(potential: Potential, peak: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    for _ in range(60):
        outside = ~np.isfinite(potential.rows(peak + offsets))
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
    rows /= radii(rows, factor)[:, None]
    s = np.linspace(-4, 12, 512)
    points = middle + np.exp(s)[:, None, None] * rows
    logs = np.maximum(dim * s[:, None] - potential.rows(points), -1e300)
    shares = (special.softmax(logs, axis=0) * (s[:, None] > 0) * (logs > -1e300)).ravel()
    if shares.sum() < 0.02 * len(rows):
        return None
    chosen = rng.choice(points.reshape(-1, dim), cloud_size(dim), p=shares / shares.sum())
    jitter = rng.standard_normal(chosen.shape) @ factor.T / (10 * math.sqrt(dim))
    return _pulled_inside(potential, chosen, jitter)


def _is_beyond_a_valley(potential: Potential, middle: np.ndarray, peaks: np.ndarray) -> np.ndarray:
    shares = np.linspace(0, 1, 64)[:, None, None]
    values = potential.rows((1 - shares) * peaks + shares * middle)
    return values.max(axis=0) > values[0] + 0.1


def _scaled_copies(middle: np.ndarray, factor: np.ndarray) -> list[Source]:
    # The spread of a Gaussian's log radius falls as 1/√d, and so must the gaps between the scales.
    dim = len(middle)
    scales = np.exp(np.array(list(_SCALE_WEIGHTS)) / math.sqrt(dim)) / math.sqrt(dim - 0.6)
    return [elliptical(middle, scale * factor) for scale in scales]


def _is_uncovered(
    potential: Potential, reference: Source, draws: np.ndarray, peaks: np.ndarray
) -> np.ndarray:
    """Whether the reference gives each peak much less of its due than it gives to most draws."""
    usual, own = (-potential.rows(x) - reference.log_density(x) for x in (draws, peaks))
    return own > np.median(usual) + 1


def cover(potential: Potential, dim: int, rng: np.random.Generator) -> Cover:
    """Find the modes of a density, and take the shape of each."""
    peaks, parts = first_peaks(potential, dim, rng), []
    modes: list[tuple[np.ndarray, np.ndarray, float]] = []
    while len(peaks):
        if len(modes) == _MOST_MODES:
            raise ValueError(
                f"A bare log density may have up to {_MOST_MODES} separate modes, but this one has "
                "more. Give it as a mixture or a NumPyro distribution, or use fit on its draws."
            )
        peak, peaks = peaks[0], peaks[1:]
        inner, step = _settle(potential, _seed_cloud(potential, peak, rng), rng)
        middle, factor = _outline(inner)
        if not modes:
            draws = inner[-512:]
            peaks = np.concatenate([peaks, distant_peaks(potential, peak, factor, rng)])
        modes.append((peak, factor / math.sqrt(dim), step))
        parts += _scaled_copies(middle, factor)
        edge = np.quantile(radii(inner - middle, factor), 0.99)
        outer = _cloud_beyond(potential, middle, 1.3 * edge * factor, rng)
        if outer is not None:
            parts += _scaled_copies(*_outline(_settle(potential, outer, rng)[0]))
        reference = mixture_of(np.resize(list(_SCALE_WEIGHTS.values()), len(parts)), parts)
        is_outside = radii(peaks - middle, factor) > edge
        is_separate = is_outside & _is_beyond_a_valley(potential, middle, peaks)
        peaks = peaks[is_separate & _is_uncovered(potential, reference, draws, peaks)]
    return Cover(reference, np.array([mode[0] for mode in modes]), *modes[0][1:])
