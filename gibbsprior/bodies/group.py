"""Unit balls of group norms."""

import math
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from gibbsprior.bodies.base import StarBody
from gibbsprior.bodies.lp import LpBall, factored
from gibbsprior.bodies.programs import GroupBarrier, NewtonProgram, Program
from gibbsprior.core.precision import Array
from gibbsprior.core.verdict import Verdict
from gibbsprior.operators.base import Operator
from gibbsprior.structure.groups import GroupSum


class Gather(Operator):
    """x ↦ x[indices], where every entry of x is taken at least once."""

    indices: Array
    input_shape: tuple[int, ...] = eqx.field(static=True)

    @property
    def output_shape(self) -> tuple[int, ...]:
        return self.indices.shape

    def apply(self, x: Array) -> Array:
        return jnp.asarray(x)[self.indices]

    def apply_rows(self, x: np.ndarray) -> np.ndarray:
        return x[..., self.indices]

    def absolute(self) -> Operator:
        return self

    def inverse(self) -> Operator | None:
        is_permutation = self.output_shape == self.input_shape
        return Gather(self.indices.argsort(), self.input_shape) if is_permutation else None

    def log_abs_det(self) -> Array:
        return np.zeros(())


def group_norm(norm: GroupSum, x: Array) -> Array:
    """``norm.gauge(x)``, with squares that neither overflow nor vanish."""
    largest, unit = factored(x)
    return largest * norm.gauge(unit)


def log_ball_volume(norm: GroupSum) -> float:
    """The log volume of the norm's unit ball, in the space of its rows."""
    log_integral = sum(
        count * (LpBall(size, 2).closed_log_volume() + math.lgamma(size + 1))
        for size, count in norm.blocks
    )
    return log_integral - math.lgamma(norm.operator.shape[0] + 1)


def draw_rows(norm: GroupSum, key: Array, count: int) -> Array:
    """Draws of that ball's Gibbs density."""
    # A group is normal, with a χ² variance that has one degree of freedom more than its size.
    size = norm.operator.shape[0]
    noise = jax.random.normal(key, (count, 2 * size + norm.count))
    rows, others, extra = jnp.split(noise, [size, 2 * size], axis=1)
    return rows * jax.vmap(norm.per_row)(jnp.hypot(jax.vmap(norm.norms)(others), extra))


class GroupBall(StarBody):
    """The unit ball of Σ_g ‖x[g]‖₂, the penalty of the group lasso.

    Args:
        groups: Lists of indices that together cover 0 to dim − 1. They may overlap; the volume is
            then estimated, and the draws are Markov.

    Example:
        >>> float(gp.GroupBall([[0, 1], [2]]).gauge([3, 4, 1]))
        6.0
    """

    norm: GroupSum

    def __init__(self, groups: Any) -> None:
        members = _index_groups(groups)
        by_size = [
            np.stack([group for group in members if len(group) == size], axis=1)
            for size in sorted({len(group) for group in members})
        ]
        indices = np.concatenate([block.ravel() for block in by_size])
        gather = Gather(indices, (int(indices.max()) + 1,))
        self.norm = GroupSum(gather, tuple(block.shape for block in by_size))

    @property
    def dim(self) -> int:
        return self.norm.operator.shape[1]

    def point_gauge(self, x: Array) -> Array:
        return group_norm(self.norm, x)

    def closed_log_volume(self) -> float | None:
        return log_ball_volume(self.norm) if self.has_independent_draws else None

    def decide_convexity(self, seed: int) -> Verdict:
        return Verdict(True, True, "the gauge is built on a sum of Euclidean norms")

    @property
    def has_independent_draws(self) -> bool:
        return self.norm.operator.shape[0] == self.dim

    def draw(self, key: Array, count: int) -> Array:
        if not self.has_independent_draws:
            return super().draw(key, count)
        return jax.vmap(self.norm.operator.adjoint)(draw_rows(self.norm, key, count))

    def as_image(self) -> tuple[Program, None] | None:
        inverse = self.norm.operator.inverse()
        if inverse is None:
            return None
        labels = inverse.apply_rows(np.array(self.norm.per_row(np.arange(self.norm.count))))
        return NewtonProgram(GroupBarrier(labels), is_dual=True), None

    def structure(self) -> GroupSum:
        return self.norm


def _index_groups(groups: Any) -> list[np.ndarray]:
    try:
        members = [np.array(list(group)) for group in groups]
    except TypeError:
        raise TypeError(
            f"groups must be lists of indices, such as [[0, 1], [2]], but got {groups!r:.80}."
        ) from None
    if not members:
        raise ValueError("groups must hold at least one group, but is empty.")
    for group in members:
        is_indices = group.ndim == 1 and group.size and group.dtype.kind in "iu"
        if not is_indices or group.min() < 0 or len(np.unique(group)) < len(group):
            raise ValueError(
                "Each group must hold one or more distinct whole numbers from 0 up, but got "
                f"{group.tolist()!r:.80}."
            )
    used = np.unique(np.concatenate(members))
    if used[-1] >= len(used):
        raise ValueError(
            f"The groups must cover every index from 0 to {used[-1]}, but none holds "
            f"{np.argmax(used != np.arange(len(used)))} (a seminorm is not a gauge). Give it a "
            "group of its own."
        )
    return members
