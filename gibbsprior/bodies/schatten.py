"""Unit balls of the Schatten norms: ℓp norms of the singular values."""

import math
from typing import Any

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jax.tree_util import Partial
from scipy import linalg, special

from gibbsprior.bodies.base import StarBody
from gibbsprior.bodies.lp import LpBall, exponent, lp_norm
from gibbsprior.bodies.programs import Program, SpectralBarrier, power_program
from gibbsprior.bodies.structure import Structure
from gibbsprior.results.checks import shape_tuple
from gibbsprior.results.estimate import Estimate
from gibbsprior.results.precision import Array
from gibbsprior.results.verdict import Verdict
from gibbsprior.samplers.annealing import log_normalizer_ratio


class SchattenBall(StarBody):
    """The matrices of ``shape``, flattened by rows, whose singular values have ‖σ‖_p ≤ 1.

    p = 1 is the nuclear norm, 2 the Frobenius norm and ∞ the spectral norm. It is convex when
    p ≥ 1.
    """

    shape: tuple[int, ...] = eqx.field(static=True)
    p: float = eqx.field(static=True)

    def __init__(self, shape: Any, p: float) -> None:
        self.shape, self.p = shape_tuple("shape", shape), exponent(p)
        if len(self.shape) != 2:
            raise ValueError(f"shape must be (rows, columns), but got {self.shape}.")

    @property
    def dim(self) -> int:
        return math.prod(self.shape)

    @property
    def is_euclidean(self) -> bool:
        """Whether the gauge is the ℓ2 norm of the entries."""
        return self.p == 2 or min(self.shape) == 1

    def point_gauge(self, x: Array) -> Array:
        if self.is_euclidean:
            return lp_norm(x, 2)
        values = jnp.linalg.svd(x.reshape(self.shape), compute_uv=False)
        # A small power would blow up the rounding error of a singular value that is zero.
        floor = len(values) * jnp.finfo(values.dtype).eps * values[0]
        return lp_norm(jnp.where(values <= floor, 0, values), self.p)

    def closed_log_volume(self) -> float | None:
        if self.is_euclidean:
            return LpBall(self.dim, 2).closed_log_volume()
        short, long = sorted(self.shape)
        halves = np.arange(short) / 2
        log_gaussian = self.dim / 2 * math.log(math.pi)
        if self.p == math.inf:  # Selberg's integral.
            terms = special.gammaln(1 + halves) - special.gammaln(1 + long / 2 + halves)
            return log_gaussian + terms.sum()
        integral = _log_ordered_integral(short, long, self.p)
        if integral is None:
            return None
        # The constant of the singular values' density is fixed by the case p = 2.
        terms = special.gammaln(long / 2 - halves) + special.gammaln(short / 2 - halves)
        constant = log_gaussian + short * math.log(2 * math.sqrt(math.pi)) - terms.sum()
        return constant + integral - math.lgamma(1 + self.dim / self.p)

    def measure_log_volume(self, seed: int) -> Estimate:
        # Only the singular values need annealing, from those of a Gaussian matrix.
        rng, (short, long) = np.random.default_rng(seed), sorted(self.shape)
        count = 2048 if short <= 32 else 512
        values = np.array([linalg.svdvals(rng.standard_normal(self.shape)) for _ in range(count)])
        norm = LpBall(short, self.p)
        rate = np.asarray(self.dim / norm.gauge_rows(values).mean())
        reference = Partial(_gaussian_potential, long - short)
        target = Partial(_gibbs_potential, long - short, norm, rate)
        log_gaussian = self.dim * (math.log(2 * math.pi) / 2 + math.log(rate))
        ratio = log_normalizer_ratio(reference, target, values, seed, divergence=0.1)
        return ratio + (log_gaussian - math.lgamma(self.dim + 1))

    def decide_convexity(self, seed: int) -> Verdict:
        if self.p >= 1 or self.is_euclidean:
            return Verdict(True, True, "the gauge is built on a Schatten norm")
        a, b = np.zeros((2, self.dim))
        a[0] = b[self.shape[1] + 1] = 1
        reason = f"p = {self.p:g} is below 1, so a mean of two rank-one tips lies outside the body"
        return Verdict(False, True, reason, (a, b))

    @property
    def has_independent_draws(self) -> bool:
        return self.is_euclidean

    def draw(self, key: Array, count: int) -> Array:
        if self.is_euclidean:
            return LpBall(self.dim, 2).draw(key, count)
        return super().draw(key, count)

    def as_image(self) -> tuple[Program, None] | None:
        if self.p < 1:
            return None
        barrier = SpectralBarrier(self.shape)
        return power_program(self.p, barrier, lambda q: SchattenBall(self.shape, q)), None

    def structure(self) -> Structure | None:
        return LpBall(self.dim, 2).structure() if self.is_euclidean else None


def _log_jacobian(excess: int, values: Array) -> Array:
    """The log density of Lebesgue measure in the singular values; NaN unless they descend."""
    above = np.triu(np.ones((len(values),) * 2, bool), 1)
    gaps = jnp.where(above, values[:, None] ** 2 - values**2, 1)
    return excess * jnp.log(values).sum() + jnp.log(gaps).sum()


def _gaussian_potential(excess: int, values: Array) -> Array:
    return values @ values / 2 - _log_jacobian(excess, values)


def _gibbs_potential(excess: int, norm: LpBall, rate: Array, values: Array) -> Array:
    return rate * norm.point_gauge(values) - _log_jacobian(excess, values)


def _log_ordered_integral(short: int, long: int, p: float) -> float | None:
    """log ∫ exp(−Σσ^p) Πσ^(long−short) Π(σ_j² − σ_i²) over ordered σ, if float64 can give it.

    The last product is a determinant, so the integral is a Pfaffian (de Bruijn's formula).
    """
    shapes = (long - short + 1 + 2 * np.arange(short)) / p
    signs = np.ones((short + short % 2,) * 2)
    signs[:short, :short] = 2 * special.betainc(shapes[:, None], shapes, 0.5) - 1
    skew = np.triu(signs, 1) - np.triu(signs, 1).T
    if np.linalg.cond(skew) > 1e8:
        return None
    return np.linalg.slogdet(skew)[1] / 2 + (special.gammaln(shapes) - math.log(p)).sum()
