"""Sets up the latent-Gaussian sampler with the cheapest exact Gaussian move."""

import jax
import numpy as np
from jax.tree_util import Partial

from gibbsprior.core.memo import remembered
from gibbsprior.core.precision import Array
from gibbsprior.inference.ellipsoids import (
    SVD_LIMIT,
    dense_forward,
    fits_densely,
    group_sum,
    is_matrix_free,
)
from gibbsprior.inference.likelihoods import Likelihood
from gibbsprior.inference.problem import Problem
from gibbsprior.inference.starts import count_starts, dispersed_starts
from gibbsprior.operators.base import Operator, Scaling
from gibbsprior.operators.matrix import Matrix, invertible
from gibbsprior.samplers.chains import Draws, Kernel
from gibbsprior.samplers.gibbs.banded import ROUNDING, BandedCholesky
from gibbsprior.samplers.gibbs.bounces import BoxBounces
from gibbsprior.samplers.gibbs.cholesky import DataCholesky, PrecisionCholesky
from gibbsprior.samplers.gibbs.counts import CorrectedReflections
from gibbsprior.samplers.gibbs.flow import HamiltonianFlow
from gibbsprior.samplers.gibbs.latent_gaussian import LatentGaussian, Move
from gibbsprior.samplers.gibbs.matrix_free import MatrixFreePrecision
from gibbsprior.samplers.gibbs.reflections import BoxReflections, Walls
from gibbsprior.structure.groups import GroupSum

Coordinates = tuple[Operator, Operator, Operator, Move]
"""The maps z ↦ x, z ↦ Ax and z ↦ Wx, and the move in z."""

_WIDEST_BAND = 96


def has_gibbs(problem: Problem) -> bool:
    """Whether the sampler applies."""
    penalty = group_sum(problem)
    if penalty is None:
        return False
    if not problem.likelihood.is_gaussian:
        return is_matrix_free(problem) and _has_local_bound(penalty) and _has_no_negatives(problem)
    return problem.box.is_everything or not is_matrix_free(problem) or _has_local_bound(penalty)


def _has_local_bound(penalty: GroupSum) -> bool:
    return penalty.count == 1 or penalty.operator.absolute() is not None


@remembered
def _has_no_negatives(problem: Problem) -> bool:
    """Whether A and the box are non-negative, so that the box alone keeps rates positive."""
    absolute, ones = problem.forward.absolute(), np.ones((1, problem.dim))
    if absolute is None or np.any(problem.box.about(0.0)[0] < 0):
        return False
    sums = absolute.apply_rows(ones)
    return np.allclose(problem.forward.apply_rows(ones), sums, rtol=0, atol=1e-12 * sums.max())


def gibbs_chains(
    problem: Problem, y: np.ndarray, chains: int, rng: np.random.Generator
) -> tuple[Kernel, Draws, Draws]:
    """The kernel, the chains' first states, and the data for each row of y."""
    kernel = gibbs_kernel(problem, jax.enable_x64.value)
    from_signal = kernel.to_signal.inverse()
    assert from_signal is not None
    disperse = dispersed_starts if problem.likelihood.is_gaussian else count_starts
    starts = problem.box.mirror(problem.center + disperse(problem, y, chains, rng))
    state = kernel.init(from_signal.apply_rows(starts - problem.center))
    if not problem.likelihood.is_gaussian:
        return kernel, state, {"y": y}
    centered = problem.about_center(y)
    return kernel, state, {"y": centered, "pull": kernel.forward.adjoint_rows(centered)}


@remembered
def gibbs_kernel(problem: Problem, is_float64: bool = True) -> LatentGaussian:
    """The kernel for x − center."""
    penalty = group_sum(problem)
    assert penalty is not None
    build = _matrix_free if is_matrix_free(problem) else _factorised
    # In the band the prior's terms nearly cancel, which float32 cannot bear.
    banded = _banded(problem, penalty) if is_float64 else None
    to_signal, forward, rows, move = banded or build(problem, penalty)
    return LatentGaussian(
        forward,
        GroupSum(rows, penalty.blocks),
        to_signal,
        move,
        problem.scale,
        problem.level,
        problem.half_count,
    )


def _banded(problem: Problem, penalty: GroupSum) -> Coordinates | None:
    rows, forward, dim = penalty.operator, problem.forward, problem.dim
    # The blocks are small, so their operations run slower than those of one large factorisation.
    widest = min(dim // 8, _WIDEST_BAND)
    is_long = len(rows.input_shape) == 1 and dim >= 200 and fits_densely(problem, SVD_LIMIT)
    if not is_long or not problem.box.is_everything or not _has_local_bound(penalty):
        return None
    column = abs(forward.adjoint_rows(forward.apply_rows(np.eye(1, dim, dim // 2))))
    if (column > 10 * ROUNDING * column.max()).sum() > 2 * widest + 1:
        return None
    identity = Scaling(1.0, (dim,))
    # The chain keeps the coordinates that it has under the other moves.
    to_signal = identity if is_matrix_free(problem) else rows.inverse()
    if to_signal is None:
        return None
    coordinates, own_rows = (identity, rows) if to_signal is identity else (rows, identity)
    matrix = dense_forward(problem)
    typical = float(problem.scale.slope(0.0, 0)) ** -2
    move = BandedCholesky.of(matrix.T @ matrix, rows.dense(), typical, coordinates, widest)
    return None if move is None else (to_signal, forward.after(to_signal), own_rows, move)


def _factorised(problem: Problem, penalty: GroupSum) -> Coordinates:
    rows, dim = penalty.operator, problem.dim
    to_signal, orthonormal = rows.inverse(), None
    if to_signal is None:
        orthonormal, triangle = np.linalg.qr(rows.dense())
        to_signal = invertible("W", triangle).inverse()
    forward = to_signal.adjoint_rows(dense_forward(problem))
    count = len(forward)
    # A matrix product runs about three times as fast as a factorisation of equal operation count.
    is_cheaper = 2 * count**2 * dim + count**3 < dim**3
    # In Q, nearly noiseless data would round the prior away from A's null space.
    is_safer = count < dim and np.median(abs(forward).max(axis=0)) > 1e5
    move: Move
    if orthonormal is None and problem.box.is_everything and (is_cheaper or is_safer):
        move = DataCholesky(forward)
    else:
        move = matrix = PrecisionCholesky(forward.T @ forward, orthonormal)
        if not problem.box.is_everything:
            move = BoxBounces(matrix, invertible("W", to_signal.dense()), _walls(problem))
    rows = Scaling(1.0, (dim,)) if orthonormal is None else Matrix(orthonormal)
    return to_signal, Matrix(forward), rows, move


def _matrix_free(problem: Problem, penalty: GroupSum) -> Coordinates:
    rows, identity = penalty.operator, Scaling(1.0, (problem.dim,))
    to_signal = rows.inverse()
    if not problem.likelihood.is_gaussian:
        matrix = MatrixFreePrecision(problem.forward, rows, is_local=True)
        offset = problem.forward.apply_rows(problem.center)
        misfit = Partial(_misfit, problem.likelihood, problem.observed, offset)
        return (
            identity,
            problem.forward,
            rows,
            CorrectedReflections(matrix, _walls(problem), misfit),
        )
    if to_signal is None or _has_local_bound(penalty):
        matrix = MatrixFreePrecision(problem.forward, rows)
        if problem.box.is_everything:
            return identity, problem.forward, rows, HamiltonianFlow(matrix)
        return identity, problem.forward, rows, BoxReflections(matrix, _walls(problem))
    # A transform such as a wavelet's has no local bound, so the chain runs on its coefficients.
    probes = np.random.default_rng(0).choice([-1.0, 1.0], (8, problem.dim))
    column_sizes = (to_signal.adjoint_rows(probes) ** 2).mean(axis=0)
    forward = problem.forward.after(to_signal)
    move = HamiltonianFlow(MatrixFreePrecision(forward, identity, column_sizes))
    return to_signal, forward, identity, move


def _walls(problem: Problem) -> Walls:
    return Walls(*problem.box.about(problem.center))


def _misfit(
    likelihood: Likelihood, observed: Array, offset: Array, prediction: Array, y: Array
) -> Array:
    return likelihood.misfit(offset + prediction, y, observed)
