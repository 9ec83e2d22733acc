"""The volume of a body that has no formula, inside a caller's ``jit`` or ``grad``."""

import math
from functools import cached_property

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from gibbsprior.bodies.base import StarBody, numpy_draws
from gibbsprior.core.checks import is_traced
from gibbsprior.core.precision import Array, to_jax

_DRAWS = 4096
_REFUSAL = (
    "This body's volume must be estimated, which cannot be done for traced parameters, unless they "
    "stay near those that the prior was built with. Build the prior outside the model, or use a "
    "body with an exact volume."
)


class EstimatedVolume:
    """Holds the body K that a prior was built with, since a trace hides its arrays' values.

    For a nearby body L, vol(L)/vol(K) is the mean of (‖x‖_K/‖x‖_L)^d over draws of K's prior. That
    also gives the volume's gradient.
    """

    def __init__(self, body: StarBody) -> None:
        self.body = body

    def __call__(self, body: StarBody) -> Array | float:
        """The log volume of ``body``, which is this one with perhaps other arrays."""
        if is_traced(self.body) and is_traced(body):
            raise ValueError(_REFUSAL)
        with jax.core.eval_context():
            known = (self.body if is_traced(body) else body).log_volume().value
        if not is_traced(body):
            return known
        arrays, rest = eqx.partition(to_jax(body), eqx.is_inexact_array)
        built = eqx.filter(to_jax(self.body), eqx.is_inexact_array)

        def log_ratio(arrays: StarBody) -> Array:
            return self._log_ratio(eqx.combine(arrays, rest))

        @jax.custom_jvp
        def change(arrays: StarBody) -> Array:
            # The draws are made while tracing, but an unchanged body never evaluates them.
            same = jax.tree.leaves(jax.tree.map(jnp.array_equal, arrays, built))
            return jax.lax.cond(jnp.array(same).all(), lambda _: 0.0, log_ratio, arrays)

        change.defjvp(lambda primals, tangents: jax.jvp(log_ratio, primals, tangents))
        return known + change(arrays)

    @cached_property
    def _boundary(self) -> np.ndarray:
        with jax.core.eval_context():
            points = numpy_draws(self.body, 0, _DRAWS)
            return points / self.body.gauge_rows(points)[:, None]

    def _log_ratio(self, body: StarBody) -> Array:
        logs = -body.dim * jnp.log(body.gauge(self._boundary))
        effective = 1 / (jax.nn.softmax(logs) ** 2).sum()
        value = jax.nn.logsumexp(logs) - math.log(_DRAWS)
        return eqx.error_if(value, effective < _DRAWS / 10, _REFUSAL)


def left_out(body: StarBody) -> float:
    """In place of an estimate, for MCMC, which needs none."""
    return 0.0
