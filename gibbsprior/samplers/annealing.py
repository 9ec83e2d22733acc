"""Sequential Monte Carlo from a reference density to a target, for ratios of normalisers.

The particles live on islands that are never resampled together. Each island gives its own estimate
of the ratio, so their spread is a standard error that includes the effect of slow mixing. They
share only the tuning: the temperatures, the step size and the preconditioner.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from scipy import special

from gibbsprior.results.estimate import Estimate
from gibbsprior.results.precision import Array, in_float64, to_jax, to_numpy
from gibbsprior.samplers.hamiltonian import hamiltonian_move

Potential = Callable[[Array], Array]

ISLANDS = 32

_MOST_STAGES = 3000
_MOST_MOVES = 8
_MOST_LEAPS = 24


class Population(NamedTuple):
    """The state of annealing.

    Attributes:
        particles: Of shape (islands, size, dim).
        log_ratios: Each island's estimate of the log ratio of normalisers so far.
        coldness: The target's weight in the potential, from 0 to 1.
        step_size: The leapfrog step, in units of the particles' spread.
        stages: The number of temperatures so far.
    """

    particles: Array
    log_ratios: Array
    coldness: Array
    step_size: Array
    stages: Array


def log_normalizer_ratio(
    reference_potential: Potential,
    target_potential: Potential,
    particles: np.ndarray,
    seed: int,
    *,
    divergence: float = 0.05,
) -> Estimate:
    """The estimate of ``annealed``, without the particles."""
    potentials = reference_potential, target_potential
    return annealed(*potentials, particles, seed, divergence=divergence)[0]


def annealed(
    reference_potential: Potential,
    target_potential: Potential,
    particles: np.ndarray,
    seed: int,
    *,
    divergence: float = 0.05,
) -> tuple[Estimate, np.ndarray]:
    """log(∫exp(−target) / ∫exp(−reference)), and correlated draws of the target, some repeated.

    Args:
        reference_potential: A callable pytree (a module or a ``Partial``) of one point.
        target_potential: Likewise. It may be infinite outside the target's support.
        particles: Exact draws of the reference, of shape (n, dim). 2048 is a good n.
        seed: The seed of the moves.
        divergence: The relative variance of each stage's weights. The time falls, and the
            estimate's variance grows, as its square root.
    """
    end = run_islands(reference_potential, target_potential, particles, seed, divergence)
    return log_ratio_of(end), end.particles.reshape(-1, end.particles.shape[-1])


@in_float64
def run_islands(
    reference: Potential, target: Potential, particles: np.ndarray, seed: int, divergence: float
) -> Population:
    """``anneal`` on NumPy float64, with the particles dealt out to the islands."""
    if len(particles) < 2 * ISLANDS:
        raise ValueError(f"Annealing needs at least {2 * ISLANDS} particles, got {len(particles)}.")
    size = len(particles) // ISLANDS
    islands = np.asarray(particles, float)[: ISLANDS * size].reshape(ISLANDS, size, -1)
    arguments = to_jax((reference, target, islands, np.asarray(divergence)))
    end = to_numpy(_compiled_anneal(jax.random.key(seed), *arguments))
    if end.coldness < 1 or not np.isfinite(end.log_ratios.max()):
        raise ValueError(
            f"Annealing did not reach the target in {end.stages} stages. The target must be "
            "integrable, and finite on much of the reference."
        )
    return end


def log_ratio_of(end: Population) -> Estimate:
    """The log of the islands' mean ratio, with its standard error."""
    value = special.logsumexp(end.log_ratios) - math.log(ISLANDS)
    # A few islands carry a skewed mean, and then the spread of the logs is the safer guide.
    logs = end.log_ratios[np.isfinite(end.log_ratios)]
    lognormal = np.logaddexp(math.log(ISLANDS - 1), logs.var()) - math.log(ISLANDS)
    variance = max(np.exp(end.log_ratios - value).var(ddof=1) / ISLANDS, lognormal)
    # If one island outweighs the rest, the mean also falls short of a log-normal's, by this much.
    shortfall = max(logs.std() - math.sqrt(2 * math.log(ISLANDS)), 0) ** 2 / 2
    return Estimate(value, max(math.sqrt(variance) + shortfall, 1e-12), "sequential Monte Carlo")


def anneal(
    key: Array, reference: Potential, target: Potential, particles: Array, divergence: Array
) -> Population:
    """Carry an even number of islands of draws of the reference to the target, in JAX.

    The particles come back resampled but not moved since, so some are repeated.
    """

    def excess(z: Array) -> Array:
        return jnp.nan_to_num(target(z) - reference(z), nan=jnp.inf, posinf=jnp.inf)

    excesses = jax.vmap(jax.vmap(excess))

    def stage(state: Population) -> Population:
        resample_key, move_key = jax.random.split(jax.random.fold_in(key, state.stages))
        gaps = excesses(state.particles)
        remaining = 1 - state.coldness
        rise = _largest_rise(gaps, remaining, divergence)
        coldness = jnp.where(rise < remaining, state.coldness + rise, 1)
        log_means = jax.nn.logsumexp(-rise * gaps, axis=1) - math.log(gaps.shape[1])
        particles, gaps = _resample(resample_key, -rise * gaps, log_means, (state.particles, gaps))

        def potential(z: Array) -> Array:
            return (1 - coldness) * reference(z) + coldness * target(z)

        def is_mixing(moved: tuple[Array, Array, Array, Array]) -> Array:
            return (moved[0] < _MOST_MOVES) & (moved[3] > 0.55) & (coldness < 1)

        def mix(moved: tuple[Array, Array, Array, Array]) -> tuple[Array, Array, Array, Array]:
            index, z, step_size, _ = moved
            halves = z.reshape(2, -1, z.shape[-1])
            halves, step_size = move(
                jax.random.fold_in(move_key, index), potential, halves, spreads, step_size
            )
            z = halves.reshape(z.shape)
            memory = jnp.corrcoef(gaps.ravel(), excesses(z).ravel())[0, 1]
            return index + 1, z, step_size, memory.astype(float)

        # Each half is preconditioned by the other: its own spread would bias the estimate.
        spreads = jax.vmap(spread)(particles.reshape(2, -1, particles.shape[-1]))[::-1]
        start = (jnp.array(0), particles, state.step_size, jnp.ones(()))
        _, particles, step_size, _ = jax.lax.while_loop(is_mixing, mix, start)
        log_ratios = state.log_ratios + log_means
        return Population(particles, log_ratios, coldness, step_size, state.stages + 1)

    def is_warm(state: Population) -> Array:
        is_alive = jnp.isfinite(state.log_ratios).any()
        return (state.coldness < 1) & (state.stages < _MOST_STAGES) & is_alive

    step_size = jnp.asarray(0.8 * particles.shape[-1] ** -0.25, dtype=float)
    start = Population(particles, jnp.zeros(len(particles)), jnp.zeros(()), step_size, jnp.array(0))
    return jax.lax.while_loop(is_warm, stage, start)


_compiled_anneal = eqx.filter_jit(anneal)


def spread(points: Array) -> Array:
    """A square root of the points' covariance, or its diagonal if they are too few for more."""
    count, dim = points.shape
    sizes = points.std(axis=0)
    if count < 4 * dim:
        return sizes
    scores = (points - points.mean(axis=0)) / sizes
    ridge = 10 * dim * jnp.finfo(points.dtype).eps * jnp.eye(dim)
    return sizes[:, None] * jnp.linalg.cholesky(scores.T @ scores / count + ridge)


def move(
    key: Array, potential: Potential, groups: Array, spreads: Array, step_size: Array
) -> tuple[Array, Array]:
    """One Hamiltonian move of groups of points, each under its ``spread``, and a tuned step."""
    leaps = jnp.clip(jnp.round(1.5 / step_size), 1, _MOST_LEAPS).astype(int)

    def move_one(key: Array, z: Array, root: Array) -> tuple[Array, Array]:
        def shifted(u: Array) -> Array:
            return z + (root @ u if root.ndim == 2 else root * u)

        u, acceptance = hamiltonian_move(
            key, lambda u: potential(shifted(u)), jnp.zeros_like(z), step_size, leaps
        )
        return shifted(u), acceptance

    keys = jax.random.split(key, groups.shape[:2])
    groups, acceptances = jax.vmap(jax.vmap(move_one, (0, 0, None)))(keys, groups, spreads)
    # Walls and cusps reject at any step, and there a few long moves beat many that go nowhere.
    wanted = 0.65 * jnp.minimum(step_size * _MOST_LEAPS / 3, 1)
    return groups, jnp.minimum(step_size * jnp.exp(acceptances.mean() - wanted), 1.2)


def _largest_rise(gaps: Array, remaining: Array, divergence: Array) -> Array:
    """The largest rise in coldness whose weights have at most this relative variance."""
    is_finite = jnp.isfinite(gaps)
    gaps = gaps - gaps.min()

    def is_gentle(halvings: Array) -> Array:
        weights = jnp.exp(-remaining * 2**-halvings * gaps)
        return (weights**2).sum() * is_finite.sum() <= (1 + divergence) * weights.sum() ** 2

    def bisect(index: Array, halvings: Array) -> Array:
        bolder = halvings - 32 * 0.5**index
        return jnp.where(is_gentle(bolder), bolder, halvings)

    halvings = jax.lax.fori_loop(0, 11, bisect, jnp.full((), 64, gaps.dtype))
    return remaining * jnp.where(is_gentle(jnp.zeros(())), 1, 2**-halvings)


def _resample(
    key: Array, log_weights: Array, log_means: Array, arrays: tuple[Array, ...]
) -> tuple[Array, ...]:
    """Systematic resampling within islands. One with no weight left copies the best."""
    count, size = log_weights.shape
    sources = jnp.where(jnp.isfinite(log_means), jnp.arange(count), log_means.argmax())
    totals = jnp.cumsum(jax.nn.softmax(log_weights[sources], axis=1), axis=1)
    places = (jnp.arange(size) + jax.random.uniform(key, (count, 1))) / size * totals[:, -1:]
    chosen = jax.vmap(jnp.searchsorted)(totals, places)
    return tuple(array[sources[:, None], chosen] for array in arrays)
