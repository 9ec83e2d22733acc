"""A Gaussian mixture prior under Gaussian noise, whose posterior is again a Gaussian mixture."""

import numpy as np

from gibbsprior.core.estimate import Estimate
from gibbsprior.core.memo import remembered
from gibbsprior.inference.routes.route import Chains, Modes, Start
from gibbsprior.inference.target import Target
from gibbsprior.inference.terms.data import SVD_LIMIT
from gibbsprior.samplers.conjugate import MixturePosterior
from gibbsprior.samplers.ellipsoid import IndependentRun
from gibbsprior.structure.mixtures import GaussianMixture
from gibbsprior.structure.spectrum import DenseSpectrum


def applies(target: Target) -> bool:
    is_mixture = target.declares(GaussianMixture)
    return is_mixture and target.is_conjugate and target.data.fits_densely(SVD_LIMIT)


def chains(target: Target, y: np.ndarray, start: Start) -> Chains:
    return IndependentRun(_posterior(target, y).draw, start.chains, start.rng)


def modes(target: Target, y: np.ndarray, weights: np.ndarray, rng: np.random.Generator) -> Modes:
    return target.center + _posterior(target, y).modes(), np.ones(len(y), bool)


def integral(target: Target, y: np.ndarray, rng: np.random.Generator) -> Estimate:
    return Estimate(_posterior(target, y).log_mass, 0, "exact")


@remembered
def _spectra(target: Target) -> list[DenseSpectrum]:
    factors = target.declared(GaussianMixture).factors
    return [DenseSpectrum.of(target.data.matrix(), factor.dense()) for factor in factors]


def _posterior(target: Target, y: np.ndarray) -> MixturePosterior:
    prior = target.declared(GaussianMixture)
    residuals = target.about_center(y) - target.data.forward.apply_rows(prior.means)[:, None]
    return MixturePosterior(prior, _spectra(target), residuals)
