"""The gauge of a soft union, from the gauges a of its parts."""

import numpy as np

from gibbsprior.core.precision import Array


def soft_minimum(squares: Array, dim: int) -> tuple[Array, Array]:
    """(Σ a^(−d))^(−1/d), and the shares q ∝ a^(−d), from the a² along the first axis."""
    xp, least = squares.__array_namespace__(), squares.min(axis=0)
    if len(squares) == 1:
        return xp.sqrt(least), xp.ones_like(squares)
    tiny = np.finfo(squares.dtype).tiny
    # The floor keeps the exponentials clear of slow subnormal numbers.
    odds = xp.exp(xp.maximum(dim / 2 * xp.log((least + tiny) / (squares + tiny)), -60))
    total = odds.sum(axis=0)
    return xp.sqrt(least) * total ** (-1 / dim), odds / total
