"""The devices that a call uses, and arrays that are shared among them.

Under ``jax.distributed`` every process makes the same call with the same input.
"""

import operator
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from typing import Any, TypeVar

import equinox as eqx
import jax
import numpy as np
from jax.experimental.multihost_utils import process_allgather
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from gibbsprior.core.precision import BLOCK_ENTRIES, Array

T = TypeVar("T")

AXIS = "work"
CUT, WHOLE = PartitionSpec(AXIS), PartitionSpec()


def mesh() -> Mesh:
    """All of ``jax.devices()`` in a row, or only the one named by ``jax.default_device``."""
    chosen = jax.config.jax_default_device  # type: ignore[attr-defined]
    if isinstance(chosen, str):
        chosen = jax.local_devices(backend=chosen)[0]
    return Mesh(jax.devices() if chosen is None else [chosen], (AXIS,))


@contextmanager
def own_mesh() -> Iterator[None]:
    """Float64, clear of any mesh that the caller has set. It wraps each call that shards."""
    has_mesh = not jax.sharding.get_abstract_mesh().empty
    with jax.enable_x64(True), jax.set_mesh(None) if has_mesh else nullcontext():
        yield


def is_accelerated() -> bool:
    """Whether the devices are GPUs or the like."""
    return mesh().devices[0].platform != "cpu"


def piece_entries() -> int:
    """How many numbers to bring back at a time. An accelerator should seldom wait for the host."""
    return 16 * BLOCK_ENTRIES if is_accelerated() else BLOCK_ENTRIES


def is_one_cpu() -> bool:
    """Whether there is nothing to shard over, so that NumPy can save the compilation."""
    return mesh().size == 1 and not is_accelerated()


def spread(tree: T) -> T:
    """Each array cut along its first axis, which the number of devices must divide."""
    return _place(tree, CUT)


def replicate(tree: T) -> T:
    """Each array whole on every device."""
    return _place(tree, WHOLE)


def _place(tree: T, spec: PartitionSpec) -> T:
    sharding = NamedSharding(mesh(), spec)

    def place(leaf: Any) -> Any:
        if not eqx.is_array(leaf):
            return leaf
        if isinstance(leaf, jax.Array) and leaf.sharding.device_set == sharding.device_set:
            return jax.device_put(leaf, sharding)
        # A process takes only its own rows. Integers keep their type, and floats follow x64.
        return jax.make_array_from_callback(leaf.shape, sharding, lambda index: leaf[index])

    return jax.tree.map(place, tree)


def gather(tree: T) -> T:
    """Each array whole, as NumPy, in every process."""

    def whole(leaf: Any) -> Any:
        if not isinstance(leaf, jax.Array):
            return leaf
        is_here = leaf.is_fully_addressable or leaf.is_fully_replicated
        return np.asarray(leaf) if is_here else process_allgather(leaf, tiled=True)

    return jax.tree.map(whole, tree)


def on_each_device(function: Callable[..., Any], devices: Mesh, inputs: Any, outputs: Any) -> Any:
    """``jax.shard_map``, for loops whose states start out alike on every device and then differ."""
    return jax.shard_map(
        function, mesh=devices, in_specs=inputs, out_specs=outputs, check_vma=False
    )


def pays_to_shard(rows: np.ndarray, cost: int) -> bool:
    """Whether ``cost`` operations on each entry outweigh compiling, and the trip to the devices."""
    return rows.size >= 2**19 and cost >= 256 and not is_one_cpu()


@eqx.filter_jit
def _map_shards(function: Callable[[Any], Any], rows: Array, over: Mesh) -> Array:
    return on_each_device(operator.call, over, (WHOLE, CUT), CUT)(function, rows)


@own_mesh()
def shard_rows(function: Callable[[Any], Any], rows: np.ndarray) -> np.ndarray:
    """Apply a function of a batch of rows, a share on each device. Pass it as for ``map_rows``."""
    # Powers of two keep the number of compiled shapes small.
    count = mesh().size << ((len(rows) - 1) // mesh().size).bit_length()
    padded = np.resize(rows, (count, *rows.shape[1:]))
    mapped = _map_shards(replicate(function), spread(padded), mesh())
    return np.asarray(gather(mapped))[: len(rows)]
