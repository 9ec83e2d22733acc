"""How much the mean gauge can change when the data do (Proposition 5 and Theorem 11)."""

import math
from typing import Any

import numpy as np

from gibbsprior.bodies.base import StarBody
from gibbsprior.core.checks import integer, positive, real_array
from gibbsprior.core.estimate import Estimate
from gibbsprior.geometry.extremes import inner_radius
from gibbsprior.structure.unions import EllipsoidUnion


def shift_bound(wasserstein: float, kernel: StarBody | float) -> Estimate:
    """|E_P‖x‖_K − E_Q‖x‖_K| ≤ W₁(P, Q)/r (Proposition 5).

    Args:
        wasserstein: W₁(P, Q), or an upper bound such as the mean distance moved by each signal.
        kernel: r, for the bound on every body whose kernel holds the ball of radius r; or one
            body. Where its r comes from a search, which can only overstate it, ``method`` says so.

    Returns:
        The bound on the change in the mean gauge.

    Example:
        >>> gp.guarantees.shift_bound(0.1, 0.5).value
        0.2
    """
    distance = _non_negative("wasserstein", wasserstein)
    if not isinstance(kernel, StarBody):
        return Estimate(distance / float(positive("kernel, unless it is a body,", kernel)))
    return _lipschitz_constant(kernel) * distance


def _lipschitz_constant(body: StarBody) -> Estimate:
    structure = body.structure()
    if isinstance(structure, EllipsoidUnion):
        # Plain or soft, a union's gradient is a mean of its parts' with weights of sum at most 1.
        return Estimate(np.linalg.norm(structure.whiteners, 2, axis=(1, 2)).max())
    if not body.convexity().holds:
        raise ValueError(
            "Proposition 5 needs a ball in the body's kernel, which is known just for convex "
            "bodies and unions of ellipsoids. One with cusps, such as an ℓp ball with p < 1, has "
            "none. If this body has one, pass its radius, which is at most geometry.kernel_radius."
        )
    radius = inner_radius(body)
    if radius.method == Estimate(0.0).method:
        return Estimate(1 / radius.value)
    method = "from an inner radius found by search, so not proved"
    return Estimate(1 / radius.value, radius.stderr / radius.value**2, method)


def noise_bound(sigma: float, kernel: StarBody | float, *, dim: int | None = None) -> Estimate:
    """|E‖x + z‖_K − E‖x‖_K| ≤ σ√d/r for noise z ~ N(0, σ²I) (Theorem 11).

    Args:
        sigma: The noise's standard deviation.
        kernel: A body or a radius, as for ``shift_bound``.
        dim: d, which a radius needs.

    Returns:
        The bound on the change in the mean gauge.

    Example:
        >>> gp.guarantees.noise_bound(0.1, 0.5, dim=4).value
        0.4
    """
    size: Any = getattr(kernel, "dim", dim)
    if dim not in (None, size):
        raise ValueError(f"dim is {dim}, but the body has {size} dimensions. Leave dim out.")
    return shift_bound(_non_negative("sigma", sigma) * math.sqrt(integer("dim", size)), kernel)


def _non_negative(name: str, value: Any) -> float:
    if (number := float(real_array(name, value, 0))) < 0:
        raise ValueError(f"{name} must be at least 0, but got {number:g}.")
    return number
