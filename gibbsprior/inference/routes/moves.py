"""Chooses the cheapest exact move of the signal, given the prior's variances."""

import numpy as np

from gibbsprior.inference.noise.gaussian import Gaussian
from gibbsprior.inference.noise.robust import RobustNoise
from gibbsprior.inference.routes.data_moves import (
    Coordinates,
    TermFit,
    joint_move,
    walls_of,
)
from gibbsprior.inference.routes.stand_in import is_matrix_free, stored_entries
from gibbsprior.inference.target import Target
from gibbsprior.inference.terms.data import SVD_LIMIT, DataTerm, LinearGaussian
from gibbsprior.inference.terms.parametric import Parametric
from gibbsprior.operators.base import Operator, Scaling
from gibbsprior.operators.convolution import FourierMultiplier
from gibbsprior.operators.matrix import Matrix, invertible
from gibbsprior.operators.sparse import Sparse, compact
from gibbsprior.samplers.gibbs.banded import ROUNDING, BandedCholesky
from gibbsprior.samplers.gibbs.bounces import BoxBounces
from gibbsprior.samplers.gibbs.cholesky import DataCholesky, PrecisionCholesky
from gibbsprior.samplers.gibbs.counts import CorrectedReflections
from gibbsprior.samplers.gibbs.flow import HamiltonianFlow
from gibbsprior.samplers.gibbs.matrix_free import MatrixFreePrecision, slack_of
from gibbsprior.samplers.gibbs.move import Move
from gibbsprior.samplers.gibbs.overrelaxation import MOST_STEPS, Overrelaxation, is_local
from gibbsprior.samplers.gibbs.reflections import BoxReflections
from gibbsprior.samplers.gibbs.surrogate import Surrogate, covering_convolution
from gibbsprior.structure.experts import ExpertField
from gibbsprior.structure.groups import GroupSum
from gibbsprior.structure.scale import VagueScale

Penalty = GroupSum | ExpertField

_WIDEST_BAND = 96
_FEW = 200
_LOOSE = 1.4
_COSTLY = 150
"""The entries of A for each unknown, above which its products cost many FFTs."""


def is_gaussian_given_latents(data: DataTerm) -> bool:
    is_affine = not isinstance(data, Parametric) or data.is_affine
    return is_affine and isinstance(data.noise, Gaussian | RobustNoise)


def is_quadratic(data: DataTerm) -> bool:
    return is_gaussian_given_latents(data) and not isinstance(data, Parametric)


def has_local_bound(penalty: Penalty) -> bool:
    return penalty.count == 1 or penalty.operator.absolute() is not None


def overrelaxed(target: Target) -> Coordinates | None:
    """The move that reflects one entry at a time, where that is the quickest."""
    penalty, data, box = target.declared(GroupSum), target.data, target.box
    if not isinstance(data, LinearGaussian) or penalty.count == 1:
        return None
    is_small, identity = not is_matrix_free(target), Scaling(1.0, (target.dim,))
    if is_small and (data.level.is_random or isinstance(target.prior.scale, VagueScale)):
        return None  # How stiff it is shows only in the run, and a factorisation does not care.
    if is_small and target.prior.scale.is_random and target.dim < _FEW:
        return None  # Fresh draws move a small signal's scale twice as fast.
    to_signal: Operator
    to_signal, forward, rows, sizes = identity, data.forward, penalty.operator, np.ones(())
    if not is_local(rows):
        if rows.inverse() is None or not box.is_everything:
            return None
        (to_signal, forward, sizes), rows = _coefficients(target, rows), identity
    if is_small:
        forward = compact(to_signal.adjoint_rows(data.matrix()))
    root = _surrogate(target, to_signal)
    matrix = MatrixFreePrecision(forward if root is None else root, rows, sizes)
    move = Overrelaxation(matrix, None if box.is_everything else walls_of(target))
    if is_small and not _beats_factorising(target, move):
        return None
    return to_signal, forward, rows, move if root is None else Surrogate(move, forward, root)


def _beats_factorising(target: Target, move: Overrelaxation) -> bool:
    """By the measured times of a sweep's parts, in nanoseconds."""
    matrix, dim, penalty = move.matrix, target.dim, target.declared(GroupSum)
    probe = np.random.default_rng(0).standard_normal(dim)
    stiffness = (matrix.rows.apply_rows(probe) ** 2).mean() / target.prior.scale.typical**2
    steps = move.steps(np.asarray(stiffness * penalty.count / dim), 1.0)
    count = min(matrix.forward.shape)
    own = (steps + 1) * (20 * dim + 0.2 * stored_entries(matrix.forward))
    if isinstance(matrix.forward, Sparse) and target.box.is_everything:
        return bool(own < 200 * dim)
    other = 0.02 * min(dim**3 / 3, count**2 * dim) if target.box.is_everything else 0.06 * dim**3
    return bool(own < other and steps < MOST_STEPS / 2)


def banded_move(target: Target, penalty: GroupSum) -> Coordinates | None:
    rows, forward, dim = penalty.operator, target.data.forward, target.dim
    # The blocks are small, so their operations run slower than those of one large factorisation.
    widest = min(dim // 8, _WIDEST_BAND)
    is_long = len(rows.input_shape) == 1 and dim >= 200 and target.data.fits_densely(SVD_LIMIT)
    if not is_long or not target.box.is_everything or not has_local_bound(penalty):
        return None
    column = abs(forward.adjoint_rows(forward.apply_rows(np.eye(1, dim, dim // 2))))
    if (column > 10 * ROUNDING * column.max()).sum() > 2 * widest + 1:
        return None
    identity = Scaling(1.0, (dim,))
    # The chain keeps the coordinates that it has under the other moves.
    to_signal = identity if is_matrix_free(target) else rows.inverse()
    if to_signal is None:
        return None
    coordinates, own_rows = (identity, rows) if to_signal is identity else (rows, identity)
    matrix = target.data.matrix()
    typical = target.prior.scale.typical**2
    move = BandedCholesky.of(matrix.T @ matrix, rows.dense(), typical, coordinates, widest)
    return None if move is None else (to_signal, forward.after(to_signal), own_rows, move)


def factorised(target: Target, penalty: GroupSum) -> Coordinates:
    rows, dim = penalty.operator, target.dim
    to_signal, orthonormal = rows.inverse(), None
    if to_signal is None:
        orthonormal, triangle = np.linalg.qr(rows.dense())
        to_signal = invertible("W", triangle).inverse()
    forward = to_signal.adjoint_rows(target.data.matrix())
    count = len(forward)
    # A matrix product runs about three times as fast as a factorisation of equal operation count.
    is_cheaper = 2 * count**2 * dim + count**3 < dim**3
    # In Q, nearly noiseless data would round the prior away from A's null space.
    is_safer = count < dim and np.median(abs(forward).max(axis=0)) > 1e5
    move: Move
    if orthonormal is None and target.box.is_everything and (is_cheaper or is_safer):
        move = DataCholesky(forward)
    else:
        move = matrix = PrecisionCholesky(forward, orthonormal)
        if not target.box.is_everything:
            move = BoxBounces(matrix, invertible("W", to_signal.dense()), walls_of(target))
    rows = Scaling(1.0, (dim,)) if orthonormal is None else Matrix(orthonormal)
    return to_signal, Matrix(forward), rows, move


def matrix_free(target: Target, penalty: Penalty) -> Coordinates:
    """The move that needs only products with A and W."""
    data, rows, identity = target.data, penalty.operator, Scaling(1.0, (target.dim,))
    to_signal, forward, column_sizes = rows.inverse(), data.forward, np.ones(())
    is_small = not is_matrix_free(target)
    prefers_coefficients = is_small if penalty.count == 1 else slack_of(rows) > _LOOSE
    if to_signal is not None and prefers_coefficients and target.box.is_everything:
        # A transform such as a wavelet's has a loose bound, so the chain runs on its coefficients.
        (to_signal, forward, column_sizes), rows = _coefficients(target, rows), identity
    else:
        to_signal = identity
        rows = Matrix(rows.dense()) if is_small and rows.absolute() is None else rows
    if isinstance(data, Parametric):
        return joint_move(target, to_signal, rows)
    is_gaussian = is_gaussian_given_latents(data)
    root = _surrogate(target, to_signal)
    used = forward if root is None else root
    matrix = MatrixFreePrecision(used, rows, column_sizes, is_local=not is_gaussian)
    move: Move = HamiltonianFlow(matrix)
    if not is_gaussian:
        fit = TermFit(target, to_signal, is_centered=True)
        move = CorrectedReflections(matrix, walls_of(target), fit)
    elif not target.box.is_everything:
        move = BoxReflections(matrix, walls_of(target))
    return to_signal, forward, rows, move if root is None else Surrogate(move, forward, root)


def _coefficients(target: Target, rows: Operator) -> tuple[Operator, Operator, np.ndarray]:
    """For z = Wx: the maps to x and to Ax, and about the squared norms of the first's columns."""
    to_signal = rows.inverse()
    assert to_signal is not None
    probes = np.random.default_rng(0).choice([-1.0, 1.0], (8, target.dim))
    sizes = (to_signal.adjoint_rows(probes) ** 2).mean(axis=0)
    return to_signal, target.data.forward.after(to_signal), sizes


def _surrogate(target: Target, to_signal: Operator) -> FourierMultiplier | None:
    data, space = target.data, target.space
    is_plain = isinstance(data, LinearGaussian) and data.baseline is None
    is_image = isinstance(to_signal, Scaling) and len(space.grid) > 1 and space.plane_count == 1
    is_costly = is_matrix_free(target) and stored_entries(data.forward) > _COSTLY * target.dim
    return (
        covering_convolution(data.forward, space.grid)
        if is_plain and is_image and is_costly
        else None
    )
