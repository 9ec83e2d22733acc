"""The variances behind exp(−|t|^p), for p < 1.

That function is E exp(−S·t²) for a positive stable S of index α = p/2, so S given t has an
exponentially tilted stable law. Kanter's representation makes S a function of an angle and an
exponential number, and the pair is drawn by rejection.
"""

import math

import jax
import jax.numpy as jnp
from jax.scipy.special import erf, erfinv

from gibbsprior.core.precision import Array
from gibbsprior.numerics.gamma import gamma_attempts

_MILD = 0.7
"""Below this tilt the untilted law is the better proposal. Either way about half are accepted."""


def stable_variances(key: Array, tilts: Array, p: float) -> Array:
    """The logarithm of the variance behind each t, given its tilt |t|^p."""
    alpha, beta = p / 2, 1 - p / 2
    is_mild, tau = tilts < _MILD, jnp.maximum(tilts, _MILD)
    shape, power = alpha * tau, beta * tau + 1
    # Under the tilt the angle's density is at most a Gaussian's of this curvature.
    curvature = jnp.where(is_mild, 1e-12, alpha * beta * tau)
    reach = erf(math.pi * jnp.sqrt(curvature / 2))

    def attempt(carry: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
        count, found = carry
        numbers = jax.random.uniform(jax.random.fold_in(key, count), (5, len(tilts)), tilts.dtype)
        turn, normal = 2**0.5 * erfinv(jnp.stack([reach * numbers[0], 2 * numbers[1] - 1]))
        angle, (log_boost, log_bar) = turn / jnp.sqrt(curvature), jnp.log(numbers[2:4])
        sincs = jnp.log(jnp.sinc(jnp.outer(jnp.array([alpha, beta, 1]), angle / math.pi)))
        log_zeta = alpha * sincs[0] + beta * sincs[1] - sincs[2]

        plain = math.log(alpha) + (log_zeta + beta * jnp.log(beta / -log_boost)) / alpha
        plain_chance = -jnp.exp(plain + jnp.log(tilts) / alpha)
        # Otherwise S·t² is proposed from a gamma law, and fixes the exponential number.
        tilted = jnp.log(gamma_attempts(numbers[4], normal, shape)) + log_boost / shape
        log_ratio = (log_zeta + alpha * (jnp.log(shape) - tilted)) / beta - jnp.log1p(
            1 / (power - 1)
        )
        chance = power * (log_ratio - jnp.expm1(log_ratio)) - tau * log_zeta

        drawn = jnp.where(is_mild, plain, tilted - jnp.log(tau) / alpha)
        accept = log_bar < jnp.where(is_mild, plain_chance, chance) + turn**2 / 2
        return count + 1, jnp.where(jnp.isnan(found) & accept, drawn, found)

    # The count ends the loop for a tilt that is not finite.
    _, found = jax.lax.while_loop(
        lambda carry: jnp.isnan(carry[1]).any() & (carry[0] < 200),
        attempt,
        (jnp.array(0), jnp.full_like(tilts, jnp.nan)),
    )
    return -found - math.log(2)
