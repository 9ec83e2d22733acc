"""Parallel-beam X-ray projections."""

import math
from typing import Any

import numpy as np
from scipy import sparse

from gibbsprior.core.checks import integer, real_array, require_memory, shape_tuple
from gibbsprior.operators.sparse import Packed


class ParallelBeam(Packed):
    """The sinogram of an image, of shape (angles, detectors).

    Pixels are unit squares and detectors are one pixel wide; each entry is the exact area in
    which a detector's strip meets a pixel. The image turns about its middle. At 0° the rays run
    down the columns, and the angle grows as in ``skimage.transform.radon``.

    Args:
        shape: The shape of the image.
        angles: The angles in degrees, or how many to spread evenly over [0°, 180°).
        detectors: How many. By default they span the image's diagonal.

    Example:
        >>> gp.operators.ParallelBeam((8, 8), angles=6).output_shape
        (6, 12)
    """

    def __init__(self, shape: Any, angles: Any, detectors: int | None = None) -> None:
        shape = shape_tuple("shape", shape)
        if len(shape) != 2:
            raise ValueError(f"shape must be that of an image, with 2 axes, but is {shape}.")
        if np.ndim(angles) == 0:
            angles = np.linspace(0, 180, integer("A count of angles", angles), endpoint=False)
        angles = np.radians(real_array("angles", angles, 1))
        if not len(angles):
            raise ValueError("angles must hold at least one angle, but is empty.")
        count = math.ceil(math.hypot(*shape)) if detectors is None else detectors
        count = integer("detectors", count)
        # About 2.3 entries for each pixel and angle, in several copies while they are packed.
        require_memory("These projections", (16, len(angles), *shape), "Use fewer angles.")
        matrix = sparse.vstack([_projection(shape, angle, count) for angle in angles], "csr")
        super().__init__(matrix, shape, (len(angles), count))


def _projection(shape: tuple[int, ...], angle: float, count: int) -> sparse.csr_array:
    down, across = (np.arange(n) - (n - 1) / 2 for n in shape)
    cos, sin = math.cos(angle), math.sin(angle)
    centers = (across * cos - down[:, None] * sin).ravel() + count / 2
    # A pixel's shadow is at most √2 wide, so it falls on three detectors at most.
    edges = np.floor(centers).astype(np.int32) + np.arange(-1, 3, dtype=np.int32)[:, None]
    areas = np.diff(_shadow_before(edges - centers, abs(cos), abs(sin)), axis=0)
    hit = (areas > 1e-12) & (edges[:-1] >= 0) & (edges[:-1] < count)
    pixels = np.nonzero(hit)[1].astype(np.int32)
    return sparse.csr_array((areas[hit], (edges[:-1][hit], pixels)), (count, len(centers)))


def _shadow_before(offset: np.ndarray, cos: float, sin: float) -> np.ndarray:
    """The part of a pixel's trapezoidal shadow between its middle and ``offset``, with its sign."""
    wide, narrow = max(cos, sin), max(min(cos, sin), 1e-300)
    flat = np.minimum(abs(offset), (wide - narrow) / 2)
    sloped = np.clip(abs(offset) - flat, 0, narrow)
    return np.sign(offset) * (flat + sloped * (1 - sloped / (2 * narrow))) / wide
