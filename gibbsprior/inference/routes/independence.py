"""A union of ellipsoids under Gaussian noise, from the exact posteriors of its parts."""

import numpy as np

from gibbsprior.core.estimate import Estimate
from gibbsprior.core.memo import remembered
from gibbsprior.inference.routes.descent import or_center
from gibbsprior.inference.routes.exact import is_gaussian, unknown_level
from gibbsprior.inference.routes.route import Chains, Modes, Spectra, Start
from gibbsprior.inference.target import Target
from gibbsprior.inference.terms.data import SVD_LIMIT
from gibbsprior.modes.majorization import union_modes
from gibbsprior.samplers.independence import IndependenceRun, UnionProposal
from gibbsprior.structure.spectrum import DenseSpectrum, ellipsoid_factor
from gibbsprior.structure.unions import EllipsoidUnion

_PROPOSALS = 4096


def applies(target: Target) -> bool:
    is_union = target.declares(EllipsoidUnion)
    return is_union and is_gaussian(target) and target.data.fits_densely(SVD_LIMIT)


def spectra(target: Target, y: np.ndarray) -> Spectra:
    centered = target.about_center(y)
    return [(spectrum, centered) for spectrum in _spectra(target)]


def chains(target: Target, y: np.ndarray, start: Start) -> Chains:
    return IndependenceRun(_proposal(target, y), start.chains, start.rng, start.state)


def modes(target: Target, y: np.ndarray, weights: np.ndarray, rng: np.random.Generator) -> Modes:
    union, scaled = target.declared(EllipsoidUnion), target.about_center(y) / weights[:, None]
    x, converged = union_modes(_spectra(target), union, target.data.matrix(), scaled)
    return or_center(target, target.center + weights[:, None] * x, y, weights), converged


def integral(target: Target, y: np.ndarray, rng: np.random.Generator) -> Estimate:
    return _proposal(target, y).log_mass(rng, _PROPOSALS)


@remembered
def _spectra(target: Target) -> list[DenseSpectrum]:
    whiteners = target.declared(EllipsoidUnion).whiteners
    return [DenseSpectrum.of(target.data.matrix(), ellipsoid_factor(W)) for W in whiteners]


def _proposal(target: Target, y: np.ndarray) -> UnionProposal:
    union, scale = target.declared(EllipsoidUnion), target.prior.scale
    return UnionProposal(
        _spectra(target), union, scale, target.about_center(y), unknown_level(target)
    )
