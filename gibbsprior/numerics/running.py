"""Summaries of chains that are fed in pieces, in memory that does not grow with their length."""

import numpy as np

from gibbsprior.core.precision import CACHED_ENTRIES
from gibbsprior.core.threads import on_all_cores

BATCHES = 10
_BINS = 128
_KNEE = 4.0


class RunningMoments:
    """Sums by batch about ``origin``, which give the effective sample size and split R-hat.

    The origin should be near the median. By default it is the mean of the first piece.
    """

    sums: np.ndarray
    """Of the gaps from the origin, their squares and their sizes: (3, batch, chain, *shape)."""

    def __init__(self, draws: int, origin: np.ndarray | None = None) -> None:
        self.planned, self.sizes, self.origin = draws, np.zeros(BATCHES, int), origin

    @property
    def seen(self) -> int:
        """The draws so far in each chain."""
        return int(self.sizes.sum())

    def replan(self, draws: int) -> None:
        """Merge the batches, to leave room for a run of ``draws`` in all."""
        middles = (self.sizes.cumsum() - (self.sizes + 1) // 2).clip(0, draws - 1)
        merging = np.eye(BATCHES, dtype=int)[middles * BATCHES // draws]
        self.planned, self.sizes = draws, self.sizes @ merging
        self.sums = np.einsum("ab,sa...->sb...", merging, self.sums)

    def update(self, values: np.ndarray) -> None:
        """Take in values of shape (chains, count, *shape)."""
        if self.origin is None:
            self.origin = values[:, :32].mean(axis=(0, 1))
        if self.seen == 0:
            self.sums = np.zeros((3, BATCHES, len(values), *values.shape[2:]))
        batches = (self.seen + np.arange(values.shape[1])) * BATCHES // self.planned
        for batch, first, count in zip(*np.unique(batches, True, False, True), strict=True):
            part = values[:, first : first + count] - self.origin
            self.sums[0, batch] += part.sum(axis=1)
            self.sums[1, batch] += np.einsum("cn...,cn...->c...", part, part)
            self.sums[2, batch] += np.abs(part, out=part).sum(axis=1)
            self.sizes[batch] += count

    def mean(self) -> np.ndarray:
        """The mean over all chains."""
        return self.origin + self._moments(slice(None))[0].mean(axis=0)

    def variance(self) -> np.ndarray:
        """The variance over all chains."""
        mean, square, _ = self._moments(slice(None)).mean(axis=1)
        return np.maximum(square - mean**2, 0)

    @np.errstate(invalid="ignore", divide="ignore")
    def effective_size(self) -> np.ndarray:
        """The effective sample size of the mean, by batch means; NaN where nothing varies."""
        sums, sizes = self.sums[0, self.sizes > 0], self.sizes[self.sizes > 0]
        chains, mean = sums.shape[1], sums.sum(axis=0).mean(axis=0) / self.seen
        gaps = sums - np.multiply.outer(sizes, mean)[:, None]
        between = np.einsum("b,bc...,bc...->...", 1 / sizes, gaps, gaps)
        return (chains * len(sizes) - 1) * chains * self.seen * self.variance() / between

    @np.errstate(invalid="ignore", divide="ignore")
    def rhat(self) -> np.ndarray:
        """The larger split R-hat of the values and of their distances from the origin.

        The second sees a chain that is in the right place but too narrow or too wide.
        """
        half = int(abs(self.sizes.cumsum() - self.seen / 2).argmin()) + 1
        moments = np.hstack([self._moments(slice(half)), self._moments(slice(half, None))])
        means, squares = moments[::2], moments[1]
        between = means.var(axis=1, ddof=1) / np.maximum(squares - means**2, 0).mean(axis=1)
        return np.sqrt(np.maximum(1 - 2 / self.seen, 0) + between.max(axis=0))

    def _moments(self, batches: slice) -> np.ndarray:
        return self.sums[:, batches].sum(axis=1) / self.sizes[batches].sum()


class RunningQuantiles:
    """A histogram for each coordinate, with bins that widen without end away from its median.

    ``pilot`` holds some draws along its first axis. Within two standard deviations of a Gaussian's
    centre, interpolation errs by under 0.01 of one.
    """

    def __init__(self, pilot: np.ndarray) -> None:
        # Quartiles, since heavy tails would make a standard deviation far too large.
        ranks = (np.array([0.25, 0.5, 0.75]) * len(pilot)).astype(int)
        low, self.median, high = np.sort(pilot, axis=0)[ranks]
        spread = np.where(high > low, (high - low) / 1.35, np.ptp(pilot, axis=0))
        self.spread = np.where(spread > 0, spread, 1e-12 * abs(self.median) + 1e-300).ravel()
        self.counts = np.zeros((self.median.size, _BINS), np.int32)

    def update(self, values: np.ndarray) -> None:
        """Take in values of shape (chains, count, *shape)."""
        rows, center = values.reshape(-1, self.median.size), self.median.ravel()
        width = max(CACHED_ENTRIES // len(rows), 16)

        @np.errstate(over="ignore")
        def count(start: int) -> None:
            part = slice(start, start + width)
            standard = (rows[:, part] - center[part]) / self.spread[part]
            standard = standard.clip(-1e15, 1e15).astype(np.float32)
            # This is arcsinh, which NumPy computes far more slowly.
            u = np.copysign(np.log(abs(standard) + np.sqrt(1 + standard**2)), standard)
            bins = ((1 + u / np.sqrt(_KNEE**2 + u**2)) * (_BINS / 2)).astype(int)
            bins += _BINS * np.arange(bins.shape[1])
            np.add.at(self.counts[part].ravel(), bins.ravel(), np.int32(1))

        on_all_cores(count, range(0, len(center), width))

    def quantile(self, level: float) -> np.ndarray:
        """The quantile at ``level`` of each coordinate."""
        totals = np.cumsum(self.counts, axis=1, dtype=np.int32)
        goal, rows = level * totals[0, -1], np.arange(len(totals))
        index = (totals < goal).sum(axis=1)
        position = index + 1 - (totals[rows, index] - goal) / self.counts[rows, index]
        t = (position * (2 / _BINS) - 1).clip(-0.995, 0.995)
        gaps = self.spread * np.sinh(_KNEE * t / np.sqrt(1 - t**2))
        return self.median + gaps.reshape(self.median.shape)
