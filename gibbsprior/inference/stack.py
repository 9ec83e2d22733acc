"""A stack of measurements with their targets, cut into blocks that are solved together."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from itertools import groupby
from typing import Any

import jax
import numpy as np

from gibbsprior.core import devices
from gibbsprior.core.space import SignalSpace
from gibbsprior.inference.baseline import read_baseline
from gibbsprior.inference.box import Box
from gibbsprior.inference.forward import Tangent
from gibbsprior.inference.identification import require_known_level
from gibbsprior.inference.labels import UNLABELLED, Labels
from gibbsprior.inference.measurements import Measurements, layouts, read_measurements
from gibbsprior.inference.noise.base import NoiseModel
from gibbsprior.inference.noise.gaussian import Gaussian, as_noise
from gibbsprior.inference.resolution import with_scale_floor
from gibbsprior.inference.target import Target
from gibbsprior.inference.terms.data import DataTerm, LinearGaussian
from gibbsprior.inference.terms.parametric import Parametric
from gibbsprior.inference.terms.prior import PriorTerm
from gibbsprior.operators.base import Operator
from gibbsprior.samplers.chains import Draws

_MOST_ROWS = 256
_MOST_ENTRIES = 2**14
_KEPT_PATTERNS = 8


@dataclass(frozen=True)
class Block:
    """Rows of the stack that miss the same entries, with their standardised measurements."""

    target: Target
    rows: np.ndarray
    y: np.ndarray


class Stack:
    """One or more y, each with its own x.

    Attributes:
        target: The target for a y that misses nothing.
        operator: A, in the user's units. For a ``Forward`` it is a ``Tangent``.
        labels: Those of the signal, the measurements and the stack. y is put in their order.
    """

    def __init__(
        self, target: Target, operator: Operator, y: Any, labels: Labels = UNLABELLED
    ) -> None:
        self.labels, y = labels.measuring(y, layouts(operator, target.space.shape))
        self.measurements: Measurements = read_measurements(y, operator, target.space.shape)
        values, self.blocks = self.measurements.values, list[Block]()
        target.data.noise.check(values, target.box)
        target = with_scale_floor(target, values)
        self.target, self.operator = target, operator
        B = None if target.data.baseline is None else target.data.baseline.matrix
        size = int(np.clip(_MOST_ENTRIES // target.dim, 1, _MOST_ROWS))
        for group in self.measurements.groups():
            own, observed = target, ~np.isnan(values[group[0]])
            if not observed.all():
                own = replace(target, data=data_term(operator, target.data.noise, observed, B))
                own = with_scale_floor(own, values[group])
            for rows in np.array_split(group, math.ceil(len(group) / size)):
                self.blocks.append(Block(own, rows, own.data.standardize(values[rows])))

    @staticmethod
    def of(
        prior: PriorTerm,
        space: SignalSpace,
        operator: Operator,
        y: Any,
        noise: Any,
        box: Box,
        baseline: Any = None,
        labels: Labels = UNLABELLED,
    ) -> "Stack":
        """The stack for the user's y, noise and baseline."""
        if operator.takes_complex and not space.is_complex:
            raise TypeError("A takes complex signals, but the prior's are real. Use complex=True.")
        if space.is_complex and not box.is_everything:
            raise ValueError("A complex signal has no order, so it cannot have bounds.")
        observed, shapes = np.ones(operator.shape[0], bool), layouts(operator, space.shape)
        labels = labels.measuring(y, shapes)[0]
        B = read_baseline(labels.baseline(baseline), shapes, 1 + operator.is_complex)
        data = data_term(operator, flat_noise(labels.noise(noise), operator, space), observed, B)
        target = Target(prior, data, space, box)
        require_known_level(target)
        return Stack(target, operator, y, labels)

    def __len__(self) -> int:
        return len(self.measurements.values)

    def inferred(self, rng: np.random.Generator, block: Block, draws: Draws) -> Draws:
        """The baseline, the outliers and f's parameters, at a block's draws."""
        values = self.measurements.values[block.rows]
        found = block.target.data.inferred(rng, draws, self.operator, values)
        if "outlier" in found:
            shape = draws["x"].shape[:-1] + self.measurements.shape
            found["outlier"] = found["outlier"].reshape(shape)
        return found

    def hardest_targets(self) -> list[Target]:
        """A route for these serves every row: gaps take structure away, but can hide A's signs."""
        emptiest = min(self.blocks, key=lambda block: block.target.data.half_count).target
        return [emptiest] if emptiest is self.target else [emptiest, self.target]

    def joins_for_devices(self, chains: int) -> int:
        """How many blocks to run as one, so that every device has work."""
        if len(self.blocks) == 1:
            return 1
        # One chain of a large image is work enough for a device.
        return math.ceil(devices.mesh().size / (chains if self.target.dim > _MOST_ENTRIES else 1))

    def joined(self, count: int) -> list[Block]:
        """The blocks, with up to ``count`` neighbours that share a target made into one."""
        alike = [list(group) for _, group in groupby(self.blocks, lambda block: id(block.target))]
        return [
            Block(run[0].target, np.hstack([b.rows for b in run]), np.vstack([b.y for b in run]))
            for group in alike
            for run in (group[start : start + count] for start in range(0, len(group), count))
        ]

    def in_order(self, parts: list[np.ndarray]) -> np.ndarray:
        """Arrays for the rows of the blocks in turn, in the stack's order. NaN fills any rest."""
        whole = np.concatenate(parts)
        if len(whole) < len(self):
            whole = np.concatenate(
                [whole, np.full((len(self) - len(whole), *whole.shape[1:]), np.nan)]
            )
        return whole[np.argsort(np.hstack([block.rows for block in self.blocks]))]

    def merged(self, parts: list[dict[str, np.ndarray]]) -> dict[str, np.ndarray]:
        """``in_order`` for named arrays."""
        return {name: self.in_order([part[name] for part in parts]) for name in parts[0]}

    def solve(self, function: Callable[[Block], np.ndarray]) -> np.ndarray:
        """A function of each block, for the whole stack."""
        return self.in_order([function(block) for block in in_turn(self.blocks)])


def data_term(
    A: Operator, noise: NoiseModel, observed: np.ndarray, baseline: np.ndarray | None = None
) -> DataTerm:
    """The term for these measurements, with the most structure that it can declare."""
    is_gaussian = isinstance(noise, Gaussian)
    if isinstance(A, Tangent) or (baseline is not None and not is_gaussian):
        return Parametric(A, noise, observed, baseline)
    kind: type[DataTerm] = LinearGaussian if is_gaussian else DataTerm
    return kind(A, noise, observed, baseline)


def flat_noise(noise: Any, operator: Operator, space: SignalSpace) -> NoiseModel:
    """The user's noise, for the operator's flat real measurements."""
    return as_noise(noise).flattened(layouts(operator, space.shape), 1 + operator.is_complex)


def in_turn(blocks: list[Block]) -> Iterator[Block]:
    """The blocks. Where they miss many different entries, each one's factorisations die with it."""
    if len({id(block.target) for block in blocks}) <= _KEPT_PATTERNS:
        yield from blocks
        return
    for block in blocks:
        # Equinox would keep a module made by copy.copy for ever.
        data = jax.tree.map(lambda leaf: leaf, block.target.data)
        yield replace(block, target=replace(block.target, data=data))
