"""Small fields of experts, and their energy by a formula that shares no code with the library."""

import numpy as np
from scipy import ndimage, special

from gibbsprior.bodies.experts import ExpertsBody
from gibbsprior.structure.experts import Bank


def random_bank(rng, size, groups, channels, window, dilation=1):
    """Filters that are blind to constants, unless they have one tap."""
    filters = rng.normal(size=(size, groups, channels, *window))
    if max(window) > 1:
        filters -= filters.mean(axis=tuple(range(3, filters.ndim)), keepdims=True)
    deviations = np.exp(np.arange(4.0))
    log_weights = size * np.log(deviations) + rng.normal(size=(groups, 4)) / 2
    return Bank(filters, log_weights, deviations, dilation)


def cap_bank(rng, channels, rank):
    filters = random_bank(rng, 2, 1, channels, (2,) * rank).filters
    return Bank(filters, np.zeros((1, 1)), [4.0], power=4)


def random_body(shape, channel_axis=None, mean_weight=None, brightness=False, is_complex=False):
    """Pairs of filters with three taps a side, and dilated single filters with two.

    The expert for ``brightness`` comes with a cap.
    """
    rng, rank = np.random.default_rng(0), len(shape) - (channel_axis is not None)
    channels = (1 if channel_axis is None else shape[channel_axis]) * (1 + is_complex)
    banks = [
        random_bank(rng, 2, 3, channels, (3,) * rank),
        random_bank(rng, 1, 2, channels, (2,) * rank, dilation=2),
    ]
    banks += [
        random_bank(rng, 1, 1, channels, (1,) * rank),
        cap_bank(rng, channels, rank),
    ] * brightness
    return ExpertsBody(banks, shape, channel_axis, mean_weight, is_complex)


def plain_energies(body, x, radii):
    """−log p(r·x) for each radius."""
    x, radii = x.reshape(body.shape), np.asarray(radii, float)
    planes = x[None] if body.channel_axis is None else np.moveaxis(x, body.channel_axis, 0)
    total = radii**2 * sum((body.mean_weight * plane.mean()) ** 2 for plane in planes) / 2
    for bank in body.banks:
        for group, log_weights in zip(bank.filters.swapaxes(0, 1), bank.log_weights, strict=True):
            squares = sum(_response(planes, own, bank.dilation) ** 2 for own in group).ravel()
            heights = special.log_softmax(log_weights - len(group) * np.log(bank.deviations))
            logs = heights - np.multiply.outer(radii**2, squares[:, None] / bank.deviations**2) / 2
            mean = -2 * special.logsumexp(logs, axis=-1).sum(axis=-1) / x.size
            total += x.size / 2 * mean**bank.power / bank.power
    return total


def _response(planes, taps, dilation):
    # An odd window about the filter's middle tap, which is the earlier one of an even window.
    window = taps.shape[1:]
    spread = np.zeros((len(taps), *(2 * dilation * (n // 2) + 1 for n in window)))
    spread[:, *(slice(dilation * (1 - n % 2), None, dilation) for n in window)] = taps
    pairs = zip(planes, spread, strict=True)
    return sum(ndimage.correlate(plane, own, mode="reflect") for plane, own in pairs)
