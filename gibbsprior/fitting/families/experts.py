"""The family "experts": a non-convex body for whole images, from a learned field of experts."""

import math
from dataclasses import replace

import numpy as np
from tqdm import tqdm

from gibbsprior.bodies.experts import ExpertsBody
from gibbsprior.core.checks import require_memory
from gibbsprior.core.space import SignalSpace
from gibbsprior.fitting.examples import Examples
from gibbsprior.fitting.experts.banks import banks_of, deepened
from gibbsprior.fitting.experts.parameters import Layout
from gibbsprior.fitting.experts.recovery import Learner, Stage, contrast
from gibbsprior.fitting.problem import Options, Problem, pose_images
from gibbsprior.fitting.sample import Sample
from gibbsprior.fitting.tiles import random_tiles
from gibbsprior.fitting.validation import Learned, Outcome, Trial, try_learner

# By the number of spatial axes: a window's side, a crop's side, a group's size, and the groups.
_SIZES = {1: (7, 256, 1, 6), 2: (5, 32, 1, 20), 3: (3, 10, 1, 12)}
_MORE_AXES = (2, 5, 2, 8)
_CROPS_A_TILE, _MOST_ENTRIES = 4, 2**23
_MOST_CHANNELS = 4  # More share the filters of one grey field.
_STEPS, _ENTRIES_A_STEP = (150, 500), 200
_LARGEST_A = 10.0
_DARK, _SETTLED = 0.25, 0.25


def pose(examples: Examples, options: Options, bar: tqdm) -> Problem:
    """``pose_images``, by default about each channel's median, which is a background's level."""
    if not options.random:
        raise ValueError("The family 'experts' always has a random scale. Leave out scale='fixed'.")
    problem, space = pose_images(examples, options, bar), examples.space
    if examples.center is not None or space.is_complex:
        return problem
    tiles = _tiles(problem.everything, space, options.seed)
    medians = np.median(tiles, axis=(0, *range(2, tiles.ndim)))
    shift = space.from_planes(np.multiply.outer(medians, np.ones(space.grid)))
    return pose_images(replace(examples, center=problem.center + shift), options, bar)


def propose(problem: Problem) -> list[Trial]:
    """The one candidate. Its sampler needs a random scale, however alike the examples are."""
    wide = replace(problem, largest_a=min(problem.largest_a, _LARGEST_A))
    return try_learner(_learn, wide, convex=False)


def _learn(problem: Problem, sample: Sample) -> Learned:
    space, options = problem.space, problem.options
    tiles = _tiles(sample, space, options.seed)
    gains = _gains(tiles, space).reshape(-1, *[1] * len(space.grid))
    tiles = tiles * gains
    # Real and imaginary parts must have the same filters, to follow a change of phase.
    channels = space.channels if space.channels <= _MOST_CHANNELS else 1
    tiles = tiles.reshape(-1, channels, *tiles.shape[2:])
    tiles = tiles[contrast(tiles) > 0]
    contrasts = contrast(tiles)

    side, crop, size, groups = _sizes(space)
    is_dark = np.median(abs(tiles)) < _DARK * np.sqrt(np.mean(tiles**2))
    taps = tuple(min(n, side) for n in space.grid)
    layout = Layout(max(size, channels), options.components or groups, taps, 1, bool(is_dark))
    require_memory("The experts", (layout.size, layout.groups, 2**14), "Lower components.")
    # Nearly blank tiles hold little but the examples' own noise.
    shares = np.minimum(contrasts, np.quantile(contrasts, 0.75)) ** 2
    crops = tuple(min(n, crop) for n in tiles.shape[2:])
    learner = Learner(tiles, shares, layout, crops, options.seed)
    steps = int(np.clip(tiles.size / _ENTRIES_A_STEP, *_STEPS))
    stages = [
        Stage(steps, 0.08, (0.5, 3), 0, 6, dither=0.08),
        Stage(steps, 0.04, (0.6, 3), 1 / 3, 16, dither=0.03),
    ]
    learner.train(stages, problem.bar.update)

    field = deepened(learner.field) if is_dark else learner.field
    banks = banks_of(field, space.plane_count // channels)
    banks = [replace(bank, filters=bank.filters * gains) for bank in banks]
    body = ExpertsBody(banks, space.shape, space.channel_axis, is_complex=space.is_complex)
    notes = [f"Each expert is a group of {layout.size} filters of {'×'.join(map(str, taps))} taps."]
    if is_dark:
        notes.append("Most entries lie near the center, so one more expert sees brightness.")
    outcome = Outcome(abs(learner.excess) < _SETTLED, 2 * steps, tuple(notes))
    return Learned("experts", body, layout.groups, outcome)


def _sizes(space: SignalSpace) -> tuple[int, int, int, int]:
    rank = sum(n > 1 for n in space.grid)
    if not rank:
        raise ValueError(
            f"The family 'experts' needs entries with neighbours, but got shape {space.shape}."
        )
    return _SIZES.get(rank, _MORE_AXES)


def _tiles(sample: Sample, space: SignalSpace, seed: int) -> np.ndarray:
    """Equal parts of the examples, each of which will have a scale of its own."""
    longest = _CROPS_A_TILE * _sizes(space)[1]
    grid = tuple(n // math.ceil(n / longest) for n in space.grid)
    count = math.ceil(_MOST_ENTRIES / (space.plane_count * math.prod(grid)))
    return random_tiles(sample, space, grid, count, seed)


def _gains(tiles: np.ndarray, space: SignalSpace) -> np.ndarray:
    """For each plane, the factor that gives its channel unit contrast."""
    planes = contrast(tiles.reshape(-1, 1, *tiles.shape[2:])).reshape(-1, space.channels)
    sizes = planes.mean(axis=0)
    if not sizes.any():
        raise ValueError(
            "Every tile of the examples is constant, so there is no variation to learn. Crop them "
            "to the part that varies."
        )
    return np.tile(1 / np.where(sizes > 0, sizes, sizes.max()), 1 + space.is_complex)
