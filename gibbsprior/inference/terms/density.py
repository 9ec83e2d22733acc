"""The prior term of any density, such as a rival in a comparison."""

import math

import numpy as np

from gibbsprior.core.estimate import Estimate
from gibbsprior.core.precision import Array
from gibbsprior.core.verdict import Verdict
from gibbsprior.inference.terms.prior import GibbsTerm, PriorTerm
from gibbsprior.projection.sources.base import Source
from gibbsprior.projection.sources.contoured import Contoured
from gibbsprior.projection.sources.gaussian import Gaussian
from gibbsprior.projection.sources.mixture import Mixture
from gibbsprior.projection.sources.profiles import Stretched
from gibbsprior.structure.mixtures import GaussianMixture
from gibbsprior.structure.scale import FixedScale


class DensityTerm(PriorTerm):
    """A normalised density, whose draws place it: ``center`` is their median."""

    source: Source
    sd: np.ndarray

    def point_gauge(self, offset: Array) -> Array:
        return -self.source.point_log_density(self.center + offset)

    def rounding(self) -> np.ndarray:
        # Clipping keeps heavy tails from ruling the covariance.
        standard = ((_pilot_draws(self.source) - self.center) / self.sd).clip(-4, 4)
        correlation = standard.T @ standard / len(standard) + 1e-8 * np.eye(self.source.dim)
        return self.sd[:, None] * np.linalg.cholesky(correlation) / math.sqrt(self.source.dim + 1)

    def structure(self) -> GaussianMixture | None:
        return gaussian_mixture(self.source, self.center)

    def convexity(self) -> Verdict:
        if self.source.is_log_concave:
            return Verdict(True, True, "the density is log-concave")
        return super().convexity()

    def typical_size(self) -> float:
        return float(np.median(self.sd))

    def log_normalizer(self) -> Estimate:
        return Estimate(0.0, self.source.normalizer_error)


def density_term(source: Source) -> PriorTerm:
    """The term of a density, as a Gibbs prior if it is one."""
    if isinstance(source, Contoured) and source.profile == Stretched(source.dim, 1.0):
        # Independent Laplace coordinates are the Gibbs prior of a weighted ℓ1 ball.
        return GibbsTerm(np.asarray(source.center), FixedScale(), source.body)
    low, median, high = np.quantile(_pilot_draws(source), [0.16, 0.5, 0.84], axis=0)
    return DensityTerm(median, FixedScale(), source, (high - low) / 2)


def gaussian_mixture(source: Source, origin: np.ndarray) -> GaussianMixture | None:
    """The density of x − origin as a mixture of Gaussians, if it is one."""
    mixed = source if isinstance(source, Mixture) else Mixture(source.shape, (source,), np.zeros(1))
    parts = [part for part in mixed.parts if isinstance(part, Gaussian)]
    if len(parts) < len(mixed.parts):
        return None
    means = np.stack([part.center - origin for part in parts])
    return GaussianMixture(np.asarray(mixed.log_weights), means, [part.factor for part in parts])


def _pilot_draws(source: Source) -> np.ndarray:
    return source.sample(max(16, min(4096, 2**22 // source.dim)), 0)
