"""Over-relaxed alternating directions (ADMM), for a smooth term plus total variation.

The step in x divides by a circulant that is at least the augmented objective's curvature. So it
takes one pair of FFTs, and converges whatever the forward map is.
"""

from collections.abc import Callable
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from gibbsprior.core.precision import Array
from gibbsprior.operators.differences import Differences
from gibbsprior.structure.groups import GroupSum

_STEPS = 40
_RELAXATION = 1.8
_MOST_CURVATURE = 12


class Iterate(NamedTuple):
    """A point, its multipliers, and Wx once shrunk."""

    x: Array
    dual: Array
    rows: Array


def suits_admm(penalty: GroupSum, x: Array, curvature: float) -> bool:
    """Whether the penalty is total variation, and the data are not far stiffer than it near x."""
    W = penalty.operator
    if not isinstance(W, Differences):
        return False
    return bool(curvature * penalty.norms(W.apply(x)).mean() < _MOST_CURVATURE * W.weight**2)


@eqx.filter_jit
def admm_round(
    smooth: Callable[[Array], Array],
    penalty: GroupSum,
    curvature: Array,
    stiffness: Array,
    start: Iterate,
) -> tuple[Iterate, Array, Array]:
    """Some steps, then the objective and how far it may be from its least."""
    W, grid = penalty.operator, penalty.operator.input_shape
    assert isinstance(W, Differences)
    waves = [4 * np.sin(np.pi * np.arange(n) / n) ** 2 for n in grid]
    laplacian = jnp.asarray(sum(np.ix_(*waves[:-1], waves[-1][: grid[-1] // 2 + 1])))
    spectrum = laplacian.at[(0,) * len(grid)].set(W.mean_weight**2 / start.x.size)
    # Rounding the step does not move the fixed point.
    gains = (1 / (curvature + stiffness * W.weight**2 * spectrum)).astype(np.float32)

    def projected(pushed: Array) -> Array:
        if all(size == 1 for size, _ in penalty.blocks):
            return jnp.clip(pushed, -1, 1)
        return pushed / penalty.per_row(jnp.maximum(penalty.norms(pushed), 1))

    def step(_: Array, state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        x, pushed, image = state
        dual = projected(pushed)
        slope = jax.grad(smooth)(x) + W.adjoint(2 * dual - pushed + image)
        transform = jnp.fft.rfftn(slope.astype(np.float32).reshape(grid))
        x -= jnp.fft.irfftn(gains * transform, grid).ravel()
        image = stiffness * W.apply(x)
        return x, pushed + _RELAXATION * (image - pushed + dual), image

    first = start.x, start.dual + stiffness * start.rows, stiffness * W.apply(start.x)
    x, pushed, image = jax.lax.fori_loop(0, _STEPS, step, first)
    dual, gauge = projected(pushed), penalty.norms(image).sum() / stiffness
    slack = gauge - dual @ image / stiffness
    return Iterate(x, dual, (pushed - dual) / stiffness), smooth(x) + gauge, slack
