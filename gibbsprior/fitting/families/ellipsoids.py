"""The iteration that fits a soft union of ellipsoids, of which one ellipsoid is the simplest.

With a_i = ‖W_i z‖ and q_i ∝ a_i^(−d), the gauge is at most Σ q_i^(1+1/d) a_i, and a ≤ a²/2a' + a'/2
for the current value a'. These bounds leave weighted scatter matrices T_i, and their minimum is
(W_iᵀW_i)⁻¹ = T_i / π_i, with the share of volume π_i ∝ det(T_i)^(1/(d+2)). Noise of covariance N
on the examples adds tr(W_i N W_iᵀ) to a_i² and a multiple of N to T_i.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from gibbsprior.bodies.base import StarBody
from gibbsprior.bodies.linear import Ellipsoid
from gibbsprior.bodies.lp import LpBall
from gibbsprior.bodies.union import SoftUnion
from gibbsprior.core.precision import Array
from gibbsprior.fitting.arrays import (
    branch,
    cholesky_factors,
    namespace,
    triangular_inverses,
    weighted_scatters,
)
from gibbsprior.fitting.dilate import best_dilate, scale_law
from gibbsprior.fitting.problem import Problem
from gibbsprior.fitting.sample import Examples, Sample
from gibbsprior.fitting.validation import Outcome
from gibbsprior.fitting.whitening import Frame
from gibbsprior.structure.scale import ScaleLaw
from gibbsprior.structure.soft_minimum import soft_minimum

_MOST_STEPS = 500
_NEGLIGIBLE_SHARE = 1e-3
_CACHED_ENTRIES = 2**18


class Scatter(NamedTuple):
    """The weighted sums of zzᵀ for each component, and the sums of their weights."""

    matrices: Array
    masses: Array


@dataclass(frozen=True)
class Ellipsoids:
    """A soft union in whitened coordinates.

    Attributes:
        whiteners: The lower triangular W_i, of shape (components, dim, dim).
        root: The factor of the noise.
        scatter: The sums that the next step would use.
        a: The shape of the random scale, infinite for a fixed one.
        outcome: How the iteration ended.
    """

    whiteners: np.ndarray
    root: np.ndarray
    scatter: Scatter
    a: float
    outcome: Outcome

    @property
    def log_volume(self) -> float:
        return float(_log_volume(self.whiteners))

    def gauges(self, sample: Sample, shrinkage: float) -> np.ndarray:
        noise = _noise_squares(self.whiteners, shrinkage * self.root)
        return sample.measure(_gauges, self.whiteners, noise)

    def body(self, frame: Frame, factor: float) -> StarBody:
        matrices = factor * frame.inverse_matrix @ triangular_inverses(self.whiteners)
        if len(matrices) == 1:
            return Ellipsoid(matrices[0])
        return SoftUnion([Ellipsoid(matrix) for matrix in matrices])


def volume_shares(log_determinants: Array, dim: int) -> Array:
    """π from the log det(T_i) along the first axis."""
    excess = log_determinants - log_determinants.max(axis=0)
    odds = namespace(excess).exp(excess / (dim + 2))
    return odds / odds.sum(axis=0)


class _Settings(NamedTuple):
    noise_factor: Array
    noise: Array
    tolerance: Array
    random: bool


class _State(NamedTuple):
    best: Array  # The whiteners of the last step that was kept, with their scatter, a and loss.
    scatter: Scatter
    a: Array
    loss: Array
    plain: Array  # The next whiteners, without momentum and with it.
    ahead: Array
    run: Array = np.int64(0)
    slow_steps: Array = np.int64(0)
    steps: Array = np.int64(0)

    @property
    def is_done(self) -> Array:
        return (self.slow_steps >= 2) | (self.steps >= _MOST_STEPS)


def iterate(
    problem: Problem, sample: Sample, scatter: Scatter, a: float, shrinkage: float, tolerance: float
) -> Ellipsoids:
    """Step from ``scatter`` until the loss falls by less than ``tolerance`` nats per example."""
    factor = shrinkage * problem.frame.root
    settings = _Settings(factor, factor @ factor, np.float64(tolerance), problem.random)
    first = _minimise(scatter, settings.noise)
    start = _State(first, scatter, np.float64(a), np.float64(math.inf), first, first)
    end = sample.loop(_step, settings, start, problem.bar)
    outcome = Outcome(bool(end.slow_steps >= 2), int(end.steps))
    return Ellipsoids(end.best, problem.frame.root, end.scatter, float(end.a), outcome)


def _step(examples: Examples, settings: _Settings, state: _State) -> _State:
    """Steps carry momentum, which is dropped whenever the loss rises."""
    xp, dim, shares, random = namespace(state.ahead), examples.dim, examples.shares, settings.random
    noise = _noise_squares(state.ahead, settings.noise_factor)
    gauges, sums = _sweep(examples, state.ahead, noise, scale_law(state.a, random))
    a, t = best_dilate(gauges, shares, dim, random, state.a, 1.0)
    law, steps = scale_law(a, random), state.steps + 1
    loss = shares @ law.energy(gauges / t, dim) + dim * xp.log(t) + _log_volume(state.ahead)

    def keep() -> _State:
        # Bring the sums to the dilated body, for which the mean of E[1/s | x] is 1.
        size = t / (shares @ law.slope(gauges, dim))
        scatter = Scatter(sums.matrices * size, sums.masses * size)
        plain = _minimise(scatter, settings.noise)
        ahead = plain + state.run / (state.run + 3) * (plain - state.plain)
        slow_steps = (state.slow_steps + 1) * (state.loss - loss < settings.tolerance)
        best = state.ahead / t
        return _State(best, scatter, a, loss, plain, ahead, state.run + 1, slow_steps, steps)

    def go_back() -> _State:
        return state._replace(ahead=state.plain, run=0 * state.run, steps=steps)

    return branch((loss <= state.loss) | (state.run <= 1), keep, go_back)


def _sweep(
    examples: Examples, whiteners: Array, noise: Array, law: ScaleLaw
) -> tuple[Array, Scatter]:
    """One pass over the examples: their gauges and the weighted scatter."""
    xp, count, dim = namespace(whiteners), len(whiteners), examples.dim
    dtype = examples.quick_dtype if count > 1 else np.float64
    whiteners, noise = whiteners.astype(dtype), (noise + 1e-24).astype(dtype)

    def block(z: Array, shares: Array) -> tuple[Array, tuple[Array, Array]]:
        z = xp.asarray(z, dtype)
        squares = _squares(whiteners, z) + noise
        gauges, parts = soft_minimum(squares, dim)
        pull = (shares * law.slope(gauges, dim) * gauges).astype(dtype)
        weights = parts * (parts > _NEGLIGIBLE_SHARE / count) * pull / squares
        return gauges, (weighted_scatters(z, weights), weights.sum(axis=1, dtype=float))

    gauges, (matrices, masses) = examples.sweep(block)
    # A ridge above the rounding error keeps each sum positive definite.
    ridges = 4 * np.finfo(dtype).eps * xp.einsum("kii->k", matrices)[:, None, None]
    matrices = matrices + ridges * xp.eye(dim)
    matrices = xp.where(ridges > 0, matrices, 1e-9 * matrices.sum(axis=0))
    masses = xp.where(ridges.ravel() > 0, masses, 1e-9 * masses.sum())
    return gauges.astype(float), Scatter(matrices, masses)


def _gauges(z: Array, whiteners: Array, noise: Array) -> Array:
    return soft_minimum(_squares(whiteners, z) + noise, z.shape[1])[0]


def _squares(whiteners: Array, z: Array) -> Array:
    """‖W_i z‖² of shape (components, rows). NumPy takes pieces that fit the cache."""
    xp, (count, dim, _) = namespace(z), whiteners.shape
    size = max(_CACHED_ENTRIES // (count * dim), 256) if xp is np else len(z)
    stacked, pieces = whiteners.reshape(-1, dim), []
    for start in range(0, len(z), size):
        images = (stacked @ z[start : start + size].T).reshape(count, dim, -1)
        pieces.append(xp.einsum("kdn,kdn->kn", images, images))
    return xp.concatenate(pieces, axis=1)


def _noise_squares(whiteners: Array, noise_factor: Array) -> Array:
    return ((whiteners @ noise_factor) ** 2).sum(axis=(1, 2))[:, None]


def _minimise(scatter: Scatter, noise: Array) -> Array:
    factors = cholesky_factors(scatter.matrices + scatter.masses[:, None, None] * noise)
    shares = volume_shares(2 * _log_determinants(factors), len(noise))
    return shares[:, None, None] ** 0.5 * triangular_inverses(factors)


def _log_determinants(triangles: Array) -> Array:
    return namespace(triangles).log(abs(triangles.diagonal(axis1=1, axis2=2))).sum(axis=1)


def _log_volume(whiteners: Array) -> Array:
    xp, sizes = namespace(whiteners), -_log_determinants(whiteners)
    total = sizes.max() + xp.log(xp.exp(sizes - sizes.max()).sum())
    return total + LpBall(whiteners.shape[1], 2).closed_log_volume()
