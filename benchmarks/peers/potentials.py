"""Minus the log posterior in JAX, written by hand for the peers that take a gradient."""

import harness
import jax.numpy as jnp
import numpy as np
from jax.lax import stop_gradient

import gibbsprior as gp
from gibbsprior.core.precision import to_jax


def potential_of(problem, origin):
    """As a function of x − origin, which keeps the sums small enough for float32."""
    shape, gram = origin.shape, jnp.asarray(problem["transfer"] ** 2 / problem["noise"] ** 2, float)
    gaps = np.fft.rfft2(problem["y"]) - problem["transfer"] * np.fft.rfft2(origin)
    pull = jnp.asarray(
        np.fft.irfft2(problem["transfer"] * gaps, shape) / problem["noise"] ** 2, float
    )
    prior = (
        total_variation(float(problem["weight"])) if problem["prior"] == "tv" else experts(origin)
    )

    def potential(x):
        # Written so that the value and the gradient share one pair of FFTs.
        curved = stop_gradient(jnp.fft.irfft2(gram * jnp.fft.rfft2(x), shape))
        misfit = jnp.vdot(x, curved - pull) - stop_gradient(jnp.vdot(x, curved)) / 2
        return misfit + prior(origin + x)

    return potential


def total_variation(weight):
    return lambda x: weight * sum(abs(jnp.diff(x, axis=axis)).sum() for axis in (0, 1))


def experts(origin):
    """The field's energy with its contrast held at the reference's, which spares a quadrature."""
    field = to_jax(gp.image_prior(origin.shape).body.structure())
    contrast = float(harness.load("starts")["contrast"])
    return lambda x: field.energy(x.ravel() / contrast)
