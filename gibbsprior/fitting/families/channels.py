"""An image family for examples that have channels or are complex."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, cast

import numpy as np

from gibbsprior.bodies.channels import CoupledBody
from gibbsprior.bodies.image import ImageBody
from gibbsprior.core.space import SignalSpace
from gibbsprior.fitting.problem import Problem
from gibbsprior.fitting.sample import Sample
from gibbsprior.fitting.tiles import random_tiles, tile_grid
from gibbsprior.fitting.validation import Learned

_TILES, _STEPS = 256, 30
_NOISE_FLOOR = 1e-3  # No mix of the channels is taken to vary by less than this part of the most.


def learn(
    learn_grey: Callable[[Problem, Sample], Learned], problem: Problem, sample: Sample
) -> Learned:
    """A metric across the channels, then the grey body of the planes that it makes, coupled."""
    space = problem.space
    if space.channel_axis is None and not space.is_complex:
        return learn_grey(problem, sample)
    mixing = _mixing(sample, space, problem.options.seed)
    planes, grey = _planes(sample, space, mixing), SignalSpace(space.grid)
    own = replace(problem, space=grey, center=np.zeros(grey.dim), everything=planes, pool=planes)
    model = learn_grey(own, planes)
    return replace(model, undilated=CoupledBody(cast(ImageBody, model.undilated), space, mixing))


def _mixing(sample: Sample, space: SignalSpace, seed: int) -> np.ndarray:
    """The M of determinant 1 that minimises the mean ‖Mu‖ of the steps u between neighbours."""
    tiles = random_tiles(sample, space, tile_grid(space.grid), _TILES, seed).swapaxes(0, 1)
    steps = [np.diff(tiles, axis=axis).reshape(len(tiles), -1) for axis in range(2, tiles.ndim)]
    u, mixing = (
        np.hstack(steps).reshape(1 + space.is_complex, space.channels, -1),
        np.eye(space.channels),
    )
    u = u[..., u.any(axis=(0, 1))]
    if space.channels == 1 or not u.size:
        return mixing
    u = u / abs(u).max()
    # Each channel in its own units, so that the floor does not depend on them.
    sizes = abs(u).mean(axis=(0, 2))
    sizes = np.where(sizes > 0, sizes, _NOISE_FLOOR * sizes.max())
    u = u / sizes[:, None]
    for _ in range(_STEPS):
        lengths = np.sqrt(((mixing @ u) ** 2).sum(axis=(0, 1)))
        variances, axes = np.linalg.eigh((u / np.maximum(lengths, 1e-300) @ u.mT).sum(axis=0))
        gains = np.maximum(variances / variances.max(), _NOISE_FLOOR**2) ** -0.5
        mixing = (axes * gains).T
    mixing = mixing / sizes
    return mixing / np.exp(np.linalg.slogdet(mixing)[1] / len(mixing))


def _planes(sample: Sample, space: SignalSpace, mixing: np.ndarray) -> Sample:
    """Each plane of each example, after mixing, as an example of its own."""
    count, size = space.plane_count, space.dim // space.plane_count

    def read(index: Any) -> np.ndarray:
        examples, planes = np.divmod(np.arange(len(sample) * count)[index], count)
        owners, places = np.unique(examples, return_inverse=True)
        mixed = mixing @ space.planes(sample.read(owners)).reshape(-1, space.channels, size)
        return mixed.reshape(-1, count, size)[places, planes]

    return Sample(read, np.repeat(sample.shares, count) / count, size)
