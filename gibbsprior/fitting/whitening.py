"""The coordinates that families are fitted in, which do not depend on the columns' units."""

import functools
from dataclasses import dataclass

import numpy as np

from gibbsprior.fitting.sample import Sample

NOISE_FLOOR = 1e-4
"""The least shrinkage that is ever chosen, as a part of each column's standard deviation."""


@dataclass(frozen=True)
class Frame:
    """The map from a signal x to z = root · (x − center) / spreads, whose second moment is I.

    Shrinkage is white noise on (x − center) / spreads, so on z it has the factor ``root``.
    """

    center: np.ndarray
    spreads: np.ndarray  # Each column's standard deviation, or a stand-in where it has none.
    root: np.ndarray  # Symmetric.
    inverse_root: np.ndarray
    rank: int  # The number of directions in which the examples vary.

    @functools.cached_property
    def matrix(self) -> np.ndarray:
        """The linear part of the map."""
        return self.root / self.spreads

    @functools.cached_property
    def inverse_matrix(self) -> np.ndarray:
        """The inverse of ``matrix``."""
        return self.spreads[:, None] * self.inverse_root

    @functools.cached_property
    def log_determinant(self) -> float:
        """What a log density gains on going from z to x."""
        return float(np.linalg.slogdet(self.root)[1] - np.log(self.spreads).sum())

    def whiten(self, rows: np.ndarray) -> np.ndarray:
        """z for flat signals."""
        return (rows - self.center) @ self.matrix.T


def measure_frame(sample: Sample, center: np.ndarray | None) -> Frame:
    """Two passes over the examples. ``center=None`` takes their mean."""
    # Differences from one example are exactly zero in a constant column.
    anchor, dim = sample.read([sample.shares.argmax()])[0], sample.dim

    def extent(rows: np.ndarray, shares: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        rows = rows - anchor
        return shares @ rows, abs(rows[shares > 0]).max(axis=0, initial=0)

    offset, ranges = functools.reduce(
        lambda a, b: (a[0] + b[0], np.maximum(a[1], b[1])), sample.sweep(extent)
    )
    mean = anchor + offset
    center = mean if center is None else center
    varies = ranges > 8 * np.finfo(float).eps * abs(mean)
    units = np.where(varies, ranges, np.inf)

    def scatter(rows: np.ndarray, shares: np.ndarray) -> np.ndarray:
        rows = (rows - mean) / units * np.sqrt(shares[:, None])
        return rows.T @ rows

    moments = sample.total(scatter)
    spreads = np.where(varies, np.sqrt(moments.diagonal()) * ranges, abs(mean - center))
    if not spreads.any():
        cause = "is all zero" if not mean.any() else "holds one signal only, which is its center"
        raise ValueError(
            f"X {cause}, so there is no spread to learn. Give more than one sample, and let them "
            "differ."
        )
    spreads[spreads == 0] = np.median(spreads[spreads > 0])
    ratios, shift = ranges / spreads, (mean - center) / spreads
    squares, axes = np.linalg.eigh(moments * np.outer(ratios, ratios) + np.outer(shift, shift))
    rounding = 8 * dim * np.finfo(float).eps * squares[-1]
    lengths = np.sqrt(np.maximum(squares, rounding) + NOISE_FLOOR**2)
    rank = int((squares > rounding).sum())
    return Frame(center, spreads, (axes / lengths) @ axes.T, (axes * lengths) @ axes.T, rank)
