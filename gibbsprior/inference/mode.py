"""The posterior's highest point, with a random scale, noise level or parameter held typical."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from gibbsprior.core.errors import ConvergenceWarning, warn
from gibbsprior.core.precision import in_float64
from gibbsprior.inference.routes.descent import descent_modes
from gibbsprior.inference.routes.route import Modes
from gibbsprior.inference.routes.table import route_for
from gibbsprior.inference.run import advance, begin
from gibbsprior.inference.stack import Block, Stack
from gibbsprior.samplers.chains import Draws
from gibbsprior.structure.experts import ExpertField

_WEIGHT_DRAWS = 200


@in_float64
def find_modes(stack: Stack, seed: int) -> np.ndarray:
    """The flat minimiser of weight·gauge + misfit for each row."""
    held, failures = _held_values(stack, seed), []

    def search(block: Block) -> np.ndarray:
        target, rng = block.target, np.random.default_rng(seed)
        own = {name: values[block.rows] for name, values in held.items()}
        if target.data.has_traps or (target.declares(ExpertField) and "x" in own):
            x, converged = _local_modes(block, own, rng)
        else:
            x, converged = route_for(target).mode(target, block.y, own["weight"], rng)
        failures.append(np.sum(~converged))
        return x

    modes = stack.solve(search)
    if sum(failures):
        warn(
            f"The search for the mode stalled or ran out of steps for {sum(failures)} of "
            f"{len(stack)} measurements. The best point found is returned, and may be far from the "
            "mode. A built-in body in place of a CustomBody may cure that; draws do not need it.",
            ConvergenceWarning,
        )
    return modes


def _local_modes(block: Block, held: Draws, rng: np.random.Generator) -> Modes:
    """Descents from each row's best draw, with its parameters held."""
    found = []
    for y, weight, x, u in zip(block.y, held["weight"], held["x"], held["u"], strict=True):
        target = replace(block.target, data=block.target.data.at(x, u))
        found.append(descent_modes(target, y[None], weight[None], rng, x[None]))
    modes, converged = zip(*found, strict=True)
    return np.concatenate(modes), np.concatenate(converged)


def _held_values(stack: Stack, seed: int) -> Draws:
    """From a short run: the gauge's "weight", the parameters' median "u", and the best draw "x".

    The weight is E[1/scale] times the geometric mean of the noise's variance. With the scale
    integrated out instead, the density's highest point is nearly always a spike at the prior's
    centre that holds no mass. The mean of the noise's precision would be ruled by the small chance
    that y is noiseless. A joint mode of x and a blur's width has no blur at all.
    """
    target, unit = stack.target, stack.target.data.noise.unit
    if not (target.prior.scale.is_random or target.data.level.is_random or target.data.has_traps):
        return {"weight": np.ones(len(stack))}

    def typical(block: Block, pieces: Iterator[Draws]) -> Draws:
        rows = np.arange(len(block.rows))
        sums, parameters = np.zeros((2, len(rows))), list[np.ndarray]()
        best, highest = np.zeros((len(rows), target.dim)), np.full(len(rows), -np.inf)
        for draws in pieces:
            noise = draws.get("noise", np.full(draws["gauge"].shape, unit))
            slopes = block.target.prior.scale.slope(draws["gauge"], target.dim)
            sums += np.stack([slopes, 2 * np.log(noise / unit)]).mean(axis=1).sum(axis=1) / count
            parameters.extend(draws.get("unconstrained", np.zeros((*noise.shape, 0))))
            lp, x = np.concatenate(draws["lp"]), np.concatenate(draws["x"])
            best = np.where((lp.max(axis=0) > highest)[:, None], x[lp.argmax(axis=0), rows], best)
            highest = np.maximum(highest, lp.max(axis=0))
        u = np.concatenate(parameters)
        return {"weight": sums[0] * np.exp(sums[1]), "x": best, "u": np.sort(u, 0)[len(u) // 2]}

    run = begin(stack, 2, seed, thin=1)
    count = _WEIGHT_DRAWS if run.is_markov else 10 * _WEIGHT_DRAWS
    parts = advance(run, stack, count, typical)[1]
    return {name: stack.in_order([part[name] for part in parts]) for name in parts[0]}
