"""A problem's ellipsoids: its prior, its prior's parts, or a stand-in for its prior."""

import math
from dataclasses import replace

import jax
import numpy as np

from gibbsprior.core.memo import remembered
from gibbsprior.gauges.rounding import DENSE_LIMIT, longest_reach, rounding_factor
from gibbsprior.inference.problem import Problem
from gibbsprior.operators.base import Operator
from gibbsprior.samplers.ellipsoid import EllipsoidPosterior
from gibbsprior.samplers.independence import UnionProposal
from gibbsprior.structure.groups import GroupSum
from gibbsprior.structure.spectrum import DenseSpectrum, FourierSpectrum, Spectrum, ellipsoid_factor
from gibbsprior.structure.unions import EllipsoidUnion

SVD_LIMIT = 4096
"""The largest dimension for which an exact sampler is worth a dense factorisation."""

_ALWAYS_DENSE = 400
_COVERING_BUDGET = 12


def fits_densely(problem: Problem, limit: int) -> bool:
    """Whether to work with the problem's matrices, at up to ``limit`` unknowns."""
    return problem.dim <= limit and math.prod(problem.forward.shape) <= 2 * SVD_LIMIT**2


@remembered
def dense_forward(problem: Problem) -> np.ndarray:
    """The standardised forward matrix."""
    return problem.forward.dense()


def dense_factor(whitener: Operator) -> np.ndarray:
    """L such that ‖whitener(x)‖₂ ≤ 1 is L·B."""
    inverse = whitener.inverse()
    return ellipsoid_factor(whitener.dense()) if inverse is None else inverse.dense()


def group_sum(problem: Problem) -> GroupSum | None:
    """The gauge as a sum of group norms, if it is one."""
    structure = problem.structure()
    return structure if isinstance(structure, GroupSum) else None


def is_matrix_free(problem: Problem) -> bool:
    """Whether the gauge is a sum of group norms, and products with A and W beat factorising."""
    penalty = group_sum(problem)
    if penalty is None:
        return False
    has_full_map = any(
        sum(map(np.size, jax.tree.leaves(operator))) >= math.prod(operator.shape) / 4
        for operator in (problem.forward, penalty.operator)
    )
    return not fits_densely(problem, SVD_LIMIT if has_full_map else _ALWAYS_DENSE)


def ellipsoid_union(problem: Problem) -> EllipsoidUnion | None:
    """The body as a union of ellipsoids, if it is one."""
    structure = problem.structure()
    return structure if isinstance(structure, EllipsoidUnion) else None


@remembered
def exact_spectrum(problem: Problem) -> Spectrum | None:
    """The factorisation of a plain problem with an ellipsoid prior, if one is affordable."""
    penalty = group_sum(problem)
    if penalty is None or penalty.count > 1 or not problem.is_plain:
        return None
    forward, prior = problem.forward.gram_spectrum(), penalty.operator.gram_spectrum()
    if forward is not None and prior is not None and len({forward.shape, prior.shape} - {()}) < 2:
        return FourierSpectrum(problem.forward, forward, prior)
    if not fits_densely(problem, SVD_LIMIT):
        return None
    return DenseSpectrum.of(dense_forward(problem), dense_factor(penalty.operator))


def exact_posterior(problem: Problem, y: np.ndarray) -> EllipsoidPosterior:
    """The posterior of x − center, where ``exact_spectrum`` exists."""
    spectrum = exact_spectrum(problem)
    assert spectrum is not None
    return EllipsoidPosterior([spectrum], problem.scale, problem.about_center(y))


def has_union_proposal(problem: Problem) -> bool:
    """Whether ``union_proposal`` applies."""
    is_union = ellipsoid_union(problem) is not None
    return is_union and problem.is_plain and fits_densely(problem, SVD_LIMIT)


@remembered
def part_spectra(problem: Problem) -> tuple[list[Spectrum], EllipsoidUnion]:
    """The factorisation for each part of the union, and the union."""
    union, forward = ellipsoid_union(problem), dense_forward(problem)
    assert union is not None
    return [DenseSpectrum.of(forward, ellipsoid_factor(W)) for W in union.whiteners], union


def union_proposal(problem: Problem, y: np.ndarray) -> UnionProposal:
    """The mixture of the parts' posteriors of x − center."""
    spectra, union = part_spectra(problem)
    return UnionProposal(
        spectra, union.whiteners, union.soft, problem.scale, problem.about_center(y)
    )


class StandIn:
    """A plain problem with an ellipsoid prior that is close to a given, small problem.

    Its exact posterior gives the other algorithms their starts and their preconditioner.
    """

    def __init__(self, problem: Problem, y: np.ndarray) -> None:
        self.problem = problem
        self.weights, targets = problem.likelihood.gaussian_stand_in(y)
        self.y = self.weights * problem.about_center(targets) * problem.observed
        self.spectrum = (
            _shared_spectrum(problem)
            if np.ndim(self.weights) == 0
            else _spectrum(problem, self.weights)
        )
        self.posterior = EllipsoidPosterior([self.spectrum], problem.scale, self.y)

    def covering_draws(self, rng: np.random.Generator, count: int) -> np.ndarray:
        """Draws of x − center with the ellipsoid dilated to cover the body, to reach every mode."""
        factor, spectrum = covering_factor(self.problem), self.spectrum
        wide = replace(spectrum, gains=factor * spectrum.gains, basis=factor * spectrum.basis)
        return EllipsoidPosterior([wide], self.problem.scale, self.y).draw(rng, count)["x"]

    def coordinates(self, x: np.ndarray) -> np.ndarray:
        """Values of x − center, in the spectrum's basis."""
        return x @ np.linalg.inv(self.spectrum.basis).T


def covering_factor(problem: Problem) -> float:
    """The dilate of the stand-in's ellipsoid that holds the arms of a non-convex body.

    The path between the two is √d·log(dilate) long, which limits the dilate in high dimension.
    """
    if problem.body.convexity().holds is not False:
        return 1.0
    reach = longest_reach(problem.body) * math.sqrt(problem.dim + 1)
    return float(np.clip(reach, 1, math.exp(_COVERING_BUDGET / math.sqrt(problem.dim))))


def has_stand_in(problem: Problem) -> bool:
    """Whether the problem is small enough for ``StandIn``."""
    return fits_densely(problem, DENSE_LIMIT)


def prefers_stand_in(problem: Problem) -> bool:
    """Whether a sampler that can do without ``StandIn`` should still pay for its matrices."""
    return has_stand_in(problem) and not is_matrix_free(problem)


def _spectrum(problem: Problem, weights: np.ndarray) -> DenseSpectrum:
    penalty = group_sum(problem)
    if penalty is None:
        factor = rounding_factor(problem.body) / math.sqrt(problem.dim + 1)
    else:
        # A sum of n like terms is about √n times their root sum of squares.
        factor = dense_factor(penalty.operator) / math.sqrt(1 + 0.64 * (penalty.count - 1))
    return DenseSpectrum.of(weights[:, None] * dense_forward(problem), factor)


@remembered
def _shared_spectrum(problem: Problem) -> DenseSpectrum:
    return _spectrum(problem, np.ones(1))
