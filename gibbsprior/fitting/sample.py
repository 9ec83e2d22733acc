"""Weighted examples, and the passes and loops that run wherever they lie.

A function of examples is written once, on the namespace of its arrays. On one CPU, and for few
examples, NumPy runs it on blocks. Otherwise it is compiled, and the examples are sharded.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol, TypeVar

import equinox as eqx
import jax
import numpy as np
from tqdm import tqdm

from gibbsprior.bodies.base import StarBody, in_blocks
from gibbsprior.core.devices import gather, replicate, spread
from gibbsprior.core.precision import Array
from gibbsprior.fitting.arrays import each, repeat
from gibbsprior.fitting.blocks import blocks, flat_rows, map_blocks
from gibbsprior.fitting.shards import Shards, belongs_on_devices

_STEPS_BETWEEN_REPORTS = 100


class Progress(Protocol):
    """The state of a loop: a tree of arrays."""

    @property
    def steps(self) -> Array:
        """The steps taken."""

    @property
    def is_done(self) -> Array:
        """Whether the loop has ended."""


S = TypeVar("S", bound=Progress)


@dataclass(frozen=True)
class Sample:
    """Weighted examples, which may be made only as they are read.

    Attributes:
        read: Gives some of the examples as flat float64 rows.
        shares: Their weights, which sum to 1.
        dim: The number of entries in an example.
        is_held: Whether they are all in memory.
    """

    read: Callable[[Any], np.ndarray]
    shares: np.ndarray
    dim: int
    is_held: bool = False

    @staticmethod
    def held(rows: np.ndarray, shares: np.ndarray) -> Sample:
        """Flat float64 rows in memory."""
        return Sample(rows.__getitem__, shares, rows.shape[1], True)

    @staticmethod
    def streamed(
        examples: np.ndarray, shares: np.ndarray, prepare: Callable[[np.ndarray], np.ndarray]
    ) -> Sample:
        """The caller's examples, which are never copied whole, after a map of their flat rows."""
        dim = math.prod(examples.shape[1:])
        return Sample(lambda index: prepare(flat_rows(examples, index)), shares, dim)

    def __len__(self) -> int:
        return len(self.shares)

    @property
    def rows(self) -> np.ndarray:
        """All the examples."""
        return self.read(slice(0, len(self)))

    @property
    def quick_dtype(self) -> type:
        """The precision of large products. Whitened examples need few digits."""
        return np.float32 if len(self) * self.dim > 2**15 else np.float64

    @functools.cached_property
    def shards(self) -> Shards | None:
        """The examples on the devices, if they belong there. They are sent once."""
        is_sent = belongs_on_devices(len(self), self.dim)
        return Shards(self.read, self.shares, self.dim) if is_sent else None

    def take(self, index: slice | np.ndarray) -> Sample:
        """Some of the examples, in memory."""
        return Sample.held(self.read(index), self.shares[index] / self.shares[index].sum())

    def mapped(
        self, function: Callable[[np.ndarray, slice], np.ndarray], dim: int, hold: bool
    ) -> Sample:
        """The ``function(rows, their slice)`` of each block, kept in memory or made anew."""
        made = Sample(lambda part: function(self.read(part), part), self.shares, dim)
        if not hold or belongs_on_devices(len(self), dim):
            return made
        parts = map_blocks(made.read, blocks(len(self), dim), dim)
        return Sample.held(np.concatenate(list(parts)), self.shares)

    def sweep(self, function: Callable[[Array, Array], tuple[Any, Any]]) -> tuple[Any, Any]:
        """One pass, in which ``function(rows, shares)`` gives a value for each row and some sums.

        Returns:
            All the rows' values (or None), and the tuple of totals.
        """

        def block(part: slice) -> tuple[Any, Any]:
            return function(self.read(part), self.shares[part])

        values, totals = [], None
        for part_values, sums in map_blocks(block, blocks(len(self), self.dim), self.dim):
            values.append(part_values)
            totals = tuple(map(np.add, totals or [np.float64(0)] * len(sums), sums))
        return None if values[0] is None else np.concatenate(values), totals

    def measure(self, of_rows: Callable[..., Array], *arguments: Any) -> np.ndarray:
        """``of_rows(rows, *arguments)`` for every example, by a function of either namespace."""
        if self.shards is None:
            return _measure(self, of_rows, arguments)
        values = _compiled(_measure, self.shards, of_rows, replicate(arguments))
        return gather(values)[self.shards.places(len(self))]

    def measure_either(self, on_host: Callable, on_devices: Callable, argument: Any) -> np.ndarray:
        """``measure`` by ``on_devices(rows, argument)``, or by ``on_host(rows)``.

        The latter may compile, and JAX has threads of its own, so its blocks take turns.
        """
        if self.shards is not None:
            return self.measure(on_devices, argument)
        return np.concatenate([on_host(self.read(part)) for part in blocks(len(self), self.dim)])

    def gauges(self, body: StarBody) -> np.ndarray:
        """The gauge of each example."""
        return self.measure_either(body.gauge_rows, _gauges, body)

    def batches(self, rng: np.random.Generator, size: int, steps: int) -> Array:
        """Weighted draws in float32, of shape (size, steps, dim) and cut along the first axis."""
        index = rng.choice(len(self), (size, steps), p=self.shares)
        if self.shards is None:
            return spread(self.read(index.ravel()).astype(np.float32).reshape(size, steps, -1))
        return self.shards.take(replicate(self.shards.places(len(self), index)))

    def loop(self, step: Callable[[Any, Any, S], S], settings: Any, state: S, bar: tqdm) -> S:
        """Repeat ``step(examples, settings, state)`` until it is done.

        ``examples`` is this sample or its shards. Only the arrays among the settings can change
        without a new compilation.
        """
        if self.shards is None:
            while not state.is_done:
                before, state = state.steps, step(self, settings, state)
                bar.update(int(state.steps - before))
            return state
        settings, state = replicate((settings, state))
        steps, is_done = 0, False
        while not is_done:
            state = _compiled(_many_steps, self.shards, step, settings, state)
            before, (steps, is_done) = steps, gather((state.steps, state.is_done))
            bar.update(int(steps - before))
        return gather(state)


Examples = Sample | Shards
"""What a step sweeps: it has ``sweep``, ``shares``, ``dim`` and ``quick_dtype``."""


@eqx.filter_jit
def _compiled(function: Callable[..., Any], *arguments: Any) -> Any:
    # A GPU's default for float32 products keeps only three digits.
    with jax.default_matmul_precision("highest"):
        return function(*arguments)


def _measure(examples: Examples, of_rows: Callable[..., Array], arguments: tuple) -> Array:
    return examples.sweep(lambda rows, _: (of_rows(rows, *arguments), ()))[0]


def _gauges(rows: Array, body: StarBody) -> Array:
    return in_blocks(functools.partial(each, body.point_gauge), rows, body)


def _many_steps(shards: Shards, step: Callable[[Any, Any, S], S], settings: Any, state: S) -> S:
    last = state.steps + _STEPS_BETWEEN_REPORTS
    return repeat(
        lambda now: ~now.is_done & (now.steps < last), lambda s: step(shards, settings, s), state
    )
