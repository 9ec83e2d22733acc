"""Sets up the latent-Gaussian sampler with the cheapest exact Gaussian move."""

import jax
import numpy as np

from gibbsprior.core.memo import remembered
from gibbsprior.inference.noise.gaussian import Gaussian
from gibbsprior.inference.noise.robust import RobustNoise
from gibbsprior.inference.routes.data_moves import (
    Coordinates,
    TermFit,
    completed_move,
    joint_move,
    walls_of,
    with_suspects,
)
from gibbsprior.inference.routes.pilot import rough_fits
from gibbsprior.inference.routes.stand_in import is_matrix_free, prefers_stand_in, stored_entries
from gibbsprior.inference.routes.starts import (
    count_starts,
    dispersed_starts,
    possible_starts,
    row_stand_ins,
)
from gibbsprior.inference.target import Target
from gibbsprior.inference.terms.data import SVD_LIMIT, DataTerm, LinearGaussian
from gibbsprior.inference.terms.parametric import Parametric
from gibbsprior.operators.base import Operator, Scaling
from gibbsprior.operators.matrix import Matrix, invertible
from gibbsprior.operators.sparse import Sparse, compact
from gibbsprior.samplers.chains import Draws, Kernel
from gibbsprior.samplers.gibbs.banded import ROUNDING, BandedCholesky
from gibbsprior.samplers.gibbs.bounces import BoxBounces
from gibbsprior.samplers.gibbs.cholesky import DataCholesky, PrecisionCholesky
from gibbsprior.samplers.gibbs.counts import CorrectedReflections
from gibbsprior.samplers.gibbs.flow import HamiltonianFlow
from gibbsprior.samplers.gibbs.joint import JointSweep
from gibbsprior.samplers.gibbs.latent_gaussian import LatentGaussian
from gibbsprior.samplers.gibbs.matrix_free import MatrixFreePrecision
from gibbsprior.samplers.gibbs.move import Move
from gibbsprior.samplers.gibbs.norms import NormGibbs
from gibbsprior.samplers.gibbs.overrelaxation import MOST_STEPS, Overrelaxation, is_local
from gibbsprior.samplers.gibbs.reflections import BoxReflections
from gibbsprior.samplers.gibbs.residuals import ResidualStretches
from gibbsprior.structure.experts import ExpertField
from gibbsprior.structure.groups import GroupSum
from gibbsprior.structure.scale import VagueScale

Penalty = GroupSum | ExpertField

_WIDEST_BAND = 96
_LEAST_POSITIVE_SHARE = 0.2


def applies(target: Target) -> bool:
    return target.declares(GroupSum) and has_move(target, target.declared(GroupSum))


def has_move(target: Target, penalty: Penalty) -> bool:
    """Whether a move of the signal given the variances suits this data term and box."""
    # For a small problem that is not Gaussian given its latents, NUTS is the faster.
    is_worth_it = _is_gaussian_given_latents(target.data) or is_matrix_free(target)
    return is_worth_it and can_move(target, penalty)


def can_move(target: Target, penalty: Penalty) -> bool:
    """Whether there is such a move at all."""
    is_free = _has_local_bound(penalty) or target.box.is_everything
    if _is_gaussian_given_latents(target.data):
        return is_free or not is_matrix_free(target)
    return is_free and _has_start(target)


def _is_gaussian_given_latents(data: DataTerm) -> bool:
    is_affine = not isinstance(data, Parametric) or data.is_affine
    return is_affine and isinstance(data.noise, Gaussian | RobustNoise)


def _is_quadratic(data: DataTerm) -> bool:
    return _is_gaussian_given_latents(data) and not isinstance(data, Parametric)


def _has_local_bound(penalty: Penalty) -> bool:
    return penalty.count == 1 or penalty.operator.absolute() is not None


@remembered
def _has_start(target: Target) -> bool:
    """Whether a flat enough signal in the box has positive rates, where those are needed."""
    data = target.data
    if isinstance(data, Parametric) and data.tangent is not None:
        return not (data.noise.is_rate and np.any(target.box.about(np.zeros(()))[0] < 0))
    return not data.noise.is_rate or data.positive_share(target.box) >= _LEAST_POSITIVE_SHARE


def kernel(
    target: Target, y: np.ndarray, chains: int, rng: np.random.Generator
) -> tuple[Kernel, Draws, Draws]:
    sweep = _overrelaxed(target) or gibbs_sweep(target, jax.enable_x64.value)
    plain, state, data = started(sweep, target, y, chains, rng)
    whole, own = with_suspects(plain, sweep, target, y)
    return whole, state, data | own


def started(
    sweep: LatentGaussian, target: Target, y: np.ndarray, chains: int, rng: np.random.Generator
) -> tuple[Kernel, Draws, Draws]:
    """The kernel of a sweep, its chains' first states, and the data for each row."""
    term, data, from_signal = target.data, {"y": y}, sweep.to_signal.inverse()
    assert from_signal is not None
    if term.baseline is not None:
        data["weights"] = row_stand_ins(target, y)[0]
    if isinstance(term, Parametric):
        means, roots = rough_fits(target, y, chains, rng)
        starts, u = np.split(means, [target.dim], axis=-1)
        starts = starts + roots[..., : target.dim] * rng.standard_normal(starts.shape)
        z = from_signal.apply_rows(possible_starts(target, y, starts, u))
        return JointSweep(sweep), JointSweep(sweep).init(z, u), data
    if _is_gaussian_given_latents(term):
        centered = target.about_center(y)
        data |= {"y": centered, "backprojection": sweep.forward.adjoint_rows(centered)}
    starts = (count_starts if term.noise.is_rate else dispersed_starts)(target, y, chains, rng)
    return sweep, sweep.init(from_signal.apply_rows(possible_starts(target, y, starts))), data


@remembered
def gibbs_sweep(target: Target, is_float64: bool = True) -> NormGibbs:
    """The kernel for x − center, with a reversible move."""
    penalty, data = target.declared(GroupSum), target.data
    build = _factorised if _is_quadratic(data) and not is_matrix_free(target) else matrix_free
    # In the band the prior's terms nearly cancel, which float32 cannot bear.
    banded = _banded(target, penalty) if is_float64 and isinstance(data, LinearGaussian) else None
    return _sweep_of(target, banded or build(target, penalty))


@remembered
def _overrelaxed(target: Target) -> NormGibbs | None:
    """The kernel that reflects one entry at a time, where that is the quickest."""
    penalty, data, box = target.declared(GroupSum), target.data, target.box
    if not isinstance(data, LinearGaussian) or penalty.count == 1:
        return None
    is_small, identity = not is_matrix_free(target), Scaling(1.0, (target.dim,))
    if is_small and (data.level.is_random or isinstance(target.prior.scale, VagueScale)):
        return None  # How stiff it is shows only in the run, and a factorisation does not care.
    to_signal, forward, rows, sizes = identity, data.forward, penalty.operator, np.ones(())
    if not is_local(rows):
        if rows.inverse() is None or not box.is_everything:
            return None
        (to_signal, forward, sizes), rows = _coefficients(target, rows), identity
    if is_small:
        forward = compact(to_signal.adjoint_rows(data.matrix()))
    matrix = MatrixFreePrecision(forward, rows, sizes)
    move = Overrelaxation(matrix, None if box.is_everything else walls_of(target))
    if is_small and not _beats_factorising(target, move):
        return None
    return _sweep_of(target, (to_signal, forward, rows, move))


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


def _coefficients(target: Target, rows: Operator) -> tuple[Operator, Operator, np.ndarray]:
    """For z = Wx: the maps to x and to Ax, and about the squared norms of the first's columns."""
    to_signal = rows.inverse()
    assert to_signal is not None
    probes = np.random.default_rng(0).choice([-1.0, 1.0], (8, target.dim))
    sizes = (to_signal.adjoint_rows(probes) ** 2).mean(axis=0)
    return to_signal, target.data.forward.after(to_signal), sizes


def _sweep_of(target: Target, coordinates: Coordinates) -> NormGibbs:
    (to_signal, forward, rows, _), data = coordinates, target.data
    own, move = GroupSum(rows, target.declared(GroupSum).blocks), completed_move(target, coordinates)
    if data.level.is_random and _is_quadratic(data) and prefers_stand_in(target):
        move = ResidualStretches(move, forward, rows, data.level, data.half_count)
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
    prefers_coefficients = not _has_local_bound(penalty) or (is_small and penalty.count == 1)
    if to_signal is not None and prefers_coefficients and target.box.is_everything:
        # A transform such as a wavelet's has no local bound, so the chain runs on its coefficients.
        (to_signal, forward, column_sizes), rows = _coefficients(target, rows), identity
    else:
        to_signal = identity
        rows = Matrix(rows.dense()) if is_small and rows.absolute() is None else rows
    if isinstance(data, Parametric):
        return joint_move(target, to_signal, rows)
    is_gaussian = _is_gaussian_given_latents(data)
    matrix = MatrixFreePrecision(forward, rows, column_sizes, is_local=not is_gaussian)
    move: Move = HamiltonianFlow(matrix)
    if not is_gaussian:
        fit = TermFit(target, to_signal, is_centered=True)
        move = CorrectedReflections(matrix, walls_of(target), fit)
    elif not target.box.is_everything:
        move = BoxReflections(matrix, walls_of(target))
    return to_signal, forward, rows, move
