"""The map of a grey gauge, on every channel of a signal."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import equinox as eqx
import jax
import numpy as np

from gibbsprior.core.precision import Array
from gibbsprior.core.space import SignalSpace
from gibbsprior.operators.base import Operator
from gibbsprior.operators.convolution import on_every_plane


class Coupled(Operator):
    """Mixes the channels, maps each plane, and puts all planes' rows for one group together.

    Attributes:
        plane: The map of one plane.
        mixing: An invertible matrix over the channels.
        plane_blocks: The (size, count) blocks of ``plane``'s rows.
    """

    plane: Operator
    mixing: Array
    space: SignalSpace = eqx.field(static=True)
    plane_blocks: tuple[tuple[int, int], ...] = eqx.field(static=True)

    @property
    def input_shape(self) -> tuple[int, ...]:
        return self.space.real_shape

    @property
    def output_shape(self) -> tuple[int, ...]:
        return (self.space.plane_count * self.plane.shape[0],)

    @property
    def blocks(self) -> tuple[tuple[int, int], ...]:
        """The rows, as (size, count) blocks of groups."""
        return tuple((self.space.plane_count * size, count) for size, count in self.plane_blocks)

    @property
    def _ends(self) -> np.ndarray:
        return np.cumsum([size * count for size, count in self.plane_blocks])[:-1]

    def to_rows(self, mixing: Array, product: Callable[[Any], Any], x: Array) -> Any:
        """This map, with another matrix and another product for a batch of planes."""
        xp, batch, count = x.__array_namespace__(), x.shape[:-1], self.space.plane_count
        planes = self.space.planes(x).reshape(*batch, count, self.plane.shape[1])
        parts = xp.split(product(_mixed(mixing, planes)), self._ends, -1)
        return xp.concat([part.reshape(*batch, count * part.shape[-1]) for part in parts], axis=-1)

    def from_rows(self, mixing: Array, product: Callable[[Any], Any], y: Array) -> Any:
        """The steps of ``to_rows`` backwards."""
        xp, batch, count = y.__array_namespace__(), y.shape[:-1], self.space.plane_count
        parts = xp.split(y, count * self._ends, -1)
        rows = xp.concat([p.reshape(*batch, count, p.shape[-1] // count) for p in parts], axis=-1)
        planes = _mixed(mixing, product(rows))
        return self.space.from_planes(planes.reshape(*batch, count, *self.space.grid))

    def apply(self, x: Array) -> Array:
        return self.to_rows(self.mixing, jax.vmap(self.plane.apply), x)

    def adjoint(self, y: Array) -> Array:
        return self.from_rows(self.mixing.T, jax.vmap(self.plane.adjoint), y)

    def apply_rows(self, x: np.ndarray) -> np.ndarray:
        return self.to_rows(self.mixing, self.plane.apply_rows, x)

    def adjoint_rows(self, y: np.ndarray) -> np.ndarray:
        return self.from_rows(self.mixing.T, self.plane.adjoint_rows, y)

    def inverse(self) -> Operator | None:
        if (inverse := self.plane.inverse()) is None:
            return None
        return _Uncoupled(self, inverse, self.mixing.__array_namespace__().linalg.inv(self.mixing))

    def log_abs_det(self) -> Array:
        mixing = self.mixing.__array_namespace__().linalg.slogdet(self.mixing)[1]
        places = self.space.dim // self.space.channels
        return self.space.plane_count * self.plane.log_abs_det() + places * mixing

    def gram_spectrum(self) -> np.ndarray | None:
        spectrum = self.plane.gram_spectrum()
        if spectrum is None or not np.array_equal(self.mixing, np.eye(len(self.mixing))):
            return None
        return on_every_plane(spectrum, self.space)

    def absolute(self) -> Operator | None:
        plane = self.plane.absolute()
        mixing = self.mixing.__array_namespace__().abs(self.mixing)
        return None if plane is None else replace(self, plane=plane, mixing=mixing)

    def scaled(self, factor: Any) -> Operator:
        return replace(self, plane=self.plane.scaled(factor))


def _mixed(mixing: Array, planes: Array) -> Array:
    """The matrix applied across the channels of each part."""
    *batch, count, size = planes.shape
    channels = planes.reshape(*batch, count // len(mixing), 1, len(mixing), size)
    # A matrix product with so few rows is slower, and would not fuse with what follows.
    mixed = sum(mixing[:, c, None] * channels[..., c, :] for c in range(len(mixing)))
    return planes.__array_namespace__().reshape(mixed, planes.shape)


class _Uncoupled(Operator):
    """The inverse of ``Coupled``."""

    coupled: Coupled
    plane: Operator
    mixing: Array

    @property
    def input_shape(self) -> tuple[int, ...]:
        return self.coupled.output_shape

    @property
    def output_shape(self) -> tuple[int, ...]:
        return self.coupled.input_shape

    def apply(self, x: Array) -> Array:
        return self.coupled.from_rows(self.mixing, jax.vmap(self.plane.apply), x)

    def adjoint(self, y: Array) -> Array:
        return self.coupled.to_rows(self.mixing.T, jax.vmap(self.plane.adjoint), y)

    def apply_rows(self, x: np.ndarray) -> np.ndarray:
        return self.coupled.from_rows(self.mixing, self.plane.apply_rows, x)

    def adjoint_rows(self, y: np.ndarray) -> np.ndarray:
        return self.coupled.to_rows(self.mixing.T, self.plane.adjoint_rows, y)

    def inverse(self) -> Operator:
        return self.coupled

    def log_abs_det(self) -> Array:
        return -self.coupled.log_abs_det()
