"""From a learned field to the bank of a body."""

import math

import numpy as np
from scipy import optimize

from gibbsprior.fitting.experts.chains import CAP_SHARE, LAG, LAG_GAIN, PRECISIONS, Field
from gibbsprior.structure.experts import Bank

_NEGLIGIBLE, _UNUSED = 1e-12, 3e-3
_CAP_POWER = 4
_EXTRA_BUMPS = 2


def deepened(field: Field, depth: float = 1.3) -> Field:
    """The field with narrower bumps than noisy training can tell, for a dark background.

    A bound at 0 keeps such a background flatter than the narrowest learned bump. The posterior
    would then shrink its scale to suit, and the bright things with it. Each bump is ``depth`` nats
    an entry deep, where log(8)/2 would favour no contrast over another.
    """
    heights = np.asarray(field.heights)
    for _ in range(_EXTRA_BUMPS):
        bump = (1 + heights.sum(axis=0)) * np.expm1(depth / heights.shape[1])
        heights = np.vstack([heights, bump.astype(heights.dtype)])
    return field._replace(heights=heights)


def banks_of(field: Field, copies: int = 1) -> list[Bank]:
    """The field's ``bank_of``, and a cap on the signal's contrast.

    Natural signals look alike at all contrasts, so without a cap the data would hardly tell a
    posterior's scale. It would wander, to where the experts were never trained.
    """
    bank = bank_of(field, copies)
    planes, *taps = bank.filters.shape[2:]
    window = [min(size, 2) for size in taps]
    corner = np.eye(1, math.prod(window)).reshape(window)
    steps = [np.flip(corner, axis) - corner for axis, size in enumerate(window) if size > 1]
    filters = np.einsum("ab,s...->asb...", np.eye(planes), steps).reshape(-1, 1, planes, *window)
    deviation = np.sqrt([len(steps) * LAG_GAIN / CAP_SHARE ** (1 / _CAP_POWER)])
    return [bank, Bank(filters, np.zeros((1, 1)), deviation, LAG, _CAP_POWER)]


def bank_of(field: Field, copies: int = 1) -> Bank:
    """The field's bank, for signals with ``copies`` times its channels.

    The copies of a group share one variance, so that edges coincide in all of them, and the density
    does not change when they are rotated into each other, as a change of phase does.
    """
    filters, heights, floor = (np.asarray(part, float) for part in field)
    precisions = float(PRECISIONS[0]) * 8.0 ** np.arange(len(heights))
    space = tuple(range(3, filters.ndim))
    # Rounding in single precision leaves sums that would make a large offset matter.
    means = filters.mean(space, keepdims=True)
    filters = filters - means * (abs(means) < 1e-5 * abs(filters).max())
    if copies > 1:
        size, groups, channels, *window = filters.shape
        blocks = np.einsum("ab,sgc...->asgcb...", np.eye(copies), filters)
        filters = blocks.reshape(copies * size, groups, channels * copies, *window)
        precisions, heights = _coupled(precisions, heights, copies)
    # A narrow bump that no expert uses would only slow the sampler.
    used = 1 + np.flatnonzero(heights.max(axis=1) > _UNUSED).max(initial=0)
    precisions, heights = precisions[:used], heights[:used]
    deviations = (floor + np.append(precisions[::-1], 0)) ** -0.5
    heights = np.vstack([heights[::-1], np.ones(heights.shape[1])]).T
    log_heights = np.log(np.maximum(heights, _NEGLIGIBLE))
    return Bank(filters, log_heights + len(filters) * np.log(deviations), deviations)


def _coupled(
    precisions: np.ndarray, heights: np.ndarray, copies: int
) -> tuple[np.ndarray, np.ndarray]:
    """The bumps nearest to φ(q/copies)^copies, the density of that many equal channels.

    The same potential for more responses would be too shallow to outweigh their volume.
    """
    squares = np.append(0, np.geomspace(0.1 / precisions[-1], 30 * copies / precisions[0], 100))
    wanted = (1 + np.exp(-np.outer(squares / copies, precisions) / 2) @ heights) ** copies
    wider = np.append(precisions[0] ** 2 / precisions[1], precisions)
    bumps = np.exp(-np.outer(squares, wider) / 2)
    fitted = [optimize.nnls(bumps / phi[:, None], 1 - 1 / phi)[0] for phi in wanted.T]
    return wider, np.transpose(fitted)
