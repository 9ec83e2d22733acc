"""Examples that lie on the devices, each of which holds and sweeps its own."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import psutil
from jax.sharding import Mesh, NamedSharding

from gibbsprior.core.devices import AXIS, CUT, WHOLE, is_one_cpu, mesh, on_each_device, spread
from gibbsprior.core.precision import Array
from gibbsprior.fitting.blocks import blocks, is_small


def belongs_on_devices(count: int, dim: int) -> bool:
    """Whether so many examples repay a compilation, and take under half of the devices' memory."""
    if is_one_cpu() or is_small(count, dim):
        return False
    local = mesh().local_devices
    shared = psutil.virtual_memory().total / len(local)
    memory = (local[0].memory_stats() or {}).get("bytes_limit", shared)
    return 8 * count * dim / mesh().size < memory / 2


class Shards(eqx.Module):
    """Equal runs of examples, one on each device, padded with repeats of weight 0.

    Attributes:
        rows: Of shape (blocks, rows in a block, dim).
        shares: The rows' weights, flat.
        mesh: The devices.
    """

    rows: Array
    shares: Array
    mesh: Mesh = eqx.field(static=True)

    def __init__(self, read: Callable[[slice], np.ndarray], shares: np.ndarray, dim: int) -> None:
        """Each process reads the blocks that its own devices hold."""
        self.mesh, count = mesh(), len(shares)
        run = math.ceil(count / self.mesh.size)
        # Round lengths let folds and sets of like size share one compilation.
        unit = 1 << max(run.bit_length() - 4, 0)
        parts = blocks(unit * math.ceil(run / unit), dim)
        shape = len(parts), math.ceil(parts[-1].stop / len(parts)), dim
        room, sharding = shape[0] * shape[1], NamedSharding(self.mesh, CUT)

        def own_rows(device: int) -> np.ndarray:
            start = min(device * run, count - 1)
            stop, rows = min(start + run, count), np.empty((room, dim))
            for part in blocks(count, dim):
                low, high = max(part.start, start), min(part.stop, stop)
                if low < high:
                    rows[low - start : high - start] = read(part)[low - part.start :][: high - low]
            rows[stop - start :] = rows[0]
            return rows.reshape(shape)

        # One shard at a time, as the host may have less memory than its devices together.
        own = [
            jax.device_put(own_rows(i), device).block_until_ready()
            for i, device in enumerate(self.mesh.devices)
            if device.process_index == jax.process_index()
        ]
        whole = (self.mesh.size * shape[0], *shape[1:])
        self.rows = jax.make_array_from_single_device_arrays(whole, sharding, own)
        padded = np.zeros(self.mesh.size * room)
        padded[self.places(count)] = shares
        self.shares = spread(padded)

    @property
    def dim(self) -> int:
        """The number of entries in an example."""
        return self.rows.shape[2]

    @property
    def quick_dtype(self) -> type:
        """The precision in which large products are worth taking."""
        return np.float32

    def places(self, count: int, index: np.ndarray | None = None) -> np.ndarray:
        """Where some or all of the ``count`` examples lie among the padded rows."""
        index = np.arange(count) if index is None else index
        device, offset = np.divmod(index, math.ceil(count / self.mesh.size))
        return device * (math.prod(self.rows.shape[:2]) // self.mesh.size) + offset

    def sweep(self, function: Callable[[Array, Array], tuple[Any, Any]]) -> tuple[Any, Any]:
        """``Sample.sweep`` inside a compiled function. The rows' values stay on their devices."""

        def on_device(rows: Array, shares: Array) -> tuple[Any, Any]:
            def add(totals: Any, block: tuple[Array, Array]) -> tuple[Any, Any]:
                values, sums = function(*block)
                return jax.tree.map(jnp.add, totals, sums), values

            shares = shares.reshape(rows.shape[:2])
            shapes = jax.eval_shape(function, rows[0], shares[0])[1]
            zeros = jax.tree.map(lambda x: jnp.zeros(x.shape), shapes)
            totals, values = jax.lax.scan(add, zeros, (rows, shares))
            values = jax.tree.map(lambda x: jax.lax.collapse(x, 0, 2), values)
            return values, jax.lax.psum(totals, AXIS)

        sharded = on_each_device(on_device, self.mesh, (CUT, CUT), (CUT, WHOLE))
        return sharded(self.rows, self.shares)

    @eqx.filter_jit
    def take(self, places: Array) -> Array:
        """The rows at these places in float32, cut among the devices along the first axis."""

        def on_device(rows: Array, places: Array) -> Array:
            rows = jax.lax.collapse(rows, 0, 2)
            device, offset = jnp.divmod(places, len(rows))
            is_here = device == jax.lax.axis_index(AXIS)
            own = jnp.where(is_here[..., None], rows[offset], 0).astype(np.float32)
            return jax.lax.psum_scatter(own, AXIS, tiled=True)

        return on_each_device(on_device, self.mesh, (CUT, WHOLE), CUT)(self.rows, places)
