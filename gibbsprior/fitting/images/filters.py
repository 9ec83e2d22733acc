"""A convolutional filter bank."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from gibbsprior.bodies.filters import FilterBody
from gibbsprior.bodies.total_variation import TotalVariation
from gibbsprior.fitting.images.filter_descent import train_filters
from gibbsprior.fitting.images.training import Learned, Training

_WINDOW_SIDES = {1: 5, 2: 3, 3: 3}
_GROUP_SIZE, _GROUPS = 2, 4
_PATCHES = 100_000
_SETTLED = 0.1

# Patches get noise of this part of their variation, or a direction that they lack would draw an
# infinite weight.
_NOISE = 0.01


def learn_filters(training: Training) -> Learned:
    """``components`` groups of filters, by maximum likelihood on patches of the examples."""
    rank = sum(n > 1 for n in training.shape)
    if rank not in _WINDOW_SIDES:
        raise ValueError(
            f"The 'filters' family takes signals with at most 3 axes, but got {training.shape}."
        )
    window = tuple(min(n, _WINDOW_SIDES[rank]) for n in training.shape)
    groups = training.components or _GROUPS
    trained = train_filters(
        _patches(training, window), _GROUP_SIZE, groups, training.seed, training.bar
    )
    body = FilterBody(trained.filters, training.shape)
    return Learned(body, groups, trained.steps, trained.residual < _SETTLED)


def _patches(training: Training, window: tuple[int, ...]) -> np.ndarray:
    """Random patches of unit variation, from examples weighted as the likelihood weighs them."""
    rng = np.random.default_rng(training.seed)
    # Under a random scale each example counts in units of its own contrast, for which total
    # variation stands in.
    gauges = training.sample.gauges(TotalVariation(training.shape))
    factors = training.dilation(gauges).slope(gauges, training.center.size)
    owners = rng.choice(len(gauges), _PATCHES, p=training.sample.shares)
    examples = sliding_window_view(training.examples, window, tuple(range(1, len(window) + 1)))
    center = sliding_window_view(training.center.reshape(training.shape), window)
    corners = tuple(rng.integers(n, size=_PATCHES) for n in center.shape[: len(window)])
    rows = (examples[(owners, *corners)] - center[corners]).reshape(_PATCHES, -1)
    rows = factors[owners, None] * (rows - rows.mean(axis=1, keepdims=True))
    rows = rows / (abs(rows).mean() or 1) + _NOISE * rng.standard_normal(rows.shape)
    return rows.reshape(-1, *window)
