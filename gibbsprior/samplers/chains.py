"""Runs a Markov kernel's chains, sharded over the devices, in bounded pieces."""

import abc
import math
from collections.abc import Mapping, Sequence
from functools import partial
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh

from gibbsprior.core import devices
from gibbsprior.core.devices import CUT, WHOLE
from gibbsprior.core.lapack import must_run_alone
from gibbsprior.core.precision import Array, to_jax
from gibbsprior.core.threads import on_all_cores

State = dict[str, Array]

Draws = dict[str, np.ndarray]
"""Named arrays. Every sampler gives "x", its "gauge" and its "misfit"."""

_CPU_BUFFER = 2**19
_MOST_BUFFERED = 256


class Kernel(eqx.Module):
    """A Markov kernel for one chain. ``data`` holds whatever depends on the measurement."""

    @abc.abstractmethod
    def step(self, key: Array, state: State, data: State, time: Array, warmup: Array) -> State:
        """The next state. The kernel may tune itself only while ``time < warmup``."""

    @abc.abstractmethod
    def record(self, state: State, data: State) -> State:
        """The draw that a state stands for, with its statistics."""


class Lanes(NamedTuple):
    """One chain for one measurement in each row. A lane that only pads the rest is idle."""

    state: State
    data: State
    key: Array
    is_idle: Array


class Layout(NamedTuple):
    """How one compiled call is laid out.

    Attributes:
        mesh: The devices.
        width: The lanes in a call, over all devices.
        capacity: The most draws that a call returns for each lane.
        in_step: Whether a device's lanes move together. That fills an accelerator, but on a CPU
            only turns each chain's loops into masks.
    """

    mesh: Mesh
    width: int
    capacity: int
    in_step: bool

    @staticmethod
    def of(lanes: int, entries: int) -> "Layout":
        """The layout for lanes whose largest array has this many entries."""
        mesh, in_step = devices.mesh(), devices.is_accelerated()
        if devices.is_one_cpu():
            # One CPU device has many cores, which narrow calls from several threads fill.
            each = 1 if lanes < 32 else int(np.clip(2048 // entries, 1, 16))
        else:
            each = math.ceil(lanes / mesh.size)
        width = each * mesh.size
        room = devices.piece_entries() // width if in_step else _CPU_BUFFER // each
        return Layout(mesh, width, int(np.clip(room // entries, 1, _MOST_BUFFERED)), in_step)


def _advance_chain(
    kernel: Kernel, lane: Lanes, schedule: Array, layout: Layout
) -> tuple[State, State]:
    # The schedule is an argument, so that one compilation serves warm-up and any run length.
    start, count, thin, warmup = schedule

    def step(time: Array, state: State) -> State:
        # The generators hash their keys, so counting up from a random one gives new streams.
        words = jnp.array([0, time], jnp.uint32) + lane.key
        key = jax.random.wrap_key_data(words, impl="threefry2x32")
        return kernel.step(key, state, lane.data, time, warmup)

    def keep(index: Array, carry: tuple[State, State]) -> tuple[State, State]:
        first = start + index * thin
        state = jax.lax.fori_loop(first, first + thin, step, carry[0])
        draw = kernel.record(state, lane.data)
        return state, jax.tree.map(lambda kept, new: kept.at[index].set(new), carry[1], draw)

    shapes = jax.eval_shape(kernel.record, lane.state, lane.data)
    buffers = {name: jnp.zeros((layout.capacity, *s.shape), s.dtype) for name, s in shapes.items()}
    count = count if layout.in_step else jnp.where(lane.is_idle, 0, count)
    return jax.lax.fori_loop(0, count, keep, (lane.state, buffers))


@partial(jax.jit, static_argnames="layout")
def _advance_lanes(
    kernel: Kernel, lanes: Lanes, schedule: Array, layout: Layout
) -> tuple[State, State]:
    def on_device(kernel: Kernel, lanes: Lanes, schedule: Array) -> tuple[State, State]:
        advance = partial(_advance_chain, kernel, schedule=schedule, layout=layout)
        return jax.vmap(advance)(lanes) if layout.in_step else jax.lax.map(advance, lanes)

    sharded = devices.on_each_device(on_device, layout.mesh, (WHOLE, CUT, WHOLE), CUT)
    return sharded(kernel, lanes, schedule)


class MarkovRun:
    """Chains of one kernel for a stack of measurements. Their states stay on the devices.

    Args:
        kernel: The kernel.
        state: Arrays of leading shape (chains, stack).
        data: Arrays of leading shape (stack,).
        seed: With the lane and the time, it fixes every random number, whatever the devices.
        time: The number of steps already taken.
        warmup: The time until which the kernel tunes itself.
    """

    @devices.own_mesh()
    def __init__(
        self, kernel: Kernel, state: Draws, data: Draws, seed: int, time: int, warmup: int
    ) -> None:
        self.time, self.warmup = time, warmup
        self.chains, self.stack = next(iter(state.values())).shape[:2]
        self._place(kernel, state, data, seed)
        traced = _advance_lanes.trace(self.kernel, self.groups[0], np.zeros(4, int), self.layout)
        self.is_serial = not self.layout.in_step and must_run_alone(traced.jaxpr.jaxpr)
        if self.is_serial and len(self.layout.mesh.local_devices) > 1:
            with jax.default_device(self.layout.mesh.local_devices[0]):
                self._place(kernel, state, data, seed)

    @property
    @devices.own_mesh()
    def state(self) -> Draws:
        """The chains' states, with leading shape (chains, stack)."""
        return self._joined(devices.gather([lanes.state for lanes in self.groups]))

    def advance(self, count: int, thin: int) -> Draws:
        """The next draws, with leading shape (chains, count, stack)."""
        advance = partial(self._advance_group, count=count, thin=thin)
        groups = on_all_cores(advance, range(len(self.groups)), wanted=not self.is_serial)
        self.time += count * thin
        return {name: values.swapaxes(1, 2) for name, values in self._joined(groups).items()}

    def _place(self, kernel: Kernel, state: Draws, data: Draws, seed: int) -> None:
        count = self.chains * self.stack
        self.layout = Layout.of(count, max(values[0, 0].size for values in state.values()))
        self.kernel, self.groups = devices.replicate(to_jax(kernel)), []
        keys = np.random.default_rng(seed).integers(2**32, size=(count, 2), dtype=np.uint32)
        for start in range(0, count, self.layout.width):
            lane = np.arange(start, start + self.layout.width)
            chain, row = np.divmod(lane % count, self.stack)
            own_state: State = {name: values[chain, row] for name, values in state.items()}
            own_data: State = {name: values[row] for name, values in data.items()}
            lanes = Lanes(own_state, own_data, keys[lane % count], lane >= count)
            self.groups.append(devices.spread(lanes))

    def _joined(self, groups: Sequence[Mapping[str, Array]]) -> Draws:
        def join(*parts: np.ndarray) -> np.ndarray:
            lanes = np.concatenate(parts)[: self.chains * self.stack]
            return lanes.reshape(self.chains, self.stack, *lanes.shape[1:])

        return jax.tree.map(join, *groups)

    @devices.own_mesh()
    def _advance_group(self, index: int, count: int, thin: int) -> Draws:
        pieces = []
        for done in range(0, count, self.layout.capacity):
            size = min(self.layout.capacity, count - done)
            schedule = np.array([self.time + done * thin, size, thin, self.warmup])
            state, draws = _advance_lanes(self.kernel, self.groups[index], schedule, self.layout)
            self.groups[index] = self.groups[index]._replace(state=state)
            pieces.append({name: a[:, :size] for name, a in devices.gather(draws).items()})
        return jax.tree.map(lambda *parts: np.concatenate(parts, axis=1), *pieces)
