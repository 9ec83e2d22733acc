"""Sets up the latent-Gaussian sampler with the cheapest exact Gaussian move."""

import jax
import numpy as np
from jax.tree_util import Partial

from gibbsprior.core.memo import remembered
from gibbsprior.core.precision import Array
from gibbsprior.inference.noise.base import NoiseModel
from gibbsprior.inference.routes.stand_in import is_matrix_free
from gibbsprior.inference.routes.starts import count_starts, dispersed_starts
from gibbsprior.inference.target import Target
from gibbsprior.inference.terms.data import SVD_LIMIT, LinearGaussian
from gibbsprior.operators.base import Operator, Scaling
from gibbsprior.operators.matrix import Matrix, invertible
from gibbsprior.samplers.chains import Draws, Kernel
from gibbsprior.samplers.gibbs.banded import ROUNDING, BandedCholesky
from gibbsprior.samplers.gibbs.bounces import BoxBounces
from gibbsprior.samplers.gibbs.cholesky import DataCholesky, PrecisionCholesky
from gibbsprior.samplers.gibbs.counts import CorrectedReflections
from gibbsprior.samplers.gibbs.flow import HamiltonianFlow
from gibbsprior.samplers.gibbs.matrix_free import MatrixFreePrecision
from gibbsprior.samplers.gibbs.move import Move
from gibbsprior.samplers.gibbs.norms import NormGibbs
from gibbsprior.samplers.gibbs.reflections import BoxReflections, Walls
from gibbsprior.structure.groups import GroupSum

Coordinates = tuple[Operator, Operator, Operator, Move]
"""The maps z ↦ x, z ↦ Ax and z ↦ Wx, and the move in z."""

_WIDEST_BAND = 96


def applies(target: Target) -> bool:
    if not target.declares(GroupSum):
        return False
    penalty = target.declared(GroupSum)
    if not isinstance(target.data, LinearGaussian):
        return is_matrix_free(target) and _has_local_bound(penalty) and _has_no_negatives(target)
    return target.box.is_everything or not is_matrix_free(target) or _has_local_bound(penalty)


def _has_local_bound(penalty: GroupSum) -> bool:
    return penalty.count == 1 or penalty.operator.absolute() is not None


@remembered
def _has_no_negatives(target: Target) -> bool:
    """Whether A and the box are non-negative, so that the box alone keeps rates positive."""
    absolute, ones = target.data.forward.absolute(), np.ones((1, target.dim))
    if absolute is None or np.any(target.box.about(np.zeros(()))[0] < 0):
        return False
    sums = absolute.apply_rows(ones)
    return np.allclose(target.data.forward.apply_rows(ones), sums, rtol=0, atol=1e-12 * sums.max())


def kernel(
    target: Target, y: np.ndarray, chains: int, rng: np.random.Generator
) -> tuple[Kernel, Draws, Draws]:
    sweep = gibbs_sweep(target, jax.enable_x64.value)
    from_signal = sweep.to_signal.inverse()
    assert from_signal is not None
    if isinstance(target.data, LinearGaussian):
        starts, centered = dispersed_starts(target, y, chains, rng), target.about_center(y)
        data = {"y": centered, "backprojection": sweep.forward.adjoint_rows(centered)}
    else:
        starts, data = count_starts(target, y, chains, rng), {"y": y}
    starts = target.box.mirror(target.center + starts) - target.center
    return sweep, sweep.init(from_signal.apply_rows(starts)), data


@remembered
def gibbs_sweep(target: Target, is_float64: bool = True) -> NormGibbs:
    """The kernel for x − center."""
    penalty, data = target.declared(GroupSum), target.data
    build = _matrix_free if is_matrix_free(target) else _factorised
    # In the band the prior's terms nearly cancel, which float32 cannot bear.
    banded = _banded(target, penalty) if is_float64 else None
    to_signal, forward, rows, move = banded or build(target, penalty)
    own = GroupSum(rows, penalty.blocks)
    return NormGibbs(forward, to_signal, move, data.level, data.half_count, own, target.prior.scale)


def _banded(target: Target, penalty: GroupSum) -> Coordinates | None:
    rows, forward, dim = penalty.operator, target.data.forward, target.dim
    # The blocks are small, so their operations run slower than those of one large factorisation.
    widest = min(dim // 8, _WIDEST_BAND)
    is_long = len(rows.input_shape) == 1 and dim >= 200 and target.data.fits_densely(SVD_LIMIT)
    if not is_long or not target.box.is_everything or not _has_local_bound(penalty):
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


def _factorised(target: Target, penalty: GroupSum) -> Coordinates:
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
        move = matrix = PrecisionCholesky(forward.T @ forward, orthonormal)
        if not target.box.is_everything:
            move = BoxBounces(matrix, invertible("W", to_signal.dense()), _walls(target))
    rows = Scaling(1.0, (dim,)) if orthonormal is None else Matrix(orthonormal)
    return to_signal, Matrix(forward), rows, move


def _matrix_free(target: Target, penalty: GroupSum) -> Coordinates:
    rows, identity = penalty.operator, Scaling(1.0, (target.dim,))
    to_signal = rows.inverse()
    if not isinstance(target.data, LinearGaussian):
        matrix = MatrixFreePrecision(target.data.forward, rows, is_local=True)
        offset = target.data.forward.apply_rows(target.center)
        misfit = Partial(_misfit, target.data.noise, target.data.observed, offset)
        return (
            identity,
            target.data.forward,
            rows,
            CorrectedReflections(matrix, _walls(target), misfit),
        )
    if to_signal is None or _has_local_bound(penalty):
        matrix = MatrixFreePrecision(target.data.forward, rows)
        if target.box.is_everything:
            return identity, target.data.forward, rows, HamiltonianFlow(matrix)
        return identity, target.data.forward, rows, BoxReflections(matrix, _walls(target))
    # A transform such as a wavelet's has no local bound, so the chain runs on its coefficients.
    probes = np.random.default_rng(0).choice([-1.0, 1.0], (8, target.dim))
    column_sizes = (to_signal.adjoint_rows(probes) ** 2).mean(axis=0)
    forward = target.data.forward.after(to_signal)
    move = HamiltonianFlow(MatrixFreePrecision(forward, identity, column_sizes))
    return to_signal, forward, identity, move


def _walls(target: Target) -> Walls:
    return Walls(*target.box.about(target.center))


def _misfit(
    noise: NoiseModel, observed: Array, offset: Array, prediction: Array, y: Array
) -> Array:
    return noise.misfit(offset + prediction, y, observed)
