"""The family "ellipsoid", from which every other dense family starts.

Few examples make the short axes far too short, and the long ones about right. A larger dilate
would lengthen them all alike, and so widen every interval of the posterior. So held-out examples
measure each axis.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy.optimize import isotonic_regression

from gibbsprior.fitting.dilate import Dilation
from gibbsprior.fitting.methods.ellipsoids import WIDEST, resume, train_on_folds
from gibbsprior.fitting.methods.scatter import Ellipsoids, triangular_inverses
from gibbsprior.fitting.problem import DenseProblem
from gibbsprior.fitting.validation import Trial

_FIRST_SHRINKAGE = 0.1
_FEW = 50  # Examples for each dimension.
_STEPS = 12


def try_ellipsoid(problem: DenseProblem) -> Trial[Ellipsoids]:
    """One ellipsoid, whose axes are lengthened if the examples are few."""
    first = _FIRST_SHRINKAGE if problem.options.shrinkage is None else problem.options.shrinkage
    is_lengthened = first > 0 and len(problem.pool) < _FEW * problem.dim
    models, shrinkage = train_on_folds(problem, 1, first, np.inf if is_lengthened else WIDEST)
    axes = _held_out_axes(problem, models) if is_lengthened else None
    if axes is not None:
        models = [_lengthened(model, axes) for model in models]

    def refit() -> Ellipsoids:
        model = resume(problem, problem.everything, models[0], shrinkage, tighter=1e5)
        return model if axes is None else _lengthened(model, axes)

    return Trial(problem, "ellipsoid", None, True, shrinkage, models, refit)


def _held_out_axes(problem: DenseProblem, models: Sequence[Ellipsoids]) -> np.ndarray:
    """The squared lengths, longest first, that best explain the held-out examples.

    Each fold's ellipsoid keeps its directions, and the folds' axes are matched by rank.
    """
    energies, fitted = [], []
    for model, fold in zip(models, problem.folds, strict=True):
        squares, axes = _principal_axes(model)
        energies.append((fold.held_out.rows @ problem.frame.inverse_root @ axes) ** 2)
        # Directions that hold only noise have no order, so they share their energy.
        is_noise = squares < 1.01 * squares[-1]
        energies[-1][:, is_noise] = energies[-1][:, is_noise].mean(axis=1, keepdims=True)
        fitted.append(np.broadcast_to(squares, energies[-1].shape))
    energy, least = np.concatenate(energies) + problem.floor**2, np.concatenate(fitted)
    shares, squares, dilation = problem.held_out_shares, np.zeros(problem.dim), None
    # The likelihood leans on examples of small gauge, and alone would go past the variance.
    enough = shares @ energy / (problem.dim + 1)
    for _ in range(_STEPS):
        gauges = np.sqrt((energy / np.maximum(least, squares)).sum(axis=1))
        dilation = problem.dilation(gauges, shares, dilation)
        weights = shares * Dilation(1, dilation.a).slope(gauges, problem.dim) / gauges
        squares = isotonic_regression(np.minimum(weights @ energy, enough), increasing=False).x
    return squares


def _lengthened(model: Ellipsoids, squares: np.ndarray) -> Ellipsoids:
    """The ellipsoid with no axis shorter than the given one of the same rank."""
    own, axes = _principal_axes(model)
    stretches = np.sqrt(np.maximum(squares / own, 1))
    matrix = model.frame.root @ axes * (np.sqrt(own) * stretches)
    whiteners = triangular_inverses(np.linalg.qr(matrix.T).R.T[None])
    note = (
        f"Held-out examples lengthened the axes by a factor of {np.median(stretches):.3g} at the "
        f"median, and {stretches.max():.3g} at most."
    )
    return replace(model, whiteners=whiteners, outcome=replace(model.outcome, notes=(note,)))


def _principal_axes(model: Ellipsoids) -> tuple[np.ndarray, np.ndarray]:
    """Squared lengths, longest first, and directions as columns, in standardised coordinates."""
    _, values, directions = np.linalg.svd(model.whiteners[0] @ model.frame.root)
    return values[::-1] ** -2, directions[::-1].T
