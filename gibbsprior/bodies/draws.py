"""Markov draws of the Gibbs density of a body that is known only by its gauge."""

import math

import jax
import jax.numpy as jnp

from gibbsprior.bodies.base import StarBody, with_gibbs_radii
from gibbsprior.bodies.lp import LpBall
from gibbsprior.bodies.rounding import colored, traced_rounding_factor
from gibbsprior.bodies.volume import Round, Rounded, annealing_effort
from gibbsprior.results.precision import Array, to_jax
from gibbsprior.samplers.annealing import Population, anneal, move, spread


def markov_draws(body: StarBody, key: Array, count: int) -> Array:
    """``count`` points of the density ∝ exp(−‖x‖), each the end of its own Markov chain.

    The chains start from a pool of particles annealed from the body's rounding ellipsoid, and make
    Hamiltonian moves. The gauges of the results are exact. Their directions are approximate: where
    no chain crosses between two arms of the body, the arms keep the pool's proportions.
    """
    body = to_jax(body)
    if count == 0:
        return jnp.zeros((0, body.dim))
    target, population = _pool(body)
    pool = population.particles.reshape(-1, body.dim)
    start_key, move_key, radius_key = jax.random.split(key, 3)
    root = spread(pool)
    starts = pool[jax.random.randint(start_key, (count,), 0, len(pool))]

    def advance(index: Array, z: Array) -> Array:
        # The step is not tuned on these chains, which may be few; a cycle of sizes suits all.
        size = population.step_size * jnp.array([1, 0.6, 1, 0.25])[index % 4]
        return move(jax.random.fold_in(move_key, index), target, z, root[None], size)[0]

    ends = jax.lax.fori_loop(0, 8 if body.has_costly_gauge else 32, advance, starts[None])
    return with_gibbs_radii(body, radius_key, colored(target.factor, ends[0]))


def traced_log_volume(body: StarBody) -> Array:
    """log vol(K) inside a trace: by its formula, or else by annealing."""
    closed = body.closed_log_volume()
    if closed is not None:
        return jnp.asarray(closed, dtype=float)
    target, population = _pool(to_jax(body))
    log_ratio = jax.nn.logsumexp(population.log_ratios) - math.log(len(population.log_ratios))
    return log_ratio + target.reference_log_volume()


def _pool(body: StarBody) -> tuple[Rounded, Population]:
    count, divergence = annealing_effort(body)
    target = Rounded(body, traced_rounding_factor(body))
    # With a fixed key, a caller's vmap over keys builds the pool once.
    start_key, anneal_key = jax.random.split(jax.random.key(0))
    starts = LpBall(body.dim, 2).draw(start_key, count) / math.sqrt(body.dim)
    halves = starts.reshape(2, -1, body.dim)
    return target, anneal(anneal_key, Round(), target, halves, max(divergence, 0.2))
