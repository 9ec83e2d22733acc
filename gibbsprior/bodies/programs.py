"""The convex programs min{‖z‖ : Qz = x}, for a Q with orthonormal rows, solved in JAX.

Each call to LAPACK here needs the result of the one before, as ``core.lapack`` requires.
"""

import abc
import math
from collections.abc import Callable
from typing import ClassVar, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.linalg import cho_factor, cho_solve

from gibbsprior.core.lapack import waiting_for
from gibbsprior.core.precision import Array
from gibbsprior.gauges.base import Gauge

_MOST_ITERATIONS = 200

_State = tuple[Array, ...]
"""A solver's iteration count, its variables, and whether it should go on."""


class Solution(NamedTuple):
    """The least norm, a z that attains it, and the dual y, which is its gradient in x."""

    value: Array
    primal: Array
    dual: Array


class Program(eqx.Module):
    """A norm on coefficients, with a solver."""

    @abc.abstractmethod
    def solve(self, Q: Array, x: Array) -> Solution:
        """The solution for one x whose largest entry has size 1."""

    def vertices(self, Q: np.ndarray) -> np.ndarray | None:
        """Points whose hull is the image of the unit ball under Q, if they are few."""
        return None


class LinearProgram(Program):
    """‖z‖₁, over all z if ``signed`` and else over z ≥ 0, by Mehrotra's interior point method."""

    signed: bool = eqx.field(static=True)

    def vertices(self, Q: np.ndarray) -> np.ndarray:
        return np.concatenate([Q.T, -Q.T]) if self.signed else Q.T

    def solve(self, Q: Array, x: Array) -> Solution:
        # The rows of z hold the positive and the negative parts.
        signs = jnp.array([[1.0], [-1.0]] if self.signed else [[1.0]], x.dtype)
        tolerance = jnp.finfo(x.dtype).eps ** 0.8

        def combined(z: Array) -> Array:
            return (signs * z).sum(axis=0)

        def longest(point: Array, change: Array) -> Array:
            return 1 / jnp.maximum((-change / point).max(), 1)

        def iterate(state: _State) -> _State:
            index, z, slack, y, _ = state
            factor = _factored((Q * (z / slack).sum(axis=0)) @ Q.T)

            def direction(products: Array) -> tuple[Array, Array, Array]:
                dy = cho_solve(factor, x - Q @ combined(products / slack))
                d_slack = -signs * (dy @ Q)
                return (products - z * d_slack) / slack - z, d_slack, dy

            gap = (z * slack).mean()
            dz, d_slack, _ = direction(jnp.zeros_like(z))
            aimed = (z + longest(z, dz) * dz) * (slack + longest(slack, d_slack) * d_slack)
            dz, d_slack, dy = direction((aimed.mean() / gap) ** 3 * gap - dz * d_slack)
            primal_step, dual_step = 0.995 * longest(z, dz), 0.995 * longest(slack, d_slack)
            new = (z + primal_step * dz, slack + dual_step * d_slack, y + dual_step * dy)
            is_sound = jnp.isfinite(new[0].sum() + new[1].sum())
            z, slack, y = (jnp.where(is_sound, *pair) for pair in zip(new, state[1:4], strict=True))
            return index + 1, z, slack, y, is_sound & ((z * slack).sum() > tolerance * z.sum())

        least = x @ Q
        z = jnp.maximum(signs * least, 0) + jnp.abs(least).mean()
        start: _State = jnp.array(0), z, jnp.ones_like(z), jnp.zeros_like(x), jnp.array(True)
        _, parts, _, y, _ = jax.lax.while_loop(_is_running, iterate, start)
        return Solution(x @ y, combined(parts), y)


class Penalty(eqx.Module):
    """A smooth convex function that stands for a ball: its barrier, or half its squared norm."""

    is_barrier: ClassVar[bool] = True

    @abc.abstractmethod
    def __call__(self, s: Array) -> Array: ...

    def expanded(self, s: Array, directions: Array) -> tuple[Array, Array, Array]:
        """The value, the gradient, and the Hessian times each row of ``directions``."""
        (value, slope), change = jax.linearize(jax.value_and_grad(self), s)
        return value, slope, jax.vmap(change)(directions)[1]


class GroupBarrier(Penalty):
    """The barrier of the set where each group has a Euclidean norm below 1."""

    labels: Array

    def __call__(self, s: Array) -> Array:
        return -jnp.log1p(-jax.ops.segment_sum(s * s, self.labels, len(s))).sum()


class SpectralBarrier(Penalty):
    """The barrier of the matrices whose singular values are below 1."""

    shape: tuple[int, ...] = eqx.field(static=True)

    def __call__(self, s: Array) -> Array:
        return -2 * jnp.log(jnp.diag(self._slack_root(s))).sum()

    def expanded(self, s: Array, directions: Array) -> tuple[Array, Array, Array]:
        # Autodiff would solve triangular systems for every direction.
        S, V, root = self._wide(s), self._wide(directions), self._slack_root(s)
        G = cho_solve((root, True), jnp.eye(len(S), dtype=s.dtype))
        P = G @ S
        moved = jnp.einsum("kij,lj->kil", V, S)
        products = jnp.einsum("mi,kij->kmj", G, V + (moved + moved.mT) @ P)
        flat = (A if self.shape[0] <= self.shape[1] else A.mT for A in (P, products))
        slope, products = (2 * A.reshape(*A.shape[:-2], -1) for A in flat)
        return -2 * jnp.log(jnp.diag(root)).sum(), slope, products

    def _wide(self, s: Array) -> Array:
        S = s.reshape(s.shape[:-1] + self.shape)
        return S if self.shape[0] <= self.shape[1] else S.mT

    def _slack_root(self, s: Array) -> Array:
        S = self._wide(s)
        return jnp.linalg.cholesky(jnp.eye(len(S), dtype=s.dtype) - S @ S.T)


class HalfSquare(Penalty):
    """Half the square of the gauge of a ball that has two derivatives."""

    ball: Gauge

    is_barrier = False

    def __call__(self, s: Array) -> Array:
        return self.ball.point_gauge(s) ** 2 / 2

    def expanded(self, s: Array, directions: Array) -> tuple[Array, Array, Array]:
        value, slope = jax.value_and_grad(self)(s)
        # Singular values that tie exactly have no second derivative in JAX.
        nudge = math.sqrt(jnp.finfo(s.dtype).eps) * jnp.sin(jnp.arange(len(s)) ** 2 + 1.0)
        return value, slope, super().expanded(waiting_for(value, s) + nudge, directions)[2]


class NewtonProgram(Program):
    """Any other norm, by Newton's method on a penalty for its ball or for its dual's ball."""

    penalty: Penalty
    is_dual: bool = eqx.field(static=True)

    def solve(self, Q: Array, x: Array) -> Solution:
        if self.is_dual:
            y, normal = self._farthest(Q.T, x)
            return Solution(x @ y, normal, y)
        # The ball reaches farthest along x at a multiple of one preimage, plus a null vector.
        length = jnp.linalg.norm(x)
        null = jnp.linalg.qr(Q.T, mode="complete")[0][:, len(Q) :]
        basis = jnp.column_stack([x @ Q / length, null])
        u, normal = self._farthest(basis, jnp.zeros(basis.shape[1], x.dtype).at[0].set(1))
        value = length / u[0]
        return Solution(value, value * (basis @ u), Q @ normal / u[0])

    def _farthest(self, B: Array, c: Array) -> tuple[Array, Array]:
        """The u that maximises c·u with Bu in the ball, and the normal g there with Bᵀg = c.

        It minimises penalty(Bu) − t·c·u. Under a barrier, t grows along the central path.
        """
        eps, is_barrier = jnp.finfo(c.dtype).eps, self.penalty.is_barrier

        def iterate(state: _State) -> _State:
            index, u, t, normal, _ = state
            value, slope, products = self.penalty.expanded(B @ u, B.T)
            residual = t * c - slope @ B
            # A high power is flat in most directions, so damp the step while far from the answer.
            damping = 0 if is_barrier else 0.1 * jnp.linalg.norm(residual) / jnp.linalg.norm(u)
            step = cho_solve(_factored(products @ B + damping * jnp.eye(len(u))), residual)
            decrement = residual @ step
            # Closer than this, a line search would compare only rounding errors.
            is_near = decrement < (0.2 if is_barrier else 1e3 * eps * value)

            def is_too_long(length: Array) -> Array:
                change = self.penalty(B @ (u + length * step)) - value - length * t * (c @ step)
                is_enough = (change <= -0.1 * length * decrement) | (is_near & jnp.isfinite(change))
                # Under vmap, a point that has finished must not hold up the others.
                return ~is_enough & (length > eps) & _is_running(state)

            length = jax.lax.while_loop(is_too_long, lambda length: length / 2, jnp.ones_like(t))
            is_sound = (length > eps) & jnp.isfinite(decrement)
            u = jnp.where(is_sound, u + length * step, u)
            normal = jnp.where(is_sound & is_near, (slope + step @ products) / t, normal)
            if is_barrier:
                gap = len(B) / abs(t * (c @ u))
                # This near the boundary, rounding can keep a point from ever being centred.
                index = jnp.where(gap < eps**0.6, jnp.maximum(index, _MOST_ITERATIONS - 12), index)
                is_done = is_near & (gap < eps**0.7)
                return index + 1, u, t * jnp.where(is_near, 8, 1), normal, is_sound & ~is_done
            return index + 1, u, t, jnp.where(is_near, normal, slope), is_sound & ~is_near

        first = jnp.zeros_like(c) if is_barrier else c
        start: _State = jnp.array(0), first, jnp.ones((), c.dtype), B @ c, jnp.array(True)
        _, u, _, normal, _ = jax.lax.while_loop(_is_running, iterate, start)
        return u if is_barrier else u / jnp.sqrt(2 * self.penalty(B @ u)), normal


def power_program(p: float, barrier: Penalty, ball_with: Callable[[float], Gauge]) -> Program:
    """The program of a p-norm, given the barrier of its ∞-ball and its ball for any exponent."""
    if p in (1, math.inf):
        return NewtonProgram(barrier, is_dual=p == 1)
    # Of an exponent and its conjugate, only the one above 2 gives two derivatives.
    return NewtonProgram(HalfSquare(ball_with(max(p, p / (p - 1)))), is_dual=p < 2)


def _is_running(state: _State) -> Array:
    return (state[0] < _MOST_ITERATIONS) & state[-1]


def _factored(matrix: Array) -> tuple[Array, bool]:
    """Cholesky's factor, with a ridge for the degenerate case of a solution that is not unique."""
    ridge = 8 * jnp.finfo(matrix.dtype).eps * jnp.diag(matrix).max()
    return cho_factor(matrix + ridge * jnp.eye(len(matrix), dtype=matrix.dtype), lower=True)
