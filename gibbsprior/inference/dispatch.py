"""The one table that picks a sampler."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from gibbsprior.bodies.rounding import DENSE_LIMIT
from gibbsprior.inference import ellipsoids
from gibbsprior.inference.gibbs import gibbs_chains
from gibbsprior.inference.problem import Problem
from gibbsprior.inference.whitened import nuts_chains, tempering_chains
from gibbsprior.results.checks import one_of
from gibbsprior.samplers.chains import Kernel, MarkovRun
from gibbsprior.samplers.ellipsoid import Draws, IndependentRun
from gibbsprior.samplers.independence import IndependenceRun

Chains = Callable[[Problem, np.ndarray, int, np.random.Generator], tuple[Kernel, Draws, Draws]]


class Run(Protocol):
    """Chains in progress. Their "x" is x − center."""

    state: Draws

    def advance(self, count: int, thin: int) -> Draws:
        """The next draws, with leading shape (chains, count, stack)."""


@dataclass(frozen=True)
class Start:
    """Where a run begins: at ``time`` steps, in ``state`` if it continues an earlier one."""

    chains: int
    rng: np.random.Generator
    warmup: int
    time: int = 0
    state: Draws | None = None


@dataclass(frozen=True)
class Sampler:
    """A row of the table.

    Attributes:
        name: What ``sampler=`` calls it.
        needs: What it needs, in words.
        applies: Whether it can sample the problem.
        start: Starts a run.
        warmup: Its default number of warm-up steps; 0 for independent draws.
        most_thinning: The most steps that it takes for each kept draw, unless told otherwise.
        chains: Builds its JAX kernel, if it has one.
    """

    name: str
    needs: str
    applies: Callable[[Problem], bool]
    start: Callable[[Problem, np.ndarray, Start], Run]
    warmup: int = 0
    most_thinning: int = 1
    chains: Chains | None = None


def _exact(problem: Problem, y: np.ndarray, start: Start) -> Run:
    return IndependentRun(ellipsoids.exact_posterior(problem, y), start.chains, start.rng)


def _independence(problem: Problem, y: np.ndarray, start: Start) -> Run:
    proposal = ellipsoids.union_proposal(problem, y)
    return IndependenceRun(proposal, start.chains, start.rng, start.state)


def _markov(
    name: str,
    needs: str,
    applies: Callable[[Problem], bool],
    chains: Chains,
    warmup: int,
    most: int,
) -> Sampler:
    def run(problem: Problem, y: np.ndarray, start: Start) -> Run:
        seed = int(start.rng.integers(2**31))
        kernel, state, data = chains(problem, y, start.chains, start.rng)
        return MarkovRun(kernel, start.state or state, data, seed, start.time, start.warmup)

    return Sampler(name, needs, applies, run, warmup, most, chains)


SAMPLERS = {
    sampler.name: sampler
    for sampler in [
        Sampler(
            "exact",
            "an ellipsoid prior, Gaussian noise of known size, no bounds, and either at most "
            f"{ellipsoids.SVD_LIMIT} unknowns or a problem that the Fourier transform diagonalises",
            lambda problem: ellipsoids.exact_spectrum(problem) is not None,
            _exact,
        ),
        Sampler(
            "independence",
            "a union of ellipsoids, Gaussian noise of known size, and no bounds",
            ellipsoids.has_union_proposal,
            _independence,
            warmup=100,
            most_thinning=16,
        ),
        _markov(
            "gibbs",
            "a gauge that is a sum of norms of groups of Wx, Gaussian noise, and no bounds",
            lambda problem: problem.is_gaussian and ellipsoids.group_sum(problem) is not None,
            gibbs_chains,
            warmup=400,
            most=16,
        ),
        _markov("nuts", "nothing", lambda problem: True, nuts_chains, warmup=400, most=4),
        _markov(
            "tempering",
            f"at most {DENSE_LIMIT} unknowns",
            ellipsoids.has_stand_in,
            tempering_chains,
            warmup=400,
            most=4,
        ),
    ]
}


def choose_sampler(problem: Problem, name: str = "auto", *, as_kernel: bool = False) -> Sampler:
    """The named sampler, or the first that applies. NUTS is passed over for a non-convex body."""
    usable = {key: row for key, row in SAMPLERS.items() if row.chains or not as_kernel}
    if one_of("sampler", name, ["auto", *usable]) == "auto":
        name = next(key for key, row in usable.items() if row.applies(problem))
        if name == "nuts" and problem.body.convexity().holds is False:
            name = "tempering"
            if not usable[name].applies(problem):
                raise ValueError(
                    f"The body is not convex, and tempering needs {usable[name].needs}, but there "
                    f'are {problem.dim}. Pass sampler="nuts" to accept that modes may be missed.'
                )
    if not usable[name].applies(problem):
        raise ValueError(f'The "{name}" sampler needs {usable[name].needs}. Use sampler="auto".')
    return usable[name]
