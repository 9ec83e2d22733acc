"""The Gaussian, for which nearly everything has a formula, and the other contoured families."""

import math

import jax
import numpy as np
from scipy import special

from gibbsprior.bodies.base import Pullback, StarBody
from gibbsprior.bodies.linear import Ellipsoid
from gibbsprior.core.checks import positive, real_array, require_memory
from gibbsprior.core.precision import Array
from gibbsprior.gauges.rounding import DENSE_LIMIT
from gibbsprior.operators.base import Operator
from gibbsprior.projection.sources.base import Rays, Source
from gibbsprior.projection.sources.contoured import Contoured, Cuboid, scaled_ball
from gibbsprior.projection.sources.profiles import PowerLaw, Stretched
from gibbsprior.projection.sources.rays import GaussianRays
from gibbsprior.structure.groups import GroupSum


class Gaussian(Contoured):
    """N(mean, MMᵀ), given the ellipsoid M·B."""

    body: Pullback

    def __init__(self, ellipsoid: StarBody, mean: np.ndarray) -> None:
        super().__init__(ellipsoid, Stretched(ellipsoid.dim, 2.0), mean)

    @property
    def factor(self) -> Operator:
        """M."""
        inverse = self.body.operator.inverse()
        assert inverse is not None
        return inverse

    def log_density(self, x: np.ndarray) -> np.ndarray:
        white = self.body.operator.apply_rows(x - self.center)
        return -(white**2).sum(axis=-1) / 2 - self.log_normalizer

    def draw(self, key: Array, count: int) -> Array:
        return self.center + jax.vmap(self.factor.apply)(jax.random.normal(key, (count, self.dim)))

    def sample(self, count: int, seed: int) -> np.ndarray:
        noise = np.random.default_rng(seed).standard_normal((count, self.dim))
        return self.center + self.factor.apply_rows(noise)

    def closed_cross_gauge(self, body: StarBody, center: np.ndarray) -> float | None:
        groups = body.structure()
        if not isinstance(groups, GroupSum) or self.dim > 2 * DENSE_LIMIT:
            return super().closed_cross_gauge(body, center)
        means = groups.operator.apply_rows(self.center - center)
        factors = groups.operator.apply_rows(self.factor.apply_rows(np.eye(self.dim))).T
        total, start = 0.0, 0
        for size, count in groups.blocks:
            rows = start + np.arange(size * count).reshape(size, count).T
            total += mean_norms(means[rows], factors[rows]).sum()
            start += size * count
        return total

    def closed_log_evidence(self, forward: Operator, y: np.ndarray) -> float | None:
        if self.dim > 2 * DENSE_LIMIT:
            return None
        images = forward.apply_rows(self.factor.apply_rows(np.eye(self.dim)))
        _, gains, axes = np.linalg.svd(images, full_matrices=False)
        residual = y - forward.apply_rows(self.center)
        along = axes @ residual
        across = residual - along @ axes
        return -(across @ across + (along**2 / (1 + gains**2) + np.log1p(gains**2)).sum()) / 2

    def special_rays(self, center: np.ndarray) -> Rays | None:
        if self.surrounds(center):
            return super().special_rays(center)
        offset = self.body.operator.apply_rows(self.center - center)
        return GaussianRays(self.body.operator, offset, self.log_normalizer)


def mean_norms(means: np.ndarray, factors: np.ndarray) -> np.ndarray:
    """E‖m + Fz‖₂ for standard normal z, for each m in ``means`` and F in ``factors``.

    With Q the squared norm, E√Q = ∫ (1 − E e^(−tQ)) t^(−3/2) dt / (2√π), and the Laplace transform
    of Q is a product. The trapezoid rule in log t converges geometrically.
    """
    sizes = np.sqrt((means**2).sum(axis=1) + (factors**2).sum(axis=(1, 2)))
    units = np.where(sizes > 0, sizes, 1)
    means, factors = means / units[:, None], factors / units[:, None, None]
    variances, axes = np.linalg.eigh(factors @ factors.mT)
    variances, squares = np.maximum(variances, 0), np.einsum("gi,gij->gj", means, axes) ** 2
    logs, step = np.linspace(-70, 70, 561, retstep=True)
    total = np.zeros(len(means))
    for t in np.exp(logs):
        exponents = np.log1p(2 * t * variances) / 2 + t * squares / (1 + 2 * t * variances)
        total -= special.expm1(-exponents.sum(axis=1)) / math.sqrt(t)
    return sizes * total * step / (2 * math.sqrt(math.pi))


def covariance_factor(covariance: np.ndarray) -> np.ndarray:
    """The Cholesky factor, refusing a matrix that gives no density."""
    try:
        return np.linalg.cholesky(covariance)
    except np.linalg.LinAlgError:
        raise ValueError(
            "Theorem 3 needs a density, but this covariance is not positive definite, so the "
            "distribution lies in a subspace. Add a small multiple of the identity to it."
        ) from None


def independent_powers(loc: np.ndarray, scale: np.ndarray, p: float) -> Source:
    """The density ∝ exp(−Σ |z_i|^p / p) of z = (x − loc)/scale: Laplace, normal or uniform."""
    loc = real_array("The distribution's location", loc)
    scale = positive("The distribution's scale", scale, None)
    if p == math.inf:
        return Cuboid(loc, scale)
    ball = scaled_ball(scale, p)
    return Gaussian(ball, loc) if p == 2 else Contoured(ball, Stretched(loc.size, p), loc)


def require_dense(dim: int) -> None:
    """Refuse, before building it, a scale matrix whose factors would not fit in memory."""
    remedy = "Give independent coordinates as Normal or Laplace, or use fit on its draws."
    require_memory(
        f"The dense matrices of this distribution of {dim:,} entries", (4, dim, dim), remedy
    )


def elliptical(loc: np.ndarray, factor: np.ndarray, df: float = math.inf) -> Source:
    """The Gaussian, or Student's t, whose scale matrix is factor·factorᵀ."""
    loc = real_array("The distribution's location", loc)
    factor = real_array("The factor of the covariance, which must be positive definite,", factor)
    if df == math.inf:
        return Gaussian(Ellipsoid(factor), loc)
    df = float(positive("The degrees of freedom", df))
    return Contoured(Ellipsoid(factor * math.sqrt(df)), PowerLaw(loc.size, 2.0, df), loc)
