"""What an instrument can resolve, which bounds a vague prior's scale from below."""

from dataclasses import replace

import numpy as np

from gibbsprior.inference.target import Target
from gibbsprior.structure.experts import ExpertField
from gibbsprior.structure.scale import VagueScale

_DETECTABLE = 4.0
"""The height, in standard errors, of the faintest spike that measurements show."""


def with_scale_floor(target: Target, values: np.ndarray) -> Target:
    """The target, with a vague scale's b set to the gauge of the faintest detectable spike.

    The likelihood is flat in scales below the noise, so a law that is uniform in their logarithm
    puts the posterior there, and a signal with few features comes out flat and certain. The
    measurements ``values`` matter only where they tell the size of the noise, as counts do.
    """
    scale, data, space = target.prior.scale, target.data, target.space
    if not isinstance(scale, VagueScale):
        return target
    weights = data.noise.gaussian_stand_in(data.standardize(values))[0]
    probe = np.random.default_rng(0).choice([-1.0, 1.0], (1, target.dim))
    squares = (np.atleast_2d(weights * data.forward.apply_rows(probe)) ** 2).sum(axis=1)
    if not (gain := np.sqrt(squares.mean() / target.dim)):
        return target
    spike = np.zeros((space.plane_count, *space.grid))
    spike[(0, *np.array(space.grid) // 2)] = _DETECTABLE / gain
    # A cap on contrast charges a spike √d times its due, so there one entry of noise stands in.
    grain = probe[0] / (gain * target.dim)
    faintest = grain if target.declares(ExpertField) else space.from_planes(spike)
    floor = target.prior.gauge_rows(faintest)
    # The same target keeps its factorisations.
    if floor == scale.b:
        return target
    return replace(target, prior=replace(target.prior, scale=VagueScale(scale.a, floor)))
