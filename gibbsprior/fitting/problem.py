"""What a family is given: prepared examples, their folds, and the caller's choices."""

import math
from dataclasses import dataclass, field, replace

import numpy as np
from tqdm import tqdm

from gibbsprior.core.space import SignalSpace
from gibbsprior.fitting.dilate import Dilation, fit_dilate, varies
from gibbsprior.fitting.examples import Examples
from gibbsprior.fitting.sample import Sample
from gibbsprior.fitting.tiles import random_tiles, tile_grid, variation
from gibbsprior.fitting.whitening import NOISE_FLOOR, Frame, measure_frame

POOL_ROWS = 2**16
"""Candidates are compared on at most this many examples."""

_POOL_ENTRIES = 2**24
_ENOUGH_HELD_OUT = 1000
_LARGEST_FOLD = 4096
_FEWEST_EXAMPLES = 4
_FEW_IMAGES, _CONTRAST_TILES = 20, 256
_LEAST_TILE_A = 3.0  # Whole images differ less than their tiles do, and have a variance.


@dataclass(frozen=True)
class Options:
    """The caller's choices. None leaves one to the family."""

    convex: bool
    random: bool  # Whether the scale is, in training.
    components: int | None
    shrinkage: float | None
    seed: int


@dataclass(frozen=True)
class Fold:
    """A split of the pool."""

    training: Sample
    held_out: Sample


@dataclass(frozen=True)
class Problem:
    """One call of ``fit``. Its samples are taken about ``center``."""

    options: Options
    bar: tqdm  # Counts the optimisers' steps.
    space: SignalSpace
    center: np.ndarray
    everything: Sample
    pool: Sample  # The examples on which candidates are compared.
    folds: tuple[Fold, ...]  # Their held-out parts together are the pool's first rows.
    # A random scale is no narrower than this a, where the examples are too few to show its width.
    largest_a: float = field(default=math.inf, kw_only=True)

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of a signal as a real array."""
        return self.space.real_shape

    @property
    def dim(self) -> int:
        """The number of entries in a signal."""
        return self.pool.dim

    @property
    def floor(self) -> float:
        """The noise on held-out examples, which all candidates share."""
        shrinkage = self.options.shrinkage
        return NOISE_FLOOR if shrinkage is None else min(shrinkage, NOISE_FLOOR)

    @property
    def held_out_shares(self) -> np.ndarray:
        """The weights of all folds' held-out examples, in order."""
        shares = self.pool.shares[: sum(len(fold.held_out) for fold in self.folds)]
        return shares / shares.sum()

    def dilation(
        self, gauges: np.ndarray, shares: np.ndarray, start: Dilation | None = None
    ) -> Dilation:
        """The best dilate, with the kind of scale that the caller chose."""
        best = fit_dilate(gauges, shares, self.dim, self.options.random, start)
        return replace(best, a=min(best.a, self.largest_a)) if self.options.random else best


@dataclass(frozen=True)
class DenseProblem(Problem):
    """A problem whose samples are whitened, and whose pool is distinct examples in random order."""

    frame: Frame


def pose_centered(examples: Examples, options: Options, bar: tqdm) -> Problem:
    """Centre the examples, by default on the origin, and hold none out: one may be all there is."""
    dim = examples.sample.dim
    center = np.zeros(dim) if examples.center is None else examples.center
    sample = examples.sample.mapped(lambda rows: rows - center, dim)
    return Problem(options, bar, examples.space, center, sample, sample, ())


def pose_images(examples: Examples, options: Options, bar: tqdm) -> Problem:
    """``pose_centered``, by default about each channel's mean entry, which suits any size.

    Complex examples are taken about 0, the one centre that follows a change of phase.
    """
    space = examples.space

    def level_and_range(rows: np.ndarray, shares: np.ndarray) -> np.ndarray:
        rows = rows if examples.center is None else rows - examples.center
        planes = space.planes(rows).reshape(len(rows), space.plane_count, -1)
        return shares @ np.stack([planes.mean(axis=2), np.ptp(planes, axis=2)])

    levels, extents = examples.sample.total(level_and_range)
    if not extents.max() > 0:
        raise ValueError(
            f"Every example of shape {space.shape} is constant about the center, so there is no "
            "variation to learn. Give examples whose entries differ, or another family."
        )
    constant = np.multiply.outer(levels * (not space.is_complex), np.ones(space.grid))
    center = space.from_planes(constant) if examples.center is None else examples.center
    # The prior serves other scenes too, which lie at other coordinates.
    anywhere = replace(space, axes=space.unplaced_axes) if len(space.grid) > 1 else space
    problem = pose_centered(replace(examples, space=anywhere, center=center), options, bar)
    is_few = np.count_nonzero(examples.sample.shares) < _FEW_IMAGES
    return replace(problem, largest_a=_a_of_tiles(problem)) if is_few else problem


def _a_of_tiles(problem: Problem) -> float:
    """The a of the contrast of tiles, or infinity if it is even. A new image may be like any."""
    space = problem.space
    grid = tuple(map(min, tile_grid(space.grid), (max(n // 2, 2) for n in space.grid), space.grid))
    tiles = random_tiles(problem.everything, space, grid, _CONTRAST_TILES, problem.options.seed)
    gauges, dim = variation(tiles), tiles[0].size
    # A blank tile, such as a margin, says nothing of how large the signal is where there is one.
    textured = gauges[gauges > 0]
    shares = np.ones(len(textured)) / max(len(textured), 1)
    if len(textured) > 1 and varies(textured, shares, dim):
        return max(fit_dilate(textured, shares, dim, random=True).a, _LEAST_TILE_A)
    return math.inf if len(textured) == len(gauges) else _LEAST_TILE_A


def pose_dense(
    examples: Examples, options: Options, bar: tqdm, one_fold: bool = False
) -> DenseProblem:
    """Whiten, pool and split the examples, by default about their mean."""
    sample, is_about_mean = examples.sample, examples.center is None
    frame = measure_frame(sample, examples.center)
    dim, rng = sample.dim, np.random.default_rng(options.seed)
    if options.shrinkage == 0 and frame.rank < dim:
        raise ValueError(
            f"The examples span {frame.rank} of {dim} dimensions, so without shrinkage the body "
            "would be flat. Use shrinkage='auto', or a number above 0."
        )
    index, room = np.flatnonzero(sample.shares), min(POOL_ROWS, _POOL_ENTRIES // dim)
    fits = len(index) <= room
    if not fits:
        index = np.sort(rng.choice(index, room, replace=False))
    rows, merged = _distinct(sample.read(index), sample.shares[index])
    if len(rows) < _FEWEST_EXAMPLES:
        raise ValueError(
            f"Learning a body's shape needs at least {_FEWEST_EXAMPLES} different examples, but X "
            f"has {len(rows)}: with fewer, the error bars would be far too narrow. Give more, or "
            "use a family that one example can train, such as 'tv' or 'stationary', or pass a "
            "body as the family to fit its dilate alone."
        )
    order = rng.permutation(len(rows))
    pool = Sample.held(frame.whiten(rows[order]), merged[order] / merged.sum())
    everything = pool if fits else sample.mapped(frame.whiten, dim)
    folds = tuple(_fold(pool, place, is_about_mean) for place in _places(len(pool), one_fold))
    return DenseProblem(options, bar, examples.space, frame.center, everything, pool, folds, frame)


def _distinct(rows: np.ndarray, shares: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Merge repeated rows, which would otherwise be trained on and held out at once."""
    keys = np.ascontiguousarray(rows + 0.0).view(f"V{8 * rows.shape[1]}").ravel()
    _, first, group = np.unique(keys, return_index=True, return_inverse=True)
    order = np.argsort(first)
    return rows[first[order]], np.bincount(group, shares)[order]


def _places(count: int, one_fold: bool) -> list[slice]:
    """As many equal parts of the pool as it takes to hold out enough examples."""
    if one_fold:
        return [slice(0, min(math.ceil(count / 5), _LARGEST_FOLD))]
    # Few examples miss each one that is held out, so they are cut finer.
    pieces = min(10 if count < 50 else 5, count)
    size = min(count / pieces, _LARGEST_FOLD)
    needed = min(pieces, math.ceil(_ENOUGH_HELD_OUT / size))
    return [slice(round(i * size), round((i + 1) * size)) for i in range(needed)]


def _fold(pool: Sample, place: slice, recenter: bool) -> Fold:
    training, held_out = pool.take(np.delete(np.arange(len(pool)), place)), pool.take(place)
    # The mean of all examples would put part of the held-out ones in the others' span.
    if recenter:
        mean = training.shares @ training.rows
        training, held_out = (Sample.held(s.rows - mean, s.shares) for s in (training, held_out))
    return Fold(training, held_out)
