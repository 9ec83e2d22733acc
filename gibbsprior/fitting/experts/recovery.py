"""Learning a field of experts by the likelihood of a noisy crop given a noisier one.

With y₁ = x + noise and y₂ = y₁ + more noise, the gradient of −log p(y₁ | y₂) is the energy's mean
gradient under the posterior of y₁ minus that under the posterior of y₂. Neither needs the prior's
normaliser, and both mix quickly. By de Bruijn's identity this loss is the squared error of the
posterior mean, integrated over the noise levels t between the two with the weight 1/t³. So the
levels choose what the prior is good at, whereas with y₁ = x the finest detail outweighs the rest.
"""

import functools
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax

from gibbsprior.fitting.experts import chains
from gibbsprior.fitting.experts.chains import Field, State
from gibbsprior.fitting.experts.crops import Crops
from gibbsprior.fitting.experts.parameters import (
    Layout,
    Parameters,
    first_parameters,
    whitened_basis,
)

_BATCH, _PATCHES = 4, 4000
_ROUND = 4  # Steps of a chain between two gradients.
_BURN_IN = 0.4
_NORMALS = (
    2**20
)  # Kicks are cut from one store of normal numbers, since new ones cost a third more.
_ADAM = optax.scale_by_adam(b2=0.99)
_POTENTIAL_RATE = 0.8  # As a part of the filters' rate.

# A posterior infers its scale s where the virial is 1. Below 1, s falls until the cap on contrast
# holds it. Rough signals must have more, or noise would pass for texture.
_VIRIAL = 0.95
_DILATES = (2, 4, 8, 16, 48)


@dataclass(frozen=True)
class Stage:
    """A run of Adam. Noise is in units of each example's contrast.

    Attributes:
        steps: Its length.
        rate: Its largest learning rate.
        noise: The range of y₂'s noise.
        kept: The part of that noise which y₁ has. 0 learns fastest, and 1/3 learns best.
        rounds: The length of a chain.
        pace: The length of its steps, as a part of the longest. Shorter ones are nearly exact.
        dither: Noise that is taken to be part of the signal. It bounds the prior's stiffness.
        softness: The price of a unit of log stiffness, which slows every sampler, in nats an entry.
        strictness: The weight of the penalty on a virial that is too high.
        tails: The least virials of a signal that is 2, 4, 8, 16 and 48 times as large. Higher ones
            make overshoots at edges dearer.
    """

    steps: int
    rate: float
    noise: tuple[float, float]
    kept: float
    rounds: int
    pace: float = 1.0
    dither: float = 0.0
    softness: float = 1e-3
    strictness: float = 15.0
    tails: tuple[float, ...] = (0, 1.15, 1.25, 1.4, 1.6)


class _Batch(NamedTuple):
    crops: Any
    levels: Any  # The noise of y₁ and y₂.
    normals: Any  # For those noises, and the chains' first velocities.
    seeds: Any


def contrast(signals: np.ndarray) -> np.ndarray:
    """About the root mean square step between neighbours, of signals (count, channels, *space)."""
    squares = []
    for axis in (axis for axis in range(2, signals.ndim) if signals.shape[axis] > 1):
        along = np.moveaxis(signals, axis, -1)
        ahead = np.concatenate([along, along[..., ::-1][..., : chains.LAG]], axis=-1)
        steps = ahead[..., chains.LAG :] - along
        squares.append((steps**2).mean(axis=tuple(range(1, signals.ndim))))
    return np.sqrt(np.mean(squares, axis=0) / chains.LAG_GAIN)


class Learner:
    """A field in training.

    Args:
        examples: Of shape (count, channels, *space), none of them constant.
        shares: How often each is drawn.
        layout: The field's size. If it has copies, crops are turned and mirrored at random too.
        crop: The shape of a crop over space.
        seed: Fixes the start and the batches.
    """

    def __init__(
        self,
        examples: np.ndarray,
        shares: np.ndarray,
        layout: Layout,
        crop: tuple[int, ...],
        seed: int,
    ) -> None:
        self.examples = (examples.T / contrast(examples)).T.astype(np.float32)
        self.shares, self.layout = shares / shares.sum(), layout
        self.rng = np.random.default_rng(seed)
        channels = examples.shape[1]
        self.crops = Crops((channels, *crop), (channels, *layout.taps))
        self.excess = 0.0  # A running mean of the virial, less its target.
        with jax.enable_x64(False):
            self.basis = whitened_basis(self._draw(_PATCHES, self.crops.window), layout.copies)
            self.parameters = first_parameters(layout, self.basis, self.rng)

    @property
    def field(self) -> Field:
        """The field so far, for signals of unit contrast."""
        with jax.enable_x64(False):
            return jax.tree.map(np.asarray, self.parameters.field(jnp.asarray(self.basis)))

    def train(self, stages: Iterable[Stage], tick: Callable[[], Any]) -> None:
        """Go through the stages, calling ``tick`` after each step."""
        with jax.enable_x64(False):
            store = jnp.asarray(self.rng.standard_normal(_NORMALS, np.float32))
            for stage in stages:
                moments = _ADAM.init(self.parameters)
                for done in (np.arange(stage.steps) + 1) / stage.steps:
                    rate = stage.rate * min(20 * done, 0.02 + np.cos(np.pi / 2 * done) ** 2)
                    moments = self._step(stage, float(rate), moments, store)
                    tick()

    def _step(self, stage: Stage, rate: float, moments: Any, store: jax.Array) -> Any:
        rng, (low, high) = self.rng, stage.noise
        crops = self._draw(_BATCH, self.crops.shape)
        noise = low * (high / low) ** ((np.arange(_BATCH) + rng.random(_BATCH)) / _BATCH)
        crops += stage.dither * rng.standard_normal(crops.shape, np.float32)
        batch = _Batch(
            crops,
            np.outer(noise, [stage.kept, 1]).astype(np.float32),
            rng.standard_normal((_BATCH, 3, *self.crops.shape), np.float32),
            rng.integers(2**32, size=_BATCH, dtype=np.uint32),
        )
        gradient, virials = _gradient(
            self.crops, self.parameters, self.basis, batch, store, stage.rounds, stage.pace,
            stage.softness, np.array(stage.tails, np.float32),
            stage.strictness * max(self.excess, 0.0),
        )  # fmt: skip
        self.parameters, moments = _update(self.parameters, gradient, moments, rate)
        self.excess += 0.1 * (float(np.nan_to_num(virials).mean()) - _VIRIAL - self.excess)
        return moments

    def _draw(self, count: int, shape: tuple[int, ...]) -> np.ndarray:
        """Random crops of random examples."""
        rng, rank = self.rng, len(shape) - 1
        owners, crops = rng.choice(len(self.examples), count, p=self.shares), []
        for owner in owners:
            corner = rng.integers(np.subtract(self.examples.shape[1:], shape) + 1)
            crop = self.examples[owner, *map(slice, corner, corner + shape)]
            if self.layout.copies > 1:
                crop = np.flip(crop, tuple(1 + np.flatnonzero(rng.random(rank) < 0.5)))
                crop = crop.transpose(0, *1 + rng.permutation(rank))
            crops.append(crop)
        return np.stack(crops)


@functools.partial(jax.jit, static_argnums=0)
def _gradient(
    crops: Crops,
    parameters: Parameters,
    basis: jax.Array,
    batch: _Batch,
    store: jax.Array,
    rounds: int,
    pace: float,
    softness: float,
    tails: jax.Array,
    excess: float,
) -> tuple[Parameters, jax.Array]:
    """The gradient of the loss and its two penalties, and each crop's virial."""
    field, pull_back = jax.vjp(lambda p: p.field(basis), parameters)
    stiffness, stiffen = jax.vjp(lambda f: chains.stiffness(f, crops), field)

    def one_crop(item: _Batch) -> tuple[Field, Field, jax.Array, jax.Array]:
        x, (low, high), normals = crops.transform(item.crops), item.levels, item.normals
        y = x + low * normals[0]
        ys = jnp.stack([y, y + jnp.sqrt(high**2 - low**2) * normals[1]])

        def kicks(count: jax.Array) -> jax.Array:
            # The two chains share them, which cancels some of their noise.
            place = (item.seeds + jnp.uint32(count) * np.uint32(2654435761)) % len(store)
            cut = jax.lax.dynamic_slice(store, [place], [_ROUND * x.size])
            return cut.reshape(_ROUND, *x.shape)

        def chain(data: tuple[jax.Array, jax.Array]) -> tuple[Field, jax.Array]:
            return _mean_gradient(
                field, crops, stiffness, *data, State(x, normals[2]), kicks, rounds, pace
            )

        gradients, ends = jax.lax.map(chain, (ys, item.levels))

        def penalty(own: Field) -> tuple[jax.Array, jax.Array]:
            now, *rougher = (chains.virial(own, crops, ends[1], k) for k in (1, *_DILATES))
            shortfalls = jax.nn.relu(tails - jnp.stack(rougher))
            return excess * now + shortfalls @ shortfalls / 2, now

        slope, virial = jax.grad(penalty, has_aux=True)(field)
        # Errors count in proportion, as in decibels, or dense textures would decide everything.
        steps = jnp.diff(item.crops, axis=int(np.argmax(crops.shape[1:])) + 1)
        weight = 1 / (0.05 + jnp.minimum((3 * steps / high) ** 2, 1).mean())
        return jax.tree.map(lambda g: (g[0] - g[1]) / x.size, gradients), slope, virial, weight

    gradients, slopes, virials, weights = jax.lax.map(one_crop, batch)
    weights /= weights.sum()
    total = jax.tree.map(
        lambda gradient, slope, stiff: jnp.tensordot(weights, gradient + slope, 1) + stiff,
        gradients,
        slopes,
        stiffen(softness / (1 + stiffness) / stiffness.size)[0],
    )
    return pull_back(total)[0], virials


def _mean_gradient(
    field: Field,
    crops: Crops,
    stiffness: jax.Array,
    y: jax.Array,
    sd: jax.Array,
    state: State,
    kicks: Callable[[jax.Array], jax.Array],
    rounds: int | jax.Array,
    pace: float,
) -> tuple[Field, jax.Array]:
    """The energy's mean gradient along a chain on y's posterior, and the chain's end."""
    is_noisy = sd > 0
    rounds = jnp.where(is_noisy, rounds, 1)
    first = jnp.int32(_BURN_IN * rounds)

    def advance(count: jax.Array, state: State) -> State:
        return chains.advance(field, crops, y, sd, stiffness + sd**-2, state, kicks(count), pace)

    def one_round(count: jax.Array, carry: tuple[State, Field]) -> tuple[State, Field]:
        state = jax.lax.cond(is_noisy, advance, lambda _, state: state, count, carry[0])

        def add(total: Field) -> Field:
            gradient = chains.energy_gradient(field, crops, state.position)
            return jax.tree.map(lambda a, b: a + b / (rounds - first), total, gradient)

        return state, jax.lax.cond(count >= first, add, lambda total: total, carry[1])

    state, mean = jax.lax.fori_loop(
        0, rounds, one_round, (state, jax.tree.map(jnp.zeros_like, field))
    )
    return mean, state.position


@jax.jit
def _update(parameters: Parameters, gradient: Parameters, moments: Any, rate: jax.Array) -> Any:
    steps, moments = _ADAM.update(jax.tree.map(jnp.nan_to_num, gradient), moments)
    rates = Parameters(rate, *[_POTENTIAL_RATE * rate] * 3)
    return jax.tree.map(lambda p, step, r: p - r * step, parameters, steps, rates), moments
