"""Dispersed starting points that come from the data."""

from collections.abc import Iterator

import numpy as np

from gibbsprior.core.space import SignalSpace
from gibbsprior.inference.routes.stand_in import StandIn, prefers_stand_in
from gibbsprior.inference.target import Target

_ITERATIONS = 8
_LEAST_GAIN = 0.01
_COUNT_ITERATIONS = 40


def dispersed_starts(
    target: Target, y: np.ndarray, chains: int, rng: np.random.Generator
) -> np.ndarray:
    """Values of x − center, of shape (chains, stack, dim), that ignore the bounds."""
    if prefers_stand_in(target):
        x = StandIn(target, y).posterior.draw(rng, chains)["x"]
        if target.data.level.is_random:
            # The stand-in may take the noise for signal, where the true prior would not.
            x[1::2] += rough_solution(target, y)[1] * rng.standard_normal(x[1::2].shape)
        return x
    x, resolution = rough_solution(target, y)
    return x + resolution * rng.standard_normal((chains, *x.shape))


def count_starts(
    target: Target, y: np.ndarray, chains: int, rng: np.random.Generator
) -> np.ndarray:
    """``dispersed_starts`` for rates, by Richardson–Lucy steps with |A| on resampled counts."""
    forward, targets = target.data.forward.absolute(), target.data.noise.gaussian_stand_in(y)[1]
    assert forward is not None
    exposure = forward.adjoint_rows(np.ones(forward.shape[0]))
    if exposure.max() <= 0:
        return dispersed_starts(target, y, chains, rng)
    counts = rng.gamma(np.maximum(targets, 0.5), size=(chains, *y.shape)) * target.data.observed
    x = np.ones(target.dim) * counts.sum(axis=-1, keepdims=True) / exposure.sum()
    # What an FFT gives for a zero is only rounding error.
    is_seen = exposure > 1e-12 * exposure.max()
    for _ in range(_COUNT_ITERATIONS):
        rates = forward.apply_rows(x)
        gains = forward.adjoint_rows(counts / np.maximum(rates, 1e-12 * rates.max()))
        x = np.where(is_seen, abs(x * gains) / np.where(is_seen, exposure, 1), x)
    return x - target.center


def possible_starts(
    target: Target, y: np.ndarray, starts: np.ndarray, u: np.ndarray | None = None
) -> np.ndarray:
    """The starts in the box, flattened and lifted until each count has a positive rate."""
    x, data = target.box.mirror(target.center + starts), target.data
    for share in 2.0 ** np.arange(-10, 11) if data.noise.is_rate else []:
        is_possible = np.isfinite(data.misfit_rows(x, y, u))[..., None]
        if is_possible.all():
            break
        level = share * abs(x).mean(axis=-1, keepdims=True)
        x = np.where(is_possible, x, target.box.clip(np.maximum(x, level)))
    return x - target.center


def row_stand_ins(target: Target, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The weights and values of the noise's ``gaussian_stand_in``, for each row by itself."""
    pairs = [np.broadcast_arrays(*target.data.noise.gaussian_stand_in(row[None])) for row in y]
    weights, values = np.concatenate(pairs, axis=1) * target.data.observed
    return weights, values


def rough_solution(target: Target, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """x − center from a few steps of least squares, and a length that the data barely resolve.

    Stopping early keeps the noise from being amplified.
    """
    weights, targets = target.data.noise.gaussian_stand_in(y)
    forward = target.data.forward
    residual = weights * target.about_center(targets) * target.data.observed
    probe = np.random.default_rng(0).standard_normal((1, target.dim))
    gain = np.sqrt(_squares(weights * forward.apply_rows(probe)) / target.dim)
    x = np.zeros((len(y), target.dim))
    if target.prior.expects_smoothness:
        # Entries that the data miss start at the level of the others, however high that is.
        for constant in _constants(target.space):
            image = weights * forward.apply_rows(constant)
            is_seen = _squares(image) > _LEAST_GAIN**2 * gain**2 * constant.sum()
            level = (image * residual).sum(axis=1, keepdims=True) * is_seen
            level /= np.maximum(_squares(image), 1e-300)
            x, residual = x + level * constant, residual - level * image
    for _ in range(_ITERATIONS):
        descent = forward.adjoint_rows(weights * residual)
        image = weights * forward.apply_rows(descent)
        size = _squares(descent) / np.maximum(_squares(image), 1e-300)
        x, residual = x + size * descent, residual - size * image
    # With no data, the prior's own size is the only length.
    return x, _most_noise(target, y) * (1 / gain if gain else target.prior.typical_size())


def _most_noise(target: Target, y: np.ndarray) -> np.ndarray:
    """1, or for an unknown level about the most that the roughness of each y allows.

    A chain soon falls to the level from above. From far below, nothing draws it up.
    """
    bends = np.diff(y[:, target.data.observed], 2)
    if not (target.data.level.is_random and bends.size):
        return np.ones((len(y), 1))
    return np.maximum(np.median(abs(bends), axis=1, keepdims=True) / (0.6745 * 6**0.5), 1)


def _constants(space: SignalSpace) -> Iterator[np.ndarray]:
    """For each plane, a row that is 1 on it and 0 on the others."""
    for plane in np.eye(space.plane_count):
        yield space.from_planes(np.multiply.outer(plane, np.ones(space.grid)))[None]


def _squares(rows: np.ndarray) -> np.ndarray:
    return (rows**2).sum(axis=1, keepdims=True)
