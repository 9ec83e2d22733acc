"""A proposal for importance sampling that covers every mode of an unnormalised density."""

import math
import warnings

import equinox as eqx
import numpy as np
from scipy import special
from scipy.cluster.vq import kmeans2

from gibbsprior.core.precision import Array, to_jax
from gibbsprior.numerics.importance import effective_size
from gibbsprior.projection.sources.base import Source
from gibbsprior.projection.sources.gaussian import elliptical
from gibbsprior.projection.sources.mixture import mixture_of
from gibbsprior.projection.sources.mode_search import distant_modes, first_modes, not_integrable
from gibbsprior.projection.sources.potential import Potential
from gibbsprior.projection.sources.quadrature import radii, scatter_factor
from gibbsprior.samplers.hamiltonian import move, spread

_MOST_MODES = 12
_KEPT_ROUNDS = 12
_CLUSTERS = 24
_SCALE_WEIGHTS = {-1.0: 0.1, 0.0: 0.6, 0.9: 0.2, 2.2: 0.06, 4.0: 0.03, 6.5: 0.01}


_move = eqx.filter_jit(move)


def chain_count(dim: int) -> int:
    """The number of chains that move together."""
    return max(512, 10 * dim)


def moved(
    potential: Potential, x: np.ndarray, root: Array, step: Array, rng: np.random.Generator
) -> list[np.ndarray]:
    """The chains after one Hamiltonian move, and a better step."""
    noise = rng.standard_normal((len(x), x.shape[1] + 2))
    return [np.array(result) for result in _move(potential, *to_jax((noise, x, root, step)))]


def _warm_up(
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


def _location_and_scatter(points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The centre of a cloud and its ``scatter_factor``, with outliers given less weight."""
    offsets = points - points.mean(axis=0)
    weights = 1 / np.maximum(radii(offsets, scatter_factor(offsets)), 1)
    middle = np.average(points, axis=0, weights=weights)
    return middle, scatter_factor(points - middle)


def _are_alike(first: np.ndarray, second: np.ndarray) -> bool:
    """Whether two clouds differ in place and shape by no more than chance explains."""
    count, dim = first.shape
    middle, factor = _location_and_scatter(first)
    ratio = np.linalg.solve(factor, scatter_factor(second - middle))
    return abs(np.log(np.linalg.svdvals(ratio))).max() < 0.1 + 2 * math.sqrt(dim / count)


def _initial_cloud(potential: Potential, mode: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """A small cloud inside the basin, as wide along each axis as the basin allows."""
    dim, sizes = len(mode), np.geomspace(1e-30, 1e30, 128)
    ceiling, reach = potential.rows(mode) + 1, np.empty((2, dim))
    for axis, unit in enumerate(np.eye(dim)):
        is_far = potential.rows(mode + np.outer([1, -1], sizes)[..., None] * unit) >= ceiling
        if not is_far.any(axis=1).all():
            raise not_integrable()
        reach[:, axis] = sizes[np.maximum(is_far.argmax(axis=1) - 1, 0)]
    shares = rng.uniform(size=(chain_count(dim), dim))
    offsets = (shares * reach[0] - (1 - shares) * reach[1]) / math.sqrt(dim)
    return _shrunk_into_support(potential, mode, offsets)


def _shrunk_into_support(potential: Potential, mode: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    for _ in range(60):
        outside = ~np.isfinite(potential.rows(mode + offsets))
        if not outside.any():
            break
        offsets = np.where(outside[:, None], offsets / 2, offsets)
    return mode + offsets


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
    chosen = rng.choice(points.reshape(-1, dim), chain_count(dim), p=shares / shares.sum())
    jitter = rng.standard_normal(chosen.shape) @ factor.T / (10 * math.sqrt(dim))
    return _shrunk_into_support(potential, chosen, jitter)


def _is_beyond_a_valley(potential: Potential, middle: np.ndarray, modes: np.ndarray) -> np.ndarray:
    shares = np.linspace(0, 1, 64)[:, None, None]
    values = potential.rows((1 - shares) * modes + shares * middle)
    return values.max(axis=0) > values[0] + 0.1


def _scaled_copies(middle: np.ndarray, factor: np.ndarray) -> list[Source]:
    # The spread of a Gaussian's log radius falls as 1/√d, and so must the gaps between the scales.
    dim = len(middle)
    scales = np.exp(np.array(list(_SCALE_WEIGHTS)) / math.sqrt(dim)) / math.sqrt(dim - 0.6)
    return [elliptical(middle, scale * factor) for scale in scales]


def explore(
    potential: Potential, dim: int, rng: np.random.Generator
) -> tuple[Source, int, np.ndarray, np.ndarray, float]:
    """A heavy-tailed mixture over the modes that a search finds, and their number.

    Then, for the highest: its place, a root of its covariance, and a Hamiltonian step in that unit.
    """
    modes, parts = first_modes(potential, dim, rng), []
    for count in range(1, _MOST_MODES + 1):
        mode, modes = modes[0], modes[1:]
        inner, step = _warm_up(potential, _initial_cloud(potential, mode, rng), rng)
        middle, factor = _location_and_scatter(inner)
        if count == 1:
            first, draws = (mode, factor / math.sqrt(dim), step), inner[-512:]
            modes = np.concatenate([modes, distant_modes(potential, mode, factor, rng)])
        parts += _scaled_copies(middle, factor)
        edge = np.quantile(radii(inner - middle, factor), 0.99)
        outer = _cloud_beyond(potential, middle, 1.3 * edge * factor, rng)
        if outer is not None:
            parts += _scaled_copies(*_location_and_scatter(_warm_up(potential, outer, rng)[0]))
        proposal = mixture_of(np.resize(list(_SCALE_WEIGHTS.values()), len(parts)), parts)
        usual, own, known = (
            -potential.rows(x) - proposal.log_density(x) for x in (draws, modes, mode)
        )
        # A mode inside this basin is separate only if its weight towers over the known mode's.
        is_apart = (radii(modes - middle, factor) > edge) | (own > known + 3)
        is_uncovered = own > np.median(usual) + 1
        modes = modes[is_apart & is_uncovered & _is_beyond_a_valley(potential, middle, modes)]
        if not len(modes):
            return proposal, count, *first
    raise ValueError(
        f"A bare log density may have up to {_MOST_MODES} separate modes, but this one has "
        "more. Give it as a mixture or a NumPyro distribution, or use fit on its draws."
    )


def refitted(
    potential: Potential, tails: Source, rng: np.random.Generator, x: np.ndarray, logs: np.ndarray
) -> Source | None:
    """Gaussians on clusters of weighted draws, which follow a curved density, and ``tails``."""
    # Clusters are fitted to a flatter density, which reaches into the tails that were missed.
    logs = 0.7 * (logs + np.minimum(potential.rows(x), 1e300) / math.sqrt(tails.dim + 2))
    if effective_size(logs) < tails.dim * _CLUSTERS:
        return None
    draws = rng.choice(x, 8192, p=special.softmax(logs))
    white = np.linalg.solve(spread(draws), (draws - draws.mean(axis=0)).T).T
    with warnings.catch_warnings(action="ignore"):  # An empty cluster is harmless.
        labels = kmeans2(white, _CLUSTERS, minit="++", seed=rng)[1]
    clusters = [draws[labels == label] for label in range(_CLUSTERS)]
    clusters = [rows for rows in clusters if len(np.unique(rows, axis=0)) >= 4 * tails.dim]
    parts = [elliptical(rows.mean(axis=0), 1.2 * np.asarray(spread(rows))) for rows in clusters]
    return mixture_of(np.array([len(draws) / 4, *map(len, clusters)]), [tails, *parts])
