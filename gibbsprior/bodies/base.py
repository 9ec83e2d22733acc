"""The interface of a star body, and what is derived from its gauge."""

from __future__ import annotations

import abc
import math
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from gibbsprior.bodies.programs import Program
from gibbsprior.core.checks import integer, positive
from gibbsprior.core.estimate import Estimate
from gibbsprior.core.memo import remembered
from gibbsprior.core.precision import BLOCK_ENTRIES, Array, in_float64, map_rows, to_jax
from gibbsprior.core.seeds import key_of
from gibbsprior.core.space import SignalSpace
from gibbsprior.core.verdict import Verdict
from gibbsprior.gauges.base import in_blocks
from gibbsprior.gauges.convexity import general_convexity
from gibbsprior.gauges.draws import markov_draws
from gibbsprior.gauges.volume import general_log_volume
from gibbsprior.operators.base import Operator, Scaling
from gibbsprior.structure.unions import Structure


class StarBody(eqx.Module):
    """A compact set K that every ray from the origin leaves exactly once.

    A subclass gives ``dim`` and ``point_gauge``. The volume, the draws, the convexity verdict and
    the posterior then come by general routes; the other hooks opt into faster ones.

    Example:
        >>> isinstance(gp.LpBall(2, 1), gp.StarBody)
        True
    """

    if TYPE_CHECKING:  # A subclass gives it as a field or as a property.

        @property
        def dim(self) -> int: ...

    @abc.abstractmethod
    def point_gauge(self, x: Array) -> Array:
        """The gauge of one point, in JAX, with a finite gradient everywhere."""

    @property
    def signal_shape(self) -> tuple[int, ...]:
        """Hook: the default shape of a prior's signals."""
        return (self.dim,)

    @property
    def space(self) -> SignalSpace:
        """Hook: the signals that the body is made for, if they have channels or are complex."""
        return SignalSpace(self.signal_shape)

    def closed_log_volume(self) -> Array | float | None:
        """Hook: log vol(K) by a formula that also works on traced parameters."""
        return None

    def measure_log_volume(self, seed: int) -> Estimate:
        """Hook: log vol(K) where there is no formula."""
        return general_log_volume(self, seed)

    def decide_convexity(self, seed: int) -> Verdict:
        """Hook: the convexity verdict, for a body that knows better than a search."""
        return general_convexity(self, seed)

    @property
    def has_independent_draws(self) -> bool:
        """Hook: whether ``draw`` is exact, rather than the end of Markov chains."""
        return False

    def draw(self, key: Array, count: int) -> Array:
        """Hook: ``count`` points of the density ∝ exp(−‖x‖), of shape (count, dim), in JAX."""
        return markov_draws(self, key, count)

    @property
    def has_costly_gauge(self) -> bool:
        """Hook: whether each gauge needs an iterative solve, so that estimates take fewer."""
        return False

    def closed_radii(self) -> tuple[float, float] | None:
        """Hook: the least and the greatest distance from the origin to the boundary."""
        return None

    def structure(self) -> Structure | None:
        """Hook: the form of the gauge, which picks the posterior's sampler."""
        return None

    def as_image(self) -> tuple[Program, Array | None] | None:
        """Hook: a program's norm and a matrix (None for I) that maps its unit ball onto K.

        A body that gives them can be the inner body of a wide ``LinearImage``.
        """
        return None

    def resized(self, shape: tuple[int, ...]) -> StarBody:
        """Hook: the same regulariser for signals of another shape."""
        raise ValueError(
            f"{type(self).__name__} has a fixed dimension of {self.dim}, so it cannot describe "
            f"signals of shape {shape}. Only the image families can be resized."
        )

    def gauge(self, x: Any) -> jax.Array:
        """‖x‖_K = inf{t > 0 : x ∈ tK}.

        Args:
            x: Points, of shape (..., dim).

        Returns:
            Their gauges, in the caller's precision.

        Example:
            >>> float(gp.LpBall(2, 1).gauge([3, -4]))
            7.0
        """
        if jnp.shape(x := jnp.asarray(x, dtype=float))[-1:] != (self.dim,):
            raise ValueError(f"Points must have shape (..., {self.dim}), but got {x.shape}.")
        return _batched_gauge(to_jax(self), x)

    def radial(self, u: Any) -> jax.Array:
        """ρ_K(u) = 1/‖u‖_K.

        Args:
            u: Unit vectors, of shape (..., dim).

        Returns:
            The distance to the boundary along each.

        Example:
            >>> float(gp.LpBall(2, 1).radial([0, 1]))
            1.0
        """
        return 1 / self.gauge(u)

    def gauge_rows(self, x: np.ndarray) -> np.ndarray:
        """Hook: the gauge along the last axis, on NumPy float64 and in bounded memory."""
        return map_rows(self.point_gauge, x)

    def log_volume(self, seed: int = 0) -> Estimate:
        """log vol(K).

        Args:
            seed: The seed of the estimate, where there is no formula.

        Returns:
            The value, exact or with a standard error.

        Example:
            >>> print(gp.LpBall(2, 1).log_volume())
            0.693147 (closed form)
        """
        return _log_volume(self, integer("seed", seed, 0))

    def convexity(self, seed: int = 0) -> Verdict:
        """Whether K is convex.

        Args:
            seed: The seed of the search, where one is needed.

        Returns:
            The verdict, with a witness when K is not convex.

        Example:
            >>> gp.LpBall(2, 0.5).convexity().holds
            False
        """
        return _convexity(self, integer("seed", seed, 0))

    def dilate(self, t: Any) -> StarBody:
        """Scale the body about the origin.

        Args:
            t: A positive factor.

        Returns:
            The body tK.

        Example:
            >>> float(gp.LpBall(2, 1).dilate(2).gauge([3, -4]))
            3.5
        """
        return Dilate(self, Scaling(1 / positive("The dilation t", t), (self.dim,)))

    def unit_volume(self) -> StarBody:
        """Normalise the body.

        Returns:
            Its dilate of volume 1.

        Example:
            >>> float(gp.LpBall(2, np.inf).unit_volume().gauge([1, 0]))
            2.0
        """
        return self.dilate(math.exp(-self.log_volume().value / self.dim))


@eqx.filter_jit
def _batched_gauge(body: StarBody, x: jax.Array) -> jax.Array:
    rows = x.reshape(-1, body.dim)
    return in_blocks(jax.vmap(body.point_gauge), rows, body).reshape(x.shape[:-1])


def draws_of(body: StarBody, key: Array, count: int) -> Array:
    """``body.draw``, compiled. Markov draws need the stored body, which remembers their pool."""
    if body.has_independent_draws:
        return _compiled_draw(to_jax(body), key, count)
    return body.draw(key, count)


@in_float64
def numpy_draws(body: StarBody, seed: int, count: int) -> np.ndarray:
    """``body.draw`` in NumPy float64."""
    return np.asarray(draws_of(body, key_of(seed), count))


@eqx.filter_jit
def _compiled_draw(body: StarBody, key: Array, count: int) -> Array:
    return body.draw(key, count)


@remembered
@in_float64
def _log_volume(body: StarBody, seed: int) -> Estimate:
    closed = body.closed_log_volume()
    return body.measure_log_volume(seed) if closed is None else Estimate(closed)


@remembered
@in_float64
def _convexity(body: StarBody, seed: int) -> Verdict:
    if body.dim == 1:
        return Verdict(True, True, "a star body on the line is an interval")
    return body.decide_convexity(seed)


def require_body(value: Any, name: str = "body") -> StarBody:
    """Refuse anything but a star body."""
    if not isinstance(value, StarBody):
        raise TypeError(
            f"{name} must be a StarBody, such as LpBall(dim, p) or CustomBody(gauge, dim), but "
            f"got {type(value).__name__}."
        )
    return value


def with_gibbs_radii(body: StarBody, key: Array, points: Array) -> Array:
    """Move points along their rays to gauges drawn from Gamma(d, 1).

    Where the points have the directions of uniform points of K, the result has the law p_K.
    """
    # A sum of exponentials compiles in a fraction of the time of the gamma sampler.
    radii = jax.random.exponential(key, points.shape).sum(axis=1)
    return points * (radii / jax.vmap(body.point_gauge)(points))[:, None]


class Pullback(StarBody):
    """A body with the gauge ‖operator(x)‖ of another body, for an operator with no null space."""

    body: StarBody
    operator: Operator

    @property
    def dim(self) -> int:
        return self.operator.shape[1]

    @property
    def _is_square(self) -> bool:
        """Whether this body is a linear image of the other, rather than a section of it."""
        return self.operator.inverse() is not None

    def point_gauge(self, x: Array) -> Array:
        return self.body.point_gauge(self.operator.apply(x))

    def gauge_rows(self, x: np.ndarray) -> np.ndarray:
        rows, size = x.reshape(-1, self.dim), max(BLOCK_ENTRIES // self.body.dim, 1)
        blocks = np.split(np.asarray(rows, float), range(size, len(rows), size))
        gauges = [self.body.gauge_rows(self.operator.apply_rows(block)) for block in blocks]
        return np.concatenate(gauges).reshape(x.shape[:-1])

    def closed_log_volume(self) -> Array | float | None:
        inner = self.body.closed_log_volume() if self._is_square else None
        return None if inner is None else inner - self.operator.log_abs_det()

    def measure_log_volume(self, seed: int) -> Estimate:
        if self._is_square:
            return self.body.log_volume(seed) - self.operator.log_abs_det()
        return super().measure_log_volume(seed)

    def decide_convexity(self, seed: int) -> Verdict:
        inner, inverse = self.body.convexity(seed), self.operator.inverse()
        if inverse is None:
            return inner if inner.holds else super().decide_convexity(seed)
        if inner.witness is None:
            return inner
        a, b = inverse.apply_rows(np.stack(inner.witness))
        return replace(inner, witness=(a, b))

    @property
    def has_independent_draws(self) -> bool:
        return self._is_square and self.body.has_independent_draws

    @property
    def has_costly_gauge(self) -> bool:
        return self.body.has_costly_gauge

    def draw(self, key: Array, count: int) -> Array:
        inverse = self.operator.inverse()
        if inverse is None:
            return super().draw(key, count)
        return jax.vmap(inverse.apply)(self.body.draw(key, count))

    def structure(self) -> Structure | None:
        inner = self.body.structure()
        return None if inner is None else inner.after(self.operator)

    def as_image(self) -> tuple[Program, Array | None] | None:
        inverse, inner = self.operator.inverse(), self.body.as_image()
        if inverse is None or inner is None:
            return None
        return inner[0], inverse.dense() if inner[1] is None else inverse.dense() @ inner[1]

    def dilate(self, t: Any) -> StarBody:
        scaled = self.operator.scaled(1 / positive("The dilation t", t))
        return eqx.tree_at(lambda body: body.operator, self, scaled)


class Dilate(Pullback):
    """A body times a number, as ``StarBody.dilate`` returns it."""

    operator: Scaling

    def closed_radii(self) -> tuple[float, float] | None:
        radii, factor = self.body.closed_radii(), float(self.operator.factor)
        return radii and (radii[0] / factor, radii[1] / factor)

    @property
    def signal_shape(self) -> tuple[int, ...]:
        return self.body.signal_shape
