"""The factor of a Gaussian's precision, which survives nearly noiseless data."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax.scipy.linalg import solve_triangular

from gibbsprior.core.precision import Array


def stable_factor(
    gram: Array, information: Array, rows: Callable[[], Array]
) -> tuple[Array, Array]:
    """The lower Cholesky factor L of MᵀM, and L⁻¹Mᵀb, given MᵀM and Mᵀb.

    Where some rows of M dwarf the rest, forming MᵀM has rounded the small ones away. Then the
    matrix [M b], which ``rows`` makes, is factorised itself, at several times the cost.
    """
    factor = jax.lax.linalg.cholesky(jnp.asarray(gram), symmetrize_input=False)
    is_sound = (jnp.diag(factor) ** 2 > jnp.finfo(gram.dtype).eps ** 0.6 * jnp.diag(gram)).all()

    def unsquared(_: tuple[Array, ...]) -> tuple[Array, ...]:
        triangle = jnp.linalg.qr(rows(), mode="r")[: len(gram)]
        triangle *= jnp.sign(jnp.diag(triangle))[:, None]
        return jnp.array(True), triangle[:, :-1].T, triangle[:, -1]

    # Under vmap a loop is skipped when no chain needs it, where a branch would always be run.
    first: tuple[Array, ...] = is_sound, factor, solve_triangular(factor, information, lower=True)
    last = jax.lax.while_loop(lambda found: ~found[0], unsquared, first)
    return last[1], last[2]
