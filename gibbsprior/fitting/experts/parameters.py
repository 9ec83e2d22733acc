"""The coordinates in which a field of experts is learned."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from gibbsprior.fitting.experts.chains import PRECISIONS, Field
from gibbsprior.fitting.experts.crops import along_axes, cosines

# In units of the examples' contrast. A cosine that they lack would otherwise get an infinite gain.
_LEAST_RESPONSE = 0.3
_FIRST_HEIGHTS = np.array([1, 1, 1, 1, 1, 0.7])
_FIRST_NORM, _FIRST_FLOOR, _FIRST_REACH = 3.0, 0.0004, 1.2


@dataclass(frozen=True)
class Layout:
    """The size of a field.

    Attributes:
        size: The filters in a group.
        groups: The groups that are learned.
        taps: The window over space.
        copies: How many turned or mirrored copies of each group the field holds. Where signals
            have no preferred direction, that many times fewer crops give the same accuracy.
        brightness: Whether one more expert sees the entries themselves.
    """

    size: int
    groups: int
    taps: tuple[int, ...]
    copies: int = 1
    brightness: bool = False


class Parameters(NamedTuple):
    """Unconstrained values on which Adam's steps are well scaled.

    Attributes:
        coefficients: Of the filters in the basis, with shape (size, groups, atoms).
        log_heights: Of shape (bumps, groups).
        log_floor: A number.
        brightness: The logarithms of that expert's gain and heights, or an empty array.
    """

    coefficients: jax.Array
    log_heights: jax.Array
    log_floor: jax.Array
    brightness: jax.Array

    def field(self, basis: jax.Array) -> Field:
        """The field, for a basis of shape (copies, atoms, channels, *taps)."""
        filters = jnp.hstack([jnp.tensordot(self.coefficients, copy, 1) for copy in basis])
        heights = jnp.tile(jnp.exp(self.log_heights), len(basis))
        if self.brightness.size:
            middle = (0, 0, slice(None), *((k - 1) // 2 for k in filters.shape[3:]))
            own = jnp.zeros_like(filters[:, :1]).at[middle].set(jnp.exp(self.brightness[0]))
            filters = jnp.hstack([filters, own])
            heights = jnp.hstack([heights, jnp.exp(self.brightness[1:, None])])
        return Field(filters, heights, jnp.exp(self.log_floor))


def whitened_basis(patches: np.ndarray, copies: int) -> np.ndarray:
    """The window's cosines that are blind to constants, each with a unit response to patches."""
    window, size = patches.shape[1:], patches[0].size
    units = np.eye(size, dtype=np.float32).reshape(size, *window)
    atoms = np.array(along_axes([cosines(k) for k in window], units)).reshape(size, size)
    atoms = atoms[np.arange(size) % math.prod(window[1:]) > 0]
    power = ((patches.reshape(-1, size) @ atoms.T) ** 2).mean(axis=0)
    atoms = (atoms / np.sqrt(power + _LEAST_RESPONSE**2)[:, None]).reshape(-1, *window)
    return np.stack([_turned(atoms, copy) for copy in range(copies)])


def first_parameters(layout: Layout, basis: np.ndarray, rng: np.random.Generator) -> Parameters:
    """Random filters that fade towards the window's edge, and shallow potentials."""
    atoms, count = basis[0].reshape(basis.shape[1], -1), layout.groups * layout.copies
    places = np.indices(layout.taps).T - (np.array(layout.taps) - 1) / 2
    fade = np.exp(-(places**2).sum(axis=-1).T / (2 * _FIRST_REACH**2))
    filters = np.tensordot(
        rng.standard_normal((layout.size, layout.groups, len(atoms))), basis[0], 1
    )
    coefficients = (filters * fade).reshape(*filters.shape[:2], -1) @ np.linalg.pinv(atoms)
    coefficients *= _FIRST_NORM / np.linalg.norm(coefficients, axis=(0, 2), keepdims=True)
    heights = np.outer(_FIRST_HEIGHTS / count, np.ones(layout.groups))
    brightness = [0, *[-2] * len(PRECISIONS)] if layout.brightness else []
    values = coefficients, np.log(heights), np.log(_FIRST_FLOOR / count), brightness
    return Parameters(*(jnp.asarray(value, np.float32) for value in values))


def _turned(atoms: np.ndarray, copy: int) -> np.ndarray:
    """Copy k of atoms (count, channels, *taps): the axes cycled, then also mirrored."""
    rank = atoms.ndim - 2
    if rank == 2:
        turned = np.rot90(atoms, copy % rank, (2, 3))
    else:
        turned = atoms.transpose(0, 1, *2 + np.roll(range(rank), -copy))
    return turned[..., ::-1] if copy >= rank else turned
