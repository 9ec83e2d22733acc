"""The posterior's highest point, with a random scale or noise level held at a typical value."""

from collections.abc import Iterator

import numpy as np

from gibbsprior.core.errors import ConvergenceWarning, warn
from gibbsprior.core.precision import in_float64
from gibbsprior.inference.routes.table import route_for
from gibbsprior.inference.run import advance, begin
from gibbsprior.inference.stack import Block, Stack
from gibbsprior.samplers.chains import Draws

_WEIGHT_DRAWS = 200


@in_float64
def find_modes(stack: Stack, seed: int) -> np.ndarray:
    """The flat minimiser of weight·gauge + misfit for each row."""
    weights, failures = _gauge_weights(stack, seed), []

    def search(block: Block) -> np.ndarray:
        route, rng = route_for(block.target), np.random.default_rng(seed)
        x, converged = route.mode(block.target, block.y, weights[block.rows], rng)
        failures.append(np.sum(~converged))
        return x

    modes = stack.solve(search)
    if sum(failures):
        warn(
            f"The search for the mode ran out of steps for {sum(failures)} of {len(stack)} "
            "measurements; the best point found is returned.",
            ConvergenceWarning,
        )
    return modes


def _gauge_weights(stack: Stack, seed: int) -> np.ndarray:
    """E[1/scale] times the geometric mean of the noise's variance, from a short run.

    With the scale integrated out instead, the density's highest point is nearly always a spike
    at the prior's centre that holds no mass. The mean of the noise's precision would be ruled by
    the small chance that y is noiseless.
    """
    target, unit = stack.target, stack.target.data.noise.unit
    if not (target.prior.scale.is_random or target.data.level.is_random):
        return np.ones(len(stack))

    def ratio(block: Block, pieces: Iterator[Draws]) -> np.ndarray:
        sums = np.zeros((2, len(block.rows)))
        for draws in pieces:
            noise = draws.get("noise", np.full(draws["gauge"].shape, unit))
            slopes = block.target.prior.scale.slope(draws["gauge"], target.dim)
            sums += np.stack([slopes, 2 * np.log(noise / unit)]).mean(axis=1).sum(axis=1) / count
        return sums[0] * np.exp(sums[1])

    run = begin(stack, 2, seed, thin=1)
    count = _WEIGHT_DRAWS if run.is_markov else 10 * _WEIGHT_DRAWS
    return stack.in_order(advance(run, stack, count, ratio)[1])
