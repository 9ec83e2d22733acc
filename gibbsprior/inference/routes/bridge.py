"""Square linear images of an ℓp ball with p < 1, whose chains start at the modes found."""

from dataclasses import replace
from functools import partial

import jax
import numpy as np

from gibbsprior.bodies.base import Pullback
from gibbsprior.bodies.lp import LpBall
from gibbsprior.core.estimate import Estimate
from gibbsprior.core.memo import remembered
from gibbsprior.inference.routes import gibbs
from gibbsprior.inference.routes.descent import best_of, descent_modes
from gibbsprior.inference.routes.integral import each_row, integral_near_draws
from gibbsprior.inference.routes.route import Modes
from gibbsprior.inference.routes.starts import possible_starts, row_stand_ins
from gibbsprior.inference.target import Target
from gibbsprior.inference.terms.data import SVD_LIMIT, LinearGaussian
from gibbsprior.inference.terms.parametric import Parametric
from gibbsprior.inference.terms.prior import GibbsTerm
from gibbsprior.modes.reweighting import reweighted_minima
from gibbsprior.operators.base import Operator
from gibbsprior.samplers.chains import Draws, Kernel
from gibbsprior.samplers.gibbs.bridge import BridgeGibbs, Columns
from gibbsprior.samplers.gibbs.residuals import ResidualStretches
from gibbsprior.structure.groups import GroupSum
from gibbsprior.structure.powers import LpNorm

_PLAUSIBLE = 8.0


def applies(target: Target) -> bool:
    if not target.declares(LpNorm) or isinstance(target.data, Parametric):
        return False
    if target.declared(LpNorm).operator.inverse() is None or not target.data.fits_densely(
        SVD_LIMIT
    ):
        return False
    return gibbs.can_move(_convex(target), _convex(target).declared(GroupSum))


def kernel(
    target: Target, y: np.ndarray, chains: int, rng: np.random.Generator
) -> tuple[Kernel, Draws, Draws]:
    sweep = _sweep(target, jax.enable_x64.value)
    _, dense, data = gibbs.started(sweep, _convex(target), y, chains, rng)
    rough = target.center + sweep.to_signal.apply_rows(dense["z"])
    x = np.stack([_starts(target, row, rough[:, i], rng) for i, row in enumerate(y)], axis=1)
    z = _inverse(sweep.to_signal).apply_rows(possible_starts(target, y, x))
    return sweep, sweep.init(z), data


def integral(target: Target, y: np.ndarray, rng: np.random.Generator) -> Estimate:
    return each_row(partial(integral_near_draws, kernel), target, y, rng)


def modes(target: Target, y: np.ndarray, weights: np.ndarray, rng: np.random.Generator) -> Modes:
    each = [_minima(target, *row, rng) for row in zip(y, weights, strict=True)]
    x, converged = (np.stack(part, axis=1) for part in zip(*each, strict=True))
    best = best_of(target, list(zip(x, converged, strict=True)), y, weights)
    if isinstance(target.data, LinearGaussian) and target.box.is_everything:
        return best
    # Those minima are only near those of the true likelihood, in the box.
    return descent_modes(target, y, weights, rng, best[0])


@remembered
def _convex(target: Target) -> Target:
    """The target under ‖Wx‖₁, which has the same Gaussian move."""
    body = Pullback(LpBall(target.dim, 1), target.declared(LpNorm).operator)
    return replace(target, prior=GibbsTerm(target.center, target.prior.scale, body))


@remembered
def _sweep(target: Target, is_float64: bool) -> BridgeGibbs:
    own = gibbs.gibbs_sweep(_convex(target), is_float64)
    # That extra step is not reversible.
    move = own.move.move if isinstance(own.move, ResidualStretches) else own.move
    rows, from_rows = own.penalty.operator, _inverse(own.penalty.operator)
    columns = Columns(own.forward.apply_rows(from_rows.dense().T))
    shared = own.forward, own.to_signal, move, own.level, own.half_count
    return BridgeGibbs(*shared, rows, from_rows, target.declared(LpNorm).p, own.scale, columns)


def _inverse(operator: Operator) -> Operator:
    inverse = operator.inverse()
    assert inverse is not None
    return inverse


def _minima(target: Target, y: np.ndarray, weight: float, rng: np.random.Generator) -> Modes:
    """Signals in the box near the local modes of one y."""
    norm, (weights, values) = target.declared(LpNorm), row_stand_ins(target, y[None])
    to_signal = _inverse(norm.operator)

    def signal(z: np.ndarray) -> np.ndarray:
        return target.box.clip(target.center + to_signal.apply_rows(z))

    def inside(z: np.ndarray) -> np.ndarray:
        return (
            z if target.box.is_everything else norm.operator.apply_rows(signal(z) - target.center)
        )

    B = to_signal.adjoint_rows(weights.T * target.data.matrix())
    count = int(np.clip(2048 // target.dim, 4, 16))
    gaps = (weights * target.about_center(values))[0]
    z, converged = reweighted_minima(B, gaps, norm.p, weight, inside, count, rng)
    return signal(z), converged


def _starts(
    target: Target, y: np.ndarray, rough: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """A value of x − center for each ``rough`` one, near each mode that may matter in turn."""
    prior, data, norm = target.prior, target.data, target.declared(LpNorm)
    # A rough signal's gauge is too large, so a vague scale cannot collapse before y is fitted.
    slope = np.median(prior.scale.slope(prior.gauge_rows(rough - target.center), target.dim))
    precision = np.median(data.level.slope(data.misfit_rows(rough, y), data.half_count))
    precision = precision if data.level.is_random else 1.0
    x = _minima(target, y, slope / precision, rng)[0] - target.center
    gauges, misfits = prior.gauge_rows(x), data.misfit_rows(target.center + x, y)
    energies = np.minimum(prior.energy(gauges) + precision * misfits, 1e300)
    levels, distinct = np.unique(energies.round(2), return_index=True)
    chosen = np.resize(distinct[levels <= levels[0] + _PLAUSIBLE], len(rough))
    # A mode's zeros are not typical. They start at the size that the prior or the data allow.
    to_signal, gauge = _inverse(norm.operator), gauges[chosen, None]
    usual = np.maximum(gauge, target.dim / prior.scale.slope(gauge, target.dim))
    seen = np.linalg.norm(to_signal.adjoint_rows(data.matrix()), axis=0) * precision**0.5
    sizes = 1 / (target.dim ** (1 / norm.p) / usual + seen)
    return x[chosen] + to_signal.apply_rows(sizes * rng.standard_normal(sizes.shape))
