"""The marginal likelihood: exact, by importance sampling, or by annealing."""

import equinox as eqx
import numpy as np

from gibbsprior.bodies.lp import lp_norm
from gibbsprior.bodies.rounding import DENSE_LIMIT
from gibbsprior.inference import ellipsoids
from gibbsprior.inference.problem import Problem
from gibbsprior.inference.whitened import Whitened, whiten
from gibbsprior.results.estimate import Estimate
from gibbsprior.results.precision import Array, in_float64
from gibbsprior.samplers.annealing import log_normalizer_ratio
from gibbsprior.samplers.chains import State

_PROPOSALS = 4000
_PARTICLES = 2048


@in_float64
def log_energy_integral(problem: Problem, y: np.ndarray, seed: int) -> Estimate:
    """log ∫ exp(−energy) dx over the box, for each row of standardised y."""
    rng = np.random.default_rng(seed)
    if ellipsoids.exact_spectrum(problem) is not None:
        return Estimate(ellipsoids.exact_posterior(problem, y).log_mass, 0, "exact")
    if ellipsoids.has_union_proposal(problem):
        return ellipsoids.union_proposal(problem, y).log_mass(rng, _PROPOSALS)
    if not ellipsoids.has_stand_in(problem):
        raise ValueError(
            f"Annealing the evidence is limited to {DENSE_LIMIT} unknowns, but there are "
            f'{problem.dim}. Compare priors with az.loo, on a crop, or use a "stationary" prior.'
        )
    estimates = [_annealed(problem, row[None], rng) for row in y]
    return Estimate(
        [e.value for e in estimates], [e.stderr for e in estimates], estimates[0].method
    )


class _Potential(eqx.Module):
    target: Whitened
    data: State

    def __call__(self, z: Array) -> Array:
        return self.target.potential(z, self.data)


class _StandInPotential(eqx.Module):
    target: Whitened
    data: State
    gains: Array
    r: Array

    def __call__(self, z: Array) -> Array:
        problem, coordinates = self.target.problem, self.target.coordinates(z, self.data)
        residual = self.gains * coordinates[: len(self.gains)] - self.r
        return problem.scale.energy(lp_norm(coordinates, 2), problem.dim) + residual @ residual / 2


def _annealed(problem: Problem, y: np.ndarray, rng: np.random.Generator) -> Estimate:
    stand_in = ellipsoids.StandIn(problem, y)
    target, stacked = whiten(problem, stand_in, y)
    data, exact = (
        {name: np.asarray(values[0]) for name, values in stacked.items()},
        stand_in.posterior,
    )
    x = exact.draw(rng, _PARTICLES)["x"][:, 0]
    z = (np.linalg.solve(stand_in.spectrum.basis, x.T).T - data["location"]) / data["spread"]
    reference = _StandInPotential(target, data, exact.gains[0], exact.r[0, 0])
    ratio = log_normalizer_ratio(reference, _Potential(target, data), z, int(rng.integers(2**31)))
    return ratio + (exact.log_mass[0] + exact.rest[0, 0] / 2)
