"""A matrix-free move for priors that tie each entry only to its neighbours on a grid, or to none.

Take a diagonal C ≥ AᵀA, and add a field h that given x is N(τAᵀy + τ(C − AᵀA)x, τ(C − AᵀA)). Given
h, the data act on each entry alone. So h, the red entries of a chequerboard and the black ones can
each be reflected within their conditionals, which keeps the joint law exactly, bounds and all.

The gap between h and its mean is independent of x, and acts as a momentum. It outlives the sweep,
so an edge keeps sliding one way while its variances are redrawn, where fresh momenta would diffuse.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import log_ndtr

from gibbsprior.core.precision import Array
from gibbsprior.operators.base import Operator, Scaling
from gibbsprior.operators.differences import Differences
from gibbsprior.samplers.chains import Draws, State
from gibbsprior.samplers.gibbs.matrix_free import MatrixFreePrecision
from gibbsprior.samplers.gibbs.move import Clock, Move
from gibbsprior.samplers.gibbs.reflections import Walls, crossed

# Without a margin, the gap would never forget its start along the direction that A sees best.
_MARGIN = 1.05
_KEPT = 0.7
_REACH = 1.6
MOST_STEPS = 128

_Point = tuple[Array, Array]
"""x, and how far each entry's slice lies below its density."""


class Couplings(NamedTuple):
    """Wᵀ diag(1/v) W, as a ``diagonal``, ``bonds`` to later entries by their stride, and a rest.

    Attributes:
        of_sum: The precision of the sum of all entries.
    """

    diagonal: Array
    bonds: list[tuple[int, Array]]
    of_sum: Array | None

    @staticmethod
    def of(rows: Operator, v: Array) -> "Couplings":
        """Those of an operator that ``is_local``."""
        if isinstance(rows, Scaling):
            return Couplings(rows.factor**2 / v, [], None)
        assert isinstance(rows, Differences)
        weights = rows.weight**2 / v
        bonds = rows.bonds(weights)
        diagonal = jnp.asarray(sum(bond + _behind(bond, stride) for stride, bond in bonds))
        return Couplings(diagonal, bonds, weights[-1] * (rows.mean_weight / rows.shape[1]) ** 2)

    def pull(self, x: Array) -> Array | int:
        """Minus the product of x with the part off the diagonal, but for the sum's."""
        return sum(bond * _ahead(x, s) + _behind(bond * x, s) for s, bond in self.bonds)


def is_local(rows: Operator) -> bool:
    """Whether the move takes this W. The term in the mean must be weak, since it is only tested."""
    if isinstance(rows, Differences):
        return rows.shape[1] > 1 and bool(rows.mean_weight <= 1)
    return isinstance(rows, Scaling)


class Overrelaxation(Move):
    """The move. It is not reversible, so it cannot be a proposal.

    Attributes:
        walls: The box, if there is one.
        colours: For each entry, its colour on the chequerboard.
    """

    matrix: MatrixFreePrecision
    walls: Walls | None
    colours: np.ndarray

    def __init__(self, matrix: MatrixFreePrecision, walls: Walls | None) -> None:
        self.matrix, self.walls = matrix, walls
        self.colours = np.indices(matrix.rows.input_shape).sum(axis=0).ravel() % 2 == 1

    def init(self, z: np.ndarray) -> Draws:
        return {"gap": 0 * z}

    def noise_size(self, dim: int) -> int:
        return (1 if self.walls is None else 3) * dim + 2 * MOST_STEPS + 1

    def allows(self, z: Array) -> Array:
        return jnp.array(True) if self.walls is None else self.walls.hold(z)

    def misfit(self, prediction: Array, y: Array) -> Array:
        return ((prediction - y) ** 2).sum() / 2

    def steps(self, diagonal: Any, precision: Any) -> Any:
        """How many steps swing the slowest directions a quarter turn, for the prior's diagonal."""
        xp = diagonal.__array_namespace__()
        ratio = xp.mean(xp.sqrt(precision * self.matrix.forward_bound / diagonal))
        rough = _REACH * xp.hypot(1, xp.minimum(ratio, self.matrix.most_ratio))
        is_coupled = isinstance(self.matrix.rows, Differences)
        return xp.maximum(rough, is_coupled * 0.3 / xp.maximum(ratio, self.colours.size**-0.5))

    def advance(
        self, noise: Array, state: State, v: Array, precision: Array, data: State, clock: Clock
    ) -> State:
        z, walls, couplings = state["z"], self.walls, Couplings.of(self.matrix.rows, v)
        jitter, tests, noise = jnp.split(noise, [1, 2 * MOST_STEPS + 1])
        (kick, *pair), bars = noise.reshape(-1, len(z)), log_ndtr(tests.astype(np.float32))
        mass = _MARGIN * precision * jnp.asarray(self.matrix.forward_bound)
        variance = 1 / (mass + couplings.diagonal)
        kick *= jnp.sqrt((1 - _KEPT**2) * variance)

        def middle(x: Array) -> Array:
            return mass * x + precision * (data["backprojection"] - self.matrix.gram(x))

        def half_step(step: Array, colour: int, field: Array, x: Array, slack: Array) -> _Point:
            mean = variance * (field + couplings.pull(x))
            moved, left = crossed(x, mean, slack, walls) if walls else (2 * mean - x, slack)
            # Some noise in the first step is all the friction that there is.
            jolted = mean + _KEPT * (moved - mean) + kick
            is_inside = (walls.lower <= jolted) & (jolted <= walls.upper) if walls else True
            moved = jnp.where((step == 0) & is_inside, jolted, moved)
            if couplings.of_sum is None:
                return moved, left
            is_moved, ones = self.colours == colour, jnp.ones_like(x)
            change = jnp.where(is_moved, moved - x, 0)
            shift = change @ ones
            accept = bars[2 * step + colour] < -couplings.of_sum * shift * (x @ ones + shift / 2)
            return x + accept * change, jnp.where(
                is_moved & accept, left, slack
            ) if walls else slack

        def full_step(
            step: Array, carry: tuple[Array, Array, _Point]
        ) -> tuple[Array, Array, _Point]:
            field, point = carry[0] + carry[1], carry[2]
            for colour in range(2 if couplings.bonds else 1):
                point = half_step(step, colour, field, *point)
            mean = middle(point[0])
            return mean, mean - field, point

        steps = self.steps(couplings.diagonal, precision) * (1 + 0.3 * jnp.tanh(jitter[0]))
        steps = jnp.clip(jnp.round(steps), 2, MOST_STEPS).astype(int)
        slack = variance * (pair[0] ** 2 + pair[1] ** 2) if walls else jnp.zeros((), z.dtype)
        first = middle(z), jnp.sqrt(precision) * state["gap"], (z, slack)
        _, gap, (x, _) = jax.lax.fori_loop(0, steps, full_step, first)
        return {"z": jnp.clip(x, *walls) if walls else x, "gap": gap / jnp.sqrt(precision)}


def _ahead(x: Array, stride: int) -> Array:
    return jnp.pad(x[stride:], (0, stride))


def _behind(x: Array, stride: int) -> Array:
    return jnp.pad(x[:-stride], (stride, 0))
