"""The caller's examples, when they are noisy, incomplete, or measurements of the signals."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from gibbsprior.bodies.base import StarBody
from gibbsprior.core.checks import numeric_array, positive
from gibbsprior.core.labels import align, axes_of
from gibbsprior.core.space import SignalSpace
from gibbsprior.fitting.examples import Examples, check_center, check_weights
from gibbsprior.fitting.sample import Sample, map_blocks
from gibbsprior.fitting.whitening import NOISE_FLOOR
from gibbsprior.inference.measurements import layouts, read_measurements
from gibbsprior.operators.base import Operator
from gibbsprior.operators.convert import as_operator, shaped_operator


@dataclass(frozen=True)
class Measured:
    """values = A x + sd × standard noise, in flat real rows with NaN where missing.

    Attributes:
        operators: One for all the examples, or one for each.
        sd: Of shape (1, m) or (n, m).
        is_direct: Whether the values are the signals' own entries.
        is_exact: Whether no noise was stated, so that ``sd`` is only a floor.
    """

    values: np.ndarray
    operators: list[Operator]
    sd: np.ndarray
    shares: np.ndarray
    space: SignalSpace
    center: np.ndarray | None
    is_direct: bool
    is_exact: bool

    def examples(self, rows: np.ndarray | None = None) -> Examples:
        """Clean examples like these: the given ones, or only their description."""
        if rows is None:
            rows = np.broadcast_to(0.0, (len(self.values), self.space.dim))
        shares = self.shares if len(rows) == len(self.shares) else np.full(len(rows), 1 / len(rows))
        return Examples(Sample.held(rows, shares), self.space, self.center)


def has_gaps(X: Any) -> bool:
    """Whether an entry is NaN or masked. A plain array is read in blocks."""
    X = align("X", X, (), "X")[0]
    is_plain = isinstance(X, np.ndarray) and not np.ma.isMaskedArray(X) and X.dtype.kind in "biufc"
    values = X if is_plain else numeric_array("X", X)
    if values.ndim < 2 or not values.size:
        return False
    return any(map_blocks(lambda part: np.isnan(values[part]).any(), len(values), values[0].size))


def read_measured(
    X: Any, A: Any, noise: Any, weights: Any, center: Any, channel_axis: Any, family: Any
) -> Measured:
    """The arguments of ``fit`` that describe the examples."""
    if A is not None and noise is None:
        raise ValueError("With A, give the standard deviation of the measurements' noise too.")
    rows, columns = axes_of(A) if len(axes_of(A)) == 2 else (None, None)
    X, axes = align("X", X, (rows,) if rows else (), "A's rows")
    given = numeric_array("X", X)
    if given.ndim < 2 or not given.size:
        raise ValueError(
            f"X must hold examples along its first axis, but has shape {given.shape}. Pass "
            "X[None] for one."
        )
    if (bad := np.argwhere(np.isinf(given).reshape(len(given), -1))).size:
        raise ValueError(
            f"X must be finite or NaN, but is {given[np.isinf(given)][0]} at row {bad[0, 0]}, "
            f"column {bad[0, 1]}."
        )
    if A is None:
        space = SignalSpace.of(given.shape[1:], channel_axis, np.iscomplexobj(given))
        operators, space = [as_operator(1.0, space)], replace(space, axes=axes[1:])
    else:
        operators, space = _operators(np.asarray(A) if rows else A, given, channel_axis, family)
        space = replace(space, axes=(columns,)) if columns and len(space.shape) == 1 else space
    if given.shape[1:] not in (shapes := layouts(operators[0], space.shape)):
        raise ValueError(
            f"Each example in X has shape {given.shape[1:]}, but A gives measurements of shape "
            f"{' or '.join(map(str, shapes))}."
        )
    values = read_measurements(given, operators[0], space.shape).values
    shares = check_weights(align("weights", weights, axes[:1], "X")[0], len(values))
    if np.isnan(values[shares > 0]).all():
        raise ValueError("Every entry of X is missing, so there is nothing to learn.")
    if noise is None:
        sd = NOISE_FLOOR * _spreads(values[shares > 0])[None]
    else:
        sd = _noise(align("noise", noise, axes, "X")[0], given.shape, operators[0].is_complex)
    center = check_center(align("center", center, space.axes, "X")[0], space.real_shape)
    return Measured(values, operators, sd, shares, space, center, A is None, noise is None)


def _operators(
    A: Any, Y: np.ndarray, channel_axis: Any, family: Any
) -> tuple[list[Operator], SignalSpace]:
    """One A or one for each example, and the space of their signals."""
    # A list of numbers or of rows of numbers is one matrix.
    is_list = isinstance(A, list | tuple) and len(A) > 0
    is_each = getattr(A, "ndim", 0) == 3 or (is_list and (callable(A[0]) or np.ndim(A[0]) == 2))
    each = [shaped_operator(a) for a in (A if is_each else [A])]
    if is_each and len(each) != len(Y):
        raise ValueError(f"A holds {len(each)} operators, but X has {len(Y)} examples.")
    if isinstance(each[0], Operator) and len(each[0].input_shape) > 1:
        space = SignalSpace.of(each[0].input_shape, channel_axis, each[0].takes_complex)
    elif isinstance(family, StarBody):
        space = family.space
    else:
        shape = Y.shape[1:] if np.isscalar(each[0]) else as_operator(each[0]).input_shape
        space = SignalSpace.of(shape, channel_axis)
    operators = [as_operator(a, space) for a in each]
    if len(shapes := {operator.shape for operator in operators}) > 1:
        raise ValueError(
            f"Every A must have one shape, not {sorted(shapes)}. Pad the shorter ones with rows, "
            "and their measurements with NaN."
        )
    return operators, space


def _noise(noise: Any, shape: tuple[int, ...], is_complex: bool) -> np.ndarray:
    """One row of standard deviations, or one for each example."""
    sd = positive("noise", noise, None)
    if sd.shape not in {(), shape[1:], shape, shape[:1] + (1,) * (len(shape) - 1)}:
        raise ValueError(
            f"noise must be one number, or have the shape of an example, {shape[1:]}, or of X, "
            f"but has shape {sd.shape}. For one number an example, add axes of length 1."
        )
    sd = np.broadcast_to(sd, shape if sd.ndim == len(shape) else (1, *shape[1:]))
    return np.tile(sd.reshape(-1, math.prod(shape[1:])), 1 + is_complex)


def _spreads(values: np.ndarray) -> np.ndarray:
    """Each column's standard deviation, or a stand-in where it has none."""
    spreads = np.ma.masked_invalid(values).std(axis=0).filled(0)
    spreads[spreads < 1e-14 * np.ma.masked_invalid(abs(values)).max(axis=0).filled(0)] = 0
    if not spreads.any():
        raise ValueError("No column of X varies, so there is no spread to learn.")
    return np.where(spreads > 0, spreads, np.median(spreads[spreads > 0]))
