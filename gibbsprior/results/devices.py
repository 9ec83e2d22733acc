"""The devices that a call uses, and arrays that are shared among them.

Under ``jax.distributed`` every process makes the same call with the same input.
"""

from typing import Any, TypeVar

import equinox as eqx
import jax
import numpy as np
from jax.experimental.multihost_utils import process_allgather
from jax.sharding import Mesh, NamedSharding, PartitionSpec

T = TypeVar("T")

AXIS = "work"


def mesh() -> Mesh:
    """All of ``jax.devices()`` in a row, or only the one named by ``jax.default_device``."""
    chosen = jax.config.jax_default_device  # type: ignore[attr-defined]
    if isinstance(chosen, str):
        chosen = jax.local_devices(backend=chosen)[0]
    return Mesh(jax.devices() if chosen is None else [chosen], (AXIS,))


def is_one_cpu() -> bool:
    """Whether there is nothing to shard over, so that NumPy can save the compilation."""
    devices = mesh().devices
    return devices.size == 1 and devices[0].platform == "cpu"


def spread(tree: T) -> T:
    """Each array cut along its first axis, which the number of devices must divide."""
    return _place(tree, PartitionSpec(AXIS))


def replicate(tree: T) -> T:
    """Each array whole on every device."""
    return _place(tree, PartitionSpec())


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
