"""The search for the modes of an unnormalised density."""

import equinox as eqx
import jax.numpy as jnp
import numpy as np

from gibbsprior.core.precision import BLOCK_ENTRIES, Array, to_jax, to_numpy
from gibbsprior.numerics.bfgs import minimize
from gibbsprior.projection.sources.potential import Potential
from gibbsprior.projection.sources.quadrature import radii

_STARTS = 48
_FARTHEST = 1e5
_SHELLS = 64
_NEGLIGIBLE = 20.0


def not_integrable() -> ValueError:
    """The error for a function that is no density."""
    return ValueError(
        "P must be a log density with a finite integral, but it does not fall off fast enough in "
        "some direction. Check its sign, and that it depends on every coordinate."
    )


def first_modes(potential: Potential, dim: int, rng: np.random.Generator) -> np.ndarray:
    """Local minima of the potential, lowest first, from starts at every scale about the origin."""
    scales = np.geomspace(1e-24, 1e24, 97)[:, None, None]
    count = 4096 if dim <= 3 else 128
    cloud = rng.standard_normal((count, dim))
    cloud[::2] = rng.uniform(0.5 * (dim > 3), 1.5, (count // 2, dim))
    cloud[::4] *= -1
    values = potential.rows(scales * cloud)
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
    return _descend_from(potential, starts)[0]


def distant_modes(
    potential: Potential, mode: np.ndarray, factor: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Local minima that may hold mass, outside the basin mode + factor·B that is known.

    A mode that is as wide as the known one draws half of all far starts. A narrower one draws only
    those near it. It shows as a dip of the potential along a ray from the known mode, but in many
    dimensions few rays meet it. Its place is then usually among the function's own constants.
    """
    dim = len(mode)
    far = np.geomspace(3, _FARTHEST, _STARTS // 2)[:, None]
    far = far * _unit(rng.standard_normal((len(far), dim)))
    dips = _farthest_points(_minima_along_rays(potential, mode, factor, rng))
    arrays = [c.real.reshape(-1, dim) for c in potential.trace(dim)[1] if c.size % dim == 0]
    constants = np.concatenate([np.empty((0, dim)), *arrays])[:4096]
    constants = constants[np.argsort(potential.rows(constants))[:_STARTS]]
    starts = np.r_[mode + np.r_[far, -far, dips] @ factor.T, constants]
    starts = starts[np.isfinite(potential.rows(starts))]
    if not len(starts):
        return starts
    modes, heights = _descend_from(potential, starts)
    # A separate mode is no wider than its distance, which limits its mass.
    distances = radii(modes - mode, factor)
    return modes[heights - potential.rows(mode) < dim * np.log1p(distances) + _NEGLIGIBLE]


def _unit(rows: np.ndarray) -> np.ndarray:
    return rows / np.linalg.norm(rows, axis=1, keepdims=True)


def _minima_along_rays(
    potential: Potential, mode: np.ndarray, factor: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Local minima along rays, in units of ``factor``. The rays include the axes and diagonal."""
    dim = len(mode)
    natural = np.linalg.solve(factor, np.c_[np.eye(dim), np.ones(dim)]).T
    random = rng.standard_normal((min(2**18 // dim, 2**15), dim))
    units = _unit(np.r_[np.tile(np.r_[natural, -natural], (4, 1)), random])
    found = []
    for block in np.array_split(units, -(-units.size * _SHELLS // BLOCK_ENTRIES)):
        lengths = _FARTHEST ** ((np.arange(_SHELLS) + rng.uniform(size=(len(block), 1))) / _SHELLS)
        values = potential.rows(mode + lengths[..., None] * (block @ factor.T)[:, None])
        before, here, after = values[:, :-2], values[:, 1:-1], values[:, 2:]
        ray, place = np.nonzero((here < before) & (here <= after))
        found.append(lengths[ray, place + 1, None] * block[ray])
    return np.concatenate(found)


def _farthest_points(offsets: np.ndarray) -> np.ndarray:
    """Some rows that lie far apart for their size, so that no one mode takes every start."""
    sizes, gaps, chosen = np.linalg.norm(offsets, axis=1), np.full(len(offsets), np.inf), []
    for _ in range(min(_STARTS, len(offsets))):
        chosen.append(last := gaps.argmax())
        distances = np.linalg.norm(offsets - offsets[last], axis=1)
        gaps = np.minimum(gaps, distances / (sizes + sizes[last]))
    return offsets[chosen]


def _descend_from(potential: Potential, starts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Where each start descends to, and the potential there, lowest first."""
    ends = [to_numpy(_descend(potential, to_jax(start))) for start in starts]
    modes, heights = map(np.array, zip(*ends, strict=True))
    if not np.isfinite(modes).all() or heights.min() < -1e100:
        raise not_integrable()
    return modes[np.argsort(heights)], np.sort(heights)


@eqx.filter_jit
def _descend(potential: Potential, start: Array) -> tuple[Array, Array]:
    size = jnp.where(start.any(), jnp.abs(start).max(), 1)
    z, value, _ = minimize(lambda z: potential(size * z), start / size)
    return size * z, value
