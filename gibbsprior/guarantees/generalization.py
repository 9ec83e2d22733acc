"""How far the mean gauge of examples can fall short of the population's (Theorem 13).

The covers are explicit. For convex K and L that contain rB, with Hausdorff distance δ,
K ⊆ (1 + δ/r)L, so their gauges differ on the unit sphere by at most δ/r². In each class δ is at
most a norm of the difference of n parameters that lie in a ball of radius R, and any subset of
that ball is covered from within by (1 + 2R/δ)^n points.
"""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import optimize

from gibbsprior.core.checks import integer, positive, probability, real_array, shape_tuple


@dataclass(frozen=True)
class BodyClass:
    """Bodies between the balls of radii ``inner`` and ``outer``, with this many parameters."""

    name: str
    dim: int
    parameters: int
    inner: float
    outer: float

    def log_covering_number(self, epsilon: float) -> float:
        """The log of a number of members whose gauges come within ``epsilon`` of every member's."""
        return self.parameters * math.log1p(2 * self.outer / (epsilon * self.inner**2))


def _body_class(name: str, dim: int, parameters: int, inner: float, outer: float) -> BodyClass:
    inner, outer = float(positive("inner", inner)), float(positive("outer", outer))
    if inner > outer:
        raise ValueError(f"The inner radius {inner:g} must not exceed the outer radius {outer:g}.")
    return BodyClass(name, dim, parameters, inner, outer)


def ellipsoids(dim: int, inner: float, outer: float) -> BodyClass:
    """Ellipsoids whose semi-axes lie between ``inner`` and ``outer`` (Corollary 6).

    Args:
        dim: The number of entries of a signal.
        inner: The radius of a ball inside every body.
        outer: The radius of a ball around every body.

    Returns:
        The class, for ``generalization_bound``.

    Example:
        >>> bodies = gp.guarantees.ellipsoids(3, 0.5, 2)
    """
    return _body_class("ellipsoids", integer("dim", dim), dim * (dim + 1) // 2, inner, outer)


def polytopes(dim: int, vertices: int, inner: float, outer: float) -> BodyClass:
    """Polytopes between two balls (Corollary 7).

    Args:
        dim: The number of entries of a signal.
        vertices: The most vertices that one has.
        inner: The radius of a ball inside every body.
        outer: The radius of a ball around every body.

    Returns:
        The class, for ``generalization_bound``.

    Example:
        >>> bodies = gp.guarantees.polytopes(3, 8, 0.5, 2)
    """
    count = integer("vertices, to surround the origin,", vertices, integer("dim", dim) + 1)
    return _body_class(f"polytopes of {count} vertices", dim, count * dim, inner, outer)


def dictionaries(dim: int, atoms: int, least_singular_value: float) -> BodyClass:
    """The hulls of ± the columns of D, with columns of length at most 1 (Section 6.4).

    Args:
        dim: The number of entries of a signal.
        atoms: The number of columns.
        least_singular_value: A lower limit on that of D.

    Returns:
        The class, for ``generalization_bound``.

    Example:
        >>> bodies = gp.guarantees.dictionaries(3, 6, 0.5)
    """
    atoms = integer("atoms, to span the space,", atoms, integer("dim", dim))
    least = float(positive("least_singular_value", least_singular_value))
    if least**2 * dim > atoms * (1 + 1e-12):
        raise ValueError(
            f"{atoms} columns of length 1 in {dim} dimensions have a least singular value of at "
            f"most {math.sqrt(atoms / dim):g}, but got {least:g}."
        )
    inner = min(least / math.sqrt(atoms), 1.0)
    return _body_class(f"dictionaries of {atoms} atoms", dim, atoms * dim, inner, 1.0)


def schatten_images(
    dim: int, shape: tuple[int, int], inner: float, outer: float, *, p: float = 1.0
) -> BodyClass:
    """Linear images of the Schatten-p ball of matrices of ``shape`` (Corollary 8).

    Args:
        dim: The number of entries of a signal.
        shape: That of the matrices.
        inner: The radius of a ball inside every body.
        outer: The radius of a ball around every body.
        p: At least 1, which gives the nuclear norm.

    Returns:
        The class, for ``generalization_bound``.

    Example:
        >>> bodies = gp.guarantees.schatten_images(3, (2, 2), 0.5, 2)
    """
    sizes = shape_tuple("shape", shape)
    if len(sizes) != 2 or math.prod(sizes) < integer("dim", dim):
        raise ValueError(
            f"shape must be that of a matrix with at least {dim} entries, not {shape}."
        )
    if not p >= 1:
        raise ValueError(f"Corollary 8 needs a convex ball, p ≥ 1, but got {p}.")
    name = f"images of the {sizes[0]}×{sizes[1]} Schatten-{p:g} ball"
    return _body_class(name, dim, dim * math.prod(sizes), inner, outer)


def unions(parts: BodyClass, count: int) -> BodyClass:
    """Unions of up to ``count`` members of a class (Corollary 5, for parametric parts).

    A union's gauge is the least of its parts', so covering each part covers the union.

    Args:
        parts: The class of each part.
        count: The most parts that one has.

    Returns:
        The class, for ``generalization_bound``.

    Example:
        >>> bodies = gp.guarantees.unions(gp.guarantees.ellipsoids(3, 0.5, 2), 4)
    """
    count = integer("count", count)
    name = f"unions of {count} {_require_class(parts).name}"
    return replace(parts, name=name, parameters=count * parts.parameters)


def _require_class(bodies: Any) -> BodyClass:
    if not isinstance(bodies, BodyClass):
        raise TypeError(
            "Expected a class of bodies, such as ellipsoids(dim, inner, outer), but got "
            f"{type(bodies).__name__}."
        )
    return bodies


@dataclass(frozen=True, repr=False)
class GeneralizationBound:
    """With probability ``level``, E‖x‖_K ≤ the examples' mean gauge + ``gap`` for all K in a class.

    Attributes:
        gap: The bound; ``float(bound)`` is this too.
        trivial: The largest value of any gauge on the data, which bounds the gap for free.
        level: The probability over the draw of the examples.
        count: The number of examples.
        bodies: The class.
    """

    gap: float
    trivial: float
    level: float
    count: int
    bodies: BodyClass

    @property
    def vacuous(self) -> bool:
        """Whether the bound says nothing."""
        return self.gap >= self.trivial

    def __float__(self) -> float:
        return self.gap

    def __repr__(self) -> str:
        claim = (
            f"With probability {self.level:g} over {self.count:,} independent examples, the "
            f"population's mean gauge exceeds theirs by at most {self.gap:.3g}, for all "
            f"{self.bodies.name} at once."
        )
        return claim + f" This is vacuous: no gauge exceeds {self.trivial:.3g}." * self.vacuous


def generalization_bound(
    bodies: BodyClass, examples: Any, *, data_radius: float, level: float = 0.95
) -> GeneralizationBound:
    """Theorem 13, with explicit constants.

    gap = B·(2·min_ε {ε + √(2 log N(ε) / m) / r} + 4·√(2 log(4/γ) / m) / r), for m examples of
    length at most B, a class with inner radius r and covering numbers N, and γ = 1 − level.

    Args:
        bodies: The class, chosen before seeing the examples.
        examples: Their number, or the examples themselves, measured from a fixed centre.
        data_radius: B, which must hold for the whole population and not the examples alone.
        level: The probability with which the bound holds.

    Returns:
        The bound, which prints as a sentence.

    Example:
        >>> bodies = gp.guarantees.ellipsoids(3, 0.5, 2)
        >>> bound = gp.guarantees.generalization_bound(bodies, 10**6, data_radius=1)
    """
    inner, radius = _require_class(bodies).inner, float(positive("data_radius", data_radius))
    level = probability("level", level)
    count = (
        integer("examples", examples)
        if np.ndim(examples) == 0
        else _count(examples, bodies, radius)
    )

    def complexity(log_epsilon: float) -> float:
        epsilon = math.exp(log_epsilon)
        return epsilon + math.sqrt(2 * bodies.log_covering_number(epsilon / inner) / count)

    least = optimize.minimize_scalar(complexity, bounds=(-40, 10), method="bounded").fun
    gap = radius / inner * (2 * least + 4 * math.sqrt(2 * math.log(4 / (1 - level)) / count))
    return GeneralizationBound(float(gap), radius / inner, level, count, bodies)


def _count(examples: Any, bodies: BodyClass, radius: float) -> int:
    array = real_array("examples", examples)
    if not len(array) or array[0].size != bodies.dim:
        raise ValueError(f"examples must have shape (n, {bodies.dim}), but have {array.shape}.")
    lengths = np.linalg.norm(array.reshape(len(array), -1), axis=1)
    if lengths.max() > radius * (1 + 1e-6):
        raise ValueError(
            f"Theorem 13 needs ‖x‖₂ ≤ data_radius = {radius:g}, but example {lengths.argmax()} has "
            f"length {lengths.max():g}. Raise data_radius, or clip the data."
        )
    return len(array)
