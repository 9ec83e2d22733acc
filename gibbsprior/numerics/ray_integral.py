"""∫ r^(d−1) exp(−Σ ψ(r·t)) dr over millions of terms, for about the cost of one sum.

In u = log r the integrand may have several peaks, each as narrow as 1/√(2d). But the sum is smooth
on a scale that does not depend on d, so it is found on one coarse grid and interpolated. On that
grid it is the correlation of a table of ψ with a histogram of log t. Both steps use cubic splines,
and leave a relative error of about 1e-6 in the sum.
"""

import math
from collections.abc import Callable
from functools import reduce
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from gibbsprior.core.precision import Array

_SPACING = 1 / 24
_USUAL_SPAN = 6.0
_DEPTH = 25.0
_NEGLIGIBLE = 9.0
_FEW_TERMS = 128
# The series 1 − δ²/6 + δ⁴/36 turns values into the coefficients of their cubic spline.
_TO_SPLINE = np.array([1, -10, 54, -10, 1]) / 36


class Terms(NamedTuple):
    """Terms ψ(t), where ψ(0) = 0 and ψ is concave in t².

    Attributes:
        squares: t², of shape (kinds, count).
        potential: Gives ψ of such an array, with one function for each kind.
        curvatures: Of shape (any, kinds, 1). ψ′(t)/t lies between the least and the greatest.
    """

    squares: Array
    potential: Callable[[Array], Array]
    curvatures: Array


def log_ray_integral(terms: list[Terms], dim: int) -> tuple[Array, Array]:
    """The logarithm of the integral, and log r at the highest peak."""
    softest = [part.curvatures.min(axis=0) for part in terms]
    pairs = list(zip(terms, softest, strict=True))
    ratio = reduce(jnp.maximum, [(part.curvatures / soft).max() for part, soft in pairs])
    total = sum((part.squares * soft).sum() for part, soft in pairs)
    # Every peak has Σ tψ′ = d, so it lies within ``span`` below ``last``.
    span, last = jax.lax.stop_gradient((jnp.log(ratio) / 2, jnp.log(dim / total) / 2))
    after = min(math.sqrt(_DEPTH / dim), 2.2)
    tails = _DEPTH / dim + math.sqrt(_DEPTH / dim) + after
    count = math.ceil((_USUAL_SPAN + tails) / _SPACING)
    spacing = jnp.maximum(span + tails, _USUAL_SPAN + tails) / count
    # Each step of the interpolation needs spare nodes at the ends.
    first, nodes = last + after - (count + 3) * spacing, count + 7

    sums = jnp.zeros(nodes, total.dtype)
    for part, soft in pairs:
        if part.squares.size <= _FEW_TERMS:
            radii = jnp.exp(2 * (first + spacing * np.arange(nodes)))
            scaled = part.squares[..., None] * radii
            values = part.potential(scaled.reshape(len(scaled), -1))
            sums += values.reshape(-1, nodes).sum(axis=0)
        else:
            largest = jax.lax.stop_gradient(jnp.log(total / soft) / 2)
            reach = _USUAL_SPAN + _NEGLIGIBLE + after + math.log(dim) / 2
            bins, start = math.ceil(reach / _SPACING), first - 2 * spacing
            # Filtering the sums is the same as filtering the table.
            sums += _spline_coefficients(
                _binned_sums(part, largest, bins, start, spacing, nodes + 4)
            )

    parts = math.ceil(_SPACING * math.sqrt(4 * dim))
    shares, spline = np.arange(parts) / parts, _spline_coefficients(sums)
    weights = _cubic_weights(shares)
    fine = sum(spline[tap : tap + count, None] * weights[tap] for tap in range(4)).ravel()
    steps = spacing * (3 + np.arange(count * parts) / parts)
    heights = dim * steps - fine
    log_integral = dim * first + jax.nn.logsumexp(heights) + jnp.log(spacing / parts)
    return log_integral, first + steps[jnp.argmax(heights)]


def _binned_sums(
    terms: Terms, largest: Array, bins: int, first: Array, spacing: Array, nodes: int
) -> Array:
    """Σ ψ(e^u·t), smoothed by a B-spline, at u = first + spacing·(0, 1, …).

    ``largest`` is at least every log t.
    """
    kinds, least = len(terms.squares), largest - (bins - 1) * spacing
    logs = jnp.log(jnp.maximum(terms.squares * jnp.exp(-2 * least), 1)) / (2 * spacing)
    cells = jnp.minimum(logs.astype(jnp.int32), bins - 1)
    rows = (cells + (bins + 3) * np.arange(kinds, dtype=np.int32)[:, None]).ravel()
    empty = jnp.zeros(kinds * (bins + 3), logs.dtype)
    histogram = sum(
        jnp.roll(empty.at[rows].add(weights, mode="promise_in_bounds"), tap)
        for tap, weights in enumerate(_cubic_weights((logs - cells).ravel()))
    ).reshape(kinds, -1)

    width = bins + 3 + nodes
    table = terms.potential(jnp.exp(2 * (least + first + spacing * np.arange(-1, width - 1))))
    # With rows one longer, the diagonals of the product become columns.
    products = jnp.pad((histogram.T @ table).ravel(), (0, bins + 3))
    return products.reshape(bins + 3, width + 1)[:, :nodes].sum(axis=0)


def _spline_coefficients(values: Array) -> Array:
    """Along the last axis, but for two nodes at each end."""
    count = values.shape[-1] - 4
    return sum(float(tap) * values[..., at : at + count] for at, tap in enumerate(_TO_SPLINE))


def _cubic_weights(share: Array) -> list[Array]:
    """Those of the four B-splines that reach a point this far into its cell."""
    rest = 1 - share
    inner = [2 / 3 - gap**2 * (1 - gap / 2) for gap in (share, rest)]
    return [rest**3 / 6, *inner, share**3 / 6]
