"""What an image family is given, and what it returns."""

from dataclasses import dataclass

import numpy as np
from tqdm import tqdm

from gibbsprior.bodies.base import StarBody
from gibbsprior.fitting.dilate import Dilation, fit_dilate
from gibbsprior.fitting.sample import Sample


@dataclass(frozen=True)
class Training:
    """Examples and settings. ``sample`` holds the examples about the flat ``center``."""

    examples: np.ndarray
    center: np.ndarray
    sample: Sample
    random: bool
    components: int | None
    seed: int
    bar: tqdm

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of a signal."""
        return self.examples.shape[1:]

    def dilation(self, gauges: np.ndarray) -> Dilation:
        """The best dilate for examples with these gauges."""
        return fit_dilate(gauges, self.center.size, random=self.random, weights=self.sample.shares)


@dataclass(frozen=True)
class Learned:
    """A body up to its dilate, and what the report says about it."""

    body: StarBody
    components: int | None = None
    iterations: int = 0
    converged: bool = True
    notes: tuple[str, ...] = ()
