"""Adaptive quadrature on panels, in JAX with fixed shapes, and in NumPy for one-off integrals."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from gibbsprior.core.precision import to_jax

_PIECES = 4
_SPLITS = 64


def _clenshaw_curtis(intervals: int) -> tuple[np.ndarray, np.ndarray]:
    nodes = -np.cos(np.pi * np.arange(intervals + 1) / intervals)
    integrals = np.eye(intervals + 1)[0]
    vandermonde = np.polynomial.legendre.legvander(nodes, intervals)
    return (nodes + 1) / 2, np.linalg.solve(vandermonde.T, integrals)


# The nodes include a panel's ends, so the edge of a support cannot hide beyond the last one.
_NODES, _WEIGHTS = _clenshaw_curtis(16)
_ERROR_WEIGHTS = _WEIGHTS - np.stack([_clenshaw_curtis(8)[1], np.zeros(9)], axis=1).ravel()[:-1]

LogIntegrand = Callable[[Array], Array]
"""f, applied to each entry of a vector."""


class Integral(NamedTuple):
    """The logs of ∫ exp(f − s) ds and ∫ exp(f) ds, and the panels that gave them.

    A row of ``panels`` is a left end, a width, the two log integrals, and the log error of the
    second. ``log_tail`` is the part of the second that lies beyond ``end``.
    """

    logs: Array
    panels: Array
    end: Array
    log_tail: Array


def _assess(f: LogIntegrand, left: Array, width: Array) -> tuple[Array, Array]:
    nodes, weights, error_weights = to_jax((_NODES, _WEIGHTS, _ERROR_WEIGHTS))
    offsets = width[:, None] * nodes
    values = f((left[:, None] + offsets).ravel()).reshape(offsets.shape)
    values = jnp.where(values < jnp.inf, values, -jnp.inf)
    top = jnp.nan_to_num(values.max(axis=1), neginf=0)
    heights = jnp.exp(values - top[:, None])
    sums = (heights * jnp.exp(-offsets)) @ weights, heights @ weights, heights @ error_weights
    lower, log, error = jnp.log(abs(jnp.stack(sums)) * width) + top
    return jnp.stack([left, width, lower - left, log, error], axis=1), values


def integrate(f: LogIntegrand, edges: Array, tolerance: float) -> Integral:
    """Split the panel with the largest error until the relative error is below ``tolerance``.

    Beyond the last edge f is continued as a line, which is exact for a power-law tail.
    """
    first, values = _assess(f, edges[:-1], jnp.diff(edges))
    decay = (values[-1, 8] - values[-1, -1]) / (first[-1, 1] / 2)
    log_tail = jnp.where(
        jnp.isfinite(decay) & (decay > 0), values[-1, -1] - jnp.log(decay), -jnp.inf
    )
    empty = jnp.array([0, 0, -jnp.inf, -jnp.inf, -jnp.inf])
    panels = jnp.concatenate([first, jnp.tile(empty, ((_PIECES - 1) * _SPLITS, 1))])
    log_tolerance = np.log(max(tolerance, 300 * jnp.finfo(edges.dtype).eps))

    def is_rough(state: tuple[Array, Array]) -> Array:
        panels, used = state
        return (panels[:, 4].max() > panels[:, 3].max() + log_tolerance) & (used < len(panels))

    def split(state: tuple[Array, Array]) -> tuple[Array, Array]:
        panels, used = state
        worst = panels[:, 4].argmax()
        left, width = panels[worst, 0], panels[worst, 1] / _PIECES
        pieces, _ = _assess(f, left + width * np.arange(_PIECES), jnp.full(_PIECES, width))
        panels = jax.lax.dynamic_update_slice_in_dim(
            panels.at[worst].set(pieces[0]), pieces[1:], used, 0
        )
        return panels, used + _PIECES - 1

    panels, _ = jax.lax.while_loop(is_rough, split, (panels, jnp.asarray(len(first))))
    lower, log = jax.nn.logsumexp(panels[:, 2:4], axis=0)
    return Integral(jnp.stack([lower, jnp.logaddexp(log, log_tail)]), panels, edges[-1], log_tail)


def integrate_rows(
    f: Callable[[np.ndarray], np.ndarray], edges: np.ndarray, tolerance: float
) -> np.ndarray:
    """The integral of each row of f(s), whose decay is continued beyond the last edge."""
    left, width = edges[:-1], np.diff(edges)
    before, last = f(edges[-2:]).T
    has_tail = (abs(before) > abs(last)) & (np.sign(before) == np.sign(last))
    total = np.zeros(len(last))
    total[has_tail] = last[has_tail] * width[-1] / np.log(before[has_tail] / last[has_tail])
    while len(left):
        values = f(left[:, None] + width[:, None] * _NODES) * width[:, None]
        sums, errors = values @ _WEIGHTS, abs(values @ _ERROR_WEIGHTS)
        is_rough = (tolerance * (abs(total) + abs(sums).sum(axis=1)) < errors.T).any(axis=1)
        is_rough &= (width > 1e-13) & (len(left) < 2**14)
        total += sums[:, ~is_rough].sum(axis=1)
        width = width[is_rough] / _PIECES
        left = (left[is_rough, None] + width[:, None] * np.arange(_PIECES)).ravel()
        width = width.repeat(_PIECES)
    return total


def average(
    f_and_g: Callable[[Array], tuple[Array, Array]], integral: Integral, size: int
) -> Array:
    """The mean of a vector g(s) of this size under the density ∝ exp(f), on the same panels."""
    panels, total = integral.panels, integral.logs[1]
    matters = panels[:, 3] > total + np.log(1e3 * jnp.finfo(total.dtype).eps)
    order = jnp.nonzero(matters, size=len(panels) + _PIECES, fill_value=len(panels))[0]

    def add(index: Array, mean: Array) -> Array:
        chosen = jax.lax.dynamic_slice_in_dim(order, index * _PIECES, _PIECES)
        left, width = panels.at[chosen, :2].get(mode="fill", fill_value=0).T
        s = (left[:, None] + width[:, None] * to_jax(_NODES)).ravel()
        values, vectors = f_and_g(s)
        weights = (width[:, None] * to_jax(_WEIGHTS)).ravel() * jnp.exp(values - total)
        weights += jnp.where(s > integral.end - 1e-4, jnp.exp(integral.log_tail - total), 0)
        terms = weights[:, None] * vectors
        return mean + jnp.where(jnp.isfinite(terms), terms, 0).sum(axis=0)

    rounds = (matters.sum() + _PIECES - 1) // _PIECES
    return jax.lax.fori_loop(0, rounds, add, jnp.zeros(size, total.dtype))
