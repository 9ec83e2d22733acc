"""The marginal likelihood: exact, by importance sampling, or by annealing."""

import math

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jax.tree_util import Partial

from gibbsprior.bodies.rounding import DENSE_LIMIT, colored
from gibbsprior.inference import ellipsoids
from gibbsprior.inference.problem import Problem
from gibbsprior.inference.whitened import Whitened, whiten
from gibbsprior.results.estimate import Estimate
from gibbsprior.results.precision import Array, in_float64
from gibbsprior.samplers.annealing import annealed, spread
from gibbsprior.samplers.chains import State

_PROPOSALS = 4000
_PARTICLES = 2048
_FREEDOM = 5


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
    """The target's potential at z = middle + root·w."""

    target: Whitened
    data: State
    middle: Array
    root: Array

    def __call__(self, w: Array) -> Array:
        return self.target.potential(self.middle + colored(self.root, w), self.data)


def _student_potential(w: Array) -> Array:
    half, dim = _FREEDOM / 2, len(w)
    constant = (
        math.lgamma(half) - math.lgamma(half + dim / 2) + dim / 2 * math.log(2 * math.pi * half)
    )
    return (half + dim / 2) * jnp.log1p(w @ w / _FREEDOM) + constant


def _annealed(problem: Problem, y: np.ndarray, rng: np.random.Generator) -> Estimate:
    """Anneal from a Student t. Lighter tails than the target's would bias the estimate low."""
    stand_in = ellipsoids.StandIn(problem, y)
    target, stacked = whiten(problem, stand_in, y)
    data = {name: np.asarray(values[0]) for name, values in stacked.items()}
    x = stand_in.covering_draws(rng, _PARTICLES)[:, 0]
    inside = problem.box.clip(problem.center + x) - problem.center
    z, z_inside = (stand_in.coordinates(np.stack([x, inside])) - data["location"]) / data["spread"]
    middle = z_inside.mean(axis=0)
    # Where the stand-in may be far off, a first run only finds out where the target lies.
    is_close = problem.is_plain and ellipsoids.covering_factor(problem) == 1
    for _ in range(1 if is_close else 2):
        root = np.asarray(eqx.filter_jit(spread)(z))
        w = rng.standard_normal(z.shape) / np.sqrt(rng.chisquare(_FREEDOM, (len(z), 1)) / _FREEDOM)
        potentials = Partial(_student_potential), _Potential(target, data, middle, root)
        estimate, w = annealed(*potentials, w, int(rng.integers(2**31)))
        z = middle + colored(root, w)
        middle = z.mean(axis=0)
    sizes = data["spread"] * (np.diag(root) if root.ndim == 2 else root)
    return estimate + (np.log(sizes).sum() + stand_in.spectrum.log_det)
