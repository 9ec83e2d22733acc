"""The one table that picks a sampler."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from gibbsprior.core.checks import one_of
from gibbsprior.core.precision import in_float64
from gibbsprior.gauges.rounding import DENSE_LIMIT
from gibbsprior.inference import ellipsoids
from gibbsprior.inference.gibbs import gibbs_chains, has_gibbs
from gibbsprior.inference.problem import Problem
from gibbsprior.inference.whitened import nuts_chains, tempering_chains
from gibbsprior.samplers.chains import Draws, Kernel, MarkovRun
from gibbsprior.samplers.ellipsoid import IndependentRun
from gibbsprior.samplers.independence import IndependenceRun

Chains = Callable[[Problem, np.ndarray, int, np.random.Generator], tuple[Kernel, Draws, Draws]]


class Run(Protocol):
    """Chains in progress. Their "x" is x − center."""

    @property
    def state(self) -> Draws:
        """What continues the chains, with leading shape (chains, stack)."""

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
        suits: Whether "auto" may take it.
    """

    name: str
    needs: str
    applies: Callable[[Problem], bool]
    start: Callable[[Problem, np.ndarray, Start], Run]
    warmup: int = 0
    most_thinning: int = 1
    chains: Chains | None = None
    suits: Callable[[Problem], bool] = lambda problem: True


def _exact(problem: Problem, y: np.ndarray, start: Start) -> Run:
    return IndependentRun(ellipsoids.exact_posterior(problem, y), start.chains, start.rng)


def _independence(problem: Problem, y: np.ndarray, start: Start) -> Run:
    proposal = ellipsoids.union_proposal(problem, y)
    return IndependenceRun(proposal, start.chains, start.rng, start.state)


def _markov(chains: Chains) -> Callable[[Problem, np.ndarray, Start], Run]:
    @in_float64
    def run(problem: Problem, y: np.ndarray, start: Start) -> Run:
        seed = int(start.rng.integers(2**31))
        kernel, state, data = chains(problem, y, start.chains, start.rng)
        return MarkovRun(kernel, start.state or state, data, seed, start.time, start.warmup)

    return run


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
            warmup=60,
            most_thinning=16,
        ),
        Sampler(
            "gibbs",
            "a sum of group norms of Wx; large wavelet priors take no bounds, and counts need a "
            "large problem whose A and bounds are not negative",
            has_gibbs,
            _markov(gibbs_chains),
            warmup=400,
            most_thinning=16,
            chains=gibbs_chains,
        ),
        Sampler(
            "nuts",
            "nothing",
            lambda problem: True,
            _markov(nuts_chains),
            warmup=400,
            most_thinning=4,
            chains=nuts_chains,
            suits=lambda problem: problem.body.convexity().holds is not False,
        ),
        Sampler(
            "tempering",
            f"at most {DENSE_LIMIT} unknowns",
            ellipsoids.has_stand_in,
            _markov(tempering_chains),
            warmup=400,
            most_thinning=8,
            chains=tempering_chains,
        ),
    ]
}


def choose_sampler(problem: Problem, name: str = "auto", *, as_kernel: bool = False) -> Sampler:
    """The named sampler, or the first that both applies to the problem and suits it."""
    usable = {key: row for key, row in SAMPLERS.items() if row.chains or not as_kernel}
    if one_of("sampler", name, ["auto", *usable]) != "auto":
        if not usable[name].applies(problem):
            raise ValueError(
                f'The "{name}" sampler needs {usable[name].needs}. Use sampler="auto".'
            )
        return usable[name]
    for row in usable.values():
        if row.applies(problem) and row.suits(problem):
            return row
    raise ValueError(
        f"The body is not convex, and tempering needs {usable['tempering'].needs}, but there are "
        f'{problem.dim}. Pass sampler="nuts" to accept that modes may be missed.'
    )
