"""X-ray projections, held as sparse matrices."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import equinox as eqx
import jax
import numpy as np
from scipy import sparse

from gibbsprior.core.checks import integer, positive, real_array, require_memory
from gibbsprior.core.errors import warn
from gibbsprior.core.precision import Array
from gibbsprior.core.space import SignalSpace
from gibbsprior.operators.base import Operator
from gibbsprior.operators.sparse import Packed, PackedRows

View = Callable[[float], sparse.csr_array]
"""The matrix of one projection, from its angle in radians."""


class _Scanner(Packed):
    """One matrix, which measures each channel alike."""

    channel_axis: int | None = eqx.field(static=True)

    is_complex = False

    def __init__(
        self, space: SignalSpace, degrees: np.ndarray, view: View, is_by_detector: bool = False
    ) -> None:
        # About 2.3 entries for each pixel and angle, in two layouts, and again in JAX.
        require_memory("These projections", (16, len(degrees), *space.grid), "Use fewer angles.")
        matrix = sparse.vstack([view(angle) for angle in np.radians(degrees)], "csr")
        sinogram = np.arange(matrix.shape[0]).reshape(len(degrees), -1)
        if is_by_detector:
            sinogram = sinogram.T
            matrix = matrix[sinogram.ravel()]
        super().__init__(matrix, space.shape, space.with_grid(sinogram.shape).shape)
        self.channel_axis = space.channel_axis

    @property
    def _sinograms(self) -> SignalSpace:
        return SignalSpace(self.output_shape, self.channel_axis)

    @property
    def _images(self) -> SignalSpace:
        return SignalSpace(self.input_shape, self.channel_axis)

    def apply(self, x: Array) -> Array:
        return _on_planes(partial(_each, self.rows), x, self._images, self._sinograms)

    def adjoint(self, y: Array) -> Array:
        return _on_planes(partial(_each, self.columns), y, self._sinograms, self._images)

    def apply_rows(self, x: np.ndarray) -> np.ndarray:
        return _on_planes(self.rows.times_rows, x, self._images, self._sinograms)

    def adjoint_rows(self, y: np.ndarray) -> np.ndarray:
        return _on_planes(self.columns.times_rows, y, self._sinograms, self._images)

    def dense(self) -> np.ndarray:
        return super().dense() if self.channel_axis is None else Operator.dense(self)

    def absolute(self) -> Operator:
        return self

    def layout_advice(self, shape: tuple[int, ...]) -> str:
        angles = self._sinograms.grid[0]
        if len(shape) < 2 or angles not in shape[1:] or shape[-2] == angles:
            return ""
        return (
            " This operator's sinogram is (angles, detectors). For one from scikit-image's radon, "
            "which is (detectors, angles) and turns about another point, use gp.operators.Radon."
        )


def _each(matrix: PackedRows, planes: Array) -> Array:
    return matrix.times(planes[0])[None] if len(planes) == 1 else jax.vmap(matrix.times)(planes)


def _on_planes(product: Callable, x: Array, source: SignalSpace, target: SignalSpace) -> Any:
    lead = (*x.shape[:-1], source.channels)
    images = product(source.planes(x).reshape(*lead, math.prod(source.grid)))
    return target.from_planes(images.reshape(lead + target.grid))


class ParallelBeam(_Scanner):
    """The sinogram of an image, of shape (angles, detectors).

    Pixels are unit squares and detectors are one pixel wide; each entry is the exact area in
    which a detector's strip meets a pixel. The image turns about its middle. At 0° the rays run
    down the columns, and the angle grows as in ``skimage.transform.radon``.

    Args:
        shape: The shape of the image.
        angles: The angles in degrees, or how many to spread evenly over [0°, 180°).
        detectors: How many. By default they span the image's diagonal.
        center: The index of the detector, not always whole, that faces the axis of rotation. By
            default it is the middle one, (detectors − 1)/2.
        channel_axis: The axis of ``shape`` that holds channels, which the sinogram then has too.

    Example:
        >>> gp.operators.ParallelBeam((8, 8), angles=6).output_shape
        (6, 12)
    """

    def __init__(
        self,
        shape: Any,
        angles: Any,
        detectors: int | None = None,
        *,
        center: float | None = None,
        channel_axis: int | None = None,
    ) -> None:
        space = _images(shape, channel_axis)
        count = math.ceil(math.hypot(*space.grid)) if detectors is None else detectors
        count = integer("detectors", count)
        middle = _middle(center, count)

        def view(angle: float) -> sparse.csr_array:
            lateral, _ = _turned(space.grid, angle)
            return _shadows(lateral + middle, math.cos(angle), math.sin(angle), 1.0, count)

        super().__init__(space, _degrees("angles", angles, 180), view)


class FanBeam(_Scanner):
    """The sinogram, of shape (angles, detectors), from a point source and a flat row of detectors.

    Lengths are in pixels. Each entry is the integral of the image along the rays, averaged over a
    detector; the rays are taken as parallel within one pixel. At 0° the source is above the first
    row, and as it moves away this becomes ``ParallelBeam``.

    Args:
        shape: The shape of the image, which turns about its middle.
        angles: The angles in degrees, or how many to spread evenly over [0°, 360°).
        detectors: How many. By default they catch the whole image's shadow.
        source_distance: From the source to the axis of rotation.
        detector_distance: From that axis to the detectors.
        spacing: The width of a detector. By default it is a pixel at the axis, magnified.
        center: As for ``ParallelBeam``.
        channel_axis: As for ``ParallelBeam``.

    Example:
        >>> gp.operators.FanBeam((8, 8), 6, source_distance=20, detector_distance=10).output_shape
        (6, 12)
    """

    def __init__(
        self,
        shape: Any,
        angles: Any,
        detectors: int | None = None,
        *,
        source_distance: float,
        detector_distance: float = 0.0,
        spacing: float | None = None,
        center: float | None = None,
        channel_axis: int | None = None,
    ) -> None:
        space = _images(shape, channel_axis)
        source, radius = positive("source_distance", source_distance), math.hypot(*space.grid) / 2
        if source <= radius:
            raise ValueError(
                f"source_distance is {source:g}, but the image's corners reach {radius:.1f} pixels "
                "from its middle. Give the distance in pixels, not in millimetres."
            )
        span = source + real_array("detector_distance", detector_distance, 0)
        span = positive("source_distance + detector_distance", span)
        focal = source if spacing is None else span / positive("spacing", spacing)
        if detectors is None:
            detectors = math.ceil(2 * focal * radius / math.sqrt(source**2 - radius**2))
        count = integer("detectors", detectors)
        middle = _middle(center, count)

        def view(angle: float) -> sparse.csr_array:
            lateral, depth = _turned(space.grid, angle)
            tilt = np.arctan2(lateral, source + depth)
            widths = (source + depth) * np.cos(tilt) / focal
            places = focal * np.tan(tilt) + middle
            return _shadows(places, np.cos(angle + tilt), np.sin(angle + tilt), widths, count)

        super().__init__(space, _degrees("angles", angles, 360), view)


class Radon(_Scanner):
    """``skimage.transform.radon(image, theta, circle)``: a sinogram of shape (detectors, angles).

    The image turns about its pixel ``shape // 2``, and is interpolated bilinearly.

    Args:
        shape: The shape of the image.
        theta: The angles in degrees, or how many to spread evenly over [0°, 180°).
        circle: The detectors span the image's shorter side, not its diagonal.
        channel_axis: As for ``ParallelBeam``.

    Example:
        >>> gp.operators.Radon((8, 8), theta=[0, 60, 120]).output_shape
        (8, 3)
    """

    def __init__(
        self, shape: Any, theta: Any, circle: bool = True, *, channel_axis: int | None = None
    ) -> None:
        space = _images(shape, channel_axis)
        sides = np.array(space.grid)
        count = int(sides.min()) if circle else math.ceil(math.sqrt(2) * sides.max())
        # scikit-image crops or pads the image to a square, whose first pixel is this one.
        corner = (sides - count + 1) // 2 if circle else sides // 2 - count // 2
        first, last = np.maximum(corner, 0), np.minimum(corner + count, sides)
        depth, lateral = np.indices((count, count), np.int32).reshape(2, -1) - count // 2

        def view(angle: float) -> sparse.csr_array:
            cos, sin = math.cos(angle), math.sin(angle)
            points = np.stack([cos * depth - sin * lateral, cos * lateral + sin * depth], axis=1)
            points += corner + count // 2
            near = np.floor(points) + np.array([[0, 0], [0, 1], [1, 0], [1, 1]])[:, None]
            weights = (1 - abs(points - near)).prod(axis=-1)
            hit = ((near >= first) & (near < last)).all(axis=-1) & (weights > 1e-12)
            rays = np.broadcast_to(lateral + count // 2, hit.shape)[hit]
            pixels = (near[hit] @ [sides[1], 1]).astype(np.int32)
            return sparse.csr_array((weights[hit], (rays, pixels)), (count, sides.prod()))

        super().__init__(space, _degrees("theta", theta, 180), view, is_by_detector=True)

    def layout_advice(self, shape: tuple[int, ...]) -> str:
        return (
            " Radon's sinogram is (detectors, angles), as scikit-image's radon gives it with the "
            "same circle=. ParallelBeam takes (angles, detectors)."
        )


def _images(shape: Any, channel_axis: Any) -> SignalSpace:
    space = SignalSpace.of(shape, channel_axis)
    if len(space.grid) != 2:
        raise ValueError(
            f"shape must be that of an image, with 2 axes besides any channel_axis, but is "
            f"{space.shape}."
        )
    return space


def _degrees(name: str, angles: Any, turn: int) -> np.ndarray:
    if np.ndim(angles) == 0:
        return np.linspace(0, turn, integer("A count of angles", angles), endpoint=False)
    degrees = real_array(name, angles, 1)
    if not len(degrees):
        raise ValueError(f"{name} must hold at least one angle, but is empty.")
    if np.ptp(degrees) > 0 and abs(degrees).max() <= 2 * np.pi + 1e-6:
        warn(
            f"{name} runs only from {degrees.min():.3g} to {degrees.max():.3g}, which looks like "
            f"radians. It is read as degrees: pass np.degrees({name}).",
            UserWarning,
        )
    return degrees


def _middle(center: Any, count: int) -> float:
    """Where the axis falls, in widths of a detector from the first one's outer edge."""
    return count / 2 if center is None else float(real_array("center", center, 0)) + 0.5


def _turned(grid: tuple[int, ...], angle: float) -> tuple[np.ndarray, np.ndarray]:
    """Each pixel's place across the beam and along it, from the image's middle."""
    down, across = (np.arange(n) - (n - 1) / 2 for n in grid)
    cos, sin, down = math.cos(angle), math.sin(angle), down[:, None]
    return (across * cos - down * sin).ravel(), (across * sin + down * cos).ravel()


def _shadows(places: np.ndarray, cos: Any, sin: Any, widths: Any, count: int) -> sparse.csr_array:
    """The mean length of each detector's rays in each pixel.

    A pixel's middle falls on ``places``. Where the rays cross it, they have the direction
    (cos, sin), and those of one detector are ``widths`` wide.
    """
    # A pixel's shadow is at most √2 wide.
    reach = math.ceil(math.sqrt(0.5) / np.min(widths))
    steps = np.arange(-reach, reach + 2, dtype=np.int32)[:, None]
    edges = np.floor(places).astype(np.int32) + steps
    areas = np.diff(_shadow_before((edges - places) * widths, abs(cos), abs(sin)), axis=0)
    hit = (areas > 1e-12) & (edges[:-1] >= 0) & (edges[:-1] < count)
    pixels = np.nonzero(hit)[1].astype(np.int32)
    return sparse.csr_array(
        ((areas / widths)[hit], (edges[:-1][hit], pixels)), (count, len(places))
    )


def _shadow_before(offset: np.ndarray, cos: Any, sin: Any) -> np.ndarray:
    """The part of a pixel's trapezoidal shadow between its middle and ``offset``, with its sign."""
    wide, narrow = np.maximum(cos, sin), np.maximum(np.minimum(cos, sin), 1e-300)
    flat = np.minimum(abs(offset), (wide - narrow) / 2)
    sloped = np.clip(abs(offset) - flat, 0, narrow)
    return np.sign(offset) * (flat + sloped * (1 - sloped / (2 * narrow))) / wide
