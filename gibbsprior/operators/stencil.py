"""Wᵀ diag(weights) W for banks of filters, assembled as a stencil that varies over the signal.

A product then costs one multiplication for each neighbour, however many filters there are. The
mirrored signal is held flat, so that every neighbour is one contiguous slice of it.

The stencil is in float32. Where the filters are blind to constants it acts on differences from
the entry itself, so its rounding error follows the local contrast and not the brightness.
"""

import math
from functools import partial, reduce

import jax
import jax.numpy as jnp
import numpy as np
from jax.lax import dynamic_slice, dynamic_slice_in_dim

from gibbsprior.core.precision import Array
from gibbsprior.operators.base import transposed
from gibbsprior.operators.filter_bank import FilterBanks, margins

# Assembly works on so many products at a time, which stay in the cache.
_CACHED = 2**18
# XLA vectorises a sum of so many bands, but not of all.
_UNROLLED = 6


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
        heaviest = reduce(jnp.maximum, [part.max() for part in weights[:-1]])
        self.root = banks.largest_tap * jnp.sqrt(heaviest)
        filters = [(bank / banks.largest_tap).astype(np.float32) for bank in banks.filters]
        shares = [(part / heaviest).astype(np.float32) for part in weights]
        parts = zip(filters, banks.dilations, own_margins, shares, strict=False)
        self.bands = [self._bands(*part) for part in parts]

    def __call__(self, x: Array) -> Array:
        """The product with a flat signal."""
        planes = self.banks.space.planes(x)
        local = self._local(self.banks.levelled(planes) * self.root, self.banks.is_blind)
        return self._with_means(self.root * local, planes)

    def diagonal_bound(self) -> Array:
        """A diagonal that is at least the map, by Gershgorin's theorem."""
        planes = self.banks.space.planes(jnp.ones(self.banks.shape[1], self.root.dtype))
        return self._with_means(self.root**2 * self._local(planes, None), planes)

    def _with_means(self, local: Array, planes: Array) -> Array:
        sums = planes.reshape(len(planes), -1) @ jnp.ones(planes[0].size, planes.dtype)
        means = (self.mean_weights * sums).reshape(-1, *[1] * len(self.grid))
        return self.banks.space.from_planes(local + means)

    def _local(self, planes: Array, is_blind: Array | None) -> Array:
        """The filters' part of the product; with None, that of the stencil's absolute values."""
        lines = jnp.pad(self._mirrored(planes.astype(np.float32)), [(0, 0), (self.reach,) * 2])
        own = 0 if is_blind is None else is_blind * self._at(lines, 0)
        total = jnp.zeros((len(lines), self.size), np.float32)

        def add(offsets: Array, blocks: Array, band: Array, total: Array) -> Array:
            for side in (1, -1):
                offset = side * offsets[band]
                corner = jnp.array([band, 0, 0, self.reach + offset * (side < 0)])
                block = dynamic_slice(blocks, list(corner), (1, *blocks.shape[1:3], self.size))[0]
                block = abs(block) if is_blind is None else block
                for channel, line in enumerate(self._at(lines, offset) - own):
                    total += (block[:, channel] if side > 0 else block[channel]) * line
            return total

        for offsets, blocks in self.bands:
            each, unroll = partial(add, jnp.asarray(offsets), blocks), _UNROLLED // len(lines)
            total = jax.lax.fori_loop(0, len(offsets), each, total, unroll=max(unroll, 1))
        return transposed(self._mirrored, planes.shape, total)

    def _mirrored(self, planes: Array) -> Array:
        padded = jnp.pad(planes, [(0, 0), *self.margins.tolist()], "symmetric")
        return padded.reshape(len(planes), -1)

    def _at(self, lines: Array, offset: Array | int) -> Array:
        """The entries this far ahead, of lines that begin with ``reach`` spare ones."""
        return dynamic_slice_in_dim(lines, self.reach + offset, self.size, -1)

    def _bands(
        self, filters: Array, dilation: int, own: list[tuple[int, int]], weights: Array
    ) -> tuple[np.ndarray, Array]:
        """The offsets in one half of the stencil, and for each a (channels, channels) block.

        One matrix product sums over the groups and along the window's first axis. Shifts do the
        rest, and are short, so the signal can be cut into pieces that hardly overlap.
        """
        _, groups, channels, width, *rest = filters.shape
        rows = filters.reshape(len(filters), groups, channels, width, -1)
        spread = jnp.pad(rows, [(0, 0)] * 3 + [(width - 1, width - 1), (0, 0)])
        lagged = jnp.stack([spread[..., lag : lag + width, :] for lag in range(2 * width - 1)])
        products = jnp.einsum("sgcta,lsgetb->ablcetg", rows, lagged)

        places = dilation * np.array(list(np.ndindex(1, *rest)))
        starts, gaps = places @ self.strides, places[None] - places[:, None]
        step, offsets, matrices, terms = dilation * self.strides[0], [], list[Array](), []
        for gap in np.unique(gaps[np.triu_indices(len(places))], axis=0):
            sources, targets = np.nonzero((gaps == gap).all(axis=-1))
            lags = np.arange(1 - width if gap.any() else 0, width)
            # The diagonal is in both halves.
            shares = np.where(gap.any() | (lags > 0), 1, 0.5).astype(np.float32)
            matrix = products[sources, targets, -len(lags) :] * shares.reshape(-1, 1, 1, 1, 1)
            matrices.extend(matrix.reshape(len(sources), -1, width * groups))
            offsets.extend(gap @ self.strides + step * lags)
            terms.append(starts[-1] - starts[sources])
        matrix, ends = jnp.concatenate(matrices), np.cumsum([len(part) for part in matrices])

        # Each weight sits at the corner of its window.
        length = min(max(_CACHED // len(matrix), 4 * starts[-1], 256), self.size)
        count = math.ceil(self.size / length)
        before = self.margins[:, 0] - np.array(own)[:, 0]
        sides = zip(before, self.margins.sum(axis=1) - before, strict=True)
        field = jnp.pad(weights.reshape(groups, *self.banks.space.grid), [(0, 0), *sides])
        field = jnp.pad(field.reshape(groups, -1), [(0, 0), (self.reach, length)])

        def assemble(piece: Array, blocks: Array) -> Array:
            first = self.reach + piece * length - starts[-1]
            shifts = [
                dynamic_slice_in_dim(field, first - step * tap, length + starts[-1], 1)
                for tap in range(width)
            ]
            parts = iter(jnp.split(matrix @ jnp.concatenate(shifts), ends[:-1]))
            sums = [sum(next(parts)[:, at : at + length] for at in term) for term in terms]
            values = jnp.concatenate(sums).reshape(*blocks.shape[:3], length)
            return jax.lax.dynamic_update_slice_in_dim(
                blocks, values, self.reach + piece * length, 3
            )

        shape = len(offsets), channels, channels, count * length + 2 * self.reach
        return np.array(offsets), jax.lax.fori_loop(
            0, count, assemble, jnp.zeros(shape, np.float32)
        )
