"""Warm-up rules shared by the Hamiltonian kernels."""

import jax.numpy as jnp

from gibbsprior.core.precision import AnyArray, Array

_WINDOW_ENDS = (0.1, 0.3, 0.7)


def ends_window(time: Array, warmup: Array) -> Array:
    """Whether this step closes one of the warm-up's growing windows."""
    return (time < warmup) & (jnp.floor(jnp.array(_WINDOW_ENDS) * warmup) == time + 1).any()


def tuned_step(
    step_size: Array, acceptance: Array, goal: float, time: Array, warmup: Array
) -> Array:
    """The step size, nudged towards the ``goal`` acceptance during the warm-up."""
    left = jnp.maximum(1 - time / jnp.maximum(warmup, 1), 0)
    gain = jnp.where(time < warmup, 0.03 + 0.5 * left**2 + 3 / (time + 2), 0)
    return step_size * jnp.exp(gain * (acceptance - goal))


def tuned_spread(state: dict[str, Array], z: Array, time: Array, warmup: Array) -> dict[str, Array]:
    """Running sums of z, from which each window's end re-estimates the diagonal "spread"."""
    count = state["count"] + 1
    gap = z - state["mean"]
    mean = state["mean"] + gap / count
    squares = state["squares"] + gap * (z - mean)
    # A short window says little, so the estimate moves only part of the way.
    measured = jnp.sqrt(squares / count) / state["spread"]
    spread = state["spread"] * jnp.clip(measured, 0.03, 30) ** (count / (count + 30))
    closes = ends_window(time, warmup)
    return {
        "spread": jnp.where(closes, spread, state["spread"]),
        "count": jnp.where(closes, 0, count),
        "mean": mean,
        "squares": jnp.where(closes, 0, squares),
    }


def initial_tuning(z: AnyArray) -> dict[str, AnyArray]:
    """The entries that ``tuned_spread`` needs, for points along the last axis."""
    return {"spread": 0 * z + 1, "count": 0 * z[..., 0], "mean": 0 * z, "squares": 0 * z}
