"""The mode of any target, by descent."""

from dataclasses import replace

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.tree_util import Partial
from scipy.optimize import Bounds

from gibbsprior.core.precision import Array, to_jax
from gibbsprior.inference.routes.route import Modes
from gibbsprior.inference.routes.stand_in import StandIn, stored_entries
from gibbsprior.inference.routes.starts import rough_solution
from gibbsprior.inference.target import Target
from gibbsprior.inference.terms.data import LinearGaussian
from gibbsprior.modes.multipliers import Penalty, minimize_penalized, minimize_smooth
from gibbsprior.numerics import bfgs
from gibbsprior.operators.differences import Differences
from gibbsprior.samplers.gibbs.matrix_free import squared_norm
from gibbsprior.structure.experts import ExpertField
from gibbsprior.structure.groups import GroupSum
from gibbsprior.structure.powers import PowerNorm

_BFGS_LIMIT = 512
_CUSP_LIMIT = 32
_RESCUE_LIMIT = 1024
_CHEAP = 12
_IMBALANCE = 0.02
_RANDOM_STARTS = 7
_LARGE_STEPS = 20_000
_SOFTNESSES = (1e-2, 1e-3, 1e-4, 1e-7)


def descent_modes(
    target: Target,
    y: np.ndarray,
    weights: np.ndarray,
    rng: np.random.Generator,
    starts: np.ndarray | None = None,
) -> Modes:
    """By BFGS for a small target, and for a large one by multipliers or L-BFGS-B.

    ``starts`` holds a signal for each row to begin at.
    """
    norm = target.prior.structure()
    has_cusps = isinstance(norm, PowerNorm) and norm.p < 1
    found, is_small = [], target.data.fits_densely(_CUSP_LIMIT if has_cusps else _BFGS_LIMIT)
    # The stand-in that guides BFGS would take thousands of the costly gauges of experts.
    if is_small and not target.declares(ExpertField):
        stand_in, is_concave = StandIn(target, y), target.prior.convexity().holds is False
        own = [target.center + stand_in.posterior.mean()[None]]
        own += [target.center + stand_in.covering_draws(rng, _RANDOM_STARTS)] if is_concave else []
        own += [] if starts is None else [starts[None]]
        found.append(descents(target, stand_in, np.concatenate(own), y, weights, rng))
        if not has_cusps:
            return best_of(target, found, y, weights)
        # BFGS finds the basins, but stalls at their cusps.
        starts = found[0][0]
    rows = zip(y, weights, [None] * len(y) if starts is None else starts, strict=True)
    x, converged = zip(*(_large_mode(target, *row, rng) for row in rows), strict=True)
    return best_of(target, [*found, (np.array(x), np.array(converged))], y, weights)


def or_center(target: Target, x: np.ndarray, y: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """x, or the centre where the gauge's kink makes that the mode, which descents only approach."""
    pair = np.stack([np.broadcast_to(target.box.clip(target.center), x.shape), x])
    values = _values(target, pair, y, weights)
    return np.where((values[0] <= values[1])[:, None], *pair)


def best_of(target: Target, found: list[Modes], y: np.ndarray, weights: np.ndarray) -> Modes:
    """For each row, the lowest of these and the centre."""
    x, converged = map(np.stack, zip(*found, strict=True))
    best = np.nanargmin(_values(target, x, y, weights), axis=0), np.arange(len(y))
    return or_center(target, x[best], y, weights), converged[best]


def _values(target: Target, x: np.ndarray, y: np.ndarray, weights: np.ndarray) -> np.ndarray:
    gauges = target.prior.gauge_rows(x - target.center)
    return weights * gauges + _misfit_rows(target, x, y, _SOFTNESSES[-1])


def _misfit_rows(target: Target, x: np.ndarray, y: np.ndarray, softness: float) -> np.ndarray:
    prediction = target.data.predict_rows(x)
    return target.data.noise.finite_misfit(prediction, y, target.data.observed, softness)


def _objective(
    target: Target, y: Array, weight: Array | None, softness: Array | float, x: Array
) -> Array:
    """With no weight, the misfit alone."""
    prediction = target.data.predict(x)
    misfit = target.data.noise.finite_misfit(prediction, y, target.data.observed, softness)
    return misfit + (0 if weight is None else weight * target.prior.point_gauge(x - target.center))


def descents(
    target: Target,
    stand_in: StandIn,
    starts: np.ndarray,
    y: np.ndarray,
    weights: np.ndarray,
    rng: np.random.Generator,
) -> Modes:
    """The best that BFGS reaches from signals of shape (count, stack, dim), in this metric."""
    spread = np.sqrt(stand_in.posterior.coordinate_moments()[1])
    sd = np.sqrt(spread**2 @ stand_in.spectrum.basis.T**2)
    # A start on a kink or on a bound has no gradient to follow.
    starts = starts + 1e-3 * sd * rng.standard_normal(starts.shape)
    starts = target.box.mirror(starts).swapaxes(0, 1)
    shared = to_jax((target, stand_in.spectrum.basis))
    rows = zip(spread, sd, starts, y, weights, strict=True)
    x, converged = zip(*(_descend(*shared, *map(np.asarray, row)) for row in rows), strict=True)
    return np.array(x), np.array(converged)


@eqx.filter_jit
def _descend(
    target: Target, basis: Array, spread: Array, sd: Array, starts: Array, y: Array, weight: Array
) -> tuple[Array, Array]:
    def descend(start: Array) -> tuple[Array, Array, Array]:
        def objective(z: Array) -> Array:
            x = start + basis @ (spread * z)
            inside = target.box.clip(x)
            # Leaving the box gains nothing and costs something, so the minimum is inside it.
            excess = 0 if target.box.is_everything else abs(x - inside) @ (1 / sd)
            return _objective(target, y, weight, _SOFTNESSES[-1], inside) + excess

        z, value, converged = bfgs.minimize(objective, jnp.zeros_like(start))
        return target.box.clip(start + basis @ (spread * z)), value, converged

    points, values, converged = jax.lax.map(descend, starts)
    best = jnp.nanargmin(values)
    return points[best], converged[best]


def _large_mode(
    target: Target, y: np.ndarray, weight: float, given: np.ndarray | None, rng: np.random.Generator
) -> tuple[np.ndarray, bool]:
    # The search runs on z = (x − center)/unit, so that it does not depend on the signal's units.
    (start,), ((unit,),) = rough_solution(target, y[None])
    box, (lower, upper) = target.box, target.box.about(target.center)
    # The margin keeps Poisson rates off zero.
    bounds = None if box.is_everything else Bounds(lower / unit + 1e-9, upper / unit)
    z = (box.clip(target.center + start if given is None else given) - target.center) / unit
    penalty, smooth_weight = None, None
    if isinstance(norms := target.prior.structure(), Penalty):
        penalty = replace(norms, operator=norms.operator.scaled(weight * unit))
    else:
        smooth_weight = np.asarray(weight)
    curvature = _curvature(target, unit)
    # The gauge of experts is a quadrature, good to about six digits.
    tolerance = 1e-8 if target.declares(ExpertField) else 1e-14
    # A steep wall against negative rates stalls a descent, so it steepens only if it is reached.
    for softness in _SOFTNESSES:
        arguments = target, y, smooth_weight, np.asarray(softness), np.asarray(unit)
        smooth = Partial(_scaled_objective, *to_jax(arguments))
        if penalty is None:
            z, converged = minimize_smooth(smooth, z, bounds, _LARGE_STEPS, tolerance)
        else:
            z, converged = minimize_penalized(
                smooth, penalty, z, bounds, given is not None, curvature
            )
        x = box.clip(target.center + unit * z)
        used, steepest = (_misfit_rows(target, x, y, s) for s in (softness, _SOFTNESSES[-1]))
        if np.isclose(used, steepest, rtol=1e-12):
            break
    # The gauge of experts has no kinks.
    if isinstance(norms, Penalty | ExpertField) or not _has_stalled(target, x, y, weight):
        return x, converged
    if not target.data.fits_densely(_RESCUE_LIMIT):
        return x, False
    rows = y[None], np.array([weight])
    (x,), (converged,) = descents(target, StandIn(target, y[None]), x[None, None], *rows, rng)
    return x, converged


def _curvature(target: Target, unit: float) -> float:
    """A bound on that of a quadratic misfit, or infinity where ADMM would have no use for it."""
    data, norms = target.data, target.prior.structure()
    is_total_variation = isinstance(norms, GroupSum) and isinstance(norms.operator, Differences)
    if not (is_total_variation and target.box.is_everything and isinstance(data, LinearGaussian)):
        return np.inf
    is_cheap = stored_entries(data.forward) < _CHEAP * target.dim
    return unit**2 * squared_norm(data.forward) if is_cheap else np.inf


def _has_stalled(target: Target, x: np.ndarray, y: np.ndarray, weight: float) -> bool:
    """Whether the prior's force and the data's fail to balance, as where L-BFGS-B meets a kink."""
    prior, total = map(np.asarray, _forces(*to_jax((target, y, np.asarray(weight), x))))
    lower, upper = target.box.about(x)
    near = 1e-6 * abs(x - target.center).max()
    is_held = np.where(total > 0, lower > -near, upper < near)
    return not np.linalg.norm(total * ~is_held) <= _IMBALANCE * np.linalg.norm(prior)


@eqx.filter_jit
def _forces(target: Target, y: Array, weight: Array, x: Array) -> tuple[Array, Array]:
    """The gradients of the prior's term and of the whole objective."""
    prior = weight * jax.grad(target.prior.point_gauge)(x - target.center)
    return prior, prior + jax.grad(_objective, 4)(target, y, None, _SOFTNESSES[-1], x)


def _scaled_objective(
    target: Target, y: Array, weight: Array | None, softness: Array, unit: Array, z: Array
) -> Array:
    return _objective(target, y, weight, softness, target.center + unit * z)
