"""Spares a move the products with a costly A, such as a scanner's, and stays exact.

Take a convolution C ≥ AᵀA, and add a field h that given x is N(τAᵀy + τ(C − AᵀA)x, τ(C − AᵀA)).
Given h, the data's precision is τC, whose products take one FFT. Reflecting h about its mean once a
sweep lets x go on where C holds it more tightly than the data do.
"""

import jax.numpy as jnp
import numpy as np
from scipy import fft, ndimage

from gibbsprior.core.precision import Array
from gibbsprior.operators.base import Operator
from gibbsprior.operators.convolution import FourierMultiplier, at_opposite_frequencies
from gibbsprior.samplers.chains import Draws, State
from gibbsprior.samplers.gibbs.matrix_free import squared_norm
from gibbsprior.samplers.gibbs.move import Clock, Wrapper

_IMPULSES = 6
_FLOOR = 0.3
_LOOSEST = 4.0


def covering_convolution(forward: Operator, grid: tuple[int, ...]) -> FourierMultiplier | None:
    """The root of a C that is not far above AᵀA, from the blur of points near the middle."""
    places = np.array(grid) // 2 + np.random.default_rng(0).integers(-3, 4, (_IMPULSES, len(grid)))
    impulses = np.zeros((_IMPULSES, *grid))
    impulses[np.arange(_IMPULSES), *(places % grid).T] = 1
    blurs = forward.adjoint_rows(forward.apply_rows(impulses.reshape(_IMPULSES, -1)))
    axes = tuple(range(1, impulses.ndim))
    spectrum = abs(fft.fftn(blurs.reshape(impulses.shape), axes=axes)).mean(axis=0)
    if not spectrum.all():
        return None
    spectrum = ndimage.maximum_filter(spectrum, 3, mode="wrap") + _FLOOR * spectrum.mean()
    root = FourierMultiplier(np.sqrt(np.maximum(spectrum, at_opposite_frequencies(spectrum))))
    excess = squared_norm(forward.after(root.inverse()))
    return FourierMultiplier(excess**0.5 * root.gains) if excess < _LOOSEST else None


class Surrogate(Wrapper):
    """A Gaussian ``move`` that was built for ``root`` in place of ``forward``.

    The state's "lead" is h less its mean, over √τ. It is independent of x.
    """

    forward: Operator
    root: FourierMultiplier

    def init(self, z: np.ndarray) -> Draws:
        return self.move.init(z) | {"lead": 0 * z}

    def reflected(self, state: State) -> State:
        return {"lead": -state["lead"]}

    def advance(
        self, noise: Array, state: State, v: Array, precision: Array, data: State, clock: Clock
    ) -> State:
        def excess(x: Array) -> Array:
            return self.root.gram(x) - self.forward.gram(x)

        z, root = state["z"], jnp.sqrt(precision)
        field = data["backprojection"] + excess(z) + state["lead"] / root
        moved = self.move.advance(
            noise, state, v, precision, data | {"backprojection": field}, clock
        )
        return moved | {"lead": state["lead"] - root * excess(moved["z"] - z)}
