"""A run of a sampler over a stack, as a value that can be advanced, saved and resumed."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

import numpy as np

from gibbsprior.core import devices
from gibbsprior.core.checks import integer
from gibbsprior.core.errors import SamplingWarning, warn
from gibbsprior.core.interrupts import deferred_interrupt
from gibbsprior.core.precision import BLOCK_ENTRIES, in_float64
from gibbsprior.core.progress import progress_bar
from gibbsprior.inference.diagnostics import LARGE_SIGNAL
from gibbsprior.inference.routes.route import Chains, Route, Start
from gibbsprior.inference.routes.table import ROUTES, choose_sampler
from gibbsprior.inference.stack import Block, Stack, in_turn
from gibbsprior.inference.target import Target
from gibbsprior.numerics.running import RunningMoments
from gibbsprior.samplers.chains import Draws, MarkovRun

T = TypeVar("T")

_MOST_DRAWS = 250
_DRAWS_PER_CORRELATION_TIME = 2
_LARGE = 2**14
_SETTLING = 50

LAST_DRAW = "last_draw"
"""In a state, the signal. It stands in for that of a Gibbs chain saved in format 1."""


@dataclass(frozen=True)
class Run:
    """Where a run stands. With its stack, this fixes all of its further draws.

    Attributes:
        thin: The steps for each draw. None leaves it to the warm-up.
        joins: How many blocks run as one, to give every device work.
        kept: The draws so far in each chain.
        state: The chains' last states, led by (chains, stack); empty before the warm-up.
        is_interrupted: Whether Ctrl-C cut its last stretch short.
    """

    sampler: str
    chains: int
    seed: int
    warmup: int
    thin: int | None
    joins: int
    kept: int = 0
    state: Draws = field(default_factory=dict)
    is_interrupted: bool = False

    @property
    def route(self) -> Route:
        return ROUTES[self.sampler]

    @property
    def is_markov(self) -> bool:
        """Whether its draws are correlated, and so need diagnostics."""
        return self.route.warmup > 0

    @property
    def time(self) -> int:
        """The steps so far in each chain."""
        return self.warmup + self.kept * (self.thin or 1) if self.state else 0

    def restarted(self, factor: int) -> "Run":
        """This run with all its steps so far counted as warm-up, thinned ``factor`` times more."""
        return replace(self, warmup=self.time, kept=0, thin=factor * (self.thin or 1))


def begin(
    stack: Stack,
    chains: int,
    seed: int,
    sampler: str = "auto",
    warmup: int | None = None,
    thin: int | None = None,
) -> Run:
    """A run that has drawn nothing yet, from the user's settings."""
    chains, seed = integer("chains", chains), integer("seed", seed, 0)
    thin = None if thin is None else integer("thin", thin)
    route = choose_sampler(stack.hardest_targets(), sampler)
    warmup = route.warmup if warmup is None else integer("warmup", warmup, 0)
    if not route.warmup:
        warmup, thin = 0, 1
    return Run(route.name, chains, seed, warmup, thin, stack.joins_for_devices(chains))


def advance(
    run: Run,
    stack: Stack,
    draws: int,
    consume: Callable[[Block, Iterator[Draws]], T],
    progress: bool | None = None,
    may_stop: bool = False,
) -> tuple[Run, list[T]]:
    """The run after ``draws`` more in each chain, and what ``consume`` made of each block's.

    The draws come in pieces of bounded size, as arrays led by (chains, count, rows). If it
    ``may_stop``, Ctrl-C ends one block after its next piece, and several after the next block.
    """
    blocks, warmup = stack.joined(run.joins), 0 if run.state else run.warmup
    results, states, counts = list[T](), [], list[int]()

    def pieces(chains: Chains, block: Block, index: int) -> Iterator[Draws]:
        rng = np.random.default_rng([run.seed, index, run.kept, 1])
        counts.clear()
        for count in _piece_sizes(draws, block, run):
            piece = _completed(chains.advance(count, run.thin or 1), block.target, rng)
            yield piece | stack.inferred(rng, block, piece)
            bar.update(count)
            counts.append(count)
            if interrupt.is_set() and len(blocks) == 1:
                return

    with progress_bar(len(blocks) * (warmup + draws), run.sampler, progress) as bar:
        for index, block in enumerate(in_turn(blocks)):
            # Until there is something to keep, Ctrl-C acts at once.
            with deferred_interrupt(may_stop and index > 0) as early:
                chains = _resume(run, block, index)
                correlation_time = _warm_up(chains, block, run, warmup, bar.update)
            run = replace(run, thin=run.thin or _thinning(correlation_time, stack, run.route))
            with deferred_interrupt(may_stop) as interrupt:
                results.append(consume(block, pieces(chains, block, index)))
                states.append(chains.state)
            if is_interrupted := early.is_set() or interrupt.is_set():
                break
    run = replace(run, kept=run.kept + sum(counts), is_interrupted=is_interrupted)
    if (done := sum(len(block.rows) for block in blocks[: len(results)])) < len(stack):
        warn(
            f"Interrupted after {done} of {len(stack)} measurements. The results for the others "
            "are NaN; pass those rows of y to with_measurements() to finish.",
            SamplingWarning,
        )
        return replace(run, state={}), results
    if is_interrupted:
        warn(f"Interrupted after {run.kept} draws. post.extend(result) goes on.", SamplingWarning)
    state = {
        name: stack.in_order([own[name].swapaxes(0, 1) for own in states]).swapaxes(0, 1)
        for name in states[0]
    }
    return replace(run, state=state), results


@in_float64
def _resume(run: Run, block: Block, index: int) -> Chains:
    route, state = run.route, {name: a[:, block.rows] for name, a in run.state.items()}
    if route.chains:
        rng = np.random.default_rng([run.seed, index, run.time or run.kept])
        return route.chains(block.target, block.y, Start(run.chains, rng, state or None))
    assert route.kernel
    # A kernel's keys follow the time, so it keeps one stream however the run is cut.
    rng = np.random.default_rng([run.seed, index])
    seed = int(rng.integers(2**31))
    kernel, starts, data = route.kernel(block.target, block.y, run.chains, rng)
    if LAST_DRAW in state:
        state = _migrated(kernel, starts | state, data, block.target)
    return MarkovRun(kernel, state or starts, data, seed, run.time, run.warmup)


def _migrated(sweep: Any, old: Draws, data: Draws, target: Target) -> Draws:
    """Format 1 may have other coordinates and no momentum, which a few steps supply."""
    z = sweep.to_signal.inverse().apply_rows(old[LAST_DRAW] - target.center)
    state = {name: new if new.ndim > 2 else old[name] for name, new in sweep.init(z).items()}
    chains = MarkovRun(sweep, state, data, 0, 0, 0)
    chains.advance(1, _SETTLING)
    return chains.state


def _piece_sizes(total: int, block: Block, run: Run) -> list[int]:
    entries = run.chains * len(block.rows) * block.target.dim
    if run.route.kernel:
        size = int(np.clip(devices.piece_entries() // entries, 1, _MOST_DRAWS))
    else:
        size = max(BLOCK_ENTRIES // entries, 1)
    return [min(size, total - first) for first in range(0, total, size)]


def _warm_up(
    chains: Chains, block: Block, run: Run, steps: int, report: Callable[[int], object]
) -> float:
    """Run the warm-up, and return the longest autocorrelation time over its second half."""
    watched = steps // 2
    signal, energy = RunningMoments(watched), RunningMoments(watched)
    for count in _piece_sizes(steps - watched, block, run):
        chains.advance(1, count)
        report(count)
    for count in _piece_sizes(watched, block, run):
        draws = chains.advance(count, 1)
        signal.update(draws["x"])
        own = block.target.energy(draws["gauge"], draws["misfit"])[..., None]
        energy.update(np.concatenate([own, draws.get("unconstrained", own)], axis=-1))
        report(count)
    if watched < 20:
        return 1.0
    least = np.minimum(signal.effective_size().min(axis=-1), energy.effective_size().min(axis=-1))
    return float(run.chains * watched / np.median(np.nan_to_num(least, nan=1)))


def _thinning(correlation_time: float, stack: Stack, route: Route) -> int:
    is_large = len(stack) * stack.target.dim >= _LARGE or stack.target.dim >= LARGE_SIGNAL
    most = min(route.most_thinning, 2) if is_large else route.most_thinning
    return int(np.clip(round(correlation_time / _DRAWS_PER_CORRELATION_TIME), 1, most))


def _completed(draws: Draws, target: Target, rng: np.random.Generator) -> Draws:
    """A sampler's draws, with the signal itself, its log density and the terms' latents."""
    draws["x"] += target.center
    draws["x"] = target.box.clip(draws["x"])
    if "gauge" not in draws:
        return draws
    gauge, misfit = draws["gauge"], draws.pop("misfit")
    draws["lp"] = -target.energy(gauge, misfit)
    draws["lp"] -= target.data.parameter_energies(draws.get("unconstrained"))
    if not np.isfinite(draws["lp"]).all():
        raise FloatingPointError(
            "The sampler reached a point of zero or undefined density. Check that the gauge is "
            "finite, that the noise is not below about 1e-8 of the signal, and that the bounds "
            "keep Poisson rates positive."
        )
    return draws | target.prior.latents(rng, gauge) | target.data.latents(rng, misfit)
