"""The posterior's highest point."""

import warnings

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.tree_util import Partial
from scipy.optimize import Bounds

from gibbsprior.inference import ellipsoids
from gibbsprior.inference.problem import Problem
from gibbsprior.inference.starts import rough_solution
from gibbsprior.results.errors import ConvergenceWarning
from gibbsprior.results.precision import Array, in_float64, to_jax
from gibbsprior.samplers import bfgs
from gibbsprior.samplers.groups import GroupSum
from gibbsprior.samplers.majorization import union_modes
from gibbsprior.samplers.multipliers import minimize_penalized, minimize_smooth

_BFGS_LIMIT = 512
_RANDOM_STARTS = 7
_LARGE_STEPS = 20_000


@in_float64
def find_modes(problem: Problem, y: np.ndarray, seed: int) -> np.ndarray:
    """The mode for each row of standardised y."""
    if ellipsoids.exact_spectrum(problem) is not None:
        return problem.center + ellipsoids.exact_posterior(problem, y).mode()[0]
    if ellipsoids.has_union_proposal(problem):
        proposal, forward = ellipsoids.union_proposal(problem, y), ellipsoids.dense_forward(problem)
        x, converged = union_modes(proposal, forward, problem.about_center(y))
        x = x + problem.center
    elif ellipsoids.fits_densely(problem, _BFGS_LIMIT):
        x, converged = _small_modes(problem, y, np.random.default_rng(seed))
    else:
        solved = [_large_mode(problem, row) for row in y]
        x, converged = (np.array(part) for part in zip(*solved, strict=True))
    if not converged.all():
        warnings.warn(
            f"The search for the mode ran out of steps for {np.sum(~converged)} of {len(y)} "
            "measurements; the best point found is returned.",
            ConvergenceWarning,
            stacklevel=4,
        )
    # The gauge's kink makes the centre a mode of its own, which a descent may only approach.
    center = np.broadcast_to(problem.box.clip(problem.center), x.shape)
    energies = problem.potential_rows(np.stack([center, x]), y)
    return np.where((energies[0] <= energies[1])[:, None], center, x)


def _small_modes(
    problem: Problem, y: np.ndarray, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    stand_in = ellipsoids.StandIn(problem, y)
    starts = stand_in.posterior.mean()[None]
    if problem.body.convexity().holds is False:
        starts = np.concatenate([starts, stand_in.posterior.draw(rng, _RANDOM_STARTS)["x"]])
    spread = np.sqrt(stand_in.posterior.coordinate_moments()[1])
    sd = np.sqrt(spread**2 @ stand_in.spectrum.basis.T**2)
    # A start on a kink or on a bound has no gradient to follow.
    starts = problem.center + starts + 1e-3 * sd * rng.standard_normal(starts.shape)
    starts = problem.box.mirror(starts)
    shared = to_jax((problem, stand_in.spectrum.basis))
    solved = [_descend(*shared, spread[i], sd[i], starts[:, i], y[i]) for i in range(len(y))]
    return np.array([x for x, _ in solved]), np.array([converged for _, converged in solved])


@eqx.filter_jit
def _descend(
    problem: Problem, basis: Array, spread: Array, sd: Array, starts: Array, y: Array
) -> tuple[Array, Array]:
    def descend(start: Array) -> tuple[Array, Array, Array]:
        def objective(z: Array) -> Array:
            x = start + basis @ (spread * z)
            inside = problem.box.clip(x)
            # Leaving the box gains nothing and costs something, so the minimum is inside it.
            excess = 0 if problem.box.is_everything else abs(x - inside) @ (1 / sd)
            return problem.potential(inside, y) + excess

        z, value, converged = bfgs.minimize(objective, jnp.zeros_like(start))
        return problem.box.clip(start + basis @ (spread * z)), value, converged

    points, values, converged = jax.lax.map(descend, starts)
    best = jnp.nanargmin(values)
    return points[best], converged[best]


def _large_mode(problem: Problem, y: np.ndarray) -> tuple[np.ndarray, bool]:
    # The search runs on z = (x − center)/unit, so that it does not depend on the signal's units.
    (start,), ((unit,),) = rough_solution(problem, y[None])
    box, (lower, upper) = problem.box, problem.box.about(problem.center)
    # The margin keeps Poisson rates off zero.
    bounds = None if box.is_everything else Bounds(lower / unit + 1e-9, upper / unit)
    start = (box.clip(problem.center + start) - problem.center) / unit
    penalty, arguments = ellipsoids.group_sum(problem), to_jax((problem, y, np.asarray(unit)))
    if penalty is None:
        z, converged = minimize_smooth(Partial(_potential, *arguments), start, bounds, _LARGE_STEPS)
    else:
        penalty = GroupSum(penalty.operator.scaled(unit), penalty.blocks)
        smooth = Partial(_misfit_energy, *arguments)
        z, converged = minimize_penalized(smooth, penalty, problem.scale, start, bounds)
    return box.clip(problem.center + unit * z), converged


def _potential(problem: Problem, y: Array, unit: Array, z: Array) -> Array:
    return problem.potential(problem.center + unit * z, y)


def _misfit_energy(problem: Problem, y: Array, unit: Array, z: Array) -> Array:
    return problem.level.energy(problem.misfit(problem.center + unit * z, y), problem.half_count)
