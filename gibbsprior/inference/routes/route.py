"""What a row of the table of routes holds."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from gibbsprior.core.estimate import Estimate
from gibbsprior.inference.target import Target
from gibbsprior.samplers.chains import Draws, Kernel
from gibbsprior.structure.spectrum import Spectrum

KernelBuilder = Callable[
    [Target, np.ndarray, int, np.random.Generator], tuple[Kernel, Draws, Draws]
]
"""From y and a number of chains: a kernel, the chains' first states, and the data for each row."""

Spectra = list[tuple[Spectrum, np.ndarray]]
"""Each ellipsoid's spectrum, with what its centre leaves of y."""

Modes = tuple[np.ndarray, np.ndarray]
"""For each row, the minimiser x of weight·gauge + misfit, and whether its search converged."""


class Chains(Protocol):
    """Chains in progress. Their "x" is x − center."""

    @property
    def state(self) -> Draws:
        """What continues the chains, with leading shape (chains, stack)."""

    def advance(self, count: int, thin: int) -> Draws:
        """The next draws, with leading shape (chains, count, stack)."""


class Moments(Protocol):
    """A posterior of x − center whose moments have formulas."""

    def require_moment(self, order: int) -> None:
        """Refuse a moment that is infinite."""

    def mean(self) -> np.ndarray:
        """For each row."""

    def covariance(self) -> np.ndarray:
        """For each row."""


@dataclass(frozen=True)
class Start:
    """Where chains begin: in ``state``, if they continue earlier ones."""

    chains: int
    rng: np.random.Generator
    state: Draws | None = None


@dataclass(frozen=True)
class Route:
    """The algorithms for one kind of target. Each takes a target and rows of standardised y.

    Attributes:
        name: What ``sampler=`` calls it.
        needs: What it needs, in words.
        applies: Whether it can handle the target.
        mode: Given also a weight on the gauge for each row, the ``Modes``.
        integral: log ∫ exp(−energy) dx over the box, for each row.
        chains: Starts a sampler that runs in NumPy.
        kernel: Or builds a Markov kernel that runs in JAX.
        warmup: The default number of warm-up steps; 0 for independent draws.
        most_thinning: The most steps that the warm-up may choose for each kept draw.
        suits: Whether ``sampler="auto"`` may take it.
        moments: The posterior, if its moments are exact.
        spectra: The prior's ellipsoids, or one like it, for the check of the noise.
        summary: Given a level, the mean, sd and interval of x with no draws, or None.
    """

    name: str
    needs: str
    applies: Callable[[Target], bool]
    mode: Callable[[Target, np.ndarray, np.ndarray, np.random.Generator], Modes]
    integral: Callable[[Target, np.ndarray, np.random.Generator], Estimate]
    chains: Callable[[Target, np.ndarray, Start], Chains] | None = None
    kernel: KernelBuilder | None = None
    warmup: int = 0
    most_thinning: int = 1
    suits: Callable[[Target], bool] = lambda target: True
    moments: Callable[[Target, np.ndarray], Moments] | None = None
    spectra: Callable[[Target, np.ndarray], Spectra] | None = None
    summary: Callable[[Target, np.ndarray, float], Draws | None] | None = None
