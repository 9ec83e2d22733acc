"""Metropolis-corrected Hamiltonian moves, the local step of annealing and tempering."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax.scipy.special import ndtr

from gibbsprior.core.precision import Array

_MOST_STEPS = 24


def hamiltonian_move(
    key: Array, potential: Callable[[Array], Array], z: Array, step_size: Array, steps: int | Array
) -> tuple[Array, Array]:
    """A move of one point that leaves exp(−potential) invariant, and its acceptance probability.

    ``step_size`` is one number, or one for each coordinate (a diagonal mass). It is jittered, so
    that no trajectory length resonates.
    """
    noise = jax.random.normal(key, (len(z) + 2,), z.dtype)
    return _move_from_noise(noise, lambda z: (potential(z),) * 2, z, step_size, steps)[:2]


def move(
    potential: Callable[[Array], Array], noise: Array, points: Array, root: Array, step_size: Array
) -> tuple[Array, Array]:
    """One move of each point of a cloud, in units of its ``spread``, and a tuned step size.

    ``noise`` is standard normal, with two columns more than ``points``.
    """
    points, acceptances, _ = move_cloud(
        lambda z: (potential(z),) * 2, noise, points, root, step_size, leapfrog_steps(step_size)
    )
    return points, tuned(step_size, acceptances)


def move_cloud(
    potential: Callable[[Array], tuple[Array, ...]],
    noise: Array,
    points: Array,
    root: Array,
    step_size: Array,
    steps: int | Array,
) -> tuple[Array, Array, Array]:
    """The moved points, their acceptance probabilities, and the potential's second value there."""

    def move_one(noise: Array, z: Array) -> tuple[Array, Array, Array]:
        def shifted(u: Array) -> Array:
            return z + (root @ u if root.ndim == 2 else root * u)

        origin = jnp.zeros_like(z)
        u, acceptance, extra = _move_from_noise(
            noise, lambda u: potential(shifted(u)), origin, step_size, steps
        )
        return shifted(u), acceptance, extra

    return jax.vmap(move_one)(noise, points)


def spread(points: Array) -> Array:
    """A square root of the points' covariance, or its diagonal if they are too few for more."""
    xp, (count, dim) = points.__array_namespace__(), points.shape
    sizes = points.std(axis=0)
    if count < 4 * dim:
        return sizes
    scores = (points - points.mean(axis=0)) / xp.where(sizes > 0, sizes, 1)
    ridge = 10 * dim * xp.finfo(points.dtype).eps * xp.eye(dim)
    return sizes[:, None] * xp.linalg.cholesky(scores.T @ scores / count + ridge)


def leapfrog_steps(step_size: Array) -> Array:
    """The number of leapfrog steps that carry a point about across its cloud."""
    return (1.5 / step_size).round().clip(1, _MOST_STEPS).astype(int)


def tuned(step_size: Array, acceptances: Array) -> Array:
    """A better step size for a cloud."""
    xp = acceptances.__array_namespace__()
    # Walls and cusps reject at any step, and there a few long moves beat many that go nowhere.
    wanted = 0.65 * xp.minimum(step_size * _MOST_STEPS / 3, 1)
    return xp.minimum(step_size * xp.exp(acceptances.mean() - wanted), 1.2)


def _move_from_noise(
    noise: Array,
    potential: Callable[[Array], tuple[Array, ...]],
    z: Array,
    step_size: Array,
    steps: int | Array,
) -> tuple[Array, Array, Array]:
    """A move of one point, from ``len(z) + 2`` standard normal numbers.

    ``potential`` returns a second number too, whose value at the result is returned last.
    """
    momentum, (jitter, threshold) = noise[2:], ndtr(noise[:2])
    size = step_size * (0.6 + 0.8 * jitter)

    # The first pass stays put, so that the potential is compiled only once.
    def leapfrog(index: Array, state: tuple[Array, ...]) -> tuple[Array, ...]:
        x, velocity, first, _ = state
        x = jnp.where(index == 0, x, x + size * velocity)
        values, slope = jax.value_and_grad(potential, has_aux=True)(x)
        last = jnp.array(values, z.dtype)
        kick = jnp.where((index == 0) | (index == steps), size / 2, size) * slope
        return x, velocity - kick, jnp.where(index == 0, last, first), last

    unknown = jnp.zeros_like(z, shape=2)
    start = z, momentum, unknown, unknown
    end, velocity, first, last = jax.lax.fori_loop(0, steps + 1, leapfrog, start)
    change = first[0] - last[0] + (momentum @ momentum - velocity @ velocity) / 2
    acceptance = jnp.exp(jnp.minimum(jnp.nan_to_num(change, nan=-jnp.inf), 0))
    is_accepted = threshold < acceptance
    return jnp.where(is_accepted, end, z), acceptance, jnp.where(is_accepted, last[1], first[1])
