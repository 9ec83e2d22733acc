"""Runs a Markov kernel's chains on every core or device, in bounded pieces."""

import abc
import math
from functools import partial

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import Jaxpr, subjaxprs

from gibbsprior.results.precision import Array, in_float64, to_jax, to_numpy
from gibbsprior.results.threads import on_all_cores
from gibbsprior.samplers.ellipsoid import Draws

State = dict[str, Array]

_BUFFER_ENTRIES = 2**19
_LAPACK = {
    "cholesky",
    "eig",
    "eigh",
    "geqrf",
    "householder_product",
    "lu",
    "qr",
    "svd",
    "triangular_solve",
}


class Kernel(eqx.Module):
    """A Markov kernel for one chain. ``data`` holds whatever depends on the measurement."""

    @abc.abstractmethod
    def step(self, key: Array, state: State, data: State, time: Array, warmup: Array) -> State:
        """The next state. The kernel may tune itself only while ``time < warmup``."""

    @abc.abstractmethod
    def record(self, state: State, data: State) -> State:
        """The draw that a state stands for, with its statistics."""


def _advance_chain(
    kernel: Kernel, state: State, data: State, lane: Array, schedule: Array, capacity: int
) -> tuple[State, State]:
    # The schedule is an argument, so that one compilation serves warm-up and any run length.
    seed, start, count, thin, warmup = schedule
    key = jax.random.fold_in(jax.random.key(seed, impl="threefry2x32"), lane)

    def step(time: Array, state: State) -> State:
        return kernel.step(jax.random.fold_in(key, time), state, data, time, warmup)

    def keep(index: Array, carry: tuple[State, State]) -> tuple[State, State]:
        first = start + index * thin
        state = jax.lax.fori_loop(first, first + thin, step, carry[0])
        draw = kernel.record(state, data)
        return state, {name: kept.at[index].set(draw[name]) for name, kept in carry[1].items()}

    shapes = jax.eval_shape(kernel.record, state, data)
    buffers = {name: jnp.zeros((capacity, *s.shape), s.dtype) for name, s in shapes.items()}
    return jax.lax.fori_loop(0, count, keep, (state, buffers))


@partial(jax.jit, static_argnames="capacity")
def _advance_lanes(
    kernel: Kernel, lanes: tuple[State, State, Array], schedule: Array, capacity: int
) -> tuple[State, State]:
    def advance(lane: tuple[State, State, Array]) -> tuple[State, State]:
        return _advance_chain(kernel, *lane, schedule, capacity)

    # A CPU gains nothing from vmap, which turns each chain's loops into masks.
    is_cpu = jax.default_backend() == "cpu"
    return jax.lax.map(advance, lanes) if is_cpu else jax.vmap(advance)(lanes)


def _batches_lapack(jaxpr: Jaxpr) -> bool:
    """XLA spreads such a batch over the threads that wait for it, so two at once can deadlock."""
    return any(
        equation.primitive.name in _LAPACK and math.prod(equation.invars[0].aval.shape[:-2]) > 1  # type: ignore[attr-defined]
        for equation in jaxpr.eqns
    ) or any(map(_batches_lapack, subjaxprs(jaxpr)))


class MarkovRun:
    """Chains of one kernel for a stack of measurements. Each (chain, row) is a lane.

    Args:
        kernel: The kernel.
        state: Arrays of leading shape (chains, stack).
        data: Arrays of leading shape (stack,).
        seed: With the lane and the time, it fixes every random number.
        time: The number of steps already taken.
        warmup: The time until which the kernel tunes itself.
    """

    @in_float64
    def __init__(
        self, kernel: Kernel, state: Draws, data: Draws, seed: int, time: int, warmup: int
    ) -> None:
        self.kernel, self.state, self.data = to_jax(kernel), state, data
        self.seed, self.time, self.warmup = seed, time, warmup
        self.chains, self.stack = next(iter(state.values())).shape[:2]
        lanes, entries = self.chains * self.stack, max(a[0, 0].size for a in state.values())
        self.devices = jax.local_devices()
        if self.devices[0].platform != "cpu":
            self.width = math.ceil(lanes / len(self.devices))
        else:
            self.width = 1 if lanes < 32 else int(np.clip(2048 // entries, 1, 16))
        self.capacity = int(np.clip(_BUFFER_ENTRIES // (self.width * entries), 1, 256))
        traced = _advance_lanes.trace(self.kernel, self._lanes(0), np.zeros(5, int), self.capacity)
        self.is_serial = self.devices[0].platform == "cpu" and _batches_lapack(traced.jaxpr.jaxpr)

    def advance(self, count: int, thin: int) -> Draws:
        """The next draws, with leading shape (chains, count, stack)."""
        lanes = self.chains * self.stack
        groups = on_all_cores(
            lambda start: self._advance_group(start, count, thin),
            range(0, lanes, self.width),
            least=len(self.devices),
            wanted=not self.is_serial,
        )
        self.time += count * thin
        self.state, draws = jax.tree.map(
            lambda *parts: np.concatenate(parts)[:lanes].reshape(
                self.chains, self.stack, *parts[0].shape[1:]
            ),
            *groups,
        )
        return {name: values.swapaxes(1, 2) for name, values in draws.items()}

    def _lanes(self, start: int) -> tuple[State, State, Array]:
        lane = np.arange(start, start + self.width) % (self.chains * self.stack)
        chain, row = np.divmod(lane, self.stack)
        state = {name: values[chain, row] for name, values in self.state.items()}
        data = {name: values[row] for name, values in self.data.items()}
        device = self.devices[start // self.width % len(self.devices)]
        return jax.device_put((state, data, lane), device)

    @in_float64
    def _advance_group(self, start: int, count: int, thin: int) -> tuple[Draws, Draws]:
        state, data, lane = self._lanes(start)
        pieces = []
        for done in range(0, count, self.capacity):
            size = min(self.capacity, count - done)
            schedule = np.array([self.seed, self.time + done * thin, size, thin, self.warmup])
            state, draws = _advance_lanes(self.kernel, (state, data, lane), schedule, self.capacity)
            pieces.append({name: np.asarray(values)[:, :size] for name, values in draws.items()})
        return to_numpy(state), jax.tree.map(lambda *p: np.concatenate(p, axis=1), *pieces)
