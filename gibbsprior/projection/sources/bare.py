"""A JAX log density, normalised or not, as a source."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.tree_util import Partial
from scipy import special

from gibbsprior.core.estimate import Estimate
from gibbsprior.core.precision import Array, in_float64
from gibbsprior.numerics.importance import importance_sample
from gibbsprior.projection.sources.base import NoProjection, Source
from gibbsprior.projection.sources.mode_search import not_integrable
from gibbsprior.projection.sources.potential import Potential, as_potential
from gibbsprior.projection.sources.proposal import chain_count, explore, moved, refitted
from gibbsprior.projection.sources.quadrature import (
    angular_grid,
    rays_of,
    scatter_factor,
    tail_exponents,
)
from gibbsprior.samplers.annealing import annealed
from gibbsprior.samplers.hamiltonian import move

DIMENSION_LIMIT = 256
"""The largest dimension in which a log density is normalised."""

_TURNS = 6
_REFITTING_LIMIT = 16
_LARGEST_ERROR = 0.2
_MOST_RECENT = 4
_RECENT: dict[tuple[object, ...], "Bare"] = {}


class Bare(Source):
    """A log density with its estimated constant and mean. Its draws are Markov.

    Each draw starts in ``pool``, and takes turns at a jump proposed by ``proposal``, which
    crosses modes, and a Hamiltonian move of size ``step`` in units of ``root``.
    """

    potential: Potential
    log_mass: np.ndarray
    log_mass_error: np.ndarray
    mean: np.ndarray
    pool: np.ndarray
    proposal: Source
    root: np.ndarray
    step: np.ndarray
    modes: int = eqx.field(static=True)

    def point_log_density(self, x: Array) -> Array:
        return -self.potential(x) - self.log_mass

    def log_density(self, x: np.ndarray) -> np.ndarray:
        return -self.potential.rows(x) - self.log_mass

    def draw(self, key: Array, count: int) -> Array:
        log_weights = jax.vmap(lambda x: -self.potential(x) - self.proposal.point_log_density(x))

        def advance(index: Array, points: Array) -> Array:
            jump_key, uniform_key, move_key = jax.random.split(
                jax.random.fold_in(key, index + 1), 3
            )
            jumps = self.proposal.draw(jump_key, count)
            old, new = log_weights(jnp.concatenate([points, jumps])).reshape(2, count)
            accepted = new + jax.random.exponential(uniform_key, (count,)) > old
            points = jnp.where(accepted[:, None], jumps, points)
            noise = jax.random.normal(move_key, (count, points.shape[1] + 2))
            return move(self.potential, noise, points, self.root, self.step)[0]

        starts = jax.random.randint(jax.random.fold_in(key, 0), (count,), 0, len(self.pool))
        return jax.lax.fori_loop(0, _TURNS, advance, self.pool[starts])

    @in_float64
    def sample(self, count: int, seed: int) -> np.ndarray:
        """The chains of ``draw``, whose compilation would double the time of a projection."""
        rng, size = np.random.default_rng(seed), chain_count(self.dim)
        points = rng.choice(self.pool, -(-count // size) * size)
        for _ in range(_TURNS):
            both = np.stack([points, self.proposal.sample(len(points), int(rng.integers(2**31)))])
            old, new = self.log_density(both) - self.proposal.log_density(both)
            points = np.where((new + rng.exponential(size=len(new)) > old)[:, None], *both[::-1])
            for chains in points.reshape(-1, size, self.dim):
                chains[:] = moved(self.potential, chains, self.root, self.step, rng)[0]
        return points[:count]

    def known_mean(self) -> np.ndarray:
        return self.mean

    @property
    def modes_found(self) -> int:
        return self.modes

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
    program, constants = potential.trace(math.prod(shape))
    key = (id(function), seed, program, *(constant.tobytes() for constant in constants))
    if key not in _RECENT:
        if len(_RECENT) == _MOST_RECENT:
            del _RECENT[next(iter(_RECENT))]
        _RECENT[key] = _normalised(potential, shape, seed)
    return _RECENT[key]


def _normalised(potential: Potential, shape: tuple[int, ...], seed: int) -> Bare:
    rng = np.random.default_rng(seed)
    proposal, modes, top, root, step = explore(potential, math.prod(shape), rng)
    probes = proposal.sample(256, seed) - top
    exponents = tail_exponents(lambda x: -potential.rows(x), top, probes, root) + len(root)
    if (exponents > -1e-3).mean() > 0.05:
        raise not_integrable()
    log_mass, pool, mean, proposal = _integrate(potential, proposal, rng)
    if (exponents > -1 - 1e-3).mean() > 0.05:
        mean = np.full(len(mean), np.nan)
    constants = np.asarray(log_mass.value), np.asarray(log_mass.stderr)
    source = Bare(shape, potential, *constants, mean, pool, proposal, root, np.asarray(step), modes)
    if source.dim <= 2 and source.has_mean:
        source = _refined_by_rays(source)
    if not source.normalizer_error < _LARGEST_ERROR:
        raise ValueError(
            f"This log density could not be normalised: the log of its integral is {log_mass}. "
            "Give it as a mixture or a NumPyro distribution, or use fit on its draws."
        )
    logs = source.log_density(pool)
    for point in (np.zeros(source.dim), top) if source.has_mean else ():
        if np.allclose(source.log_density(2 * point - pool), logs, rtol=0, atol=1e-4):
            return replace(source, mean=point)
    return source


def _integrate(
    potential: Potential, proposal: Source, rng: np.random.Generator
) -> tuple[Estimate, np.ndarray, np.ndarray, Source]:
    """The log integral, draws, the mean and the proposal: by importance sampling, or annealing."""
    rounds, batches = (5, 4) if proposal.dim <= _REFITTING_LIMIT else (0, 2)
    log_mass, points, logs, fitted = importance_sample(
        lambda x: -potential.rows(x),
        proposal,
        partial(refitted, potential, proposal, rng),
        rng,
        count=2**16,
        rounds=rounds,
        batches=batches,
        tolerance=0.0025,
    )
    if log_mass.stderr < 0.025:
        weights = special.softmax(logs)
        return log_mass, rng.choice(points, 8192, p=weights), weights @ points, fitted
    reference = Partial(lambda source, x: -source.point_log_density(x), proposal)
    seed = int(rng.integers(2**31))
    starts = proposal.sample(4096, seed)
    log_mass, pool = annealed(reference, potential, starts, seed, divergence=0.1)
    return log_mass, pool, pool.mean(axis=0), proposal


def _refined_by_rays(source: Bare) -> Bare:
    """In one or two dimensions, the constant and the mean by quadrature."""
    factor, least = scatter_factor(source.pool - source.mean), 1 - 5 * source.normalizer_error
    try:
        grid = angular_grid(rays_of(source, source.mean), factor, least)
    except NoProjection:
        return source
    if not (grid.error < source.normalizer_error and grid.totals[0] > least):
        return source
    return replace(
        source,
        log_mass=np.asarray(source.log_mass + math.log(grid.totals[0])),
        log_mass_error=np.asarray(grid.error),
        mean=source.mean + grid.moments[:, 1] @ grid.points / grid.totals[0],
    )
