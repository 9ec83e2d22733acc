"""Simulated signals of any rank, on which the "piecewise" and "spots" priors are trained."""
# ruff: noqa: ANN001, ANN201, ANN202

import numpy as np
from scipy import ndimage, stats

SIDES = {1: 512, 2: 64, 3: 24}


def piecewise(rank, rng):
    """Overlapping ellipsoids, polytopes and thin bright shells, some shaded or faintly textured."""
    side = SIDES[rank]
    # Most edges cut through pixels, as a real object's do.
    fine = rng.choice([1, 3 if rank < 3 else 2], p=[0.2, 0.8])
    places = (np.moveaxis(np.indices((fine * side,) * rank, np.float32), 0, -1) + 0.5) / fine
    x = np.zeros(places.shape[:-1])
    radii = np.sort(_log_uniform(rng, 1.5, min(side * 0.6, 60), rng.integers(5, 18)))[::-1]
    # Bone, metal or a container is often far brighter than the detail beside it.
    detail = _log_uniform(rng, 0.15, 1)
    for radius in radii:
        stretch = _log_uniform(rng, 0.5, 1.5, rank) * radius
        local = (places - rng.uniform(0, side, rank)) @ _rotation(rank, rng) / stretch
        if rng.random() < 0.7:
            depth = np.linalg.norm(local, axis=-1)
        else:
            depth = abs(local @ _directions(rank + rng.integers(2), rank, rng)).max(-1)
        if radius > 5 and rng.random() < 0.3:
            x[(depth < 1) & (depth > 1 - rng.uniform(1, 3.5) / radius)] += rng.uniform(0.4, 1)
        else:
            x[depth < 1] += rng.choice([-1, 1]) * detail * _log_uniform(rng, 0.1, 1)
    x = x.reshape((side, fine) * rank).mean(tuple(range(1, 2 * rank, 2)))
    if rng.random() < 0.3:
        x = ndimage.gaussian_filter(x, rng.uniform(0.3, 0.8))
    if rng.random() < 0.4:
        texture = _smooth(x.shape, rng.uniform(0.7, 2), rng) * _log_uniform(rng, 0.005, 0.05)
        x *= 1 + 0.1 * _smooth(x.shape, 10, rng) + texture
    return x


def spots(rank, rng):
    """Points, peaks, discs and filaments of very different brightness, on a dark background."""
    side = SIDES[rank]
    places = np.moveaxis(np.indices((side,) * rank, np.float32), 0, -1)
    x, usual = np.zeros(places.shape[:-1]), _log_uniform(rng, 0.4, 6 if rank == 1 else 2.5)
    sharpness = _log_uniform(rng, 1, 30)
    for _ in range(int(_log_uniform(rng, 4, 40))):
        offsets, width = places - rng.uniform(0, side, rank), usual * _log_uniform(rng, 0.7, 1.4)
        local = offsets @ _rotation(rank, rng) / (width * _log_uniform(rng, 0.8, 1.25, rank))
        squares, brightness = (local**2).sum(-1), _log_uniform(rng, 0.1, 1)
        form = rng.choice(["peak", "winged", "disc", "filament"], p=[0.35, 0.1, 0.45, 0.1])
        if form == "winged":
            x += brightness * (1 + squares / 2) ** -(rank / 2 + 0.5)
        elif form == "disc":
            x += brightness * np.clip(0.5 + (1.5 - squares**0.5) * width * sharpness, 0, 1)
        elif form == "filament" and rank > 1:
            along = local[..., 0] * width / rng.uniform(4, 30)
            across = (local[..., 1:] + rng.normal() * along[..., None] ** 2) * max(1, width)
            x += brightness / 2 * np.exp(-(across**2).sum(-1) / 2 - along**4)
        else:
            x += brightness * np.exp(-squares / 2)
    if rng.random() < 0.6:
        haze = np.exp(rng.uniform(0, 0.5) * _smooth(x.shape, 12, rng))
        x += _log_uniform(rng, 0.003, 0.15) * x.max() * haze
    return x


def _log_uniform(rng, low, high, size=None):
    return np.exp(rng.uniform(np.log(low), np.log(high), size))


def _rotation(rank, rng):
    is_aligned = rank == 1 or rng.random() < 0.15
    return np.eye(rank) if is_aligned else stats.special_ortho_group.rvs(rank, random_state=rng)


def _directions(count, rank, rng):
    """The axes, and then random unit vectors, as columns."""
    extra = rng.standard_normal((rank, count - rank))
    return np.hstack([np.eye(rank), extra / np.linalg.norm(extra, axis=0)])


def _smooth(shape, width, rng):
    field = ndimage.gaussian_filter(rng.standard_normal(shape), width)
    return field / field.std()
