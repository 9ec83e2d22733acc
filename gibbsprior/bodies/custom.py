"""A body given by a user's gauge function."""

import functools
from collections.abc import Callable

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from gibbsprior.bodies.base import StarBody
from gibbsprior.bodies.lp import factored
from gibbsprior.core.checks import integer
from gibbsprior.core.precision import Array, map_rows
from gibbsprior.core.verdict import Verdict
from gibbsprior.gauges.rounding import rounding_factor
from gibbsprior.operators.detach import call_detached


class CustomBody(StarBody):
    """The unit ball of ``gauge``, a JAX function of one point with ``dim`` entries.

    The function is checked at sample points to be positively homogeneous and positive away from
    the origin. Such a check can miss a fault; it is not a proof.

    Args:
        gauge: The function. Where its gradient is undefined, 0 is used.
        dim: The dimension.
        convex: Pass True if you know that the gauge is convex, to skip the search for a witness.

    Example:
        >>> body = gp.CustomBody(lambda x: abs(x).sum() + abs(x.sum()), 2, convex=True)
    """

    function: Callable[[Array], Array] = eqx.field(static=True)
    dim: int = eqx.field(static=True)
    convex: bool = eqx.field(static=True)

    def __init__(self, gauge: Callable[[Array], Array], dim: int, *, convex: bool = False) -> None:
        if not callable(gauge):
            raise TypeError(f"gauge must be a function, but got {type(gauge).__name__}.")
        self.function, self.dim, self.convex = gauge, integer("dim", dim), bool(convex)

    def __check_init__(self) -> None:
        try:
            with jax.enable_x64(True):
                point = jax.ShapeDtypeStruct((self.dim,), "float64")
                result = jax.eval_shape(lambda x: self.function(x), point)
        except jax.errors.JAXTypeError as error:
            raise TypeError(
                "gauge must be written with jax.numpy, with no Python branch on the point's values."
            ) from error
        if jnp.shape(result) != ():
            raise ValueError(f"gauge must return one number, but returns shape {result.shape}.")
        with jax.core.eval_context():
            _require_gauge(self)

    def point_gauge(self, x: Array) -> Array:
        return _with_finite_gradient(functools.partial(call_detached, self.function), x)

    def decide_convexity(self, seed: int) -> Verdict:
        if self.convex:
            return Verdict(True, False, "its author declared the gauge convex")
        return super().decide_convexity(seed)


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def _with_finite_gradient(function: Callable[[Array], Array], x: Array) -> Array:
    largest, unit = factored(x)
    return jnp.where(largest == 0, 0, largest * function(unit)).astype(x.dtype)


@_with_finite_gradient.defjvp
def _finite_jvp(
    function: Callable[[Array], Array], primals: tuple[Array], tangents: tuple[Array]
) -> tuple[Array, Array]:
    largest, unit = factored(primals[0])
    value, gradient = jax.value_and_grad(function)(unit)
    value = jnp.where(largest == 0, 0, largest * value).astype(unit.dtype)
    return value, jnp.nan_to_num(gradient, posinf=0, neginf=0) @ tangents[0]


class _Unscaled(eqx.Module):
    function: Callable[[Array], Array] = eqx.field(static=True)

    def __call__(self, x: Array) -> Array:
        return call_detached(self.function, x)


def _require_gauge(body: CustomBody) -> None:
    rng = np.random.default_rng(0)
    axes = np.eye(min(body.dim, 16), body.dim)
    half = np.concatenate([np.ones((1, body.dim)), axes, rng.standard_normal((15, body.dim))])
    points, factors = np.concatenate([half, -half]), np.array([1, 1e-3, 0.5, 3, 1e3])
    # The body's own gauge rescales each point, which would hide a fault.
    gauges = map_rows(_Unscaled(body.function), factors[:, None, None] * points)
    bad = ~(np.isfinite(gauges[0]) & (gauges[0] > 0))
    if bad.any():
        raise ValueError(
            "gauge must be finite and positive away from the origin (a seminorm is not a gauge), "
            f"but is {gauges[0][bad][0]:g} at {np.array2string(points[bad][0], threshold=8)}."
        )
    ratios = gauges / gauges[0]
    wrong = ~np.isclose(ratios, factors[:, None], rtol=1e-5, atol=0)
    if wrong.any():
        row, column = np.argwhere(wrong)[0]
        raise ValueError(
            "gauge must be positively homogeneous, gauge(t·x) = t·gauge(x), but multiplying a "
            f"point by {factors[row]:g} multiplied its gauge by {ratios[row, column]:.8g}."
        )
    # Rounding the body finds the null directions that sample points miss.
    rounding_factor(body)
