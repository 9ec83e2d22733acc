"""The interface of a linear map, and products of maps."""

from __future__ import annotations

import abc
import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeVar

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from gibbsprior.core.checks import finite_array, is_traced, require_memory
from gibbsprior.core.precision import Array, map_rows, to_jax
from gibbsprior.core.space import SignalSpace

OperatorT = TypeVar("OperatorT", bound="Operator")
Rows = TypeVar("Rows", bound=Array)
"""A batch in NumPy or in JAX, for a map that is written once for both."""


def transposed(linear: Callable[[Array], Array], shape: tuple[int, ...], y: Array) -> Array:
    """The transpose of a linear JAX function of arrays of ``shape``, applied to ``y``."""
    (x,) = jax.linear_transpose(linear, jax.ShapeDtypeStruct(shape, y.dtype))(y)
    return x


def as_stored(value: Array | float) -> Array:
    """A number as an array, which unlike a float is an argument of compiled code."""
    return value if isinstance(value, jax.Array) else np.asarray(value, float)


def with_absolute_arrays(operator: OperatorT) -> OperatorT:
    """A copy with the absolute value of each floating array."""
    return jax.tree.map(lambda leaf: abs(leaf) if eqx.is_inexact_array(leaf) else leaf, operator)


def with_fields(operator: OperatorT, **fields: Any) -> OperatorT:
    """A copy with other fields, for a class whose constructor takes something else."""
    copy = object.__new__(type(operator))
    vars(copy).update(vars(operator) | fields)
    return copy


class Operator(eqx.Module):
    """A real linear map between flat vectors.

    A subclass gives ``input_shape``, ``output_shape`` and ``apply``; the rest is derived. Signals
    are flattened by rows. A map with complex output returns the real parts and then the imaginary
    parts, so its flat output is twice the size of ``output_shape``. Complex input is laid out
    likewise.

    Example:
        >>> masked_blur = gp.operators.Mask([1, 0, 1]) @ gp.operators.Convolution([1, 1], 3)
    """

    if TYPE_CHECKING:  # A subclass gives each as a field or as a property.

        @property
        def input_shape(self) -> tuple[int, ...]: ...

        @property
        def output_shape(self) -> tuple[int, ...]: ...

    @abc.abstractmethod
    def apply(self, x: Array) -> Array:
        """The image of one flat vector, in JAX."""

    def adjoint(self, y: Array, /) -> Array:
        """The transposed map on one flat vector, in JAX."""
        return transposed(self.apply, (self.shape[1],), y)

    def gram(self, x: Array) -> Array:
        """AᵀAx for one flat vector, in JAX."""
        return self.adjoint(self.apply(x))

    @property
    def takes_complex(self) -> bool:
        """Whether the input stands for complex numbers."""
        return False

    @property
    def is_complex(self) -> bool:
        """Whether the output stands for complex numbers."""
        return False

    @property
    def is_circulant(self) -> bool:
        """Whether the map commutes with periodic shifts of the signal."""
        return False

    @property
    def shape(self) -> tuple[int, int]:
        """The shape of the real matrix."""
        rows = math.prod(self.output_shape) * (1 + self.is_complex)
        return rows, math.prod(self.input_shape) * (1 + self.takes_complex)

    def apply_rows(self, x: np.ndarray) -> np.ndarray:
        """``apply`` along the last axis, on NumPy float64."""
        return map_rows(self.apply, x)

    def adjoint_rows(self, y: np.ndarray, /) -> np.ndarray:
        """``adjoint`` along the last axis, on NumPy float64."""
        return map_rows(self.adjoint, y)

    def dense(self) -> np.ndarray:
        """The real matrix."""
        rows, columns = self.shape
        self._require_dense_memory()
        if rows < columns:
            return self.adjoint_rows(np.eye(rows))
        return self.apply_rows(np.eye(columns)).T

    def _require_dense_memory(self) -> None:
        """Refuse at once if the real matrix would not fit in memory."""
        rows, columns = self.shape
        require_memory(f"A dense {rows}×{columns} matrix", self.shape, "Use a smaller problem.")

    def inverse(self) -> Operator | None:
        """The inverse, if this map declares one; it then declares ``log_abs_det`` too."""
        return None

    def log_abs_det(self) -> Array:
        """log |det| of a map that declares an inverse."""
        raise TypeError(f"{type(self).__name__} declares no inverse.")

    def gram_spectrum(self) -> np.ndarray | None:
        """The eigenvalues of AᵀA on the ``fftn`` grid of ``input_shape``, if it is circulant.

        Complex input adds a first axis of two parts. A multiple of the identity returns one number,
        which suits every grid.
        """
        return None

    def absolute(self) -> Operator | None:
        """A map whose matrix is at least |this one's| in every entry, if a tight one is cheap."""
        return None

    def complexified(self) -> Operator:
        """The same map for complex signals."""
        return self if self.takes_complex else _Complexified(self)

    def layout_advice(self, shape: tuple[int, ...]) -> str:
        """A sentence, led by a space, on the likely reason why measurements have this shape."""
        return ""

    def scaled(self, factor: Any) -> Operator:
        """This map times a number."""
        return Product(Scaling(factor, self.output_shape, self.is_complex), self)

    def after(self, inner: Operator) -> Operator:
        """The map x ↦ self(inner(x))."""
        return Product(self, inner)

    def __call__(self, signal: Any) -> Array:
        """Measure signals.

        Args:
            signal: Real or complex, of ``input_shape`` or flat, batched over leading axes.

        Returns:
            NumPy float64 except inside a caller's ``jit``, ``grad`` or ``vmap``.

        Example:
            >>> gp.operators.as_operator([[1, 1]])([3, 4])
            array([7.])
        """
        x, rank = finite_array("The signal", signal), len(self.input_shape)
        if np.iscomplexobj(x) and not self.takes_complex:
            return self.complexified()(x)
        flat = SignalSpace((math.prod(self.input_shape),), is_complex=self.takes_complex)
        if x.shape[x.ndim - rank :] == self.input_shape:
            x = x.reshape(x.shape[: x.ndim - rank] + flat.shape)
        elif x.shape[-1:] != flat.shape:
            raise ValueError(f"The operator takes shape {self.input_shape}, but got {x.shape}.")
        x = flat.flatten(x)
        if is_traced(x):
            y = jnp.vectorize(to_jax(self).apply, signature="(d)->(m)")(x.astype(float))
        else:
            y = self.apply_rows(x)
        return SignalSpace(self.output_shape, is_complex=self.is_complex).unflatten(y)

    def __matmul__(self, other: Any) -> Any:
        """Compose with an operator, or measure a signal."""
        return self.after(other) if isinstance(other, Operator) else self(other)


class Scaling(Operator):
    """Multiplication of each entry by a number, or by one number for each entry."""

    factor: Array
    input_shape: tuple[int, ...] = eqx.field(static=True)
    on_complex: bool = eqx.field(static=True)

    def __init__(self, factor: Any, shape: tuple[int, ...], on_complex: bool = False) -> None:
        self.factor = as_stored(factor)
        self.input_shape = shape
        self.on_complex = on_complex

    @property
    def output_shape(self) -> tuple[int, ...]:
        return self.input_shape

    @property
    def is_complex(self) -> bool:
        return self.on_complex

    takes_complex = is_complex

    @property
    def is_circulant(self) -> bool:
        return self.factor.ndim == 0

    def apply(self, x: Array) -> Array:
        return self.factor * x

    def apply_rows(self, x: np.ndarray) -> np.ndarray:
        return x * self.factor

    adjoint, adjoint_rows = apply, apply_rows

    def absolute(self) -> Operator:
        return with_absolute_arrays(self)

    def inverse(self) -> Operator:
        return Scaling(1 / self.factor, self.input_shape, self.on_complex)

    def log_abs_det(self) -> Array:
        xp = self.factor.__array_namespace__()
        return self.shape[0] * xp.mean(xp.log(abs(self.factor)))

    def gram_spectrum(self) -> np.ndarray | None:
        return np.asarray(self.factor**2) if self.factor.ndim == 0 else None

    def complexified(self) -> Operator:
        if self.factor.ndim:
            return super().complexified()
        return Scaling(self.factor, self.input_shape, True)

    def scaled(self, factor: Any) -> Operator:
        return Scaling(factor * self.factor, self.input_shape, self.on_complex)

    def after(self, inner: Operator) -> Operator:
        if self.factor.ndim == 0 and self.shape[1] == inner.shape[0]:
            return inner.scaled(self.factor)
        return Product(self, inner)


class Product(Operator):
    """The composition x ↦ outer(inner(x))."""

    outer: Operator
    inner: Operator

    def __check_init__(self) -> None:
        given, wanted = self.inner.output_shape, self.outer.input_shape
        clash = given != wanted and len(given) > 1 and len(wanted) > 1
        if clash or self.outer.shape[1] != self.inner.shape[0]:
            kind = "complex output" if self.inner.is_complex else "output"
            raise ValueError(
                f"Cannot compose: the outer operator takes shape {self.outer.input_shape}, but "
                f"the inner one has {kind} of shape {self.inner.output_shape}."
            )

    @property
    def input_shape(self) -> tuple[int, ...]:
        return self.inner.input_shape

    @property
    def output_shape(self) -> tuple[int, ...]:
        return self.outer.output_shape

    @property
    def is_complex(self) -> bool:
        return self.outer.is_complex

    @property
    def takes_complex(self) -> bool:
        return self.inner.takes_complex

    @property
    def is_circulant(self) -> bool:
        return self.outer.is_circulant and self.inner.is_circulant and self._shares_grid

    @property
    def _shares_grid(self) -> bool:
        return self.outer.input_shape == self.inner.input_shape

    def apply(self, x: Array) -> Array:
        return self.outer.apply(self.inner.apply(x))

    def adjoint(self, y: Array) -> Array:
        return self.inner.adjoint(self.outer.adjoint(y))

    def gram(self, x: Array) -> Array:
        if isinstance(self.outer, Scaling) and self.outer.factor.ndim == 0:
            return self.outer.factor**2 * self.inner.gram(x)
        return self.inner.adjoint(self.outer.gram(self.inner.apply(x)))

    def apply_rows(self, x: np.ndarray) -> np.ndarray:
        return self.outer.apply_rows(self.inner.apply_rows(x))

    def adjoint_rows(self, y: np.ndarray) -> np.ndarray:
        return self.inner.adjoint_rows(self.outer.adjoint_rows(y))

    def inverse(self) -> Operator | None:
        outer, inner = self.outer.inverse(), self.inner.inverse()
        return None if outer is None or inner is None else inner.after(outer)

    def log_abs_det(self) -> Array:
        return self.outer.log_abs_det() + self.inner.log_abs_det()

    def gram_spectrum(self) -> np.ndarray | None:
        outer, inner = self.outer.gram_spectrum(), self.inner.gram_spectrum()
        if outer is None or inner is None:
            return None
        commutes = self.inner.is_circulant and self._shares_grid
        return outer * inner if commutes or not outer.ndim else None

    def absolute(self) -> Operator | None:
        outer, inner = self.outer.absolute(), self.inner.absolute()
        return None if outer is None or inner is None else outer.after(inner)

    def complexified(self) -> Operator:
        if self.inner.is_complex and not self.outer.takes_complex:
            return super().complexified()
        return Product(self.outer.complexified(), self.inner.complexified())

    def layout_advice(self, shape: tuple[int, ...]) -> str:
        return (self.inner if isinstance(self.outer, Scaling) else self.outer).layout_advice(shape)

    def scaled(self, factor: Any) -> Operator:
        return Product(self.outer.scaled(factor), self.inner)


class _Complexified(Operator):
    """u + iv ↦ Au + iAv, for a map A of real signals."""

    real: Operator

    takes_complex = True
    is_complex = True

    @property
    def input_shape(self) -> tuple[int, ...]:
        return self.real.input_shape

    @property
    def output_shape(self) -> tuple[int, ...]:
        return self.real.output_shape

    def _forward(self, product: Callable[[Any], Any], x: Array) -> Any:
        images = product(x.reshape(*x.shape[:-1], 2, self.real.shape[1]))
        if self.real.is_complex:
            return images[..., 0, :] + _times_i(images[..., 1, :])
        return images.reshape(*x.shape[:-1], self.shape[0])

    def _backward(self, product: Callable[[Any], Any], y: Array) -> Any:
        if self.real.is_complex:
            pair = y.__array_namespace__().stack([y, -_times_i(y)], axis=-2)
        else:
            pair = y.reshape(*y.shape[:-1], 2, self.real.shape[0])
        return product(pair).reshape(*y.shape[:-1], self.shape[1])

    def apply(self, x: Array) -> Array:
        return self._forward(jax.vmap(self.real.apply), x)

    def adjoint(self, y: Array) -> Array:
        return self._backward(jax.vmap(self.real.adjoint), y)

    def gram(self, x: Array) -> Array:
        if self.real.is_complex:
            return super().gram(x)
        return jax.vmap(self.real.gram)(x.reshape(2, -1)).ravel()

    def apply_rows(self, x: np.ndarray) -> np.ndarray:
        return self._forward(self.real.apply_rows, x)

    def adjoint_rows(self, y: np.ndarray) -> np.ndarray:
        return self._backward(self.real.adjoint_rows, y)

    def gram_spectrum(self) -> np.ndarray | None:
        spectrum = None if self.real.is_complex else self.real.gram_spectrum()
        return np.stack([spectrum] * 2) if spectrum is not None and spectrum.ndim else spectrum

    def layout_advice(self, shape: tuple[int, ...]) -> str:
        return self.real.layout_advice(shape)


def _times_i(y: Array) -> Array:
    half = y.shape[-1] // 2
    return y.__array_namespace__().concat([-y[..., half:], y[..., :half]], axis=-1)
