"""The iteration that fits a soft union of ellipsoids, of which one ellipsoid is the simplest.

With a_i = ‖W_i z‖ and q_i ∝ a_i^(−d), the gauge is at most Σ q_i^(1+1/d) a_i, and a ≤ a²/2a' + a'/2
for the current value a'. These bounds leave weighted scatter matrices T_i, and their minimum is
(W_iᵀW_i)⁻¹ = T_i / π_i, with the share of volume π_i ∝ det(T_i)^(1/(d+2)). Noise of covariance N
on the examples adds tr(W_i N W_iᵀ) to a_i² and a multiple of N to T_i.
"""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np
from scipy import special
from scipy.linalg import lapack

from gibbsprior.bodies.base import StarBody
from gibbsprior.bodies.linear import Ellipsoid
from gibbsprior.bodies.lp import LpBall
from gibbsprior.bodies.union import SoftUnion
from gibbsprior.learning.dilate import Dilation
from gibbsprior.learning.problem import Problem
from gibbsprior.learning.validation import Outcome
from gibbsprior.learning.whitening import Frame, Sample

_MOST_STEPS = 500
_NEGLIGIBLE_SHARE = 1e-3
_CACHED_ENTRIES = 2**18


@dataclass(frozen=True)
class Scatter:
    """The weighted sums of zzᵀ for each component, and the sums of their weights."""

    matrices: np.ndarray
    masses: np.ndarray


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
        return _log_volume(self.whiteners)

    def gauges(self, sample: Sample, shrinkage: float) -> np.ndarray:
        noise = _noise_squares(self.whiteners, self.root, shrinkage)
        parts = sample.map(
            lambda z, _: soft_minimum(_squares(self.whiteners, z) + noise, sample.dim)[0]
        )
        return np.concatenate(list(parts))

    def body(self, frame: Frame, factor: float) -> StarBody:
        matrices = factor * frame.inverse_matrix @ triangular_inverses(self.whiteners)
        if len(matrices) == 1:
            return Ellipsoid(matrices[0])
        return SoftUnion([Ellipsoid(matrix) for matrix in matrices])


def soft_minimum(squares: np.ndarray, dim: int) -> tuple[np.ndarray, np.ndarray]:
    """The gauges, and the responsibilities q, from the a_i² along the first axis."""
    least = squares.min(axis=0)
    if len(squares) == 1:
        return np.sqrt(least), np.ones_like(squares)
    tiny = np.finfo(squares.dtype).tiny
    # The floor keeps the exponentials clear of slow subnormal numbers.
    odds = np.exp(np.maximum(dim / 2 * np.log((least + tiny) / (squares + tiny)), -60))
    total = odds.sum(axis=0)
    return np.sqrt(least) * total ** (-1 / dim), odds / total


def volume_shares(log_determinants: np.ndarray, dim: int) -> np.ndarray:
    """π from the log det(T_i) along the first axis."""
    return special.softmax(log_determinants / (dim + 2), axis=0)


def iterate(
    problem: Problem, sample: Sample, scatter: Scatter, a: float, shrinkage: float, tolerance: float
) -> Ellipsoids:
    """Step from ``scatter`` until the loss falls by less than ``tolerance`` nats per example.

    Steps carry momentum, which is dropped whenever the loss rises.
    """
    root, dim = problem.frame.root, sample.dim
    noise = shrinkage**2 * root @ root
    whiteners = plain = _minimise(scatter, noise)
    best, least, run, is_slow = None, math.inf, 0, False
    for step in range(1, _MOST_STEPS + 1):
        problem.bar.update()
        gauges, scatter = _sweep(sample, whiteners, _noise_squares(whiteners, root, shrinkage), a)
        dilation = problem.dilation(gauges, sample.shares, Dilation(1, a))
        loss = sample.shares @ dilation.energy(gauges, dim) + _log_volume(whiteners)
        if not loss <= least and run > 1:
            whiteners, run = plain, 0
            continue
        was_slow, is_slow = is_slow, bool(least - loss < tolerance)
        least, a, t = loss, dilation.a, dilation.factor
        # Bring the sums to the dilated body, for which the mean of E[1/s | x] is 1.
        size = t / (sample.shares @ dilation.law.slope(gauges, dim))
        scatter = Scatter(scatter.matrices * size, scatter.masses * size)
        best = Ellipsoids(whiteners / t, root, scatter, a, Outcome(was_slow and is_slow, step))
        if best.outcome.converged:
            break
        previous, plain = plain, _minimise(scatter, noise)
        whiteners, run = plain + run / (run + 3) * (plain - previous), run + 1
    assert best is not None
    return best


def _sweep(
    sample: Sample, whiteners: np.ndarray, noise: np.ndarray, a: float
) -> tuple[np.ndarray, Scatter]:
    """One pass over the examples: their gauges and the weighted scatter."""
    count, dim = len(whiteners), sample.dim
    # Whitened examples need few digits, and float32 doubles the speed.
    dtype = np.float32 if count > 1 and len(sample) * dim > 2**15 else np.float64
    whiteners, noise = whiteners.astype(dtype), (noise + 1e-24).astype(dtype)
    law = Dilation(1, a).law

    def block(z: np.ndarray, part: slice) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        z = z.astype(dtype, copy=False)
        squares = _squares(whiteners, z) + noise
        gauges, shares = soft_minimum(squares, dim)
        pull = sample.shares[part] * law.slope(gauges, dim) * gauges
        matrices, masses = np.empty((count, dim, dim)), np.empty(count)
        for i in range(count):
            near = np.flatnonzero(shares[i] > _NEGLIGIBLE_SHARE / count)
            weights = pull[near] * shares[i, near] / squares[i, near]
            rows = z.take(near, axis=0)
            rows *= np.sqrt(weights, dtype=dtype)[:, None]
            matrices[i], masses[i] = rows.T @ rows, weights.sum()
        return gauges, matrices, masses

    gauges, matrices, masses = [], np.zeros((count, dim, dim)), np.zeros(count)
    for part_gauges, part_matrices, part_masses in sample.map(block):
        gauges.append(part_gauges)
        matrices += part_matrices
        masses += part_masses
    # A ridge above the rounding error keeps each sum positive definite.
    ridges = 4 * np.finfo(dtype).eps * np.einsum("kii->k", matrices)
    np.einsum("kii->ki", matrices)[...] += ridges[:, None]
    is_alive = ridges > 0
    matrices[~is_alive], masses[~is_alive] = 1e-9 * matrices.sum(axis=0), 1e-9 * masses.sum()
    return np.concatenate(gauges, dtype=float), Scatter(matrices, masses)


def _squares(whiteners: np.ndarray, z: np.ndarray) -> np.ndarray:
    """‖W_i z‖² of shape (components, rows), by one product for each piece that fits the cache."""
    count, dim, _ = whiteners.shape
    stacked, size = whiteners.reshape(-1, dim), max(_CACHED_ENTRIES // (count * dim), 256)
    squares = np.empty((count, len(z)), z.dtype)
    for start in range(0, len(z), size):
        images = (stacked @ z[start : start + size].T).reshape(count, dim, -1)
        squares[:, start : start + size] = np.einsum("kdn,kdn->kn", images, images)
    return squares


def _noise_squares(whiteners: np.ndarray, root: np.ndarray, shrinkage: float) -> np.ndarray:
    return shrinkage**2 * np.square(whiteners @ root).sum(axis=(1, 2))[:, None]


def _minimise(scatter: Scatter, noise: np.ndarray) -> np.ndarray:
    factors = np.linalg.cholesky(scatter.matrices + scatter.masses[:, None, None] * noise)
    shares = volume_shares(2 * np.log(np.einsum("kii->ki", factors)).sum(axis=1), len(noise))
    return np.sqrt(shares)[:, None, None] * triangular_inverses(factors)


def triangular_inverses(factors: np.ndarray) -> np.ndarray:
    """The inverses of a stack of lower triangular matrices."""
    return np.stack([lapack.dtrtri(factor, lower=True)[0] for factor in factors])


def _log_volume(whiteners: np.ndarray) -> float:
    sizes = -np.log(abs(np.einsum("kii->ki", whiteners))).sum(axis=1)
    return float(np.logaddexp.reduce(sizes)) + LpBall(whiteners.shape[1], 2).closed_log_volume()
