"""Wᵀ diag(weights) W for banks of filters, assembled as a stencil that varies over the signal.

A product then costs one multiplication for each neighbour, however many filters there are. The
mirrored signal is held flat, so that every neighbour is one contiguous slice of it.
"""

import math
from collections.abc import Callable, Iterator

import jax.numpy as jnp
import numpy as np

from gibbsprior.core.fusion import computed_once
from gibbsprior.core.precision import Array
from gibbsprior.operators.base import transposed
from gibbsprior.operators.filter_bank import FilterBanks, margins


class Stencil:
    """The map, for one weight for each group and place.

    Args:
        banks: W.
        weights: For each of its blocks, of shape (groups, places).
    """

    def __init__(self, banks: FilterBanks, weights: list[Array]) -> None:
        self.banks = banks
        pairs = zip(banks.filters, banks.dilations, strict=True)
        own_margins = [margins(bank.shape[3:], dilation) for bank, dilation in pairs]
        self.margins = np.max(own_margins, axis=0)
        self.grid = tuple((banks.space.grid + self.margins.sum(axis=1)).tolist())
        self.strides = np.cumprod([1, *self.grid[:0:-1]])[::-1]
        self.size, self.reach = math.prod(self.grid), int(self.margins.sum(axis=1) @ self.strides)
        self.mean_weights = weights[-1][0] * (banks.mean_weight / math.prod(banks.space.grid)) ** 2
        self.bands = [
            band
            for parts in zip(banks.filters, banks.dilations, own_margins, weights, strict=False)
            for band in self._bands(*parts)
        ]

    def __call__(self, x: Array) -> Array:
        """The product with a flat signal."""
        return self._product(x, lambda values: values)

    def diagonal_bound(self) -> Array:
        """A diagonal that is at least the map, by Gershgorin's theorem."""
        return self._product(jnp.ones(self.banks.shape[1], self.mean_weights.dtype), abs)

    def _product(self, x: Array, entry: Callable[[Array], Array]) -> Array:
        planes = self.banks.space.planes(x)
        lines = jnp.pad(self._mirrored(planes), [(0, 0), (self.reach, self.reach)])

        def neighbours() -> Array:
            return sum(
                entry(self._at(block[:, channel], 0)) * self._at(line, offset)
                + entry(self._at(block[channel], -offset)) * self._at(line, -offset)
                for offsets, values in self.bands
                for offset, block in zip(offsets, values, strict=True)
                for channel, line in enumerate(lines)
            )

        folded = transposed(
            self._mirrored, planes.shape, computed_once(neighbours, self.mean_weights[0])
        )
        sums = planes.reshape(len(planes), -1) @ jnp.ones(planes[0].size, x.dtype)
        return self.banks.space.from_planes(
            folded + (self.mean_weights * sums).reshape(-1, *[1] * len(self.grid))
        )

    def _mirrored(self, planes: Array) -> Array:
        padded = jnp.pad(planes, [(0, 0), *self.margins.tolist()], "symmetric")
        return padded.reshape(len(planes), -1)

    def _at(self, lines: Array, offset: int) -> Array:
        """The entries this far ahead, of lines that begin with ``reach`` spare ones."""
        return lines[..., self.reach + offset : self.reach + offset + self.size]

    def _bands(
        self, filters: Array, dilation: int, own: list[tuple[int, int]], weights: Array
    ) -> Iterator[tuple[list[int], Array]]:
        """Offsets along one row of the stencil's upper half, and a (channels, channels) block each.

        One matrix product sums over the groups and along the window's rows; shifts do the rest.
        """
        (_, groups, channels, *lead, width), size = filters.shape, self.size + self.reach
        rows = filters.reshape(len(filters), groups, channels, -1, width)
        spread = jnp.pad(rows, [(0, 0)] * 4 + [(width - 1, width - 1)])
        lagged = jnp.stack([spread[..., lag : lag + width] for lag in range(2 * width - 1)])
        products = jnp.einsum("sgcat,lsgebt->ablcetg", rows, lagged)

        # Each weight sits at the corner of its window.
        before = self.margins[:, 0] - np.array(own)[:, 0]
        sides = zip(before, self.margins.sum(axis=1) - before, strict=True)
        field = jnp.pad(weights.reshape(groups, *self.banks.space.grid), [(0, 0), *sides])
        field = jnp.pad(field.reshape(groups, -1), [(0, 0), (2 * self.reach, 0)])
        places = dilation * np.array(list(np.ndindex(*lead, 1)))
        starts = places @ self.strides
        length, first = size + starts[-1], self.reach - starts[-1]
        shifts = [field[:, first - dilation * tap :][:, :length] for tap in range(width)]
        columns = jnp.concatenate(shifts)

        gaps = places[None] - places[:, None]
        for gap in np.unique(gaps[np.triu_indices(len(places))], axis=0):
            sources, targets = np.nonzero((gaps == gap).all(axis=-1))
            lags = np.arange(1 - width if gap.any() else 0, width)
            # The diagonal is in both halves.
            shares = np.where(gap.any() | (lags > 0), 1, 0.5)
            matrix = products[sources, targets, -len(lags) :] * shares.reshape(-1, 1, 1, 1, 1)
            parts = matrix.reshape(-1, len(columns)) @ columns
            parts = parts.reshape(len(sources), len(lags), channels, channels, length)
            pairs = zip(parts, starts[-1] - starts[sources], strict=True)
            values = sum(part[..., start : start + size] for part, start in pairs)
            yield (gap @ self.strides + dilation * lags).tolist(), values
