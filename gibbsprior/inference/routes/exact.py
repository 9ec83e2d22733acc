"""An ellipsoid prior under Gaussian noise, where one SVD or FFT gives everything."""

import numpy as np

from gibbsprior.core.estimate import Estimate
from gibbsprior.core.memo import remembered
from gibbsprior.inference.routes.route import Chains, Modes, Spectra, Start
from gibbsprior.inference.target import Target
from gibbsprior.inference.terms.data import SVD_LIMIT, LinearGaussian
from gibbsprior.modes.ridge import ellipsoid_mode
from gibbsprior.samplers.chains import Draws
from gibbsprior.samplers.ellipsoid import EllipsoidPosterior, IndependentRun
from gibbsprior.samplers.marginals import marginals
from gibbsprior.samplers.variance import UnknownLevel
from gibbsprior.structure.groups import GroupSum
from gibbsprior.structure.scale import RandomScale
from gibbsprior.structure.spectrum import DenseSpectrum, FourierSpectrum, Spectrum


def applies(target: Target) -> bool:
    is_ellipsoid = target.declares(GroupSum) and target.declared(GroupSum).count == 1
    if not (is_ellipsoid and is_gaussian(target)):
        return False
    return target.data.fits_densely(SVD_LIMIT) or _fourier_grams(target) is not None


def is_gaussian(target: Target) -> bool:
    """Whether a Gaussian prior would give a Gaussian posterior at each level of the noise."""
    return isinstance(target.data, LinearGaussian) and target.box.is_everything


def unknown_level(target: Target) -> UnknownLevel | None:
    """What an ``EllipsoidPosterior`` needs to integrate the noise's size out."""
    law, half_count = target.data.level, float(target.data.half_count)
    return UnknownLevel(law, half_count) if isinstance(law, RandomScale) else None


def ellipsoid_posterior(target: Target, spectrum: Spectrum, y: np.ndarray) -> EllipsoidPosterior:
    """The posterior under one ellipsoid, with the target's laws of the scale and the level."""
    return EllipsoidPosterior([spectrum], target.prior.scale, y, level=unknown_level(target))


@remembered
def spectrum(target: Target) -> Spectrum:
    """The factorisation, which serves every y."""
    if (grams := _fourier_grams(target)) is not None:
        return FourierSpectrum(target.data.forward, *grams)
    return DenseSpectrum.of(target.data.matrix(), target.declared(GroupSum).ellipsoid_factor())


def posterior(target: Target, y: np.ndarray) -> EllipsoidPosterior:
    """The posterior of x − center."""
    return ellipsoid_posterior(target, spectrum(target), target.about_center(y))


def exact_summary(target: Target, y: np.ndarray, level: float) -> Draws | None:
    """The mean, sd and interval of x, unless those need draws."""
    own = spectrum(target)
    if not isinstance(own, DenseSpectrum) or target.data.level.is_random:
        return None
    found = posterior(target, y)
    if not found.has_moment(2):
        return None
    sd, lower, upper = marginals(found, own.basis, level)
    mean, lower, upper = (target.center + values for values in (found.mean(), lower, upper))
    return {"mean": mean, "sd": sd, "lower": lower, "upper": upper}


def spectra(target: Target, y: np.ndarray) -> Spectra:
    return [(spectrum(target), target.about_center(y))]


def chains(target: Target, y: np.ndarray, start: Start) -> Chains:
    return IndependentRun(posterior(target, y).draw, start.chains, start.rng)


def modes(target: Target, y: np.ndarray, weights: np.ndarray, rng: np.random.Generator) -> Modes:
    # Dividing x and y by the weight turns it into 1.
    x = ellipsoid_mode(spectrum(target), target.about_center(y) / weights[:, None])[0]
    return target.center + weights[:, None] * x, np.ones(len(y), bool)


def integral(target: Target, y: np.ndarray, rng: np.random.Generator) -> Estimate:
    return Estimate(posterior(target, y).log_mass, 0, "exact")


@remembered
def _fourier_grams(target: Target) -> tuple[np.ndarray, np.ndarray] | None:
    """The spectra of AᵀA and WᵀW, if both are circulant on one grid."""
    forward = target.data.forward.gram_spectrum()
    prior = target.declared(GroupSum).operator.gram_spectrum()
    if forward is None or prior is None or len({forward.shape, prior.shape} - {()}) > 1:
        return None
    return forward, prior
