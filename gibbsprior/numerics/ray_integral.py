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
_BLOCK = 32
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


class _Grid(NamedTuple):
    """The points u = origin + start + spacing·(0, 1, …). Only the origin depends on t."""

    origin: Array
    start: Array
    spacing: Array
    nodes: int

    def squared_radii(self) -> Array:
        return jnp.exp(2 * (self.origin + self.start + self.spacing * np.arange(self.nodes)))


class Profile(NamedTuple):
    """Σ ψ(e^u·t), as the coefficients of a cubic spline on cells from u = first + 3·spacing."""

    first: Array
    spacing: Array
    spline: Array

    @staticmethod
    def size(dim: int) -> int:
        """How many numbers it holds."""
        return _extent(dim)[2] + 5

    @staticmethod
    def of(numbers: Array) -> "Profile":
        """From its fields, end to end."""
        return Profile(numbers[0], numbers[1], numbers[2:])

    def log_integral(self, dim: int) -> Array:
        """The logarithm of the integral."""
        heights = self._heights(dim, np.zeros(()))
        return dim * self.first + jax.nn.logsumexp(heights) + jnp.log(self.spacing / _parts(dim))

    def draw(self, dim: int, uniform: Array, last: Array) -> Array:
        """A draw of u from the integrand, by two uniform numbers: a lattice, and a point of it.

        Unless the ``last`` draw is NaN, this one is at its opposite quantile on its lattice.
        """
        step, origin = self.spacing / _parts(dim), self.first + 3 * self.spacing
        is_new = jnp.isnan(last)
        index, shift = jnp.divmod(jnp.where(is_new, uniform[0], (last - origin) / step), 1)
        chances = jax.nn.softmax(self._heights(dim, shift))
        sums, index = jnp.cumsum(chances), index.clip(0, len(chances) - 1).astype(int)
        level = jnp.where(is_new, uniform[1], 1 - sums[index] + uniform[1] * chances[index])
        return origin + step * ((sums[:-1] < level.clip(1e-9, 1 - 1e-9)).sum() + shift)

    def _heights(self, dim: int, shift: Array) -> Array:
        """The integrand's logarithm less dim·first, on a lattice that resolves every peak."""
        count, parts = len(self.spline) - 3, _parts(dim)
        weights = _cubic_weights((np.arange(parts) + shift) / parts)
        fine = sum(self.spline[tap : tap + count, None] * weights[tap] for tap in range(4))
        steps = 3 + (jnp.arange(count * parts) + shift) / parts
        return dim * self.spacing * steps - jnp.ravel(fine)


def _parts(dim: int) -> int:
    return math.ceil(_SPACING * math.sqrt(16 * dim))


def _extent(dim: int) -> tuple[float, float, int]:
    """How far the integrand reaches past its last peak, and past both ends; and the cells."""
    after = min(math.sqrt(_DEPTH / dim), 2.2)
    tails = _DEPTH / dim + math.sqrt(_DEPTH / dim) + after
    return after, tails, math.ceil((_USUAL_SPAN + tails) / _SPACING)


def ray_profile(terms: list[Terms], dim: int, cap: Array | float = 0.0, power: int = 1) -> Profile:
    """The sum of these terms and (dim/2)·(cap·r²)^power/power, wherever the integrand matters."""
    softest = [part.curvatures.min(axis=0) for part in terms]
    pairs = list(zip(terms, softest, strict=True))
    ratio = reduce(jnp.maximum, [(part.curvatures / soft).max() for part, soft in pairs])
    total = sum(part.squares.sum(axis=1) @ soft[:, 0] for part, soft in pairs)
    # Every peak has Σ tψ′ = d, so it lies within ``span`` below ``last``.
    span = jnp.log(ratio) / 2 + (power > 1) * math.log(2) / 2
    span, last = jax.lax.stop_gradient((span, -jnp.log(jnp.maximum(total / dim, cap)) / 2))
    after, tails, count = _extent(dim)
    spacing = jnp.maximum(span + tails, _USUAL_SPAN + tails) / count
    # Each step of the interpolation needs spare nodes at the ends.
    grid = _Grid(last, after - (count + 3) * spacing, spacing, count + 7)
    sums = dim / 2 * (cap * grid.squared_radii()) ** power / power
    for part, soft in pairs:
        if part.squares.size <= _FEW_TERMS:
            sums += _plain_sums(part, grid)
        else:
            depth = _USUAL_SPAN + _NEGLIGIBLE + after + math.log(dim) / 2
            sums += _binned_sums(part, grid, jnp.log(dim / soft) / 2, depth)
    return Profile(last + grid.start, spacing, _spline_coefficients(sums))


def _plain_sums(terms: Terms, grid: _Grid) -> Array:
    """Σ ψ(e^u·t) at each node."""
    scaled = (terms.squares[..., None] * grid.squared_radii()).reshape(len(terms.squares), -1)
    return terms.potential(scaled).reshape(-1, grid.nodes).sum(axis=0)


def _binned_sums(terms: Terms, grid: _Grid, largest: Array, depth: float) -> Array:
    """The same by a histogram of log t + origin, which reaches ``depth`` below its ``largest``."""
    kinds, spacing, nodes = len(terms.squares), grid.spacing, grid.nodes + 4
    bins = _BLOCK * math.ceil(depth / _SPACING / _BLOCK)
    least = largest - (bins - 4) * spacing
    factors, narrow = jnp.exp(2 * (grid.origin - least)), terms.squares.dtype
    logs = jnp.log(jnp.maximum(terms.squares * factors.astype(narrow), 1))
    logs /= jnp.asarray(2 * spacing, narrow)
    cells = jnp.minimum(logs.astype(jnp.int32), bins - 4)
    places = (cells + bins * np.arange(kinds, dtype=np.int32)[:, None]).ravel()
    empty = jnp.zeros(kinds * bins, factors.dtype)
    histogram = sum(
        jnp.roll(empty.at[places].add(weights, mode="promise_in_bounds"), tap)
        for tap, weights in enumerate(_cubic_weights((logs - cells).ravel()))
    )

    # The table does not depend on t, so a batch of points shares it.
    steps = np.arange(bins + nodes) - 3
    table = terms.potential(jnp.exp(2 * (least + grid.start + spacing * steps)))
    windows = table[:, np.add.outer(range(0, bins, _BLOCK), range(_BLOCK + nodes))]
    products = jnp.reshape(histogram, (-1, _BLOCK)).T @ windows.reshape(-1, _BLOCK + nodes)
    # With rows one longer, the diagonals of the product become columns.
    sums = jnp.pad(products.ravel(), (0, _BLOCK)).reshape(_BLOCK, -1)[:, :nodes].sum(axis=0)
    # Filtering the sums is the same as filtering the table.
    return _spline_coefficients(sums)


def _spline_coefficients(values: Array) -> Array:
    """Along the last axis, but for two nodes at each end."""
    count = values.shape[-1] - 4
    first, *rest = (float(tap) * values[..., at : at + count] for at, tap in enumerate(_TO_SPLINE))
    return sum(rest, first)


def _cubic_weights(share: Array) -> list[Array]:
    """Those of the four B-splines that reach a point this far into its cell."""
    rest = 1 - share
    inner = [2 / 3 - gap**2 * (1 - gap / 2) for gap in (share, rest)]
    return [rest**3 / 6, *inner, share**3 / 6]
