"""An ellipsoid prior and Gaussian noise that stand in for a small target."""

import math
from dataclasses import replace

import jax
import numpy as np

from gibbsprior.core.memo import remembered
from gibbsprior.gauges.rounding import DENSE_LIMIT
from gibbsprior.inference.routes.exact import ellipsoid_posterior
from gibbsprior.inference.routes.route import Spectra
from gibbsprior.inference.target import Target
from gibbsprior.inference.terms.data import SVD_LIMIT, LinearGaussian
from gibbsprior.operators.base import Operator
from gibbsprior.structure.experts import ExpertField
from gibbsprior.structure.groups import GroupSum
from gibbsprior.structure.spectrum import DenseSpectrum

_ALWAYS_DENSE = 400
_COVERING_BUDGET = 12


class StandIn:
    """Its exact posterior gives the other algorithms their starts and their preconditioner."""

    def __init__(self, target: Target, y: np.ndarray) -> None:
        weights, values = target.data.noise.gaussian_stand_in(y)
        self.target, self.y = target, weights * target.about_center(values) * target.data.observed
        self.spectrum = _spectrum(target, weights) if weights.ndim else _shared_spectrum(target)
        self.posterior = ellipsoid_posterior(target, self.spectrum, self.y)

    def covering_draws(self, rng: np.random.Generator, count: int) -> np.ndarray:
        """Draws of x − center with the ellipsoid dilated to cover the body, to reach every mode."""
        factor, spectrum = covering_factor(self.target), self.spectrum
        wide = replace(spectrum, gains=factor * spectrum.gains, basis=factor * spectrum.basis)
        return ellipsoid_posterior(self.target, wide, self.y).draw(rng, count)["x"]

    def coordinates(self, x: np.ndarray) -> np.ndarray:
        """Values of x − center, in the spectrum's basis."""
        return x @ np.linalg.inv(self.spectrum.basis).T


def learned_spectra(target: Target, y: np.ndarray) -> Spectra:
    """The stand-in's spectrum, where that describes the measurements of real signals."""
    is_gaussian = isinstance(target.data, LinearGaussian)
    if not (is_gaussian and target.prior.is_learned and prefers_stand_in(target)):
        return []
    return [(_shared_spectrum(target), target.about_center(y))]


def covering_factor(target: Target) -> float:
    """The dilate of the stand-in's ellipsoid that holds the arms of a non-convex body.

    The path between the two is √d·log(dilate) long, which limits the dilate in high dimension.
    """
    most = math.exp(_COVERING_BUDGET / math.sqrt(target.dim))
    return float(np.clip(target.prior.reach(), 1, most))


def has_stand_in(target: Target) -> bool:
    """Whether the target is small enough for ``StandIn``."""
    return target.data.fits_densely(DENSE_LIMIT)


def prefers_stand_in(target: Target) -> bool:
    """Whether a sampler that can do without ``StandIn`` should still pay for its matrices."""
    return has_stand_in(target) and not is_matrix_free(target)


def is_matrix_free(target: Target) -> bool:
    """Whether the prior is Gaussian given variances, and products with A and W beat factorising."""
    if target.declares(ExpertField):
        return True  # Its W has tens of rows for each unknown.
    if not target.declares(GroupSum):
        return False
    has_full_map = any(
        stored_entries(operator) >= math.prod(operator.shape) / 4
        for operator in (target.data.forward, target.declared(GroupSum).operator)
    )
    return not target.data.fits_densely(SVD_LIMIT if has_full_map else _ALWAYS_DENSE)


def stored_entries(operator: Operator) -> int:
    """The size of the largest array that it holds."""
    return max(map(np.size, jax.tree.leaves(operator)), default=0)


def _spectrum(target: Target, weights: np.ndarray) -> DenseSpectrum:
    return DenseSpectrum.of(weights[:, None] * target.data.matrix(), target.prior.rounding())


@remembered
def _shared_spectrum(target: Target) -> DenseSpectrum:
    return _spectrum(target, np.ones(1))
