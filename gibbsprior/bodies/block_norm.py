"""The norm that image gauges put on their filter responses."""

import equinox as eqx

from gibbsprior.bodies.base import StarBody
from gibbsprior.bodies.group import draw_rows, group_norm, log_ball_volume
from gibbsprior.bodies.lp import LpBall
from gibbsprior.core.precision import Array
from gibbsprior.core.verdict import Verdict
from gibbsprior.operators.base import Scaling
from gibbsprior.structure.groups import GroupSum

MEAN_WEIGHT = 1e-3
"""The weight of |mean x| against one local response, in gauges that are blind to constants."""


class BlockNorm(StarBody):
    """The unit ball of a sum of Euclidean norms, grouped as ``GroupSum.blocks`` describes."""

    blocks: tuple[tuple[int, int], ...] = eqx.field(static=True)

    @property
    def dim(self) -> int:
        return sum(size * count for size, count in self.blocks)

    def point_gauge(self, x: Array) -> Array:
        return group_norm(self.structure(), x)

    def closed_log_volume(self) -> float:
        return log_ball_volume(self.structure())

    @property
    def has_independent_draws(self) -> bool:
        return True

    def draw(self, key: Array, count: int) -> Array:
        return draw_rows(self.structure(), key, count)

    def decide_convexity(self, seed: int) -> Verdict:
        return Verdict(True, True, "the gauge is a sum of Euclidean norms of linear maps")

    def structure(self) -> GroupSum:
        return GroupSum(Scaling(1.0, (self.dim,)), self.blocks)


def block_norm(blocks: tuple[tuple[int, int], ...]) -> StarBody:
    """That ball, as an ℓ1 ball when every group is a single row."""
    ball = BlockNorm(blocks)
    return LpBall(ball.dim, 1) if all(size == 1 for size, _ in blocks) else ball
