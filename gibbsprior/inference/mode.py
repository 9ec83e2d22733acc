"""The posterior's highest point, with a random scale or noise level held at its posterior mean."""

import warnings

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.tree_util import Partial
from scipy.optimize import Bounds

from gibbsprior.core.errors import ConvergenceWarning
from gibbsprior.core.precision import Array, in_float64, to_jax
from gibbsprior.inference import ellipsoids
from gibbsprior.inference.blocks import Block
from gibbsprior.inference.dispatch import choose_sampler
from gibbsprior.inference.problem import Problem
from gibbsprior.inference.runs import Plan, stream
from gibbsprior.inference.starts import rough_solution
from gibbsprior.modes.majorization import union_modes
from gibbsprior.modes.multipliers import minimize_penalized, minimize_smooth
from gibbsprior.numerics import bfgs
from gibbsprior.samplers.ellipsoid import ellipsoid_mode
from gibbsprior.structure.groups import GroupSum

_BFGS_LIMIT = 512
_RANDOM_STARTS = 7
_LARGE_STEPS = 20_000
_WEIGHT_DRAWS = 200
_SOFTNESSES = (1e-2, 1e-3, 1e-4, 1e-7)


@in_float64
def find_modes(block: Block, seed: int) -> np.ndarray:
    """The minimiser of weight·gauge + misfit for each row of the block."""
    problem, y, weights = block.problem, block.y, _gauge_weights(block, seed)
    spectrum = ellipsoids.exact_spectrum(problem)
    if spectrum is not None or ellipsoids.has_union_proposal(problem):
        # Dividing x and y by the weight turns it into 1.
        scaled = problem.about_center(y) / weights[:, None]
        if spectrum is not None:
            x, converged = ellipsoid_mode(spectrum, scaled)[0], np.ones(len(y), bool)
        else:
            spectra, union = ellipsoids.part_spectra(problem)
            forward = ellipsoids.dense_forward(problem)
            x, converged = union_modes(spectra, union.whiteners, union.soft, forward, scaled)
        x = problem.center + weights[:, None] * x
    else:
        if ellipsoids.fits_densely(problem, _BFGS_LIMIT):
            solved = _small_modes(problem, y, weights, np.random.default_rng(seed))
        else:
            solved = [_large_mode(problem, *pair) for pair in zip(y, weights, strict=True)]
        x, converged = (np.array(part) for part in zip(*solved, strict=True))
    if not converged.all():
        warnings.warn(
            f"The search for the mode ran out of steps for {np.sum(~converged)} of {len(y)} "
            "measurements; the best point found is returned.",
            ConvergenceWarning,
            stacklevel=4,
        )
    if spectrum is not None:
        return x
    # The gauge's kink can make the centre the mode, which a descent only approaches.
    pair = np.stack([np.broadcast_to(problem.box.clip(problem.center), x.shape), x])
    values = weights * problem.body.gauge_rows(pair - problem.center)
    values += _misfit_rows(problem, pair, y, _SOFTNESSES[-1])
    return np.where((values[0] <= values[1])[:, None], *pair)


def _gauge_weights(block: Block, seed: int) -> np.ndarray:
    """E[1/scale] / E[noise precision] under each row's posterior, from a short run.

    With the scale integrated out instead, the density's highest point is nearly always a spike
    at the prior's centre that holds no mass.
    """
    problem, sums = block.problem, np.zeros((2, len(block.y)))
    if not (problem.scale.is_random or problem.level.is_random):
        return np.ones(len(block.y))
    sampler = choose_sampler(problem)
    draws = _WEIGHT_DRAWS if sampler.warmup else 10 * _WEIGHT_DRAWS
    for _, _, found in stream([block], Plan(sampler, draws, 2, seed, sampler.warmup, 1), None):
        sums[0] += problem.scale.slope(found["gauge"], problem.dim).sum(axis=(0, 1))
        noise = found.get("noise", np.full(found["gauge"].shape, problem.likelihood.unit))
        sums[1] += ((problem.likelihood.unit / noise) ** 2).sum(axis=(0, 1))
    return sums[0] / sums[1]


def _misfit_rows(problem: Problem, x: np.ndarray, y: np.ndarray, softness: float) -> np.ndarray:
    prediction = problem.forward.apply_rows(x)
    return problem.likelihood.finite_misfit(prediction, y, problem.observed, softness)


def _objective(problem: Problem, y: Array, weight: Array, softness: Array, x: Array) -> Array:
    """With no weight, the misfit alone."""
    prediction = problem.forward.apply(x)
    misfit = problem.likelihood.finite_misfit(prediction, y, problem.observed, softness)
    return misfit + (0 if weight is None else weight * problem.body.point_gauge(x - problem.center))


def _small_modes(
    problem: Problem, y: np.ndarray, weights: np.ndarray, rng: np.random.Generator
) -> list[tuple[Array, Array]]:
    stand_in = ellipsoids.StandIn(problem, y)
    starts = stand_in.posterior.mean()[None]
    if problem.body.convexity().holds is False:
        starts = np.concatenate([starts, stand_in.covering_draws(rng, _RANDOM_STARTS)])
    spread = np.sqrt(stand_in.posterior.coordinate_moments()[1])
    sd = np.sqrt(spread**2 @ stand_in.spectrum.basis.T**2)
    # A start on a kink or on a bound has no gradient to follow.
    starts = problem.center + starts + 1e-3 * sd * rng.standard_normal(starts.shape)
    starts = problem.box.mirror(starts).swapaxes(0, 1)
    shared = to_jax((problem, stand_in.spectrum.basis))
    rows = zip(spread, sd, starts, y, weights, strict=True)
    return [_descend(*shared, *map(np.asarray, row)) for row in rows]


@eqx.filter_jit
def _descend(
    problem: Problem, basis: Array, spread: Array, sd: Array, starts: Array, y: Array, weight: Array
) -> tuple[Array, Array]:
    def descend(start: Array) -> tuple[Array, Array, Array]:
        def objective(z: Array) -> Array:
            x = start + basis @ (spread * z)
            inside = problem.box.clip(x)
            # Leaving the box gains nothing and costs something, so the minimum is inside it.
            excess = 0 if problem.box.is_everything else abs(x - inside) @ (1 / sd)
            return _objective(problem, y, weight, _SOFTNESSES[-1], inside) + excess

        z, value, converged = bfgs.minimize(objective, jnp.zeros_like(start))
        return problem.box.clip(start + basis @ (spread * z)), value, converged

    points, values, converged = jax.lax.map(descend, starts)
    best = jnp.nanargmin(values)
    return points[best], converged[best]


def _large_mode(problem: Problem, y: np.ndarray, weight: float) -> tuple[Array, Array]:
    # The search runs on z = (x − center)/unit, so that it does not depend on the signal's units.
    (start,), ((unit,),) = rough_solution(problem, y[None])
    box, (lower, upper) = problem.box, problem.box.about(problem.center)
    # The margin keeps Poisson rates off zero.
    bounds = None if box.is_everything else Bounds(lower / unit + 1e-9, upper / unit)
    z = (box.clip(problem.center + start) - problem.center) / unit
    penalty, smooth_weight = ellipsoids.group_sum(problem), None
    if penalty is None:
        smooth_weight = np.asarray(weight)
    else:
        penalty = GroupSum(penalty.operator.scaled(weight * unit), penalty.blocks)
    # A steep wall against negative rates stalls a descent, so it steepens only if it is reached.
    for softness in _SOFTNESSES:
        arguments = problem, y, smooth_weight, np.asarray(softness), np.asarray(unit)
        smooth = Partial(_scaled_objective, *to_jax(arguments))
        if penalty is None:
            z, converged = minimize_smooth(smooth, z, bounds, _LARGE_STEPS)
        else:
            z, converged = minimize_penalized(smooth, penalty, z, bounds)
        x = box.clip(problem.center + unit * z)
        used, steepest = (_misfit_rows(problem, x, y, s) for s in (softness, _SOFTNESSES[-1]))
        if np.isclose(used, steepest, rtol=1e-12):
            break
    return x, converged


def _scaled_objective(
    problem: Problem, y: Array, weight: Array, softness: Array, unit: Array, z: Array
) -> Array:
    return _objective(problem, y, weight, softness, problem.center + unit * z)
