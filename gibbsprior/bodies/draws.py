"""Markov draws of the Gibbs density of a body that is known only by its gauge."""

import math

import equinox as eqx
import jax
import jax.numpy as jnp

from gibbsprior.bodies.base import StarBody, with_gibbs_radii
from gibbsprior.bodies.lp import LpBall
from gibbsprior.bodies.rounding import colored, traced_rounding_factor
from gibbsprior.bodies.volume import Round, Rounded, annealed_body, annealing_effort
from gibbsprior.results.checks import is_traced
from gibbsprior.results.memo import remembered
from gibbsprior.results.precision import Array, to_jax
from gibbsprior.samplers.annealing import Population, anneal, move, spread


def markov_draws(body: StarBody, key: Array, count: int) -> Array:
    """``count`` points of the density ∝ exp(−‖x‖), each the end of its own Markov chain.

    The chains start from a pool of particles annealed from the body's rounding ellipsoid, and make
    Hamiltonian moves. The gauges of the results are exact. Their directions are approximate: where
    no chain crosses between two arms of the body, the arms keep the pool's proportions.

    The pool is built once for a body whose arrays have values, and on each call for a traced one.
    """
    if count == 0:
        return jnp.zeros((0, body.dim))
    if is_traced(body):
        factor, pool = _traced_pool(body)
    else:
        with jax.core.eval_context():
            factor, pool = _stored_pool(body)
    return _run_chains(*to_jax((Rounded(body, factor), pool._replace(stages=None))), key, count)


def traced_log_volume(body: StarBody) -> Array:
    """The value of log vol(K), also for a body whose arrays are traced."""
    if not is_traced(body):
        with jax.core.eval_context():
            return body.log_volume().value
    if (closed := body.closed_log_volume()) is not None:
        return closed
    factor, pool = _traced_pool(body)
    log_ratio = jax.nn.logsumexp(pool.log_ratios) - math.log(len(pool.log_ratios))
    return log_ratio + Rounded(body, factor).reference_log_volume()


@remembered
def _stored_pool(body: StarBody) -> tuple[Array, Population]:
    target, pool = annealed_body(body, 0)
    return target.factor, pool


def _traced_pool(body: StarBody) -> tuple[Array, Population]:
    count, divergence = annealing_effort(body)
    target = Rounded(to_jax(body), traced_rounding_factor(body))
    # With a fixed key, a caller's vmap over keys builds the pool once.
    start_key, anneal_key = jax.random.split(jax.random.key(0))
    starts = LpBall(body.dim, 2).draw(start_key, count) / math.sqrt(body.dim)
    halves = starts.reshape(2, -1, body.dim)
    return target.factor, anneal(anneal_key, Round(), target, halves, divergence)


@eqx.filter_jit
def _run_chains(target: Rounded, pool: Population, key: Array, count: int) -> Array:
    particles = pool.particles.reshape(-1, target.body.dim)
    chances = jnp.repeat(jax.nn.softmax(pool.log_ratios), pool.particles.shape[1])
    start_key, move_key, radius_key = jax.random.split(key, 3)
    starts, root = jax.random.choice(start_key, particles, (count,), p=chances), spread(particles)

    def advance(index: Array, z: Array) -> Array:
        # The step is not tuned on these chains, which may be few; a cycle of sizes suits all.
        size = pool.step_size * jnp.array([1, 0.6, 1, 0.25])[index % 4]
        return move(jax.random.fold_in(move_key, index), target, z, root[None], size)[0]

    ends = jax.lax.fori_loop(0, 8 if target.body.has_costly_gauge else 32, advance, starts[None])
    return with_gibbs_radii(target.body, radius_key, colored(target.factor, ends[0]))
