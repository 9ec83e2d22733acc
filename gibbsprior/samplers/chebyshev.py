"""A matrix-free Gaussian move: the exact Hamiltonian flow, by a Chebyshev series.

With a diagonal mass D ≥ Q, the matrix S = D^(−1/2) Q D^(−1/2) has its spectrum in [0, 1]. After
time T the flow has moved the whitened point by f(S)·force + g(S)·momentum, where
f(λ) = (1 − cos T√λ)/λ and g(λ) = sin(T√λ)/√λ. Both are entire, so their series converge faster
than geometrically beyond degree T/2. Nothing is rejected, and no linear system is solved.
"""

from collections.abc import Callable

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from scipy.sparse.linalg import LinearOperator, eigsh

from gibbsprior.operators.base import Operator
from gibbsprior.results.precision import Array
from gibbsprior.samplers.chains import State
from gibbsprior.samplers.latent_gaussian import GaussianMove

TOLERANCE = 1e-7
"""The series stops where its coefficients fall below this share of the largest."""

_NODES = 256
_LONGEST = 400.0
_REACH = 6.5


class HamiltonianFlow(GaussianMove):
    """The move.

    Attributes:
        forward: A.
        spectrum: The half of AᵀA's Fourier spectrum that ``rfftn`` uses, if it is circulant.
        forward_bound: A diagonal, or one number, that is at least AᵀA.
        rows: W.
        rows_bound: A map that is at least |W| in each entry, or else the number ‖W‖².
    """

    forward: Operator
    spectrum: Array | None
    forward_bound: Array
    rows: Operator
    rows_bound: Operator | Array
    grid: tuple[int, ...] = eqx.field(static=True)

    def __init__(self, forward: Operator, rows: Operator, column_sizes: Array = 1.0) -> None:
        """``column_sizes`` is roughly the diagonal of AᵀA, up to a factor."""
        spectrum, absolute = forward.gram_spectrum(), rows.absolute()
        self.forward, self.rows = forward, rows
        self.grid = () if spectrum is None else spectrum.shape
        self.spectrum = (
            None if spectrum is None or not self.grid else spectrum[..., : self.grid[-1] // 2 + 1]
        )
        self.forward_bound = np.asarray(column_sizes * squared_norm(forward, column_sizes))
        self.rows_bound = np.asarray(squared_norm(rows)) if absolute is None else absolute

    def noise_size(self, dim: int) -> int:
        return dim + 1

    def __call__(self, noise: Array, z: Array, v: Array, precision: Array, data: State) -> Array:
        weights = 1 / v
        prior_mass, data_mass = self._prior_mass(weights), precision * self.forward_bound
        inverse_mass = 1 / (prior_mass + data_mass)

        def stiffness(x: Array) -> Array:
            return precision * self._gram(x) + self.rows.adjoint(weights * self.rows.apply(x))

        # Long enough to swing both the directions that only the prior holds and the smooth ones
        # that only the data hold, and jittered against resonance.
        ratio = jnp.mean(jnp.sqrt(data_mass / prior_mass))
        smooth = jnp.minimum(1.2 / ratio, len(z) ** 0.5)
        duration = jnp.maximum(_REACH * jnp.hypot(1, ratio), smooth)
        duration = jnp.minimum(duration * (1 + 0.3 * jnp.tanh(noise[0])), _LONGEST)
        force = inverse_mass * (precision * data["pull"] - stiffness(z))
        velocity = jnp.sqrt(inverse_mass) * noise[1:]
        return z + flow(lambda x: inverse_mass * stiffness(x), force, velocity, duration)

    def _gram(self, x: Array) -> Array:
        if self.spectrum is None:
            return self.forward.adjoint(self.forward.apply(x))
        return jnp.fft.irfftn(
            self.spectrum * jnp.fft.rfftn(x.reshape(self.grid)), self.grid
        ).ravel()

    def _prior_mass(self, weights: Array) -> Array:
        if not isinstance(self.rows_bound, Operator):
            return self.rows_bound * weights.max()
        # Gershgorin's bound on Wᵀ diag(weights) W.
        row_sums = self.rows_bound.apply(jnp.ones(self.rows.shape[1], weights.dtype))
        return self.rows_bound.adjoint(weights * row_sums)


def flow(matrix: Callable[[Array], Array], force: Array, velocity: Array, duration: Array) -> Array:
    """f(S)·force + g(S)·velocity for a map S with spectrum in [0, 1], by Clenshaw's recurrence."""
    angles = np.pi * (np.arange(_NODES) + 0.5) / _NODES
    roots = np.cos(angles / 2)
    phase = duration * roots
    values = jnp.stack([2 * (jnp.sin(phase / 2) / roots) ** 2, jnp.sin(phase) / roots], axis=1)
    series = (np.cos(np.outer(np.arange(_NODES), angles)) * (2 / _NODES)) @ values
    matters = (abs(series) > TOLERANCE * abs(series).max(axis=0)).any(axis=1)
    degree = jnp.max(jnp.where(matters, jnp.arange(_NODES), 1))

    def term(index: Array) -> Array:
        return series[index, 0] * force + series[index, 1] * velocity

    def descend(done: Array, later: tuple[Array, Array]) -> tuple[Array, Array]:
        first, second = later
        return term(degree - done) + 4 * matrix(first) - 2 * first - second, first

    first, second = jax.lax.fori_loop(1, degree, descend, (term(degree), jnp.zeros_like(force)))
    return term(0) / 2 + 2 * matrix(first) - first - second


def squared_norm(operator: Operator, column_sizes: Array = 1.0) -> float:
    """‖operator·diag(column_sizes)^(−1/2)‖², exact for a circulant and otherwise with a margin."""
    spectrum, dim = operator.gram_spectrum(), operator.shape[1]
    if spectrum is not None and np.ndim(column_sizes) == 0:
        return float(spectrum.max() / column_sizes)
    root = np.sqrt(column_sizes)

    def gram(x: np.ndarray) -> np.ndarray:
        return operator.adjoint_rows(operator.apply_rows(x / root)) / root

    start = gram(np.random.default_rng(0).standard_normal(dim))
    size = np.abs(start).max()
    if size == 0 or dim == 1:
        return float(gram(np.ones(dim))[0])
    scaled = LinearOperator((dim, dim), lambda x: gram(x) / size, dtype=float)
    return 1.03 * size * float(eigsh(scaled, 1, v0=start, tol=1e-3, return_eigenvectors=False)[0])
