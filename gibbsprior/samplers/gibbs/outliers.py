"""A move under noise with outliers, which is Gaussian given a precision for each measurement.

A signal that has fitted an outlier hides it from a plain draw of that precision. Where the
structure allows, the precision is therefore drawn again with the fitted value integrated out.
"""

import abc
from dataclasses import replace
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.linalg import cho_solve
from jax.scipy.special import ndtr

from gibbsprior.core.precision import Array
from gibbsprior.operators.base import Operator, Scaling
from gibbsprior.samplers.chains import State
from gibbsprior.samplers.gibbs.chebyshev import NODES, apply_functions
from gibbsprior.samplers.gibbs.cholesky import DataCholesky, PrecisionCholesky, lower_factor
from gibbsprior.samplers.gibbs.matrix_free import MatrixFreePrecision, prior_precision
from gibbsprior.samplers.gibbs.move import Clock, Fit, GaussianMove, Wrapper, in_either_order
from gibbsprior.samplers.gibbs.reflections import Walls
from gibbsprior.structure.outliers import OutlierLaw

_MARGIN = 1.25
_LOOSEST = 1e8
"""Rounding hides how little the other measurements say of one whose variance is above this."""
_Scan = tuple[Array, Array, Array, Array, Array, Array]


class Refit(eqx.Module):
    """A reversible move of z and the precisions λ, for exp(−Σ λ(Az − y)²/2 − Σ (Wz)²/2v)."""

    @abc.abstractmethod
    def noise_size(self) -> int:
        """How many standard normal numbers it takes."""

    @abc.abstractmethod
    def __call__(
        self, noise: Array, law: OutlierLaw, z: Array, precisions: Array, v: Array, residuals: Array
    ) -> tuple[Array, Array]:
        """The next z and λ, given y − Az."""


class Outliers(Wrapper):
    """Draws the precisions, and then takes ``move``, which is for unit Gaussian noise.

    Attributes:
        forward: That of the sweep.
        fit: What turns its output into a prediction, if there are parameters.
        count: The number of measurements.
    """

    law: OutlierLaw
    forward: Operator
    refit: Refit | None
    fit: Fit | None
    count: int = eqx.field(static=True)
    u: Array | None = None

    def at(self, u: Array | None) -> "Outliers":
        return self if u is None else replace(self, move=self.move.at(u), u=u)

    def noise_size(self, dim: int) -> int:
        own = 1 + self.refit.noise_size() if self.refit else 0
        return self.move.noise_size(dim) + self.count + own

    def misfit(self, prediction: Array, y: Array) -> Array:
        return self.law.energies(self._residuals(prediction, y)).sum()

    def advance(
        self, noise: Array, state: State, v: Array, precision: Array, data: State, clock: Clock
    ) -> State:
        y, ends = data["y"], np.cumsum([self.move.noise_size(len(state["z"])), self.count])
        for_move, for_law, for_refit = jnp.split(noise, ends)

        def residuals(state: State) -> Array:
            return self.at(state.get("u"))._residuals(self.forward.apply(state["z"]), y)

        def move(state: State) -> State:
            precisions = state["precisions"]
            if not isinstance(self.move, GaussianMove):
                return self.move.advance(for_move, state, v, precisions, data, clock)
            roots = jnp.sqrt(precisions)
            own = {"y": roots * y, "backprojection": self.forward.adjoint(precisions * y)}
            weighted = _weighted(self.move, self.forward, roots)
            return {"z": weighted(for_move, state["z"], v, precision, own)}

        def refit(state: State) -> State:
            assert self.refit is not None
            given = state["z"], state["precisions"], v, residuals(state)
            z, precisions = self.refit(for_refit[1:], self.law, *given)
            return {"z": z, "precisions": precisions}

        both = state | {"precisions": self.law.draw(ndtr(for_law), residuals(state))}
        both |= in_either_order(for_refit[0], refit, move, both) if self.refit else move(both)
        return {name: both[name] for name in state}

    def _residuals(self, prediction: Array, y: Array) -> Array:
        if self.fit is None:
            return y - prediction
        assert self.u is not None
        return y - self.fit.predict(prediction, self.u)


def _weighted(move: GaussianMove, forward: Operator, roots: Array) -> GaussianMove:
    """The move for diag(roots)·A. The roots are at most 1, so every bound on A still holds."""
    holders = PrecisionCholesky | DataCholesky | MatrixFreePrecision

    def weighted(part: Any) -> Any:
        if isinstance(part, MatrixFreePrecision):
            own = Scaling(roots, roots.shape).after(forward), None
            return eqx.tree_at(lambda p: (p.forward, p.spectrum), part, own, is_leaf=_is_none)
        if isinstance(part, PrecisionCholesky):
            return PrecisionCholesky(roots[:, None] * part.forward, part.rows)
        if isinstance(part, DataCholesky):
            return replace(part, forward=roots[:, None] * part.forward)
        return part

    return jax.tree.map(weighted, move, is_leaf=lambda part: isinstance(part, holders))


def _is_none(value: Any) -> bool:
    return value is None


class DenseRefit(Refit):
    """Draws each λ in turn given the others, with z integrated out, and carries z along.

    Few of them change, so the scan leaps from one change to the next. Each is a rank-one update.
    A coin picks the direction of the scan.

    Attributes:
        forward: A.
        rows: W.
        to_signal: The map to the coordinates of the walls.
    """

    forward: Array
    rows: Array
    to_signal: Operator
    walls: Walls | None

    def noise_size(self) -> int:
        return len(self.forward) + 1

    def __call__(
        self, noise: Array, law: OutlierLaw, z: Array, precisions: Array, v: Array, residuals: Array
    ) -> tuple[Array, Array]:
        A, uniform, count = self.forward, ndtr(noise[1:]), len(precisions)
        turns = jnp.where(noise[0] > 0, np.arange(count), np.arange(count)[::-1])
        y = residuals + A @ z
        prior = (self.rows.T / v) @ self.rows
        # Row i is the covariance of z with the i-th prediction.
        responses = cho_solve((lower_factor((A.T * precisions) @ A + prior), True), A.T).T
        gaps, variances = y - A @ ((precisions * y) @ responses), (A * responses).sum(axis=1)

        def change(carry: _Scan) -> _Scan:
            first, z, precisions, responses, gaps, variances = carry
            share = 1 - precisions * variances
            drawn = law.draw(uniform, gaps / share, variances / share)
            is_usable = (variances > 0) & (variances < _LOOSEST * share)
            differs = is_usable & (drawn != precisions) & (turns >= first)
            i = jnp.where(differs, turns, count).argmin()
            step = jnp.where(differs[i], drawn[i] - precisions[i], 0)
            ratio, response = 1 / (1 + step * variances[i]), responses[i]
            # The i-th prediction keeps its standard score, and the rest of z its regression on it.
            score = A[i] @ z - y[i] + gaps[i]
            pull = step * ratio * (gaps[i] - score / (1 + jnp.sqrt(ratio)))
            moved = z + pull * response
            accept = differs[i] & jnp.isfinite(pull)
            if self.walls is not None:
                accept &= self.walls.hold(self.to_signal.apply(moved))
            covariances = A @ response
            update = jnp.where(accept, step * ratio * covariances, 0)
            return (
                jnp.where(differs[i], turns[i] + 1, count),
                jnp.where(accept, moved, z),
                jnp.asarray(precisions).at[i].set(jnp.where(accept, drawn[i], precisions[i])),
                responses - jnp.outer(update, response),
                gaps - update * gaps[i],
                variances - update * covariances,
            )

        start: Any
        start = (jnp.zeros((), int), z, precisions, responses, gaps, variances)
        return jax.lax.while_loop(lambda carry: carry[0] < count, change, start)[1:3]


class PixelRefit(Refit):
    """For an A that reads each entry of z at most once, draws every entry with its λ.

    They are independent given the point m of ``reflections.py``, taken for the prior alone.

    Attributes:
        entries: The entry that each measurement reads, or one past the last.
        gains: The factor with which it does.
        rows: W.
        rows_bound: A map that is at least |W| in each entry.
    """

    entries: Array
    gains: Array
    rows: Operator
    rows_bound: Operator
    walls: Walls

    def noise_size(self) -> int:
        return self.rows.shape[1] + 2 * len(self.gains)

    def __call__(
        self, noise: Array, law: OutlierLaw, z: Array, precisions: Array, v: Array, residuals: Array
    ) -> tuple[Array, Array]:
        prior, mass = prior_precision(self.rows, self.rows_bound, v)
        inverse_mass, gains = 1 / mass, self.gains

        def stiffness(x: Array) -> Array:
            return inverse_mass * prior(x)

        kick = jnp.sqrt(inverse_mass / _MARGIN) * noise[: len(z)]
        gap = apply_functions(stiffness, [np.sqrt(1 - NODES / _MARGIN)], [kick])
        gap, variance, now, lower, upper = (
            jnp.broadcast_to(values, z.shape).at[self.entries].get(mode="clip")
            for values in (gap - stiffness(z) / _MARGIN, inverse_mass / _MARGIN, z, *self.walls)
        )
        choice, normal = noise[len(z) :].reshape(2, -1)
        left = residuals - gains * gap
        drawn = law.draw(ndtr(choice), left, gains**2 * variance)
        variance = 1 / (1 / variance + drawn * gains**2)
        moved = now + gap + variance * drawn * gains * left + jnp.sqrt(variance) * normal
        accept = (lower <= moved) & (moved <= upper)
        z = jnp.asarray(z).at[self.entries].set(jnp.where(accept, moved, now), mode="drop")
        return z, jnp.where(accept, drawn, precisions)
