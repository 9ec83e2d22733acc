"""The iteration that fits a soft union of ellipsoids, of which one ellipsoid is the simplest.

With a_i = ‖W_i z‖ and q_i ∝ a_i^(−d), the gauge is at most Σ q_i^(1+1/d) a_i, and a ≤ a²/2a' + a'/2
for the current value a'. These bounds leave weighted scatter matrices T_i, and their minimum is
(W_iᵀW_i)⁻¹ = T_i / π_i, with the share of volume π_i ∝ det(T_i)^(1/(d+2)). Noise of covariance N
on the examples adds tr(W_i N W_iᵀ) to a_i² and a multiple of N to T_i.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from jaxtyping import Float
from scipy.linalg import lapack

from gibbsprior.bodies.base import StarBody
from gibbsprior.bodies.linear import Ellipsoid
from gibbsprior.bodies.lp import LpBall
from gibbsprior.bodies.union import SoftUnion
from gibbsprior.fitting.dilate import Dilation
from gibbsprior.fitting.problem import DenseProblem
from gibbsprior.fitting.sample import Sample
from gibbsprior.fitting.validation import Outcome
from gibbsprior.fitting.whitening import Frame
from gibbsprior.structure.soft_minimum import soft_minimum

_MOST_STEPS = 500
_NEGLIGIBLE_SHARE = 1e-3
_CACHED_ENTRIES = 2**18


class Scatter(NamedTuple):
    """The weighted sums of zzᵀ for each component, and the sums of their weights."""

    matrices: Float[np.ndarray, "components dim dim"]
    masses: Float[np.ndarray, " components"]


@dataclass(frozen=True)
class Ellipsoids:
    """A soft union in whitened coordinates."""

    frame: Frame
    whiteners: Float[np.ndarray, "components dim dim"]  # The lower triangular W_i.
    scatter: Scatter  # The sums that the next step would use.
    a: float  # The shape of the random scale, infinite for a fixed one.
    outcome: Outcome

    @property
    def log_volume(self) -> float:
        unit = log_ball_volume(self.whiteners.shape[1]) - self.frame.log_determinant
        return _log_size(self.whiteners) + unit

    def gauges(self, sample: Sample, shrinkage: float) -> np.ndarray:
        noise = _noise_squares(self.whiteners, shrinkage * self.frame.root)
        return sample.measure(lambda z: union_gauges(_squares(self.whiteners, z) + noise, len(z.T)))

    def body(self, factor: float) -> StarBody:
        matrices = factor * self.frame.inverse_matrix @ triangular_inverses(self.whiteners)
        if len(matrices) == 1:
            return Ellipsoid(matrices[0])
        return SoftUnion([Ellipsoid(matrix) for matrix in matrices])


def iterate(
    problem: DenseProblem, sample: Sample, scatter: Scatter, a: float, shrinkage: float, tol: float
) -> Ellipsoids:
    """Step from ``scatter`` until the loss twice falls by less than ``tol`` nats per example.

    Steps carry momentum, which is dropped whenever the loss rises.
    """
    dim, shares, noise_factor = sample.dim, sample.shares, shrinkage * problem.frame.root
    noise = noise_factor @ noise_factor
    best = plain = ahead = _minimise(scatter, noise)  # The last two lack and have momentum.
    lowest, run, slow_steps, steps = math.inf, 0, 0, 0
    while slow_steps < 2 and steps < _MOST_STEPS:
        steps += 1
        problem.bar.update()
        scale = Dilation(1, a)
        gauges, sums = _sweep(sample, ahead, _noise_squares(ahead, noise_factor), scale)
        dilation = problem.dilation(gauges, shares, scale)
        loss = float(shares @ dilation.energy(gauges, dim)) + _log_size(ahead)
        if run > 1 and not loss <= lowest:
            ahead, run = plain, 0
            continue
        slow_steps = slow_steps + 1 if lowest - loss < tol else 0
        best, a, lowest = ahead / dilation.factor, dilation.a, loss
        # Bring the sums to the dilated body, for which the mean of E[1/s | x] is 1.
        size = dilation.factor / (shares @ Dilation(1, a).slope(gauges, dim))
        scatter = Scatter(sums.matrices * size, sums.masses * size)
        previous, plain = plain, _minimise(scatter, noise)
        ahead, run = plain + run / (run + 3) * (plain - previous), run + 1
    return Ellipsoids(problem.frame, best, scatter, a, Outcome(slow_steps >= 2, steps))


def _sweep(
    sample: Sample, whiteners: np.ndarray, noise: np.ndarray, scale: Dilation
) -> tuple[np.ndarray, Scatter]:
    """One pass over the examples: their gauges and the weighted scatter."""
    count, dim = len(whiteners), sample.dim
    dtype = sample.quick_dtype if count > 1 else np.float64
    whiteners, noise = whiteners.astype(dtype), (noise + 1e-24).astype(dtype)

    def block(z: np.ndarray, shares: np.ndarray) -> tuple[np.ndarray, Scatter]:
        z = np.asarray(z, dtype)
        squares = _squares(whiteners, z) + noise
        gauges, parts = map(np.asarray, soft_minimum(squares, dim))
        weights = (shares * scale.slope(gauges, dim) * gauges).astype(dtype)
        weights = parts * (parts > _NEGLIGIBLE_SHARE / count) * weights / squares
        return gauges, Scatter(weighted_scatters(z, weights), weights.sum(axis=1, dtype=float))

    pieces, matrices, masses = [], np.zeros((count, dim, dim)), np.zeros(count)
    for gauges, sums in sample.sweep(block):
        pieces.append(gauges)
        matrices += sums.matrices
        masses += sums.masses
    # A ridge above the rounding error keeps each sum positive definite.
    ridges = 4 * np.finfo(dtype).eps * np.einsum("kii->k", matrices)[:, None, None]
    matrices += ridges * np.eye(dim)
    matrices = np.where(ridges > 0, matrices, 1e-9 * matrices.sum(axis=0))
    masses = np.where(ridges.ravel() > 0, masses, 1e-9 * masses.sum())
    return np.concatenate(pieces, dtype=float), Scatter(matrices, masses)


def _minimise(scatter: Scatter, noise: np.ndarray) -> np.ndarray:
    factors = np.linalg.cholesky(scatter.matrices + scatter.masses[:, None, None] * noise)
    shares = volume_shares(2 * _log_determinants(factors), len(noise))
    return shares[:, None, None] ** 0.5 * triangular_inverses(factors)


def volume_shares(log_determinants: np.ndarray, dim: int) -> np.ndarray:
    """π from the log det(T_i) along the first axis."""
    odds = np.exp((log_determinants - log_determinants.max(axis=0)) / (dim + 2))
    return odds / odds.sum(axis=0)


def weighted_scatters(rows: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Σ w zzᵀ over the rows z, for each row of weights. It skips the weights that are 0."""
    matrices = np.empty((len(weights), rows.shape[1], rows.shape[1]))
    for matrix, w in zip(matrices, weights, strict=True):
        kept = np.flatnonzero(w > 0)
        scaled = rows.take(kept, axis=0)
        scaled *= np.sqrt(w[kept])[:, None]
        matrix[:] = scaled.T @ scaled
    return matrices


def triangular_inverses(factors: np.ndarray) -> np.ndarray:
    """The inverses of a stack of lower triangular matrices."""
    return np.stack([lapack.dtrtri(factor, lower=True)[0] for factor in factors])


def union_gauges(squares: np.ndarray, dim: int) -> np.ndarray:
    """The gauges of a soft union, from its components' squared gauges along the first axis."""
    return np.asarray(soft_minimum(squares, dim)[0])


def log_ball_volume(dim: int) -> float:
    """That of the Euclidean unit ball."""
    return float(LpBall(dim, 2).closed_log_volume())


def _squares(whiteners: np.ndarray, z: np.ndarray) -> Float[np.ndarray, "components rows"]:
    """‖W_i z‖², in pieces that fit the cache."""
    count, dim, _ = whiteners.shape
    size, stacked = max(_CACHED_ENTRIES // (count * dim), 256), whiteners.reshape(-1, dim)
    images = ((stacked @ z[i : i + size].T).reshape(count, dim, -1) for i in range(0, len(z), size))
    return np.concatenate([np.einsum("kdn,kdn->kn", image, image) for image in images], axis=1)


def _noise_squares(whiteners: np.ndarray, noise_factor: np.ndarray) -> np.ndarray:
    return ((whiteners @ noise_factor) ** 2).sum(axis=(1, 2))[:, None]


def _log_determinants(triangles: np.ndarray) -> np.ndarray:
    return np.log(abs(triangles.diagonal(axis1=1, axis2=2))).sum(axis=1)


def _log_size(whiteners: np.ndarray) -> float:
    """The log of the union's volume over the unit ball's."""
    return np.logaddexp.reduce(-_log_determinants(whiteners))
