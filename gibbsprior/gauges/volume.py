"""The volume of a body that is known only by its gauge."""

import math

import equinox as eqx
import numpy as np

from gibbsprior.core.checks import is_traced
from gibbsprior.core.estimate import Estimate
from gibbsprior.core.precision import Array, to_jax
from gibbsprior.gauges.base import Gauge
from gibbsprior.gauges.quadrature import QUADRATURE_LIMIT, quadrature_log_volume
from gibbsprior.gauges.rounding import colored, rounding_factor, traced_rounding_factor
from gibbsprior.samplers.annealing import Population, anneal, log_ratio_of
from gibbsprior.structure.groups import safe_sqrt

ANNEALING_LIMIT = 4096
"""The largest dimension in which a volume is estimated, or draws are made, from the gauge alone."""

COSTLY_LIMIT = 256
"""That limit, where each gauge is an iterative solve."""

_EFFORTS = {32: (5120, 0.02), 128: (2560, 0.04), 512: (640, 0.2), ANNEALING_LIMIT: (320, 0.5)}


class _Reference(eqx.Module):
    """The potential √d·‖z‖₂, whose density has about unit variance."""

    def __call__(self, z: Array) -> Array:
        return safe_sqrt(len(z) * (z * z).sum())


class _Whitened(eqx.Module):
    """The potential ‖Lz‖_K, for the body's rounding factor L."""

    body: Gauge
    factor: Array

    def __call__(self, z: Array) -> Array:
        return self.body.point_gauge(colored(self.factor, z))

    def signals(self, key: Array, z: Array) -> Array:
        """The signals that particles stand for."""
        return colored(self.factor, z)

    def reference_log_volume(self) -> Array:
        """The log volume of the ellipsoid that ``_Reference`` describes."""
        xp, dim = self.factor.__array_namespace__(), self.body.dim
        is_dense = self.factor.ndim == 2
        log_det = xp.linalg.slogdet(self.factor)[1] if is_dense else xp.log(self.factor).sum()
        return log_det + dim / 2 * math.log(math.pi / dim) - math.lgamma(dim / 2 + 1)


def annealing_effort(body: Gauge) -> tuple[int, float]:
    """The number of particles and the divergence of a stage. Refuses a body that is too large."""
    limit = COSTLY_LIMIT if body.has_costly_gauge else ANNEALING_LIMIT
    if body.dim > limit:
        raise ValueError(
            f"This body has no formula for its volume or its draws, and they are estimated only up "
            f"to {limit} dimensions, but it has {body.dim}. Sampling a posterior and finding its "
            "mode need neither."
        )
    if body.has_costly_gauge:
        return 1040 if body.dim <= 32 else 520, 0.1
    return next(effort for most, effort in _EFFORTS.items() if body.dim <= most)


def general_log_volume(body: Gauge, seed: int) -> Estimate:
    """log vol(K) by quadrature in few dimensions, else by annealing from the rounding ellipsoid."""
    if body.dim <= QUADRATURE_LIMIT:
        return quadrature_log_volume(body)
    target, population = annealed_body(body, seed)
    return log_ratio_of(population) + target.reference_log_volume()


def annealed_body(body: Gauge, seed: int) -> tuple[_Whitened, Population]:
    """Anneal from the rounding ellipsoid to the body, in the ellipsoid's coordinates."""
    count, divergence = annealing_effort(body)
    factor = traced_rounding_factor(to_jax(body)) if is_traced(body) else rounding_factor(body)
    rng, target = np.random.default_rng([seed, 1]), _Whitened(body, factor)
    variances = rng.gamma((body.dim + 1) / 2, 2 / body.dim, (count, 1))
    particles = np.sqrt(variances) * rng.standard_normal((count, body.dim))
    return target, anneal(_Reference(), target, particles, seed, divergence)
