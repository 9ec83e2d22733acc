"""How much the mean gauge can change when the data do (Proposition 5 and Theorem 11)."""

import math
from typing import Any

from gibbsprior.bodies.base import StarBody
from gibbsprior.bodies.extremes import inner_radius, kernel_radius
from gibbsprior.results.checks import integer, positive, real_array
from gibbsprior.results.estimate import Estimate

# A search closes in on a cusp until its kernel radius is far below this part of the inner radius.
_CUSP = 1e-3


def shift_bound(wasserstein: float, kernel: StarBody | float) -> Estimate:
    """|E_P‖x‖_K − E_Q‖x‖_K| ≤ W₁(P, Q)/r (Proposition 5).

    Args:
        wasserstein: W₁(P, Q), or an upper bound such as the mean distance moved by each signal.
        kernel: r, for the bound on every body whose kernel holds the ball of radius r; or one
            body. Where its r comes from a search, which can only overstate it, ``method`` says so.
    """
    distance = _non_negative("wasserstein", wasserstein)
    if not isinstance(kernel, StarBody):
        return Estimate(distance / float(positive("kernel, unless it is a body,", kernel)))
    radius = kernel_radius(kernel)
    if radius.method == Estimate(0.0).method:
        return Estimate(distance / radius.value)
    if not kernel.convexity().holds and radius.value < _CUSP * inner_radius(kernel).value:
        raise ValueError(
            "Proposition 5 needs a ball in the body's kernel, that is, a Lipschitz gauge, but this "
            f"body has cusps: its kernel radius is at most {radius.value:.2g}. Use a body without "
            "them, such as a union of ellipsoids."
        )
    method = "from a kernel radius found by search, so not proved"
    return Estimate(distance / radius.value, distance * radius.stderr / radius.value**2, method)


def noise_bound(sigma: float, kernel: StarBody | float, *, dim: int | None = None) -> Estimate:
    """|E‖x + z‖_K − E‖x‖_K| ≤ σ√d/r for noise z ~ N(0, σ²I) (Theorem 11).

    Args:
        sigma: The noise's standard deviation.
        kernel: A body or a radius, as for ``shift_bound``.
        dim: d, which a radius needs.
    """
    size: Any = getattr(kernel, "dim", dim)
    if dim not in (None, size):
        raise ValueError(f"dim is {dim}, but the body has {size} dimensions. Leave dim out.")
    return shift_bound(_non_negative("sigma", sigma) * math.sqrt(integer("dim", size)), kernel)


def _non_negative(name: str, value: Any) -> float:
    if (number := float(real_array(name, value, 0))) < 0:
        raise ValueError(f"{name} must be at least 0, but got {number:g}.")
    return number
