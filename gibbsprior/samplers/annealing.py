"""Sequential Monte Carlo from a reference density to a target, for ratios of normalisers.

The particles live on islands that are never resampled together. The first few are pilots: they
alone tune the temperatures and the moves, and are left out of the estimate. Each other island then
gives an independent, unbiased estimate of the ratio, so their spread is a standard error.

Only the move is compiled. The rest runs in NumPy, or in JAX if the potentials are traced.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from scipy import special

from gibbsprior.core.checks import is_traced
from gibbsprior.core.estimate import Estimate
from gibbsprior.core.precision import Array, in_float64, to_jax, to_numpy
from gibbsprior.core.seeds import key_of
from gibbsprior.core.threads import one_blas_thread
from gibbsprior.samplers.hamiltonian import leapfrog_steps, move_cloud, spread, tuned

Potential = Callable[[Array], Array]

ISLANDS = 40
PILOTS = 8

_MOST_STAGES = 3000
_MOST_MOVES = 8
_DECORRELATED = 0.55

# Two standard errors from 32 islands cover as often as two known ones, once widened by this.
_STUDENT = 1.042


class Population(NamedTuple):
    """The state of annealing.

    Attributes:
        particles: Of shape (islands, size, dim).
        gaps: The target's potential less the reference's, at each particle.
        log_ratios: Each island's estimate of the log ratio of normalisers so far.
        beta: The inverse temperature, which is the target's weight, from 0 to 1.
        step_size: The leapfrog step, in units of the particles' spread.
        stages: The number of temperatures so far.
        moves: The number of moves so far at this temperature.
        correlation_time: The moves that about halve the gaps' correlation, at the worst stage.
    """

    particles: Array
    gaps: Array
    log_ratios: Array
    beta: Array
    step_size: Array
    stages: Array
    moves: Array
    correlation_time: Array


@in_float64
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
    end = anneal(reference_potential, target_potential, particles, seed, divergence)
    return log_ratio_of(end), np.resize(end.particles, particles.shape)


def log_ratio_of(end: Population) -> Estimate:
    """The log of the islands' mean ratio, with its standard error."""
    logs, count = end.log_ratios[PILOTS:], ISLANDS - PILOTS
    value = special.logsumexp(logs) - math.log(count)
    # A few islands carry a skewed mean, and then the spread of the logs is the safer guide.
    variance = logs[np.isfinite(logs)].var()
    lognormal = np.logaddexp(math.log(count - 1), variance) - math.log(count)
    error = math.sqrt(max(np.exp(logs - value).var(ddof=1) / count, lognormal))
    # With slow moves, as at cusps, part of the mean comes from islands too rare to have been seen.
    # The power is fitted to bodies of known volume; benchmarks/volume.py checks it.
    error *= _STUDENT * max(float(end.correlation_time) / 2, 1) ** (1 / 3)
    # If one island outweighs the rest, the mean also falls short of a log-normal's, by this much.
    shortfall = max(math.sqrt(variance) - math.sqrt(2 * math.log(count)), 0) ** 2 / 2
    return Estimate(value, max(error + shortfall, 1e-12), "sequential Monte Carlo")


def anneal(
    reference: Potential, target: Potential, particles: Array, seed: int, divergence: float
) -> Population:
    """Carry draws of the reference to the target, in the current precision.

    The particles come back resampled but not moved since, so some are repeated.
    """
    if len(particles) < 2 * ISLANDS:
        raise ValueError(f"Annealing needs at least {2 * ISLANDS} particles, got {len(particles)}.")
    in_jax = is_traced((reference, target, particles))
    xp: Any = jnp if in_jax else np
    loop: Any = jax.lax.while_loop if in_jax else _while_loop
    rng, potentials = np.random.default_rng(seed), to_jax((reference, target))
    size, dim = len(particles) // ISLANDS, particles.shape[1]
    offsets = xp.asarray(rng.random((_MOST_STAGES, ISLANDS, 1)), float)

    def moved(state: Population, root: Array, steps: Array) -> Population:
        noise: Array
        if in_jax:
            key = jax.random.fold_in(key_of(seed), state.stages * _MOST_MOVES + state.moves)
            noise = jax.random.normal(key, (ISLANDS, size, dim + 2))
        else:
            noise = rng.standard_normal((ISLANDS, size, dim + 2))
        tuning = (xp.asarray(value) for value in (state.beta, state.step_size, steps))
        result = _tempered_move(*potentials, noise, state.particles, root, *tuning)
        z, acceptances, gaps = result if in_jax else to_numpy(result)
        step_size = tuned(state.step_size, acceptances[:PILOTS])
        return state._replace(particles=z, gaps=gaps, step_size=step_size, moves=state.moves + 1)

    def stage(state: Population) -> Population:
        state = _resampled(state, divergence, offsets[state.stages])
        before, root = (
            state.gaps[:PILOTS].ravel(),
            spread(state.particles[:PILOTS].reshape(-1, dim)),
        )

        def correlation(state: Population) -> Array:
            return xp.nan_to_num(xp.corrcoef(before, state.gaps[:PILOTS].ravel())[0, 1])

        def is_mixing(state: Population) -> Array:
            return (
                (state.beta < 1)
                & (state.moves < _MOST_MOVES)
                & (correlation(state) > _DECORRELATED)
            )

        start = state._replace(moves=0 * state.moves)
        end = loop(
            is_mixing, lambda state: moved(state, root, leapfrog_steps(state.step_size)), start
        )
        correlation_time = (
            end.moves * math.log(_DECORRELATED) / xp.log(xp.clip(correlation(end), 0.01, 0.99))
        )
        return end._replace(correlation_time=xp.maximum(state.correlation_time, correlation_time))

    def is_unfinished(state: Population) -> Array:
        is_alive = xp.isfinite(state.log_ratios).any()
        return (state.beta < 1) & (state.stages < _MOST_STAGES) & is_alive

    islands = xp.asarray(particles[: ISLANDS * size], float).reshape(ISLANDS, size, dim)
    zero, none, step_size = xp.zeros(()), xp.zeros((), int), xp.asarray(0.8 * dim**-0.25, float)
    start = Population(islands, zero, xp.zeros(ISLANDS), zero, step_size, none, none, zero)
    with np.errstate(all="ignore"), one_blas_thread():
        # A move of no steps finds the first gaps.
        first = moved(start, spread(islands[:PILOTS].reshape(-1, dim)), none)
        end: Population = loop(is_unfinished, stage, first._replace(step_size=step_size))
    if not in_jax and (end.beta < 1 or not np.isfinite(end.log_ratios[PILOTS:].max())):
        raise ValueError(
            f"Annealing did not reach the target in {end.stages} stages. The target must be "
            "integrable, and finite on much of the reference."
        )
    return end


@eqx.filter_jit
def _tempered_move(
    reference: Potential,
    target: Potential,
    noise: Array,
    islands: Array,
    root: Array,
    beta: Array,
    step_size: Array,
    steps: Array,
) -> tuple[Array, ...]:
    def potential(z: Array) -> tuple[Array, Array]:
        start, end = reference(z), target(z)
        gap = jnp.nan_to_num(end - start, nan=jnp.inf, posinf=jnp.inf)
        return (1 - beta) * start + beta * end, gap

    noise, points = (array.reshape(-1, array.shape[-1]) for array in (noise, islands))
    results = move_cloud(potential, noise, points, root, step_size, steps)
    return tuple(array.reshape(islands.shape[:2] + array.shape[1:]) for array in results)


def _resampled(state: Population, divergence: float, offsets: Array) -> Population:
    """The population at the next temperature, resampled systematically within each island."""
    xp, (count, size) = state.gaps.__array_namespace__(), state.gaps.shape
    remaining = 1 - state.beta
    increment = _largest_increment(state.gaps[:PILOTS], remaining, divergence)
    least = xp.nan_to_num(state.gaps.min(axis=1, keepdims=True))
    totals = xp.exp(-increment * (state.gaps - least)).cumsum(axis=1)
    log_means = xp.log(totals[:, -1] / size) - increment * least[:, 0]
    # An island with no weight left copies the best.
    sources = xp.where(xp.isfinite(log_means), xp.arange(count), log_means.argmax())
    places = (xp.arange(size) + offsets) / size * totals[sources, -1:]
    chosen = sources[:, None], (totals[sources, None, :-1] <= places[..., None]).sum(axis=2)
    return state._replace(
        particles=state.particles[chosen],
        gaps=state.gaps[chosen],
        log_ratios=state.log_ratios + log_means,
        beta=xp.where(increment < remaining, state.beta + increment, 1.0),
        stages=state.stages + 1,
    )


def _largest_increment(gaps: Array, remaining: Array, divergence: float) -> Array:
    """The largest increment of beta whose weights have at most this relative variance."""
    xp, halvings = gaps.__array_namespace__(), 64
    gaps = gaps.ravel() - gaps.min()
    for width in (4, 1 / 4, 1 / 64):
        trials = xp.maximum(halvings - width * xp.arange(17), 0)
        weights = xp.exp(-remaining * 2.0 ** -trials[:, None] * gaps)
        squares = (weights**2).sum(axis=1) * xp.isfinite(gaps).sum()
        is_gentle = squares <= (1 + divergence) * weights.sum(axis=1) ** 2
        halvings = xp.where(is_gentle, trials, halvings).min()
    return remaining * 2.0**-halvings


def _while_loop(goes_on: Callable[[Any], Any], advance: Callable[[Any], Any], state: Any) -> Any:
    while goes_on(state):
        state = advance(state)
    return state
