"""A JAX log density, normalised or not, as a source."""

import math
from collections.abc import Callable
from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np

from gibbsprior.core.precision import Array, in_float64
from gibbsprior.projection.sources.base import NoProjection, Source
from gibbsprior.projection.sources.cover import cloud_size, cover, moved
from gibbsprior.projection.sources.peaks import not_integrable
from gibbsprior.projection.sources.plane import converged_fan
from gibbsprior.projection.sources.potential import Potential, as_potential
from gibbsprior.projection.sources.survey import offsets_from, spread_factor, tail_exponents
from gibbsprior.projection.sources.weighing import weigh
from gibbsprior.samplers.hamiltonian import move

DIMENSION_LIMIT = 256
"""The largest dimension in which a log density is normalised."""

_TURNS = 6
_LARGEST_ERROR = 0.2
_MOST_RECENT = 4
_RECENT: dict[tuple[object, ...], "Bare"] = {}


class Bare(Source):
    """A log density with its estimated constant and mean. Its draws are Markov.

    Each draw starts in ``pool``, and takes turns at a jump proposed by ``reference``, which
    crosses modes, and a Hamiltonian move of size ``step`` in units of ``root``.
    """

    potential: Potential
    log_mass: np.ndarray
    log_mass_error: np.ndarray
    mean: np.ndarray
    pool: np.ndarray
    reference: Source
    root: np.ndarray
    step: np.ndarray
    peaks: np.ndarray

    def point_log_density(self, x: Array) -> Array:
        return -self.potential(x) - self.log_mass

    def log_density(self, x: np.ndarray) -> np.ndarray:
        return -self.potential.rows(x) - self.log_mass

    def draw(self, key: Array, count: int) -> Array:
        log_weights = jax.vmap(lambda x: -self.potential(x) - self.reference.point_log_density(x))

        def advance(index: Array, points: Array) -> Array:
            jump_key, uniform_key, move_key = jax.random.split(
                jax.random.fold_in(key, index + 1), 3
            )
            jumps = self.reference.draw(jump_key, count)
            old, new = log_weights(jnp.concatenate([points, jumps])).reshape(2, count)
            accepted = new + jax.random.exponential(uniform_key, (count,)) > old
            points = jnp.where(accepted[:, None], jumps, points)
            noise = jax.random.normal(move_key, (count, points.shape[1] + 2))
            return move(self.potential, noise, points, self.root, self.step)[0]

        starts = jax.random.randint(jax.random.fold_in(key, 0), (count,), 0, len(self.pool))
        return jax.lax.fori_loop(0, _TURNS, advance, self.pool[starts])

    @in_float64
    def sample(self, count: int, seed: int) -> np.ndarray:
        """The chains of ``draw``, by the move that exploring has compiled already."""
        rng, size = np.random.default_rng(seed), cloud_size(self.dim)
        points = rng.choice(self.pool, -(-count // size) * size)
        for _ in range(_TURNS):
            both = np.stack([points, self.reference.sample(len(points), int(rng.integers(2**31)))])
            old, new = self.log_density(both) - self.reference.log_density(both)
            points = np.where((new + rng.exponential(size=len(new)) > old)[:, None], *both[::-1])
            for cloud in points.reshape(-1, size, self.dim):
                cloud[:] = moved(self.potential, cloud, self.root, self.step, rng)[0]
        return points[:count]

    def known_mean(self) -> np.ndarray:
        return self.mean

    @property
    def modes_found(self) -> int:
        return len(self.peaks)

    @property
    def normalizer_error(self) -> float:
        return float(self.log_mass_error)


def bare_source(function: Callable[[Array], Array], shape: tuple[int, ...], seed: int) -> Bare:
    """Explore and normalise a log density. The last few are remembered while they stay the same."""
    if math.prod(shape) > DIMENSION_LIMIT:
        raise ValueError(
            f"A bare log density is limited to {DIMENSION_LIMIT} dimensions, but dim is "
            f"{math.prod(shape)}. Give P as a NumPyro distribution, or use fit on its draws."
        )
    potential = as_potential(function, shape)
    traced = jax.make_jaxpr(potential.function)(np.zeros(math.prod(shape)))
    key = (id(function), seed, str(traced), *(np.asarray(c).tobytes() for c in traced.consts))
    if key not in _RECENT:
        if len(_RECENT) == _MOST_RECENT:
            del _RECENT[next(iter(_RECENT))]
        _RECENT[key] = _normalised(potential, shape, seed)
    return _RECENT[key]


def _normalised(potential: Potential, shape: tuple[int, ...], seed: int) -> Bare:
    rng = np.random.default_rng(seed)
    reference, peaks, root, step = cover(potential, math.prod(shape), rng)
    probes = reference.sample(256, seed) - peaks[0]
    exponents = tail_exponents(lambda x: -potential.rows(x), peaks[0], probes, root)
    if (exponents > -len(root) - 1e-3).mean() > 0.05:
        raise not_integrable()
    log_mass, pool, mean, reference = weigh(potential, reference, rng)
    if (exponents > -len(root) - 1 - 1e-3).mean() > 0.05:
        mean = np.full(len(mean), np.nan)
    constants = np.asarray(log_mass.value), np.asarray(log_mass.stderr)
    source = Bare(
        shape, potential, *constants, mean, pool, reference, root, np.asarray(step), peaks
    )
    if source.dim <= 2 and source.has_mean:
        source = _refined_by_rays(source)
    if not source.normalizer_error < _LARGEST_ERROR:
        raise ValueError(
            f"This log density could not be normalised: the log of its integral is {log_mass}. "
            "Give it as a mixture or a NumPyro distribution, or use fit on its draws."
        )
    logs = source.log_density(pool)
    for point in (np.zeros(source.dim), peaks[0]) if source.has_mean else ():
        if np.allclose(source.log_density(2 * point - pool), logs, rtol=0, atol=1e-4):
            return replace(source, mean=point)
    return source


def _refined_by_rays(source: Bare) -> Bare:
    """In one or two dimensions, the constant and the mean by quadrature."""
    try:
        rays = source.rays(source.mean)
    except NoProjection:
        return source
    factor = spread_factor(offsets_from(source, source.mean))
    fan, error = converged_fan(rays, factor, 1 - 5 * source.normalizer_error)
    masses, moments = fan.weight * np.exp(fan.log_moments.T)
    if not (error < source.normalizer_error and masses.sum() > 1 - 5 * source.normalizer_error):
        return source
    return replace(
        source,
        log_mass=np.asarray(source.log_mass + math.log(masses.sum())),
        log_mass_error=np.asarray(error),
        mean=source.mean + moments @ fan.points / masses.sum(),
    )
