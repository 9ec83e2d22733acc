"""The precision Q = τAᵀA + Wᵀ diag(1/v) W by its products, with a diagonal mass D ≥ Q.

τ is one number, or a diagonal with an entry for each measurement.
"""

from collections.abc import Callable
from typing import NamedTuple

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from scipy.sparse.linalg import LinearOperator, eigsh

from gibbsprior.core.precision import Array
from gibbsprior.operators.base import Operator
from gibbsprior.operators.filter_bank import FilterBanks, cut
from gibbsprior.operators.stencil import Stencil

_REACH = 6.5
_MOST_SLACK = 3.0
_LONGEST = 400.0


class Dynamics(NamedTuple):
    """Motion under one Q.

    Attributes:
        stiffness: The map D⁻¹Q, whose spectrum lies in [0, 1].
        inverse_mass: D⁻¹.
        duration: How long to move, to swing the slowest directions about a quarter turn.
    """

    stiffness: Callable[[Array], Array]
    inverse_mass: Array
    duration: Array


class MatrixFreePrecision(eqx.Module):
    """The parts of Q that do not change.

    Attributes:
        forward: A.
        spectrum: The half of AᵀA's Fourier spectrum that ``rfftn`` uses, if it is circulant.
        forward_bound: A diagonal, or one number, that is at least AᵀA; or else a map that is at
            least |A| in each entry.
        most_ratio: How far the data's mass can slow a direction that the prior alone holds.
        rows: W.
        rows_bound: A map that is at least |W| in each entry, or else the number ‖W‖².
        slack: How many times slower than under differences that bound leaves the motion.
    """

    forward: Operator
    spectrum: Array | None
    forward_bound: Operator | Array
    most_ratio: Array
    rows: Operator
    rows_bound: Operator | Array
    slack: Array
    grid: tuple[int, ...] = eqx.field(static=True)

    def __init__(
        self,
        forward: Operator,
        rows: Operator,
        column_sizes: Array | float = 1.0,
        is_local: bool = False,
    ) -> None:
        """``column_sizes`` is roughly the diagonal of AᵀA, up to a factor.

        ``is_local`` bounds A entry by entry, which suits a τ that differs between measurements.
        """
        spectrum, absolute = forward.gram_spectrum(), rows.absolute()
        self.forward, self.rows = forward, rows
        self.grid, self.spectrum = (), None
        if spectrum is not None and spectrum.ndim:
            self.grid, self.spectrum = spectrum.shape, spectrum[..., : spectrum.shape[-1] // 2 + 1]
        local, self.most_ratio = forward.absolute() if is_local else None, np.asarray(np.inf)
        if local is not None:
            self.forward_bound = local
        elif self.spectrum is None and (diagonal := _diagonal_gram(forward)) is not None:
            # An exact mass slows nothing, however low the noise. This much crosses gaps in a mask.
            self.forward_bound, self.most_ratio = diagonal, np.asarray(2.5)
        else:
            self.forward_bound = np.asarray(column_sizes * squared_norm(forward, column_sizes))
        self.rows_bound = np.asarray(squared_norm(rows)) if absolute is None else absolute
        self.slack = np.asarray(1.0 if absolute is None else min(slack_of(rows), _MOST_SLACK))

    def dynamics(self, v: Array, precision: Array, jitter: Array) -> Dynamics:
        """The motion for these variances and τ. ``jitter``, a normal number, averts resonance."""
        prior, prior_mass = prior_precision(self.rows, self.rows_bound, v)
        data_mass = _mass(self.forward_bound, precision)
        inverse_mass = 1 / (prior_mass + data_mass)

        def stiffness(x: Array) -> Array:
            return inverse_mass * (self._gram(x, precision) + prior(x))

        # The slow directions are those that the prior alone holds, or smooth ones that the data do.
        ratio = jnp.mean(jnp.sqrt(data_mass / prior_mass))
        smooth = jnp.minimum(1.2 / ratio, self.rows.shape[1] ** 0.5)
        rough = _REACH * jnp.hypot(1, jnp.minimum(ratio, self.most_ratio))
        duration = jnp.minimum(jnp.maximum(self.slack * rough, smooth), _LONGEST / 1.3)
        return Dynamics(stiffness, inverse_mass, duration * (1 + 0.3 * jnp.tanh(jitter)))

    def gram(self, x: Array) -> Array:
        """AᵀAx."""
        if self.spectrum is None:
            return self.forward.gram(x)
        waves = self.spectrum * jnp.fft.rfftn(x.reshape(self.grid))
        return jnp.fft.irfftn(waves, self.grid).ravel()

    def _gram(self, x: Array, precision: Array) -> Array:
        if jnp.ndim(precision):
            return self.forward.adjoint(precision * self.forward.apply(x))
        return precision * self.gram(x)


def prior_precision(
    rows: Operator, bound: Operator | Array, v: Array
) -> tuple[Callable[[Array], Array], Array]:
    """The map Wᵀ diag(1/v) W, and a diagonal that is at least it.

    The filters in a group of ``FilterBanks`` must share their variance.
    """
    if isinstance(rows, FilterBanks):
        stencil = Stencil(rows, [1 / part[0] for part in cut(v, rows.blocks)])
        return stencil, stencil.diagonal_bound()
    weights = 1 / v
    return lambda x: rows.adjoint(weights * rows.apply(x)), _mass(bound, weights)


def slack_of(rows: Operator) -> float:
    """The root of how much looser Gershgorin's bound on WᵀW is than for differences."""
    if isinstance(rows, FilterBanks):
        return _MOST_SLACK  # Their precisions also vary more.
    if (absolute := rows.absolute()) is None:
        return np.inf
    signs = np.random.default_rng(0).choice([-1.0, 1.0], rows.shape[1])
    bound, trace = (absolute.apply_rows(abs(signs)) ** 2).sum(), (rows.apply_rows(signs) ** 2).sum()
    return float(np.sqrt(max(bound / (2 * trace + 1e-300), 1)))


def _mass(bound: Operator | Array, weights: Array) -> Array:
    """A diagonal that is at least Mᵀ diag(weights) M, from a bound on M."""
    if not isinstance(bound, Operator):
        return jnp.asarray(bound) * jnp.max(weights)
    # Gershgorin's bound. An FFT may round a zero to either side.
    return jnp.abs(bound.adjoint(weights * bound.apply(jnp.ones(bound.shape[1], weights.dtype))))


def _diagonal_gram(operator: Operator) -> np.ndarray | None:
    """The diagonal of AᵀA if that is all of it, as for a mask."""
    probes = np.random.default_rng(0).uniform(1, 2, (2, operator.shape[1]))
    first, second = operator.adjoint_rows(operator.apply_rows(probes)) / probes
    return first if np.allclose(first, second, rtol=1e-12, atol=0) else None


def squared_norm(operator: Operator, column_sizes: Array | float = 1.0) -> float:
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
