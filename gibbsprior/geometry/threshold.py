"""Where a one-parameter family of bodies turns convex."""

import functools
import math
from collections.abc import Callable

from scipy import optimize

from gibbsprior.bodies.base import StarBody, require_body
from gibbsprior.core.checks import integer, real_array
from gibbsprior.core.estimate import Estimate
from gibbsprior.core.precision import in_float64
from gibbsprior.gauges.convexity import DECIDED_LIMIT, least_curvature

# A flat face has curvature 0, give or take this much rounding error.
_FLAT = 1e-8


@in_float64
def convexity_threshold(
    make_body: Callable[[float], StarBody], low: float, high: float, *, seed: int = 0
) -> Estimate:
    """The parameter at which a family of bodies turns convex.

    In two and three dimensions it is the root of the least curvature of the gauge. Above that it is
    where witnesses stop being found, so the family may stay non-convex beyond it.

    Args:
        make_body: A function from the parameter to a body.
        low: The least parameter to try.
        high: The greatest. Exactly one of the two ends must give a non-convex body.
        seed: The seed of the search.

    Returns:
        The parameter. Its error is the root finder's resolution.

    Example:
        >>> round(gp.geometry.convexity_threshold(lambda p: gp.LpBall(4, p), 0.5, 2).value, 4)
        1.0
    """
    low, high = float(real_array("low", low, 0)), float(real_array("high", high, 0))
    seed = integer("seed", seed, 0)
    if not low < high:
        raise ValueError(f"low must be below high, but got {low:g} and {high:g}.")
    methods = set()

    @functools.cache
    def margin(parameter: float) -> float:
        body = require_body(make_body(parameter), "The result of make_body")
        if 1 < body.dim <= DECIDED_LIMIT:
            methods.add("root of the least curvature found by search")
            return math.asinh(least_curvature(body, seed) + _FLAT)
        methods.add("bisection on whether a witness is found")
        return -1.0 if body.convexity(seed).holds is False else 1.0

    if (margin(low) < 0) == (margin(high) < 0):
        found = "neither is convex" if margin(low) < 0 else "neither was found to be non-convex"
        raise ValueError(
            f"Exactly one of the bodies at {low:g} and {high:g} must be non-convex, but {found}. "
            "Widen the interval."
        )
    resolution = 1e-7 * (high - low)
    root = optimize.brentq(margin, low, high, xtol=resolution / 4)
    return Estimate(root, resolution, min(methods))
