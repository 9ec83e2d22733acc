"""A stack of measurements, cut into pieces that are solved together."""

import copy
import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import groupby

import numpy as np

from gibbsprior.core import devices
from gibbsprior.inference.problem import Problem

_MOST_ROWS = 256
_MOST_ENTRIES = 2**14
_KEPT_PATTERNS = 8


@dataclass(frozen=True)
class Block:
    """Rows of the stack that miss the same entries, with their standardised measurements."""

    problem: Problem
    rows: np.ndarray
    y: np.ndarray


def cut(problem: Problem, rows: np.ndarray, values: np.ndarray) -> list[Block]:
    """These rows of the measurements ``values``, as blocks of bounded size."""
    size = int(np.clip(_MOST_ENTRIES // problem.dim, 1, _MOST_ROWS))
    pieces = np.array_split(rows, math.ceil(len(rows) / size))
    return [Block(problem, piece, problem.standardize(values[piece])) for piece in pieces]


def joins_for_devices(blocks: list[Block], chains: int) -> int:
    """How many blocks to run as one, so that every device has work."""
    if len(blocks) == 1:
        return 1
    # One chain of a large image is work enough for a device.
    return math.ceil(devices.mesh().size / (chains if blocks[0].problem.dim > _MOST_ENTRIES else 1))


def joined(blocks: list[Block], count: int) -> list[Block]:
    """The blocks, with up to ``count`` neighbours that share a problem made into one."""
    alike = [list(group) for _, group in groupby(blocks, lambda block: id(block.problem))]
    return [
        Block(run[0].problem, np.hstack([b.rows for b in run]), np.vstack([b.y for b in run]))
        for group in alike
        for run in (group[start : start + count] for start in range(0, len(group), count))
    ]


def in_turn(blocks: list[Block]) -> Iterator[Block]:
    """The blocks. Where they miss many different entries, each one's factorisations die with it."""
    is_varied = len({id(block.problem) for block in blocks}) > _KEPT_PATTERNS
    for block in blocks:
        yield replace(block, problem=copy.copy(block.problem)) if is_varied else block
