"""Sets up the sampler for a field of experts."""

import numpy as np

from gibbsprior.core.memo import remembered
from gibbsprior.inference.routes import gibbs
from gibbsprior.inference.routes.data_moves import completed_move, walls_of
from gibbsprior.inference.routes.moves import matrix_free
from gibbsprior.inference.target import Target
from gibbsprior.samplers.chains import Draws, Kernel
from gibbsprior.samplers.gibbs.experts import ExpertGibbs
from gibbsprior.structure.experts import ExpertField
from gibbsprior.structure.scale import RandomScale


def applies(target: Target) -> bool:
    is_declared = target.declares(ExpertField) and target.prior.scale.is_random
    return is_declared and gibbs.has_move(target, target.declared(ExpertField))


def kernel(
    target: Target, y: np.ndarray, chains: int, rng: np.random.Generator
) -> tuple[Kernel, Draws, Draws]:
    return gibbs.started(_sweep(target), target, y, chains, rng)


@remembered
def _sweep(target: Target) -> ExpertGibbs:
    field, data, scale = target.declared(ExpertField), target.data, target.prior.scale
    assert isinstance(scale, RandomScale)
    to_signal, forward, *_ = coordinates = matrix_free(target, field)
    move, walls = completed_move(target, coordinates), walls_of(target)
    return ExpertGibbs(forward, to_signal, move, data.level, data.half_count, field, scale, walls)
