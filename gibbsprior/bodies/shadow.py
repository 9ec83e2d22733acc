"""The image of a convex body under a wide matrix, whose gauge is a convex program."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from gibbsprior.bodies.base import StarBody
from gibbsprior.bodies.hull import Cones, triangulate
from gibbsprior.bodies.programs import Program, Solution
from gibbsprior.core.checks import is_traced
from gibbsprior.core.precision import Array
from gibbsprior.core.verdict import Verdict
from gibbsprior.operators.base import Operator
from gibbsprior.operators.matrix import invertible, require_full_rank


class Triangulated(StarBody):
    """A convex body that has an exact volume and exact draws when it is cut into ``cones``."""

    cones: Cones | None

    def closed_log_volume(self) -> Array | None:
        return None if self.cones is None else self.cones.log_volume()

    @property
    def has_independent_draws(self) -> bool:
        return self.cones is not None

    def draw(self, key: Array, count: int) -> Array:
        return super().draw(key, count) if self.cones is None else self.cones.draw(key, count)


class Shadow(Triangulated):
    """The body with the gauge min{‖z‖ : Qz = x}, for a Q with orthonormal rows."""

    program: Program
    Q: Float[Array, "dim coefficients"]

    has_costly_gauge = True

    def __init__(self, program: Program, Q: Array) -> None:
        self.program, self.Q = program, Q
        self.cones = None if is_traced(Q) else triangulate(program.vertices(np.asarray(Q)))

    @property
    def dim(self) -> int:
        return len(self.Q)

    def solve(self, x: Array) -> Solution:
        """The solution for one point, as constants: no derivative passes through the solver."""
        Q, x = jax.lax.stop_gradient((jnp.asarray(self.Q, dtype=x.dtype), x))
        size = jnp.abs(x).max()
        value, z, y = self.program.solve(Q, jnp.where(size == 0, 1, x / size))
        # The solver's last steps are ill-conditioned, so restore Qz = x.
        z = size * z
        return Solution(size * value, z + (x - Q @ z) @ Q, jnp.where(size == 0, 0, y))

    def point_gauge(self, x: Array) -> Array:
        value, z, y = self.solve(x)
        # The Lagrangian has the gauge's derivatives in both x and Q.
        slack = y @ (x - self.Q @ z)
        return value + (slack - jax.lax.stop_gradient(slack))

    def decide_convexity(self, seed: int) -> Verdict:
        return Verdict(True, True, "the body is a linear image of a convex body")

    def as_image(self) -> tuple[Program, Array]:
        return self.program, self.Q


def orthonormal_rows(name: str, M: Array) -> tuple[Operator, Array]:
    """The square T and the Q = T·M with orthonormal rows. A wide M must have full rank."""
    if not is_traced(M):
        require_full_rank(name, np.asarray(M).T)
    Q, R = (jnp if is_traced(M) else np).linalg.qr(M.T)
    return invertible(name, R.T).inverse(), Q.T
