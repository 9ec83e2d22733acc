"""Crops and tiles of whole images, which stand in for examples where those are few."""

import math

import numpy as np

from gibbsprior.core.space import SignalSpace
from gibbsprior.fitting.sample import Sample

_TILE_SIDES = {1: 256, 2: 32}  # By the number of long axes; 16 for more.
_SHORT_AXIS = 4


def tile_grid(grid: tuple[int, ...]) -> tuple[int, ...]:
    """The size of the tiles that a signal over this grid is cut into."""
    side = _TILE_SIDES.get(sum(n > _SHORT_AXIS for n in grid), 16)
    return tuple(min(n, side) for n in grid)


def random_tiles(
    sample: Sample, space: SignalSpace, grid: tuple[int, ...], count: int, seed: int
) -> np.ndarray:
    """Up to ``count`` tiles that do not overlap, with shape (tiles, planes, *grid)."""
    rng, layout = np.random.default_rng(seed), np.floor_divide(space.grid, grid)
    owners, each = np.flatnonzero(sample.shares), math.prod(layout)
    odds = np.repeat(sample.shares[owners], each) / each
    picks = rng.choice(len(odds), min(count, len(odds)), replace=False, p=odds)
    tiles = []
    for owner in np.unique(picks // each):
        planes = space.planes(sample.read([owners[owner]])[0])
        for place in picks[picks // each == owner] % each:
            corner = np.multiply(np.unravel_index(place, layout), grid)
            tiles.append(planes[:, *map(slice, corner, corner + grid)].copy())
    return np.stack(tiles)


def variation(tiles: np.ndarray) -> np.ndarray:
    """The total variation of each tile."""
    steps = (abs(np.diff(tiles, axis=axis)) for axis in range(2, tiles.ndim))
    return np.sum([step.reshape(len(tiles), -1).sum(axis=1) for step in steps], axis=0)


def cropped(
    sample: Sample, space: SignalSpace, axis: int, part: slice
) -> tuple[Sample, SignalSpace]:
    """The part of every example along one spatial axis, and the space of those crops."""
    length = len(range(space.grid[axis])[part])
    smaller = space.with_grid((*space.grid[:axis], length, *space.grid[axis + 1 :]))
    index = (slice(None),) * (2 + axis) + (part,)
    crops = sample.mapped(lambda rows: smaller.from_planes(space.planes(rows)[index]), smaller.dim)
    return crops, smaller
