"""Drives a sampler over a stack of measurements, and hands on the draws in pieces."""

from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np
from tqdm import tqdm

from gibbsprior.core import devices
from gibbsprior.core.precision import BLOCK_ENTRIES
from gibbsprior.core.progress import progress_bar
from gibbsprior.inference.blocks import Block, in_turn, joined, joins_for_devices
from gibbsprior.inference.dispatch import Run, Sampler, Start
from gibbsprior.inference.problem import Problem
from gibbsprior.numerics.running import RunningMoments
from gibbsprior.samplers.chains import Draws

_MOST_DRAWS = 250
_DRAWS_PER_MEMORY = 2
_LARGE = 2**14


@dataclass
class Plan:
    """What to run. A ``thin`` of None is settled by the first warm-up.

    Attributes:
        kept: The draws in each chain of an earlier run that this one continues.
        joins: How many blocks run as one, to give every device work. None leaves it to the run.
        state: The chains' last states, led by (chains, stack), which a run that continues another
            starts from, and every run leaves behind.
    """

    sampler: Sampler
    draws: int
    chains: int
    seed: int
    warmup: int
    thin: int | None
    kept: int = 0
    joins: int | None = None
    state: Draws = field(default_factory=dict)


def stream(
    blocks: list[Block], plan: Plan, progress: bool | None
) -> Iterator[tuple[Block, int, Draws]]:
    """Each block's draws in order, as (block, first draw, arrays led by (chains, count, rows))."""
    plan.joins = plan.joins or joins_for_devices(blocks, plan.chains)
    blocks, stack = joined(blocks, plan.joins), 1 + max(block.rows.max() for block in blocks)
    per_block = plan.draws + (0 if plan.kept else plan.warmup)
    with progress_bar(len(blocks) * per_block, plan.sampler.name, progress) as bar:
        for index, block in enumerate(in_turn(blocks)):
            # A Markov kernel's keys follow the time, so only the NumPy samplers need a new stream.
            rng = np.random.default_rng([plan.seed, index, 0 if plan.sampler.chains else plan.kept])
            time = plan.warmup + plan.kept * (plan.thin or 1) if plan.kept else 0
            state = {name: a[:, block.rows] for name, a in plan.state.items()} if time else None
            start = Start(plan.chains, rng, plan.warmup, time, state)
            run = plan.sampler.start(block.problem, block.y, start)
            if not plan.kept:
                memory = _warm_up(run, block, plan, bar)
                plan.thin = plan.thin or _thinning(memory, blocks, plan.sampler)
            extras_rng = np.random.default_rng([plan.seed, index, plan.kept, 1])
            for first, count in _pieces(plan.draws, block, plan):
                draws = run.advance(count, plan.thin or 1)
                yield block, first, _completed(draws, block.problem, extras_rng)
                bar.update(count)
            for name, values in run.state.items():
                if name not in plan.state:
                    shape = (plan.chains, stack, *values.shape[2:])
                    plan.state[name] = np.empty(shape, values.dtype)
                plan.state[name][:, block.rows] = values


def _pieces(total: int, block: Block, plan: Plan) -> Iterator[tuple[int, int]]:
    entries = plan.chains * len(block.rows) * block.problem.dim
    if plan.sampler.chains:
        size = int(np.clip(devices.piece_entries() // entries, 1, _MOST_DRAWS))
    else:
        size = max(BLOCK_ENTRIES // entries, 1)
    return ((first, min(size, total - first)) for first in range(0, total, size))


def _warm_up(run: Run, block: Block, plan: Plan, bar: tqdm) -> float:
    """Run the warm-up, and return the longest autocorrelation time over its second half."""
    watched = plan.warmup // 2
    signal, energy = RunningMoments(watched), RunningMoments(watched)
    for _, count in _pieces(plan.warmup - watched, block, plan):
        run.advance(1, count)
        bar.update(count)
    for _, count in _pieces(watched, block, plan):
        draws = run.advance(count, 1)
        signal.update(draws["x"])
        energy.update(block.problem.energy(draws["gauge"], draws["misfit"]))
        bar.update(count)
    if watched < 20:
        return 1.0
    least = np.minimum(signal.effective_size().min(axis=-1), energy.effective_size())
    return float(plan.chains * watched / np.median(np.nan_to_num(least, nan=1)))


def _thinning(memory: float, blocks: list[Block], sampler: Sampler) -> int:
    entries = sum(len(block.rows) * block.problem.dim for block in blocks)
    most = sampler.most_thinning if entries < _LARGE else min(sampler.most_thinning, 2)
    return int(np.clip(round(memory / _DRAWS_PER_MEMORY), 1, most))


def _completed(draws: Draws, problem: Problem, rng: np.random.Generator) -> Draws:
    gauge, misfit = draws["gauge"], draws.pop("misfit")
    draws["lp"] = -problem.energy(gauge, misfit)
    if not np.isfinite(draws["lp"]).all():
        raise FloatingPointError(
            "The sampler reached a point of zero or undefined density. Check that the gauge is "
            "finite, that the noise is not below about 1e-8 of the signal, and that the bounds "
            "keep Poisson rates positive."
        )
    draws["x"] += problem.center
    draws["x"] = problem.box.clip(draws["x"])
    # Both were integrated out or redrawn by the sampler, so they follow from x.
    if problem.scale.is_random:
        draws["scale"] = problem.scale.draw(rng, gauge, problem.dim)
    if problem.level.is_random:
        level = problem.level.draw(rng, misfit, problem.half_count)
        draws["noise"] = np.sqrt(level) * problem.likelihood.unit
    return draws
