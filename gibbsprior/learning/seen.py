"""Coordinates for the directions that measurements see, in which their noise is white."""

import math
from dataclasses import dataclass, replace

import numpy as np

from gibbsprior.core.checks import require_memory
from gibbsprior.learning.expectation import Part, Readings
from gibbsprior.learning.measured import Measured

_MOST_NAMED = 8


@dataclass(frozen=True)
class Seen:
    """x = origin + basis·u + unseen·w, where the measurements tell of u, and w is standard."""

    origin: np.ndarray
    basis: np.ndarray
    unseen: np.ndarray
    readings: Readings

    def placed(self, part: Part) -> Part:
        """The prior of x, from that of u."""
        factor = np.hstack(
            [self.basis @ part.factor, self.unseen / math.sqrt(len(self.origin) + 1)]
        )
        return Part(self.origin + self.basis @ part.center, factor, part.law)


def seen_by(measured: Measured) -> Seen:
    """The directions in which variation of the signals' own size would show."""
    (count, width), dim = measured.values.shape, measured.space.dim
    groups = max(len(measured.operators), len(measured.sd))
    require_memory("A matrix for each example", (4 * groups, width, dim), "Use fewer examples.")
    matrices = (
        np.stack([operator.dense() for operator in measured.operators]) / measured.sd[..., None]
    )
    is_observed = ~np.isnan(measured.values)
    origin = np.zeros(dim) if measured.center is None else measured.center
    y = np.where(is_observed, measured.values / measured.sd - matrices @ origin, 0)
    weights = measured.shares[:, None] * is_observed
    rows = matrices.reshape(-1, dim)
    row_weights = weights.reshape(groups, -1, width).sum(axis=1).ravel()
    information = rows.T @ (row_weights[:, None] * rows)
    if not information.any():
        raise ValueError("A is zero wherever X is not missing, so there is nothing to learn.")
    if measured.is_direct:
        values, axes = information.diagonal(), np.eye(dim)
        is_seen = is_observed[measured.shares > 0].sum(axis=0) > 1
        wide = np.nanmax(abs(measured.values - origin))
    else:
        values, axes = np.linalg.eigh(information)
        wide = math.sqrt(np.sum(weights * y**2) / values.sum())
        is_seen = (wide**2 * values * math.sqrt(count) > 1) & (values > 1e-13 * values[-1])
    if not is_seen.any():
        raise ValueError("No entry of the signals is measured in more than one example.")
    basis = axes[:, is_seen] / np.sqrt(values[is_seen])
    matrices = matrices @ basis
    pulls = (weights * y).reshape(groups, -1, width).sum(axis=1).ravel()
    mean = pulls @ matrices.reshape(len(pulls), -1) * (measured.center is None)
    y = np.where(is_observed, y - matrices @ mean, np.nan)
    readings = Readings(matrices, y, count * measured.shares, dim)
    # Drawing the missing values pays only where they are the fewer.
    if groups > 1 or is_observed.mean() < 0.5:
        readings = _without_gaps(readings)
    return Seen(origin + basis @ mean, basis, wide * axes[:, ~is_seen], readings)


def unseen_note(seen: Seen, measured: Measured) -> tuple[str, ...]:
    """A sentence that names the unseen directions, by the entries that they lie in most."""
    (dim, count), axes = seen.unseen.shape, measured.space.axes
    if not count:
        return ()
    squares = (seen.unseen**2).sum(axis=1)
    wide = squares.sum() / count
    hidden = np.flatnonzero(squares >= 0.9 * min(wide, squares.max()))
    labels = axes[0].labels if len(axes) == 1 else None
    names = labels if labels and len(labels) == dim else range(dim)
    runs = np.split(hidden, np.flatnonzero(np.diff(hidden) > 1) + 1)
    spans = [f"{names[run[0]]}" + f" to {names[run[-1]]}" * (len(run) > 1) for run in runs]
    listed = ", ".join(spans[:_MOST_NAMED]) + " and others" * (len(spans) > _MOST_NAMED)
    return (
        f"No measurement sees {count} of the {dim} directions, so the prior stays wide in them, "
        f"with a standard deviation of about {wide**0.5:.2g}. They lie most in entries {listed}.",
    )


def _without_gaps(readings: Readings) -> Readings:
    """With a matrix of its own for each example, whose rows past its measurements are zero."""
    is_missing, count = np.isnan(readings.y), len(readings.y)
    order = np.argsort(is_missing, axis=1, kind="stable")[:, : (~is_missing).sum(axis=1).max()]
    size = (4 * count, order.shape[1], readings.dim)
    require_memory("A matrix for each example", size, "Use fewer examples.")
    examples = np.arange(count)[:, None]
    matrices = readings.matrices[examples % len(readings.matrices), order]
    is_kept = ~is_missing[examples, order]
    y = np.where(is_kept, readings.y[examples, order], 0)
    return replace(readings, matrices=matrices * is_kept[..., None], y=y)
