"""All of space as a NumPyro support whose ``biject_to`` whitens, so that NUTS and SVI mix."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from numpyro.distributions import biject_to, constraints, transforms

from gibbsprior.core.precision import Array, to_jax

_ROUND_ENOUGH = 3.0


class Whitened(constraints.Constraint):
    """Every signal of ``shape``, reached as mean + root·z. Leading axes of both broadcast."""

    def __init__(self, mean: Array, root: Array, log_det: Array, shape: tuple[int, ...]) -> None:
        self.mean, self.root, self.log_det, self.shape = mean, root, log_det, shape

    @staticmethod
    def of(mean: np.ndarray, factor: np.ndarray, shape: tuple[int, ...]) -> "Whitened":
        """For about the covariance factor·factorᵀ, in axes that suit a diagonal mass."""
        sd = np.linalg.norm(factor, axis=1)
        axes, lengths, _ = np.linalg.svd(factor / sd[:, None])
        is_round = lengths[0] < _ROUND_ENOUGH * lengths[-1]
        root = np.diag(sd) if is_round else sd[:, None] * axes * lengths
        return Whitened(mean, root, np.asarray(np.linalg.slogdet(root)[1]), shape)

    @property
    def event_dim(self) -> int:  # type: ignore[override]
        return len(self.shape)

    def __call__(self, x: Array) -> Array:
        return jnp.isfinite(x).all(axis=tuple(range(-self.event_dim, 0)))

    def __repr__(self) -> str:
        return f"Whitened(shape={self.shape})"

    def feasible_like(self, prototype: Array) -> Array:
        return jnp.zeros_like(prototype)

    def tree_flatten(self) -> Any:
        arrays = self.mean, self.root, self.log_det
        return arrays, (("mean", "root", "log_det"), {"shape": self.shape})


class _Coloring(transforms.Transform):
    def __init__(self, support: Whitened) -> None:
        self.support = support

    @property
    def domain(self) -> constraints.Constraint:  # type: ignore[override]
        return constraints.independent(constraints.real, self.support.event_dim)

    @property
    def codomain(self) -> Whitened:  # type: ignore[override]
        return self.support

    def __call__(self, z: Array) -> Array:
        mean, root = self._arrays()
        return self._shaped(mean + jnp.einsum("...ij,...j->...i", root, self._flat(z)))

    def _inverse(self, x: Array) -> Array:
        mean, root = self._arrays()
        solve = jnp.vectorize(jnp.linalg.solve, signature="(d,d),(d)->(d)")
        return self._shaped(solve(root, self._flat(x) - mean))

    def log_abs_det_jacobian(self, z: Array, x: Array, intermediates: Any = None) -> Array:
        log_det = jax.lax.stop_gradient(to_jax(self.support.log_det))
        return log_det + jnp.zeros_like(self._flat(z)[..., 0])

    def tree_flatten(self) -> Any:
        return (self.support,), (("support",), {})

    def _arrays(self) -> tuple[Array, Array]:
        return jax.lax.stop_gradient(to_jax((self.support.mean, self.support.root)))

    def _flat(self, x: Array) -> Array:
        return jnp.reshape(x, (*x.shape[: x.ndim - self.support.event_dim], -1))

    def _shaped(self, x: Array) -> Array:
        return x.reshape(x.shape[:-1] + self.support.shape)


biject_to.register(Whitened, _Coloring)
