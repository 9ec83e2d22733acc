"""The method of multipliers, for minimising large objectives with a sum of norms.

Each round minimises a smooth envelope of the norms with L-BFGS-B and then moves the multipliers.
The rounds converge to the non-smooth minimum itself, with no vanishing smoothing.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import scipy.optimize

from gibbsprior.core.precision import Array, to_jax
from gibbsprior.core.threads import one_blas_thread
from gibbsprior.modes.admm import Iterate, admm_round, suits_admm
from gibbsprior.structure.groups import GroupSum
from gibbsprior.structure.powers import PowerNorm

Smooth = Callable[[Array], Array]
"""A callable pytree."""

Penalty = GroupSum | PowerNorm

_ROUNDS = 300
_STEPS = 30
_GAP = 1e-6
_GROWTH = 1.3
_STIFFEST = 100
_ROUNDINGS = (1e-1, 3e-2, 1e-2, 1e-3, *[1e-6] * 40)


def minimize_smooth(
    function: Smooth,
    start: np.ndarray,
    bounds: scipy.optimize.Bounds | None,
    steps: int,
    tolerance: float = 1e-14,
) -> tuple[np.ndarray, bool]:
    """L-BFGS-B's minimiser, and whether it stopped before running out of steps."""
    # Taking the function apart at each step would cost as much as evaluating it.
    arrays, static = eqx.partition(function, eqx.is_array)
    leaves, structure = jax.tree.flatten(arrays)
    rest, rest_structure = jax.tree.flatten(static)
    evaluate = partial(
        _value_and_gradient, (structure, rest_structure, tuple(rest)), to_jax(leaves)
    )
    with one_blas_thread():
        result = scipy.optimize.minimize(
            lambda x: tuple(map(np.asarray, evaluate(x))),
            start,
            jac=True,
            method="L-BFGS-B",
            bounds=bounds,
            options={
                "maxiter": steps,
                "maxfun": 10 * steps,
                "maxcor": 5,
                "ftol": tolerance,
                "gtol": 0,
            },
        )
    return result.x, result.nit < steps


def minimize_penalized(
    smooth: Smooth,
    penalty: Penalty,
    start: np.ndarray,
    bounds: scipy.optimize.Bounds | None,
    is_near: bool = False,
    curvature: float = np.inf,
) -> tuple[np.ndarray, bool]:
    """A minimiser of smooth(x) plus the penalty's gauge, and whether it converged.

    A power below 1 is majorised by its tangent, a weighted sum, again and again. Unless the start
    ``is_near`` a minimum, the plain sum comes first, and the tangents of rounded cusps next.
    A bound on the ``curvature`` of smooth allows a quicker method under total variation.
    """
    penalty, p = to_jax(penalty), penalty.p if isinstance(penalty, PowerNorm) else 1
    found = _Found(start, np.zeros(penalty.operator.shape[0]), penalty.operator.apply(start), False)
    if isinstance(penalty, GroupSum) and bounds is None and suits_admm(penalty, start, curvature):
        one_round = partial(admm_round, smooth, penalty, np.asarray(curvature))
        found = _converge(one_round, penalty, np.ones(()), found)
    if (p == 1 or not is_near) and not found.converged:
        found = _minimize_sum(smooth, penalty, np.ones(()), found, bounds)
    last, converged = np.inf, found.converged
    for rounding in _ROUNDINGS[3 * is_near :] if p < 1 else ():
        norms = np.asarray(penalty.norms(found.rows))
        norms = norms * (norms > 1e-12 * norms.max())
        gauge = np.linalg.norm(norms, p)
        value = float(smooth(found.x)) + gauge
        is_settled = rounding == _ROUNDINGS[-1] and abs(last - value) < _tolerance(start)
        if converged := gauge == 0 or (found.converged and is_settled):
            break
        weights, last = (gauge / (norms + rounding * norms.max())) ** (1 - p), value
        found = _minimize_sum(smooth, penalty, weights, found, bounds)
    # At a cusp, the rounding error that is left in a zero would still count.
    inverse = penalty.operator.inverse() if isinstance(penalty, PowerNorm) else None
    return found.x if inverse is None else np.asarray(inverse.apply(found.rows)), converged


class _Found(NamedTuple):
    """A point with its multipliers, and Wx once shrunk, which makes its zeros exact."""

    x: np.ndarray
    dual: Array
    rows: Array
    converged: bool


def _tolerance(x: np.ndarray) -> float:
    return _GAP * max(len(x), 100)


def _minimize_sum(
    smooth: Smooth,
    penalty: Penalty,
    weights: np.ndarray,
    start: _Found,
    bounds: scipy.optimize.Bounds | None,
) -> _Found:
    """The same for the sum of the penalty's norms, with these weights."""

    def one_round(stiffness: np.ndarray, last: Iterate) -> tuple[Iterate, Array, Array]:
        envelope = _Envelope(smooth, penalty, weights, last.dual, stiffness)
        x, _ = minimize_smooth(envelope, np.asarray(last.x), bounds, _STEPS)
        dual, rows, value, slack = _assess(envelope, x)
        return Iterate(x, dual, rows), value, slack

    return _converge(one_round, penalty, weights, start)


def _converge(
    one_round: Callable[[np.ndarray, Iterate], tuple[Iterate, Array, Array]],
    penalty: Penalty,
    weights: np.ndarray,
    start: _Found,
) -> _Found:
    """Rounds, until the objective has settled and the multipliers vouch for it."""
    point, norms = Iterate(*start[:3]), np.asarray(penalty.norms(start.rows)) + 1e-12
    typical = max(norms.sum(), 1e-6) / len(norms) * norms.sum() / (weights * norms).sum()
    stiffness, previous, last_slack = np.asarray(1 / typical), np.inf, np.inf
    tolerance = _tolerance(start.x)
    for _ in range(_ROUNDS):
        point, *figures = one_round(stiffness, point)
        value, slack = map(float, figures)
        if converged := max(slack, abs(previous - value)) < tolerance:
            break
        # Stiffness speeds up the multipliers but slows each round, so it grows only as needed.
        if slack > max(tolerance, 0.8 * last_slack, 3 * abs(previous - value)):
            stiffness = np.asarray(min(_GROWTH * stiffness, _STIFFEST / typical))
        previous, last_slack = value, slack
    return _Found(np.asarray(point.x), point.dual, point.rows, converged)


class _Envelope(eqx.Module):
    smooth: Smooth
    penalty: Penalty
    weights: Array
    dual: Array
    stiffness: Array

    def pushed(self, x: Array) -> Array:
        return self.stiffness * self.penalty.operator.apply(x) + self.dual

    def huber(self, pushed: Array) -> Array:
        norms, knees = self.penalty.norms(pushed), self.weights
        return jnp.where(norms < knees, norms**2 / 2, knees * (norms - knees / 2)).sum()

    def __call__(self, x: Array) -> Array:
        return self.smooth(x) + self.huber(self.pushed(x)) / self.stiffness


@partial(jax.jit, static_argnums=0)
def _value_and_gradient(static: Any, leaves: list[Array], x: Array) -> tuple[Array, Array]:
    function = eqx.combine(static[0].unflatten(leaves), static[1].unflatten(static[2]))
    return jax.value_and_grad(function)(x)


@eqx.filter_jit
def _assess(envelope: _Envelope, x: Array) -> tuple[Array, Array, Array, Array]:
    """The next multipliers, the shrunk Wx, the objective, and how far it may be from its least."""
    penalty, pushed = envelope.penalty, envelope.pushed(x)
    dual, rows = jax.grad(envelope.huber)(pushed), penalty.operator.apply(x)
    shrunk = (pushed - dual) / envelope.stiffness
    norms = penalty.norms(rows)
    # The weight at a cusp is huge, and would magnify the rounding error in its zero.
    gauge = (jnp.minimum(envelope.weights, 2 * penalty.norms(dual).max() + 1) * norms).sum()
    return dual, shrunk, envelope.smooth(x) + gauge, gauge - dual @ rows
