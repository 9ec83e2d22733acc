"""Markov draws of the Gibbs density of a body that is known only by its gauge."""

from collections.abc import Callable
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp

from gibbsprior.core.checks import is_traced
from gibbsprior.core.memo import remembered
from gibbsprior.core.precision import Array, in_float64, to_jax
from gibbsprior.gauges.base import Gauge, in_blocks
from gibbsprior.gauges.volume import annealed_body
from gibbsprior.samplers.annealing import Population
from gibbsprior.samplers.hamiltonian import move, spread

Annealer = Callable[[Any, int], tuple[Any, Population]]
"""Takes a body and a seed to a population and its potential, which has a method ``signals``."""


class _Pool(NamedTuple):
    """Particles of equal weight, and the tuning of the chains that start from them."""

    target: Any
    particles: Array
    root: Array
    step_size: Array
    correlation_time: Array


def markov_draws(body: Gauge, key: Array, count: int, annealer: Annealer = annealed_body) -> Array:
    """``count`` points of the density ∝ exp(−‖x‖), each the end of its own Markov chain.

    The chains start from a pool of particles annealed from the body's rounding ellipsoid, and make
    Hamiltonian moves. The gauges of the results are exact. Their directions are approximate: where
    no chain crosses between two arms of the body, the arms keep the pool's proportions.

    The pool is built once for a body whose arrays have values, and on each call for a traced one.
    """
    if count == 0:
        return jnp.zeros((0, body.dim))
    if is_traced(body):
        pool = _pool(body, annealer)
    else:
        with jax.core.eval_context():
            pool = _stored_pool(body, annealer)
    return _run_chains(*to_jax((body, pool)), key, count)


def _pool(body: Gauge, annealer: Annealer) -> _Pool:
    target, population = annealer(body, 0)
    particles = population.particles.reshape(-1, population.particles.shape[-1])
    xp, (islands, size) = particles.__array_namespace__(), population.gaps.shape
    totals = xp.repeat(xp.exp(population.log_ratios - population.log_ratios.max()), size).cumsum()
    places = totals[-1] * (xp.arange(4 * islands * size) + 0.5) / (4 * islands * size)
    # With its own copy of the body, the pool does not keep that body alive.
    target = jax.tree.map(lambda leaf: leaf, target)
    starts = particles[xp.searchsorted(totals, places)]
    return _Pool(
        target, starts, spread(particles), population.step_size, population.correlation_time
    )


_stored_pool = remembered(in_float64(_pool))


@eqx.filter_jit
def _run_chains(body: Gauge, pool: _Pool, key: Array, count: int) -> Array:
    # The step is not tuned on these chains, which may be few. A cycle of sizes suits every body,
    # but small steps are many, which a costly gauge cannot afford.
    most, cycle = (8, [1.0]) if body.has_costly_gauge else (32, [1, 0.6, 1, 0.3])
    moves = jnp.clip(6 * pool.correlation_time, most // 2, most).astype(int)

    def run(indices: Array) -> Array:
        keys = jax.random.split(jax.random.fold_in(key, indices[0]), most + 2)

        def advance(index: Array, z: Array) -> Array:
            size = pool.step_size * jnp.array(cycle)[index % len(cycle)]
            noise = jax.random.normal(keys[index], (len(z), z.shape[1] + 2))
            return move(pool.target, noise, z, pool.root, size)[0]

        # Each further call for random numbers would take long to compile.
        uniforms = jax.random.uniform(keys[-1], (1 + body.dim, len(indices)))
        starts = pool.particles[(uniforms[0] * len(pool.particles)).astype(int)]
        points = pool.target.signals(keys[-2], jax.lax.fori_loop(0, moves, advance, starts))
        radii = -jnp.log1p(-uniforms[1:]).sum(axis=0)
        return points * (radii / jax.vmap(body.point_gauge)(points))[:, None]

    return in_blocks(run, jnp.arange(count), body)
