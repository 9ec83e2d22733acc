"""Sets up the latent-Gaussian sampler with the cheapest exact Gaussian move."""

import jax
import numpy as np

from gibbsprior.inference.ellipsoids import SVD_LIMIT, dense_forward, fits_densely, group_sum
from gibbsprior.inference.problem import Problem
from gibbsprior.inference.starts import dispersed_starts
from gibbsprior.operators.base import Operator, Scaling
from gibbsprior.operators.matrix import Matrix, invertible
from gibbsprior.results.memo import remembered
from gibbsprior.samplers.chains import Kernel
from gibbsprior.samplers.chebyshev import HamiltonianFlow
from gibbsprior.samplers.cholesky import DataCholesky, PrecisionCholesky
from gibbsprior.samplers.ellipsoid import Draws
from gibbsprior.samplers.groups import GroupSum
from gibbsprior.samplers.latent_gaussian import GaussianMove, LatentGaussian

_ALWAYS_DENSE = 400

Coordinates = tuple[Operator, Operator, Operator, GaussianMove]
"""The maps z ↦ x, z ↦ Ax and z ↦ Wx, and the move in z."""


def gibbs_chains(
    problem: Problem, y: np.ndarray, chains: int, rng: np.random.Generator
) -> tuple[Kernel, Draws, Draws]:
    """The kernel, the chains' first states, and the data for each row of y."""
    kernel, centered = gibbs_kernel(problem), problem.about_center(y)
    from_signal = kernel.to_signal.inverse()
    assert from_signal is not None
    state = kernel.init(from_signal.apply_rows(dispersed_starts(problem, y, chains, rng)))
    return kernel, state, {"y": centered, "pull": kernel.forward.adjoint_rows(centered)}


@remembered
def gibbs_kernel(problem: Problem) -> LatentGaussian:
    """The kernel for x − center."""
    penalty = group_sum(problem)
    assert penalty is not None
    build = _factorised if _is_dense(problem, penalty.operator) else _matrix_free
    to_signal, forward, rows, move = build(problem, penalty)
    return LatentGaussian(
        forward,
        GroupSum(rows, penalty.blocks),
        to_signal,
        move,
        problem.scale,
        problem.level,
        problem.half_count,
    )


def _is_dense(problem: Problem, rows: Operator) -> bool:
    # Maps that already store most of their entries gain nothing from being applied matrix-free.
    def is_full(operator: Operator) -> bool:
        stored = sum(np.size(leaf) for leaf in jax.tree.leaves(operator))
        return stored >= operator.shape[0] * operator.shape[1] / 4

    has_full_map = is_full(problem.forward) or is_full(rows)
    return fits_densely(problem, SVD_LIMIT if has_full_map else _ALWAYS_DENSE)


def _factorised(problem: Problem, penalty: GroupSum) -> Coordinates:
    rows, dim = penalty.operator, problem.dim
    to_signal, orthonormal = rows.inverse(), None
    if to_signal is None:
        orthonormal, triangle = np.linalg.qr(rows.dense())
        to_signal = invertible("W", triangle).inverse()
    forward = to_signal.adjoint_rows(dense_forward(problem))
    count = len(forward)
    move: GaussianMove
    # A matrix product runs about three times as fast as a factorisation of equal operation count.
    if orthonormal is None and 2 * count**2 * dim + count**3 < dim**3:
        move = DataCholesky(forward)
    else:
        move = PrecisionCholesky(forward.T @ forward, orthonormal)
    rows = Scaling(1.0, (dim,)) if orthonormal is None else Matrix(orthonormal)
    return to_signal, Matrix(forward), rows, move


def _matrix_free(problem: Problem, penalty: GroupSum) -> Coordinates:
    rows, identity = penalty.operator, Scaling(1.0, (problem.dim,))
    to_signal = rows.inverse()
    if to_signal is None or rows.absolute() is not None or penalty.count == 1:
        return identity, problem.forward, rows, HamiltonianFlow(problem.forward, rows)
    # A transform such as a wavelet's has no local bound, so the chain runs on its coefficients.
    probes = np.random.default_rng(0).choice([-1.0, 1.0], (8, problem.dim))
    column_sizes = (to_signal.adjoint_rows(probes) ** 2).mean(axis=0)
    forward = problem.forward.after(to_signal)
    return to_signal, forward, identity, HamiltonianFlow(forward, identity, column_sizes)
