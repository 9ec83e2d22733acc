"""The marginal likelihood: exact, by importance sampling, or by annealing."""

import math

import equinox as eqx
import numpy as np
from jax.tree_util import Partial
from scipy import special

from gibbsprior.core.estimate import Estimate
from gibbsprior.core.precision import Array, in_float64, map_rows
from gibbsprior.gauges.rounding import DENSE_LIMIT, colored
from gibbsprior.inference import ellipsoids
from gibbsprior.inference.problem import Problem
from gibbsprior.inference.whitened import Whitened, whiten
from gibbsprior.samplers.annealing import annealed
from gibbsprior.samplers.chains import State

_PROPOSALS = 4096
_PARTICLES = 2048
_FREEDOM = 5
_MOST_RUNS = 6
_NEAR = 2
_WEIGHING_LIMIT = 64
_MOST_ADAPTATIONS = 10
_MOST_BATCHES = 16
_WANTED_ERROR = 0.01
_LARGEST_ERROR = 0.03
_LARGEST_SHARE = 0.01
_LARGEST_COVER = 256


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
    estimates = [_row_integral(problem, row[None], rng) for row in y]
    roughest = max(estimates, key=lambda estimate: estimate.stderr)
    return Estimate([e.value for e in estimates], [e.stderr for e in estimates], roughest.method)


def _row_integral(problem: Problem, y: np.ndarray, rng: np.random.Generator) -> Estimate:
    """From a Student t. Lighter tails than the target's would bias the estimate low."""
    stand_in = ellipsoids.StandIn(problem, y)
    target, stacked = whiten(problem, stand_in, y)
    data = {name: np.asarray(values[0]) for name, values in stacked.items()}
    if "width" in data and not problem.observed.any():
        # A prior's strongly correlated entries would meet a softly rounded wall in a funnel.
        slopes = np.linalg.norm(stand_in.coordinates(np.eye(problem.dim)) / data["spread"], axis=1)
        data["width"] = np.minimum(data["width"], 0.5 / slopes)
    x = stand_in.covering_draws(rng, _PARTICLES)[:, 0]
    inside = problem.box.clip(problem.center + x) - problem.center
    z, z_inside = (stand_in.coordinates(np.stack([x, inside])) - data["location"]) / data["spread"]
    start = _Potential(target, data, z_inside.mean(axis=0), _root(z))
    return _integral(start, rng) + (np.log(data["spread"]).sum() + stand_in.spectrum.log_det)


def _integral(potential: "_Potential", rng: np.random.Generator) -> Estimate:
    """Annealing from far off errs low, by more than its error. Such a run only finds the target."""
    problem = potential.target.problem
    covering = ellipsoids.covering_factor(problem)
    # Weights cannot see a narrow arm of the body, unless there is little room for one.
    may_weigh = problem.dim <= _WEIGHING_LIMIT and covering**problem.dim <= _LARGEST_COVER
    for run in range(_MOST_RUNS):
        if may_weigh and (estimate := _weighed(potential, rng, may_travel=covering == 1)):
            return estimate
        w, seed = _student_draws(rng, _PARTICLES, problem.dim), int(rng.integers(2**31))
        estimate, w = annealed(Partial(_student_potential), potential, w, seed)
        began_near = np.median(abs(w), axis=0).max() < _NEAR
        if began_near and (run > 0 or (problem.is_plain and covering == 1)):
            return estimate + potential.log_jacobian()
        potential = potential.fitted_to(w)
    raise ValueError(
        f"The posterior's mass was still moving after {_MOST_RUNS} runs of annealing, so its "
        "evidence is unknown. Check that the noise and the bounds suit y and the prior."
    )


class _Potential(eqx.Module):
    """The target's potential at z = middle + root·w."""

    target: Whitened
    data: State
    middle: Array
    root: Array

    def __call__(self, w: Array) -> Array:
        return self.target.potential(self.middle + colored(self.root, w), self.data)

    def log_jacobian(self) -> float:
        return np.log(np.diag(self.root) if self.root.ndim == 2 else self.root).sum()

    def fitted_to(self, w: np.ndarray, weights: np.ndarray | None = None) -> "_Potential":
        """In the coordinates that standardise these points."""
        z = self.middle + colored(self.root, w)
        return _Potential(self.target, self.data, np.average(z, 0, weights), _root(z, weights))


def _root(z: np.ndarray, weights: np.ndarray | None = None) -> np.ndarray:
    """A square root of the points' covariance, or of its diagonal if they are too few for more."""
    count, dim = z.shape
    if count < 4 * dim:
        return z.std(axis=0)
    covariance = np.atleast_2d(np.cov(z.T, aweights=weights))
    return np.linalg.cholesky(covariance + 1e-12 * np.diag(np.diag(covariance)))


def _student_draws(rng: np.random.Generator, count: int, dim: int) -> np.ndarray:
    return rng.standard_normal((count, dim)) / np.sqrt(
        rng.chisquare(_FREEDOM, (count, 1)) / _FREEDOM
    )


def _student_potential(w: Array) -> Array:
    xp, half, dim = w.__array_namespace__(), _FREEDOM / 2, w.shape[-1]
    constant = (
        math.lgamma(half) - math.lgamma(half + dim / 2) + dim / 2 * math.log(2 * math.pi * half)
    )
    return (half + dim / 2) * xp.log1p((w * w).sum(axis=-1) / _FREEDOM) + constant


def _weighed(potential: _Potential, rng: np.random.Generator, may_travel: bool) -> Estimate | None:
    """Adaptive importance sampling, or None if its weights stay uneven.

    The proposal ``may_travel`` from a start that it does not overlap only if there is one mode.
    """
    dim, best = len(potential.middle), 0.0
    least = max(100, 6 * dim)

    def batch() -> tuple[np.ndarray, np.ndarray]:
        w = _student_draws(rng, _PROPOSALS, dim)
        return w, _student_potential(w) - map_rows(potential, w)

    for _ in range(_MOST_ADAPTATIONS):
        w, logs = batch()
        # Capping the largest weights keeps enough points for a covariance.
        cap = np.sort(logs)[-least]
        if not np.isfinite(cap) or np.isnan(logs).any():
            return None
        effective = 1 / (special.softmax(logs) ** 2).sum()
        if effective < least and not may_travel:
            return None
        if effective > _PROPOSALS / 3 or least < effective < 1.1 * best:
            break
        best = max(best, effective)
        potential = potential.fitted_to(w, np.exp(np.minimum(logs - cap, 0)))
    # The estimate takes fresh draws, which had no say in the proposal.
    logs = np.empty(0)
    for _ in range(_MOST_BATCHES):
        logs = np.append(logs, batch()[1])
        shares = special.softmax(logs)
        error = math.sqrt(shares @ shares - 1 / len(logs))
        if error < _WANTED_ERROR:
            break
    if not (error < _LARGEST_ERROR and shares.max() < _LARGEST_SHARE):
        return None
    value = special.logsumexp(logs) - math.log(len(logs)) + potential.log_jacobian()
    return Estimate(value, error, "importance sampling")
