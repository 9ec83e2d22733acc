"""A body whose arrays are all free parameters, and its likelihood."""

import abc
import math
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from gibbsprior.bodies.base import StarBody, with_gibbs_radii
from gibbsprior.core.precision import Array
from gibbsprior.fitting.descent import Objective
from gibbsprior.fitting.dilate import SHAPE_BOUNDS, scale_law

_LOG_A_RATE = 0.02
# Float32 cannot resolve the likelihood at a larger a, where it hardly matters.
_LOG_A_BOUNDS = math.log(SHAPE_BOUNDS[0]), math.log(1e3)


class Trainable(StarBody):
    """A body in rounded coordinates, all of whose arrays are free parameters.

    ``point_gauge`` may be a quick approximation, in which case ``has_costly_gauge`` is True.
    """

    @abc.abstractmethod
    def finished(self, to_signals: np.ndarray, from_signals: np.ndarray) -> StarBody:
        """Its image under ``to_signals``, whose inverse is also given, as a library body."""


class Parameters(NamedTuple):
    """A body, and the log of its random scale's a."""

    body: Trainable
    log_a: Array


class BodyObjective(Objective):
    """The likelihood of noisy examples in rounded coordinates.

    Attributes:
        rounding: The map from whitened coordinates.
        noise: The factor of the noise there.
        rate: The first learning rate.
        random: Whether the scale is random.
    """

    rounding: Array
    noise: Array
    rate: Array
    random: bool = eqx.field(static=True)

    leapfrog_steps = 3

    def perturbed(self, key: Array, batches: Array) -> Array:
        return batches @ self.rounding.T + jax.random.normal(key, batches.shape) @ self.noise

    def loss(self, parameters: Parameters, batch: Array, chains: Array) -> Array:
        body, law = parameters.body, scale_law(jnp.exp(parameters.log_a), self.random)
        log_volume = body.closed_log_volume()
        if log_volume is not None:
            return law.energy(jax.vmap(body.point_gauge)(batch), body.dim).mean() + log_volume
        gauges = jax.vmap(body.point_gauge)(jnp.concatenate([batch, chains]))
        # A chain's gauge has the mean d whatever its direction, so its radius is averaged out.
        log_volume = -body.dim * jnp.log(gauges[len(batch) :]).mean()
        return law.energy(gauges[: len(batch)], body.dim).mean() + log_volume

    def potential(self, parameters: Parameters, x: Array) -> Array:
        return parameters.body.point_gauge(x)

    def refreshed(self, key: Array, parameters: Parameters, chains: Array) -> Array:
        return with_gibbs_radii(parameters.body, key, chains)

    def moved(self, parameters: Parameters, change: Parameters) -> Parameters:
        body = jax.tree.map(lambda x, dx: x - self.rate * dx, parameters.body, change.body)
        log_a = jnp.clip(parameters.log_a - _LOG_A_RATE * change.log_a, *_LOG_A_BOUNDS)
        return Parameters(body, log_a)
