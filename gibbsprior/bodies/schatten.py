"""Unit balls of the Schatten norms: ℓp norms of the singular values."""

import math
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from scipy import linalg, special

from gibbsprior.bodies.base import StarBody
from gibbsprior.bodies.lp import LpBall, exponent, lp_norm
from gibbsprior.bodies.pfaffian import SINGULAR_LIMIT, log_ordered_integral
from gibbsprior.bodies.programs import Program, SpectralBarrier, power_program
from gibbsprior.core.checks import shape_tuple
from gibbsprior.core.estimate import Estimate
from gibbsprior.core.precision import Array
from gibbsprior.core.verdict import Verdict
from gibbsprior.gauges.draws import markov_draws
from gibbsprior.operators.base import Scaling
from gibbsprior.samplers.annealing import Population, anneal, log_ratio_of
from gibbsprior.structure.powers import SchattenNorm
from gibbsprior.structure.unions import Structure


class SchattenBall(StarBody):
    """The matrices, flattened by rows, whose singular values have ‖σ‖_p ≤ 1; convex when p ≥ 1.

    Args:
        shape: (rows, columns).
        p: 1 is the nuclear norm, 2 the Frobenius norm and ∞ the spectral norm.

    Example:
        >>> float(gp.SchattenBall((2, 2), 1).gauge([3, 0, 0, -4]))
        7.0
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
    def _is_euclidean(self) -> bool:
        """Whether the gauge is the ℓ2 norm of the entries."""
        return self.p == 2 or min(self.shape) == 1

    def point_gauge(self, x: Array) -> Array:
        if self._is_euclidean:
            return lp_norm(x, 2)
        values = jnp.linalg.svd(x.reshape(self.shape), compute_uv=False)
        # A small power would blow up the rounding error of a singular value that is zero.
        floor = len(values) * jnp.finfo(values.dtype).eps * values[0]
        return lp_norm(jnp.where(values <= floor, 0, values), self.p)

    def closed_log_volume(self) -> float | None:
        if self._is_euclidean:
            return LpBall(self.dim, 2).closed_log_volume()
        short, long = sorted(self.shape)
        halves = np.arange(short) / 2
        log_gaussian = self.dim / 2 * math.log(math.pi)
        if self.p == math.inf:  # Selberg's integral.
            terms = special.gammaln(1 + halves) - special.gammaln(1 + long / 2 + halves)
            return log_gaussian + terms.sum()
        integral = log_ordered_integral(short, long, self.p)
        if integral is None:
            return None
        # The constant of the singular values' density is fixed by the case p = 2.
        terms = special.gammaln(long / 2 - halves) + special.gammaln(short / 2 - halves)
        constant = log_gaussian + short * math.log(2 * math.sqrt(math.pi)) - terms.sum()
        return constant + integral - math.lgamma(1 + self.dim / self.p)

    def measure_log_volume(self, seed: int) -> Estimate:
        target, population = _annealed_values(self, seed)
        log_gaussian = self.dim * (math.log(2 * math.pi) / 2 + math.log(float(target.rate)))
        return log_ratio_of(population) + (log_gaussian - math.lgamma(self.dim + 1))

    def closed_radii(self) -> tuple[float, float]:
        return LpBall(min(self.shape), self.p).closed_radii()

    def decide_convexity(self, seed: int) -> Verdict:
        if self.p >= 1 or self._is_euclidean:
            return Verdict(True, True, "the gauge is built on a Schatten norm")
        a, b = np.zeros((2, self.dim))
        a[0] = b[self.shape[1] + 1] = 1
        reason = f"p = {self.p:g} is below 1, so a mean of two rank-one tips lies outside the body"
        return Verdict(False, True, reason, (a, b))

    @property
    def has_independent_draws(self) -> bool:
        return self._is_euclidean

    def draw(self, key: Array, count: int) -> Array:
        if self._is_euclidean:
            return LpBall(self.dim, 2).draw(key, count)
        return markov_draws(self, key, count, _annealed_values)

    def as_image(self) -> tuple[Program, None] | None:
        if self.p < 1:
            return None
        barrier = SpectralBarrier(self.shape)
        return power_program(self.p, barrier, lambda q: SchattenBall(self.shape, q)), None

    def structure(self) -> Structure | None:
        if self._is_euclidean:
            return LpBall(self.dim, 2).structure()
        return SchattenNorm(Scaling(1.0, (self.dim,)), self.p, self.shape) if self.p <= 1 else None


class _SingularValues(eqx.Module):
    """The potential of the singular values of a matrix with the density ∝ exp(−rate·‖X‖).

    With no ball it is that of a standard normal matrix.
    """

    shape: tuple[int, ...] = eqx.field(static=True)
    ball: LpBall | None = None
    rate: Array | float = 1.0

    def __call__(self, values: Array) -> Array:
        # Lebesgue measure has this density in them. It is NaN unless they descend.
        above = np.triu(np.ones((len(values),) * 2, bool), 1)
        gaps = jnp.where(above, values[:, None] ** 2 - values**2, 1)
        excess = max(self.shape) - len(values)
        log_jacobian = excess * jnp.log(values).sum() + jnp.log(gaps).sum()
        if self.ball is None:
            return values @ values / 2 - log_jacobian
        return self.rate * self.ball.point_gauge(values) - log_jacobian

    def signals(self, key: Array, values: Array) -> Array:
        """Flat matrices with these singular values, and uniform singular vectors."""
        noise = jax.random.normal(key, (len(values), *self.shape))
        left, _, right = jnp.linalg.svd(noise, full_matrices=False)
        return (left * values[:, None] @ right).reshape(len(values), -1)


def _annealed_values(body: SchattenBall, seed: int) -> tuple[_SingularValues, Population]:
    """Only the singular values need annealing, from those of a normal matrix."""
    rng, (short, long) = np.random.default_rng([seed, 1]), sorted(body.shape)
    if short > SINGULAR_LIMIT:
        raise ValueError(
            f"A Schatten ball's volume and draws are estimated only up to {SINGULAR_LIMIT} "
            f"singular values, but shape {body.shape} has {short}. Sampling a posterior and "
            "finding its mode need neither."
        )
    # A bidiagonal matrix of χ variables has them too (Silverstein), however long the other side.
    count, steps = 2560 if short <= 16 else 640, np.arange(short)
    diagonals = np.sqrt(rng.chisquare(long - steps, (count, short)))
    uppers = np.sqrt(rng.chisquare(steps[:0:-1], (count, short - 1)))
    values = np.array(
        [linalg.svdvals(np.diag(a) + np.diag(b, 1)) for a, b in zip(diagonals, uppers, strict=True)]
    )
    ball = LpBall(short, body.p)
    target = _SingularValues(
        body.shape, ball, np.asarray(body.dim / ball.gauge_rows(values).mean())
    )
    return target, anneal(_SingularValues(body.shape), target, values, seed, 0.1)
