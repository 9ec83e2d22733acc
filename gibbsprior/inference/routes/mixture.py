"""A mixture of ellipsoid priors under Gaussian noise, from the exact posteriors of its parts."""

import numpy as np

from gibbsprior.core.estimate import Estimate
from gibbsprior.core.memo import remembered
from gibbsprior.inference.routes.route import Chains, Modes, Spectra, Start
from gibbsprior.inference.target import Target
from gibbsprior.inference.terms.data import SVD_LIMIT
from gibbsprior.modes.clusters import highest_peaks
from gibbsprior.modes.ridge import ellipsoid_mode
from gibbsprior.samplers.ellipsoid import IndependentRun
from gibbsprior.samplers.mixture import EllipsoidMixturePosterior
from gibbsprior.structure.mixtures import EllipsoidMixture
from gibbsprior.structure.spectrum import DenseSpectrum, ellipsoid_factor

_SCALE_DRAWS = 1000


def applies(target: Target) -> bool:
    is_mixture = target.declares(EllipsoidMixture)
    return is_mixture and target.is_conjugate and target.data.fits_densely(SVD_LIMIT)


def posterior(target: Target, y: np.ndarray) -> EllipsoidMixturePosterior:
    """The posterior of x − center."""
    mixture = target.declared(EllipsoidMixture)
    return EllipsoidMixturePosterior(mixture, _spectra(target), _residuals(target, y))


def spectra(target: Target, y: np.ndarray) -> Spectra:
    return list(zip(_spectra(target), _residuals(target, y), strict=True))


def chains(target: Target, y: np.ndarray, start: Start) -> Chains:
    return IndependentRun(posterior(target, y).draw, start.chains, start.rng)


def modes(target: Target, y: np.ndarray, weights: np.ndarray, rng: np.random.Generator) -> Modes:
    """With random scales, the cluster is held at its most probable, and its scale at its mean."""
    mixture, spectra = target.declared(EllipsoidMixture), _spectra(target)
    residuals = _residuals(target, y)
    if not mixture.scale.is_random:
        own = np.stack([ellipsoid_mode(*pair)[0] for pair in zip(spectra, residuals, strict=True)])
        starts = mixture.centers[:, None] + own
        x, converged = highest_peaks(mixture, target.data.matrix(), target.about_center(y), starts)
        return target.center + x, converged
    found, x = posterior(target, y), np.empty((len(y), target.dim))
    for row, part in enumerate(found.weights.argmax(axis=0)):
        gauges = found.parts[part].draw_rows(rng, np.full(_SCALE_DRAWS, row))["gauge"]
        weight = mixture.part_scale(part).slope(gauges, target.dim).mean()
        unweighted = ellipsoid_mode(spectra[part], residuals[part, [row]] / weight)[0]
        x[row] = mixture.centers[part] + weight * unweighted[0]
    return target.center + x, np.ones(len(y), bool)


def integral(target: Target, y: np.ndarray, rng: np.random.Generator) -> Estimate:
    return Estimate(posterior(target, y).log_mass, 0, "exact")


@remembered
def _spectra(target: Target) -> list[DenseSpectrum]:
    whiteners = target.declared(EllipsoidMixture).whiteners
    return [DenseSpectrum.of(target.data.matrix(), ellipsoid_factor(W)) for W in whiteners]


def _residuals(target: Target, y: np.ndarray) -> np.ndarray:
    centers = target.declared(EllipsoidMixture).centers
    return target.about_center(y) - target.data.forward.apply_rows(centers)[:, None]
