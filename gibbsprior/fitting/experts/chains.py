"""Langevin chains on the posterior of a noisy crop, for gradients only.

They have no Metropolis test, and so a small bias, which learning tolerates. Posteriors that a user
sees come from the exact sampler.
"""

from functools import reduce
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from gibbsprior.core.precision import Array
from gibbsprior.fitting.experts.crops import Crops

# Each is 8 times the last, so one exponential and repeated squaring give all the bumps.
PRECISIONS = 8.0 ** np.arange(-4, 2, dtype=np.float32)

LAG, LAG_GAIN = 2, 2.4
"""Contrast is measured by steps of this length, whose squares exceed those of 1 about so much."""

CAP_SHARE = 0.015
"""The part of the virial that the cap on contrast supplies, at a contrast of 1."""

_STEP, _FRICTION = 1.1, 0.17


class Field(NamedTuple):
    """The product of exp(−floor·q/2) (1 + Σ heights·exp(−PRECISIONS·q/2)) over groups and entries.

    Here q is the sum of a group's squared responses.

    Attributes:
        filters: Of shape (group size, groups, channels, *taps).
        heights: Of shape (bumps, groups).
        floor: The precision of the widest Gaussian.
    """

    filters: Array
    heights: Array
    floor: Array


class State(NamedTuple):
    """Cosine coefficients, and their velocities in units of the mass."""

    position: jax.Array
    velocity: jax.Array


def stiffness(field: Field, crops: Crops) -> jax.Array:
    """The energy's curvature along each cosine at zero, where it is greatest."""
    curvatures = field.floor + PRECISIONS @ field.heights / (1 + field.heights.sum(0))
    filters = field.filters.reshape(*field.filters.shape[:2], -1)
    return crops.power(filters * jnp.sqrt(curvatures)[:, None])


def advance(
    field: Field,
    crops: Crops,
    y: jax.Array,
    sd: jax.Array,
    mass: jax.Array,
    state: State,
    kicks: jax.Array,
    pace: float = 1.0,
) -> State:
    """One BAOAB step for each row of standard normal ``kicks``, at this part of the full length."""
    reach, friction = _STEP * pace / jnp.sqrt(mass), _FRICTION * pace**1.5
    cap = CAP_SHARE / LAG_GAIN * crops.step_power(LAG)

    def step(state: State, kick: jax.Array) -> tuple[State, None]:
        x, velocity = state
        pulls = _Responses.of(field, crops, x).pulls
        slope = crops.fold(_matrix(field).T @ pulls) + cap * x + (x - y) / sd**2
        before = velocity - reach * slope
        after = (1 - friction) ** 0.5 * before + friction**0.5 * kick
        return State(x + reach * (before + after) / 2, after), None

    return jax.lax.scan(step, state, kicks)[0]


def energy_gradient(field: Field, crops: Crops, x: jax.Array) -> Field:
    """The gradient of −log density at x, in the field."""
    responses = _Responses.of(field, crops, x)
    shares = crops.inside / responses.total
    *others, taps = field.filters.shape
    filters = (responses.pulls @ responses.patches.T).reshape(*others[:2], taps, *others[2:])
    return Field(
        jnp.moveaxis(filters, 2, -1),
        -jnp.stack([(bump * shares).sum(1) for bump in responses.bumps]),
        (responses.squares * crops.inside).sum() / 2,
    )


def virial(field: Field, crops: Crops, x: jax.Array, dilate: float = 1.0) -> jax.Array:
    """x·∇energy for each free entry, at dilate·x. It is 1 at the likeliest scale of x."""
    squares = dilate**2 * _Responses.of(field, crops, x).squares
    return (_potentials(field, squares)[2] * crops.inside * squares).sum() / (x.size - len(x))


def _potentials(field: Field, squares: jax.Array) -> tuple[list[jax.Array], jax.Array, jax.Array]:
    """The bumps, their weighted total, and twice the energy's derivative in the squares."""
    # The limits keep out subnormal numbers, which are slow.
    bumps = [jnp.exp(-jnp.minimum(PRECISIONS[0] / 2 * squares, 30))]
    for _ in PRECISIONS[1:]:
        bumps.append(jnp.where(bumps[-1] > 0.05, bumps[-1], 0) ** 8)
    terms = [height[:, None] * bump for height, bump in zip(field.heights, bumps, strict=True)]
    total = 1 + reduce(jnp.add, terms)
    slopes = sum(p * term for p, term in zip(PRECISIONS, terms, strict=True)) / total
    return bumps, total, field.floor + slopes


def _matrix(field: Field) -> jax.Array:
    return jnp.moveaxis(field.filters, -1, 2).reshape(-1, field.filters[0, 0].size)


class _Responses(NamedTuple):
    patches: jax.Array
    squares: jax.Array
    bumps: list[jax.Array]
    total: jax.Array
    pulls: jax.Array  # The energy's derivative in each response.

    @staticmethod
    def of(field: Field, crops: Crops, x: jax.Array) -> "_Responses":
        patches = crops.patches(x)
        responses = (_matrix(field) @ patches).reshape(*field.filters.shape[:2], -1)
        squares = reduce(jnp.add, [member**2 for member in responses])
        bumps, total, slopes = _potentials(field, squares)
        pulls = (responses * (slopes * crops.inside)).reshape(-1, patches.shape[1])
        return _Responses(patches, squares, bumps, total, pulls)
