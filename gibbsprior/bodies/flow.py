"""A neural star body with an exact volume."""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from gibbsprior.bodies.base import StarBody
from gibbsprior.bodies.lp import LpBall, lp_norm
from gibbsprior.core.checks import is_traced, real_array
from gibbsprior.core.precision import Array


class HomogeneousFlow(StarBody):
    """The body with the gauge ‖T(x)‖₂, for a positively homogeneous T of constant Jacobian.

    T applies ``linears[0]``. Each layer then adds ``outputs[i] @ relu(inputs[i] @ head)`` to the
    tail of the vector, where the head is its first ``dim // 2`` entries, and applies
    ``linears[i + 1]``. The networks have no biases, so T is homogeneous, and only the linear maps
    change volume.

    Args:
        linears: Invertible matrices, of shape (layers + 1, dim, dim).
        inputs: Of shape (layers, width, dim // 2).
        outputs: Of shape (layers, dim − dim // 2, width).

    Example:
        >>> body = gp.HomogeneousFlow([np.eye(2)] * 2, np.ones((1, 4, 1)), np.ones((1, 1, 4)))
    """

    linears: Array
    inputs: Array
    outputs: Array

    has_independent_draws = True

    def __init__(self, linears: Any, inputs: Any, outputs: Any) -> None:
        self.linears = real_array("linears", linears, 3)
        self.inputs = real_array("inputs", inputs, 3)
        self.outputs = real_array("outputs", outputs, 3)
        layers, width, _ = self.inputs.shape
        dim, head = self.dim, self.dim // 2
        expected = (layers + 1, dim, dim), (layers, width, head), (layers, dim - head, width)
        shapes = self.linears.shape, self.inputs.shape, self.outputs.shape
        if shapes != expected:
            raise ValueError(f"The flow's arrays must have shapes {expected}, but have {shapes}.")
        if not is_traced(self.linears) and not math.isfinite(self.closed_log_volume()):
            raise ValueError("linears must be invertible, but one of them is singular.")

    @property
    def dim(self) -> int:
        return self.linears.shape[-1]

    def point_gauge(self, x: Array) -> Array:
        def layer(x: Array, weights: tuple[Array, Array, Array]) -> tuple[Array, None]:
            linear, inputs, outputs = weights
            return linear @ (x + _shift(inputs, outputs, x)), None

        layers = self.linears[1:], self.inputs, self.outputs
        return lp_norm(jax.lax.scan(layer, self.linears[0] @ x, layers)[0], 2)

    def closed_log_volume(self) -> Array:
        xp = jnp if isinstance(self.linears, jax.Array) else np
        return LpBall(self.dim, 2).closed_log_volume() - xp.linalg.slogdet(self.linears)[1].sum()

    def draw(self, key: Array, count: int) -> Array:
        def undo(points: Array, weights: tuple[Array, Array, Array]) -> tuple[Array, None]:
            inverse, inputs, outputs = weights
            points = points @ inverse.T
            return points - jax.vmap(lambda x: _shift(inputs, outputs, x))(points), None

        inverses, ends = jnp.linalg.inv(self.linears), LpBall(self.dim, 2).draw(key, count)
        layers = inverses[1:], self.inputs, self.outputs
        return jax.lax.scan(undo, ends, layers, reverse=True)[0] @ inverses[0].T


def _shift(inputs: Array, outputs: Array, x: Array) -> Array:
    """What a coupling adds to x: nothing to its head, and a function of the head to its tail."""
    head = inputs.shape[1]
    return jnp.pad(outputs @ jax.nn.relu(inputs @ x[:head]), (head, 0))
