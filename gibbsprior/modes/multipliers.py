"""The method of multipliers, for minimising large objectives with a sum of group norms.

Each round minimises a smooth envelope of the norms with L-BFGS-B and then moves the multipliers.
The rounds converge to the non-smooth minimum itself, with no vanishing smoothing.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import scipy.optimize

from gibbsprior.core.precision import Array, to_jax
from gibbsprior.core.threads import one_blas_thread
from gibbsprior.structure.groups import GroupSum

Smooth = Callable[[Array], Array]
"""A callable pytree."""

_ROUNDS = 300
_STEPS = 30
_GAP = 1e-6
_GROWTH = 1.3
_STIFFEST = 100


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
    smooth: Smooth, penalty: GroupSum, start: np.ndarray, bounds: scipy.optimize.Bounds | None
) -> tuple[np.ndarray, bool]:
    """A minimiser of smooth(x) + penalty.gauge(x), and whether it converged."""
    penalty, x = to_jax(penalty), start
    dual: Array = np.zeros(penalty.operator.shape[0])
    previous = np.inf
    _, gauge, _, _ = _assess(smooth, penalty, x, dual, np.asarray(1.0))
    typical = max(float(gauge), 1e-6) / penalty.count
    stiffness, last_slack = np.asarray(1 / typical), np.inf
    tolerance = _GAP * max(len(x), 100)
    for _ in range(_ROUNDS):
        x, _ = minimize_smooth(_Envelope(smooth, penalty, dual, stiffness), x, bounds, _STEPS)
        dual, gauge, gap, rest = _assess(smooth, penalty, x, dual, stiffness)
        value, slack = float(rest + gauge), float(gap)
        if max(slack, abs(previous - value)) < tolerance:
            return x, True
        # Stiffness speeds up the multipliers but slows each round, so it grows only as needed.
        if slack > max(tolerance, 0.8 * last_slack):
            stiffness = np.asarray(min(_GROWTH * stiffness, _STIFFEST / typical))
        previous, last_slack = value, slack
    return x, False


class _Envelope(eqx.Module):
    smooth: Smooth
    penalty: GroupSum
    dual: Array
    stiffness: Array

    def __call__(self, x: Array) -> Array:
        norms = self.penalty.norms(self.stiffness * self.penalty.operator.apply(x) + self.dual)
        huber = jnp.where(norms < 1, norms**2 / 2, norms - 0.5)
        return self.smooth(x) + huber.sum() / self.stiffness


@partial(jax.jit, static_argnums=0)
def _value_and_gradient(static: Any, leaves: list[Array], x: Array) -> tuple[Array, Array]:
    function = eqx.combine(static[0].unflatten(leaves), static[1].unflatten(static[2]))
    return jax.value_and_grad(function)(x)


@eqx.filter_jit
def _assess(
    smooth: Smooth, penalty: GroupSum, x: Array, dual: Array, stiffness: Array
) -> tuple[Array, Array, Array, Array]:
    rows = penalty.operator.apply(x)
    pushed = dual + stiffness * rows
    dual = pushed / penalty.per_row(jnp.maximum(penalty.norms(pushed), 1))
    gauge = penalty.norms(rows).sum()
    return dual, gauge, gauge - dual @ rows, smooth(x)
