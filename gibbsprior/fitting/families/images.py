"""The family "auto" for whole images: the image family that best predicts held-out crops.

Most image bodies have no formula for their volume, so likelihoods cannot be compared. The density
of the level of a small block, given all else in its tile, needs only an integral along one line.
It is a proper score too, as Besag's pseudo-likelihood is.
"""

import math
from collections.abc import Callable, Mapping
from dataclasses import replace

import numpy as np
from scipy.special import logsumexp

from gibbsprior.bodies.base import StarBody
from gibbsprior.core.space import SignalSpace
from gibbsprior.fitting.problem import Problem
from gibbsprior.fitting.tiles import cropped, random_tiles, tile_grid, variation
from gibbsprior.fitting.validation import Trial, weighted_mean

_TILES, _BLOCKS, _BLOCK_SIDES = 64, 256, (1, 2, 4, 8)
# The offsets of a block's level, in mean steps between neighbours. They crowd about the true one.
_NODES, _NODE_STEP = np.linspace(-7.2, 7.2, 25, retstep=True)
_OFFSETS, _LOG_WIDTHS = np.sinh(_NODES) / 30, np.log(np.cosh(_NODES) / 30 * _NODE_STEP)


def propose(
    problem: Problem, families: Mapping[str, Callable[[Problem], list[Trial]]]
) -> list[Trial]:
    """The first of the families, quickest first, that the best does not clearly beat."""
    training, tiles = _split(problem)
    tiles = tiles[variation(tiles) > 0]
    if not len(tiles) or not training.everything.measure(lambda x: np.ptp(x, axis=1)).any():
        return next(iter(families.values()))(problem)
    tile = problem.space.with_grid(tiles.shape[2:])
    scores = {
        name: _scores(learn(training)[0].refit().body(1).resized(tile.shape), tile, tiles)
        for name, learn in families.items()
    }
    best, shares = max(scores.values(), key=np.mean), np.full(len(tiles), 1 / len(tiles))
    behind = {name: weighted_mean(best - own, shares, "tiles") for name, own in scores.items()}
    chosen = next(name for name, gap in behind.items() if gap.value <= gap.stderr)
    gaps = ", ".join(f"{name} {g.value:.2f} ± {g.stderr:.2f}" for name, g in behind.items())
    note = f"Nats behind the best family in predicting a block of a held-out tile: {gaps}."
    return [replace(trial, notes=(note,)) for trial in families[chosen](problem)]


def _split(problem: Problem) -> tuple[Problem, np.ndarray]:
    """A problem to train on, and tiles of the quarter that it leaves out.

    That is a quarter of the examples or, if they are few, a strip of each.
    """
    sample, space, seed = problem.everything, problem.space, problem.options.seed
    owners = np.random.default_rng(seed).permutation(np.flatnonzero(sample.shares))
    if len(owners) >= 8:
        held, kept = (sample.some(part) for part in np.split(owners, [len(owners) // 4]))
        held_space = kept_space = space
    else:
        axis, length = int(np.argmax(space.grid)), max(space.grid)
        width = max(length // 4, min(tile_grid(space.grid)[axis], length // 2))
        held, held_space = cropped(sample, space, axis, slice(width))
        kept, kept_space = cropped(sample, space, axis, slice(width, None))
    center = np.zeros(kept.dim)
    training = replace(problem, space=kept_space, center=center, everything=kept, pool=kept)
    return training, random_tiles(held, held_space, tile_grid(held_space.grid), _TILES, seed)


def _scores(body: StarBody, space: SignalSpace, tiles: np.ndarray) -> np.ndarray:
    """Each tile's mean log density of a block's level, with the tile's contrast unknown."""
    rng, each = np.random.default_rng(0), math.ceil(_BLOCKS / len(tiles))
    steps = variation(tiles) / (space.dim * len(space.grid))
    scores = np.empty((len(tiles), each))
    margins = np.array(space.grid) // 4  # Blocks keep off the edges, where the cut shows.
    for i, j in np.ndindex(scores.shape):
        block, sides = np.zeros_like(tiles[i]), margins.clip(1, _BLOCK_SIDES[j % len(_BLOCK_SIDES)])
        corner = rng.integers(margins, space.grid - margins - sides + 1)
        block[rng.integers(len(block)), *map(slice, corner, corner + sides)] = steps[i]
        line = space.from_planes(tiles[i] + np.multiply.outer(_OFFSETS, block))
        logs = -space.dim * np.log(body.gauge_rows(line))
        scores[i, j] = logs[len(logs) // 2] - logsumexp(logs + _LOG_WIDTHS)
    return scores.mean(axis=1)
