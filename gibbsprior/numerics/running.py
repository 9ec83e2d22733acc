"""Summaries of chains that are fed in pieces, in memory that does not grow with their length."""

import numpy as np

from gibbsprior.core.precision import CACHED_ENTRIES
from gibbsprior.core.threads import on_all_cores

_BATCHES = 10
_BINS = 128
_REACH = 4.0


class RunningMoments:
    """Means and variances by batch, which give the effective sample size and split R-hat."""

    sums: np.ndarray

    def __init__(self, draws: int) -> None:
        self.planned, self.sizes = draws, np.zeros(_BATCHES, int)

    @property
    def seen(self) -> int:
        """The draws so far in each chain."""
        return int(self.sizes.sum())

    def replan(self, draws: int) -> None:
        """Merge the batches, to leave room for a run of ``draws`` in all."""
        middles = self.sizes.cumsum() - (self.sizes + 1) // 2
        merging = np.eye(_BATCHES, dtype=int)[middles * _BATCHES // draws]
        self.planned, self.sizes = draws, self.sizes @ merging
        self.sums = np.einsum("ab,sa...->sb...", merging, self.sums)

    def update(self, values: np.ndarray) -> None:
        """Take in values of shape (chains, count, *shape)."""
        if self.seen == 0:
            self.origin = values[0, 0].copy()
            self.sums = np.zeros((2, _BATCHES, len(values), *values.shape[2:]))
        batches = (self.seen + np.arange(values.shape[1])) * _BATCHES // self.planned
        for batch, first, count in zip(*np.unique(batches, True, False, True), strict=True):
            part = values[:, first : first + count] - self.origin
            self.sums[0, batch] += part.sum(axis=1)
            self.sums[1, batch] += np.einsum("cn...,cn...->c...", part, part)
            self.sizes[batch] += count

    def mean(self) -> np.ndarray:
        """The mean over all chains."""
        return self.origin + self._moments(slice(None))[0].mean(axis=0)

    def variance(self) -> np.ndarray:
        """The variance over all chains."""
        means, variances = self._moments(slice(None))
        return variances.mean(axis=0) + means.var(axis=0)

    def effective_size(self) -> np.ndarray:
        """The effective sample size of the mean, by batch means; NaN where nothing varies."""
        sums, sizes = self.sums[0, self.sizes > 0], self.sizes[self.sizes > 0]
        gaps = sums - np.multiply.outer(sizes, self.mean() - self.origin)[:, None]
        between = np.einsum("b,bc...,bc...->...", 1 / sizes, gaps, gaps)
        chains = sums.shape[1]
        with np.errstate(invalid="ignore", divide="ignore"):
            return (chains * len(sizes) - 1) * chains * self.seen * self.variance() / between

    def rhat(self) -> np.ndarray:
        """Split R-hat, without ranks."""
        half = int(abs(self.sizes.cumsum() - self.seen / 2).argmin()) + 1
        with np.errstate(invalid="ignore", divide="ignore"):
            halves = self._moments(slice(half)), self._moments(slice(half, None))
            means, variances = map(np.concatenate, zip(*halves, strict=True))
            between = means.var(axis=0, ddof=1) / variances.mean(axis=0)
            return np.sqrt(1 - 2 / self.seen + between)

    def _moments(self, batches: slice) -> tuple[np.ndarray, np.ndarray]:
        mean, square = self.sums[:, batches].sum(axis=1) / self.sizes[batches].sum()
        return mean, np.maximum(square - mean**2, 0)


class RunningQuantiles:
    """A histogram for each coordinate, with bins that widen away from ``center``.

    Within two ``spread`` of the centre, interpolation errs by under 0.01 ``spread``.
    """

    def __init__(self, center: np.ndarray, spread: np.ndarray) -> None:
        self.shape, self.center = center.shape, center.ravel()
        self.spread = np.where(spread > 0, spread, 1e-12 * abs(center) + 1e-300).ravel()
        self.counts = np.zeros((center.size, _BINS), np.int32)

    def update(self, values: np.ndarray) -> None:
        """Take in values of shape (chains, count, *shape)."""
        rows = values.reshape(-1, len(self.center))
        width = max(CACHED_ENTRIES // len(rows), 16)

        def count(start: int) -> None:
            part = slice(start, start + width)
            standard = (rows[:, part] - self.center[part]) / self.spread[part]
            standard = standard.clip(-1e3, 1e3).astype(np.float32)
            # This is arcsinh, which NumPy computes far more slowly.
            position = np.copysign(np.log(abs(standard) + np.sqrt(1 + standard**2)), standard)
            bins = ((position + _REACH) * (_BINS / (2 * _REACH))).clip(0, _BINS - 1).astype(int)
            bins += _BINS * np.arange(bins.shape[1])
            np.add.at(self.counts[part].ravel(), bins.ravel(), np.int32(1))

        on_all_cores(count, range(0, len(self.center), width))

    def quantile(self, level: float) -> np.ndarray:
        """The quantile at ``level`` of each coordinate."""
        totals = np.cumsum(self.counts, axis=1, dtype=np.int32)
        goal, rows = level * totals[0, -1], np.arange(len(totals))
        index = (totals < goal).sum(axis=1)
        position = index + 1 - (totals[rows, index] - goal) / self.counts[rows, index]
        standard = np.sinh(position * (2 * _REACH / _BINS) - _REACH)
        return (self.center + self.spread * standard).reshape(self.shape)
