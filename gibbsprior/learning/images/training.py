"""What an image family is given, and what it returns."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from gibbsprior.bodies.base import StarBody
from gibbsprior.learning.dilate import Dilation, fit_dilate
from gibbsprior.learning.examples import blocks, flat_rows

NOISE_FLOOR = 1e-3
"""No band or frequency is taken to vary by less than this part of the average one."""

_TOLERANCE, _MOST_STEPS = 1e-5, 200


@dataclass(frozen=True)
class Training:
    """Examples and settings. ``shares`` sum to 1, and ``center`` is flat."""

    examples: np.ndarray
    center: np.ndarray
    shares: np.ndarray
    random: bool
    components: int | None
    seed: int
    progress: bool | None

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of a signal."""
        return self.examples.shape[1:]

    def centered_blocks(self) -> Iterator[tuple[slice, np.ndarray]]:
        """Each block of the examples, as flat rows about the centre."""
        for part in blocks(len(self.examples), self.center.size):
            yield part, flat_rows(self.examples, part) - self.center

    def measure(self, of_rows: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
        """A function of each centred example."""
        return np.concatenate([of_rows(rows) for _, rows in self.centered_blocks()])

    def dilation(self, gauges: np.ndarray) -> Dilation:
        """The best dilate for examples with these gauges."""
        return fit_dilate(gauges, self.center.size, random=self.random, weights=self.shares)

    def influences(self, gauges: np.ndarray) -> np.ndarray:
        """The derivative of the loss in each example's gauge, at the best dilate."""
        return self.shares * self.dilation(gauges).slope(gauges, self.center.size)


@dataclass(frozen=True)
class Learned:
    """A body up to its dilate, and what the report says about it."""

    body: StarBody
    components: int | None = None
    iterations: int = 0
    converged: bool = True
    notes: tuple[str, ...] = ()


def fixed_point(
    update: Callable[[np.ndarray], np.ndarray], scales: np.ndarray
) -> tuple[np.ndarray, int, bool]:
    """Update positive scales until their ratios settle: the scales, the steps, and if they did."""
    for step in range(1, _MOST_STEPS + 1):
        previous, scales = scales, update(scales)
        if np.ptp(np.log(scales / previous)) < _TOLERANCE:
            return scales, step, True
    return scales, _MOST_STEPS, False
