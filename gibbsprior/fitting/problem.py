"""What every family is given: whitened examples, folds, and the caller's choices."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

import numpy as np
from tqdm import tqdm

from gibbsprior.fitting.blocks import flat_rows
from gibbsprior.fitting.dilate import Dilation, fit_dilate
from gibbsprior.fitting.sample import Sample
from gibbsprior.fitting.whitening import NOISE_FLOOR, Frame, measure_frame

POOL_ROWS = 2**16
"""Candidates are compared on at most this many examples."""

_POOL_ENTRIES = 2**24
_ENOUGH_HELD_OUT = 1000
_LARGEST_FOLD = 4096


@dataclass(frozen=True)
class Fold:
    """A split of the pool. ``place`` says where the held-out examples lie in it."""

    training: Sample
    held_out: Sample
    place: slice


@dataclass(frozen=True)
class Problem:
    """One call of ``fit``.

    Attributes:
        shape: The shape of a signal.
        frame: The whitening map.
        pool: Distinct examples in random order and in memory: all of them, unless they are many.
        everything: All examples.
        folds: Splits of the pool, whose held-out parts together are its first rows.
        is_centered: Whether the centre is the examples' mean.
        random: Whether the scale is random.
        shrinkage: The caller's shrinkage, or None to choose it.
        seed: The caller's seed.
        bar: Counts the optimisers' steps.
    """

    shape: tuple[int, ...]
    frame: Frame
    pool: Sample
    everything: Sample
    folds: tuple[Fold, ...]
    is_centered: bool
    random: bool
    shrinkage: float | None
    seed: int
    bar: tqdm

    @property
    def dim(self) -> int:
        """The number of entries in a signal."""
        return self.pool.dim

    @property
    def floor(self) -> float:
        """The noise on held-out examples, which all candidates share."""
        return NOISE_FLOOR if self.shrinkage is None else min(self.shrinkage, NOISE_FLOOR)

    @property
    def held_out_shares(self) -> np.ndarray:
        """The weights of all folds' held-out examples, in order."""
        shares = self.pool.shares[: self.folds[-1].place.stop]
        return shares / shares.sum()

    def with_one_fold(self) -> Problem:
        """The same problem with a single split, for families that are slow to train."""
        size = min(math.ceil(len(self.pool) / 5), _LARGEST_FOLD)
        return replace(self, folds=(_fold(self.pool, slice(0, size), self.is_centered),))

    def dilation(
        self, gauges: np.ndarray, shares: np.ndarray, start: Dilation | None = None
    ) -> Dilation:
        """The best dilate, with the kind of scale that the caller chose."""
        return fit_dilate(gauges, self.dim, random=self.random, weights=shares, start=start)


def pose(
    examples: np.ndarray,
    shares: np.ndarray,
    center: np.ndarray | None,
    *,
    random: bool,
    shrinkage: float | None,
    seed: int,
    bar: tqdm,
) -> Problem:
    """Whiten, pool and split checked examples. ``center=None`` takes their mean."""
    frame = measure_frame(examples, shares, center)
    dim, rng = len(frame.center), np.random.default_rng(seed)
    if shrinkage == 0 and frame.rank < dim:
        raise ValueError(
            f"The examples span {frame.rank} of {dim} dimensions, so without shrinkage the body "
            "would be flat. Use shrinkage='auto', or a number above 0."
        )
    index, room = np.flatnonzero(shares), min(POOL_ROWS, _POOL_ENTRIES // dim)
    fits = len(index) <= room
    if not fits:
        index = np.sort(rng.choice(index, room, replace=False))
    rows, merged = _distinct(flat_rows(examples, index), shares[index])
    if len(rows) < 2:
        raise ValueError(
            "Learning a body's shape needs at least 2 different examples, but X has 1. Give more, "
            "or pass a body as the family to fit its dilate alone."
        )
    if len(rows) == 2 and center is None and shrinkage is None:
        shrinkage = 1.0  # Each is the other's mirror image, so neither can be held out.
    order = rng.permutation(len(rows))
    pool = Sample.held(frame.whiten(rows[order]), merged[order] / merged.sum())
    everything = pool if fits else Sample.streamed(examples, shares, frame.whiten)
    is_centered, shape = center is None, examples.shape[1:]
    folds = tuple(_fold(pool, place, is_centered) for place in _places(len(pool)))
    return Problem(shape, frame, pool, everything, folds, is_centered, random, shrinkage, seed, bar)


def _distinct(rows: np.ndarray, shares: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Merge repeated rows, which would otherwise be trained on and held out at once."""
    keys = np.ascontiguousarray(rows + 0.0).view(f"V{8 * rows.shape[1]}").ravel()
    _, first, group = np.unique(keys, return_index=True, return_inverse=True)
    order = np.argsort(first)
    return rows[first[order]], np.bincount(group, shares)[order]


def _places(count: int) -> list[slice]:
    """As many equal parts of the pool as it takes to hold out enough examples."""
    # Few examples miss each one that is held out, so they are cut finer.
    pieces = min(10 if count < 50 else 5, count)
    size = min(count / pieces, _LARGEST_FOLD)
    needed = min(pieces, math.ceil(_ENOUGH_HELD_OUT / size))
    return [slice(round(i * size), round((i + 1) * size)) for i in range(needed)]


def _fold(pool: Sample, place: slice, recenter: bool) -> Fold:
    training, held_out = pool.take(np.delete(np.arange(len(pool)), place)), pool.take(place)
    # The mean of all examples would put part of the held-out ones in the others' span.
    if recenter and len(training) > 1:
        mean = training.shares @ training.rows
        training, held_out = (Sample.held(s.rows - mean, s.shares) for s in (training, held_out))
    return Fold(training, held_out, place)
