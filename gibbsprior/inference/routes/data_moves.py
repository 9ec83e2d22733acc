"""What a data term adds to the Gibbs sweep's move: outliers, a baseline, and parameters."""

import equinox as eqx
import numpy as np
from jax.tree_util import Partial
from scipy.sparse.linalg import LinearOperator, cg

from gibbsprior.core.precision import Array
from gibbsprior.inference.noise.base import NoiseModel, Slope
from gibbsprior.inference.noise.gaussian import Gaussian, GaussianNoise
from gibbsprior.inference.noise.robust import RobustNoise
from gibbsprior.inference.routes.stand_in import is_matrix_free
from gibbsprior.inference.target import Target
from gibbsprior.inference.terms.data import DataTerm
from gibbsprior.inference.terms.parametric import Parametric
from gibbsprior.inference.terms.prior import PriorTerm
from gibbsprior.operators.base import Operator, Product, Scaling
from gibbsprior.samplers.chains import Draws, Kernel
from gibbsprior.samplers.gibbs.joint import JointReflections
from gibbsprior.samplers.gibbs.latent_gaussian import LatentGaussian
from gibbsprior.samplers.gibbs.matrix_free import MatrixFreePrecision
from gibbsprior.samplers.gibbs.move import Fit, Move
from gibbsprior.samplers.gibbs.outliers import DenseRefit, Outliers, PixelRefit, Refit
from gibbsprior.samplers.gibbs.reflections import Walls
from gibbsprior.samplers.gibbs.shifts import Shifts
from gibbsprior.samplers.gibbs.suspects import Suspects
from gibbsprior.samplers.gibbs.transport import Transport

Coordinates = tuple[Operator, Operator, Operator, Move]
"""The maps z ↦ x, z ↦ Ax and z ↦ Wx, and the move in z."""

_MOST_CARRIED = 128
_SMOOTHING = 0.01
_MOST_ITERATIONS = 200


class TermFit(Fit):
    """A data term in the sweep's coordinates. Under outliers it is the Gaussian given them.

    Attributes:
        term: The term, unless the move has no use for ``predict``.
        offset: What ``misfit`` adds to a prediction.
    """

    noise: NoiseModel
    observed: np.ndarray
    term: DataTerm | None
    center: np.ndarray
    to_signal: Operator
    offset: np.ndarray

    def __init__(self, target: Target, to_signal: Operator, is_centered: bool = False) -> None:
        data = target.data
        self.noise = GaussianNoise(1.0) if isinstance(data.noise, RobustNoise) else data.noise
        self.observed, self.center, self.to_signal = data.observed, target.center, to_signal
        self.term = None if is_centered else data
        self.offset = data.forward.apply_rows(target.center) if is_centered else np.zeros(())

    def predict(self, z: Array, u: Array) -> Array:
        assert self.term is not None
        return self.term.predict(self.center + self.to_signal.apply(z), u)

    def misfit(self, prediction: Array, y: Array) -> Array:
        return self.noise.misfit(self.offset + prediction, y, self.observed)

    def slope_near(self, typical: Array, y: Array) -> tuple[Slope, Array]:
        slope, curvature = self.noise.slope_near(self.offset + typical, y, self.observed)
        return lambda prediction: slope(self.offset + prediction), curvature

    def parameter_energy(self, u: Array) -> Array:
        assert isinstance(self.term, Parametric)
        return self.term.parameter_energy(u)


def walls_of(target: Target) -> Walls:
    """The bounds on x − center."""
    return Walls(*target.box.about(target.center))


def joint_move(target: Target, to_signal: Operator, rows: Operator) -> Coordinates:
    """The sweep's parts for a ``Parametric`` term."""
    data, identity = target.data, Scaling(1.0, (target.dim,))
    assert isinstance(data, Parametric)
    matrix = MatrixFreePrecision(identity, rows)
    if data.tangent is not None or _pixels(data.forward.after(to_signal)) is None:
        matrix = eqx.tree_at(lambda matrix: matrix.most_ratio, matrix, np.asarray(np.inf))
    fit = TermFit(target, to_signal)
    move = JointReflections(matrix, walls_of(target), fit, data.curvatures, data.held)
    is_gaussian = data.is_affine and isinstance(fit.noise, Gaussian)
    if not (is_gaussian and data.own_count and data.fits_densely(_MOST_CARRIED)) or is_matrix_free(
        target
    ):
        return to_signal, identity, rows, move
    is_enough = target.box.is_everything and data.own_count == data.parameter_count == 1
    return to_signal, identity, rows, Transport(move, rows.dense(), data.own_count, is_enough)


def completed_move(target: Target, coordinates: Coordinates) -> Move:
    """The move, with the steps that outliers and a baseline need."""
    (to_signal, forward, rows, move), data = coordinates, target.data
    fit = TermFit(target, to_signal) if isinstance(data, Parametric) else None
    if isinstance(data.noise, RobustNoise):
        refit = _refit(target, to_signal, rows)
        move = Outliers(move, data.noise.law, forward, refit, fit, len(data.observed))
    # A factorisation makes that trade by itself.
    if data.baseline is not None and (fit or is_matrix_free(target)):
        directions = _trades(target, to_signal, rows)
        if len(directions):
            move = Shifts(move, TermFit(target, to_signal), forward, rows, directions)
    return move


def with_suspects(
    kernel: Kernel, sweep: LatentGaussian, target: Target, y: np.ndarray
) -> tuple[Kernel, Draws]:
    """The kernel, with the steps for outliers if it is denoising; and the data for those."""
    data, from_signal = target.data, sweep.to_signal.inverse()
    if not isinstance(data.noise, RobustNoise) or isinstance(data, Parametric):
        return kernel, {}
    if from_signal is None or (pixels := _pixels(data.forward)) is None or not pixels[1].any():
        return kernel, {}
    usual, distances = data.noise.surroundings(y)
    gaps = abs(y - usual) + 1
    # Gross outliers are in no doubt, so they must not take all of the attention.
    suspicion = (pixels[1] != 0) * np.minimum(gaps, np.quantile(gaps, 0.99, axis=1)[:, None]) ** 4
    suspicion = suspicion.cumsum(axis=1)
    own = {"suspicion": suspicion / suspicion[:, -1:], "usual": target.about_center(usual)}
    parts = Partial(_prior_energy, target.prior), data.noise.law, walls_of(target), *pixels
    return Suspects(kernel, sweep.to_signal, from_signal, *parts), own | {
        "scatter": 1 + 2 * distances
    }


def _prior_energy(prior: PriorTerm, offset: Array) -> Array:
    return prior.energy(prior.point_gauge(offset))


def _refit(target: Target, to_signal: Operator, rows: Operator) -> Refit | None:
    data, walls = target.data, walls_of(target)
    if isinstance(data, Parametric) and data.tangent is not None:
        return None
    if not is_matrix_free(target):
        matrix = to_signal.adjoint_rows(data.matrix())
        return DenseRefit(
            matrix, rows.dense(), to_signal, None if target.box.is_everything else walls
        )
    pixels, bound = _pixels(data.forward.after(to_signal)), rows.absolute()
    return None if pixels is None or bound is None else PixelRefit(*pixels, rows, bound, walls)


def _pixels(forward: Operator) -> tuple[np.ndarray, np.ndarray] | None:
    """The entry that each measurement reads and its factor, if it reads one of its own."""
    dim = forward.shape[1]
    probes = np.stack([np.ones(dim), np.arange(dim), np.random.default_rng(0).uniform(1, 2, dim)])
    gains, places, images = forward.apply_rows(probes)
    entries = (places / np.where(gains == 0, 1, gains)).round().clip(0, dim - 1).astype(int)
    is_own = len(np.unique(entries[gains != 0])) == np.count_nonzero(gains)
    if not (is_own and np.allclose(images, gains * probes[2, entries], rtol=1e-10, atol=0)):
        return None
    return np.where(gains == 0, dim, entries), gains


def _trades(target: Target, to_signal: Operator, rows: Operator) -> np.ndarray:
    """Smooth changes of z that look like the baseline, with the changes of u that undo them."""
    data, dim = target.data, target.dim
    assert data.baseline is not None
    whole = data.forward
    if data.is_deflated:
        assert isinstance(whole, Product)
        whole = whole.inner
    forward, probe = whole.after(to_signal), np.random.default_rng(0).standard_normal(dim)
    weight = (
        _SMOOTHING * (forward.apply_rows(probe) ** 2).sum() / (rows.apply_rows(probe) ** 2).sum()
    )

    def gram(z: np.ndarray) -> np.ndarray:
        prior = rows.adjoint_rows(rows.apply_rows(z))
        return forward.adjoint_rows(forward.apply_rows(z)) + weight * prior

    # A constant signal is the one that the iteration would find last.
    from_signal = to_signal.inverse()
    assert from_signal is not None
    flat = from_signal.apply_rows(np.ones(dim))
    matrix, cost = LinearOperator((dim, dim), gram, dtype=float), flat @ gram(flat) + 1e-300
    sides = forward.adjoint_rows(data.baseline.basis.T)
    solved = [cg(matrix, b, flat * (flat @ b) / cost, maxiter=_MOST_ITERATIONS)[0] for b in sides]
    changes = np.nan_to_num(np.stack(solved))
    undone = -forward.apply_rows(changes) @ data.baseline.basis
    mixing, sizes, _ = np.linalg.svd(undone)
    changes, undone = (mixing.T[sizes > 1e-3] @ values for values in (changes, undone))
    if not isinstance(data, Parametric) or not data.flat_count:
        return np.pad(changes, [(0, 0), (0, data.parameter_count)])
    trades = np.hstack([changes, np.zeros((len(changes), data.own_count)), undone])
    return np.vstack([trades, np.eye(data.flat_count, trades.shape[1], dim + data.own_count)])
