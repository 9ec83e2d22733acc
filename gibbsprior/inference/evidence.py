"""The marginal likelihood, by the integral of the target's route."""

from dataclasses import replace

import numpy as np

from gibbsprior.core.estimate import Estimate
from gibbsprior.core.memo import remembered
from gibbsprior.core.precision import in_float64
from gibbsprior.inference.noise.gaussian import GaussianNoise
from gibbsprior.inference.routes.stand_in import has_stand_in
from gibbsprior.inference.routes.table import route_for
from gibbsprior.inference.stack import Stack, data_term, in_turn
from gibbsprior.operators.matrix import Matrix


def log_mass(stack: Stack, seed: int) -> Estimate:
    """log ∫ p(y | x) p(x) dx over the box, with the prior not renormalised to it."""
    if has_stand_in(stack.target):
        stack.target.prior.log_normalizer()  # A volume out of reach is refused before annealing.
    return _log_integral(stack, seed) - stack.target.prior.log_normalizer()


@in_float64
def log_evidence(stack: Stack, seed: int) -> Estimate:
    """log p(y), under the prior truncated to the box."""
    if stack.target.box.is_everything:
        return log_mass(stack, seed)
    nothing, blind = np.zeros((1, 1), bool), Matrix(np.zeros((1, stack.target.dim)))
    prior = replace(stack.target, data=data_term(blind, GaussianNoise(1.0), nothing[0]))
    inside = route_for(prior).integral(prior, 0.0 * nothing, np.random.default_rng(seed + 1))
    return _log_integral(stack, seed) - Estimate(inside.value[0], inside.stderr[0], inside.method)


@remembered
@in_float64
def _log_integral(stack: Stack, seed: int) -> Estimate:
    parts = [
        route_for(block.target).integral(block.target, block.y, np.random.default_rng(seed))
        + block.target.data.log_constant(block.y)
        for block in in_turn(stack.blocks)
    ]
    rows = stack.in_order([np.c_[part.value, part.stderr] for part in parts])
    value, stderr = stack.measurements.unstack(rows).T
    return Estimate(value, stderr, parts[0].method)
