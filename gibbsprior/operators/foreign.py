"""Linear maps given as code: JAX functions, and SciPy or PyLops ``LinearOperator``s."""

import functools
import hashlib
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from gibbsprior.core.precision import Array, in_float64
from gibbsprior.core.space import SignalSpace
from gibbsprior.operators.base import Operator, Rows
from gibbsprior.operators.detach import call_detached
from gibbsprior.operators.matrix import ShapedMatrix

_DENSE_SIDE = 1024

# Loose enough for a map that computes in float32.
_TOLERANCE = 1e-4


@dataclass(frozen=True)
class _Code:
    """A user's map, told apart by what it does to a random signal.

    So converting a map again reuses what was compiled for it, unless it has since changed.
    """

    target: Any = field(compare=False)
    digest: bytes
    identity: int = 0


class _Foreign(Operator):
    code: _Code = eqx.field(static=True)
    input_shape: tuple[int, ...] = eqx.field(static=True)
    output_shape: tuple[int, ...] = eqx.field(static=True)
    stacks_complex: bool = eqx.field(static=True)

    @property
    def is_complex(self) -> bool:
        return self.stacks_complex


class Function(_Foreign):
    """A JAX function of one signal, which is linear over the real numbers."""

    on_complex: bool = eqx.field(static=True)

    @property
    def takes_complex(self) -> bool:
        return self.on_complex

    def complexified(self) -> Operator:
        # It may take a conjugate or a real part, so it must see the complex signal itself.
        space = SignalSpace(self.input_shape, is_complex=True)
        return self if self.on_complex else from_function("A", self.code.target, space)

    def apply(self, x: Array) -> Array:
        signal = SignalSpace(self.input_shape, is_complex=self.on_complex).unflatten(x)
        y = call_detached(self.code.target, signal)
        return _stacked(y, self.is_complex).astype(x.dtype)

    def adjoint(self, y: Array) -> Array:
        # Unlike linear_transpose, this also passes through loops and custom derivatives.
        return jax.vjp(self.apply, jnp.zeros(self.shape[1], y.dtype))[1](y)[0]


class Callback(_Foreign):
    """An object with ``matvec`` and ``rmatvec``, which compiled code calls back on NumPy arrays."""

    def apply(self, x: Array) -> Array:
        return _call_back(self, False, x)

    def adjoint(self, y: Array) -> Array:
        return _call_back(self, True, y)

    def apply_rows(self, x: np.ndarray) -> np.ndarray:
        def product(row: np.ndarray) -> np.ndarray:
            return _stacked(np.asarray(self.code.target.matvec(row)), self.is_complex)

        return _each_row(product, x, self.shape[0])

    def adjoint_rows(self, y: np.ndarray) -> np.ndarray:
        def product(row: np.ndarray) -> np.ndarray:
            values = [1, 1j] @ row.reshape(2, -1) if self.is_complex else row
            return np.ravel(self.code.target.rmatvec(values)).real

        return _each_row(product, y, self.shape[1])


def _stacked(y: Rows, is_complex: bool) -> Rows:
    flat = y.ravel()
    return y.__array_namespace__().concat([flat.real, flat.imag] if is_complex else [flat])


def _each_row(product: Callable[[np.ndarray], np.ndarray], x: np.ndarray, size: int) -> np.ndarray:
    result = np.empty((*x.shape[:-1], size))
    for index in np.ndindex(x.shape[:-1]):
        result[index] = product(np.array(x[index], float))
    return result


@functools.partial(jax.custom_vjp, nondiff_argnums=(0, 1))
def _call_back(operator: Callback, is_adjoint: bool, x: Array) -> Array:
    # XLA calls back on threads where float64 is off and would be rounded, so the bits travel
    # as 32-bit integers.
    dtype, words = x.dtype, x.dtype.itemsize // 4
    product = operator.adjoint_rows if is_adjoint else operator.apply_rows
    size = operator.shape[is_adjoint]

    def on_bits(bits: Array) -> np.ndarray:
        return product(np.ascontiguousarray(bits).view(dtype)).astype(dtype).view(np.uint32)

    result = jax.ShapeDtypeStruct((size * words,), np.uint32)
    bits = jax.pure_callback(on_bits, result, x.view(np.uint32), vmap_method="expand_dims")
    return bits.view(dtype)


_call_back.defvjp(
    lambda operator, is_adjoint, x: (_call_back(operator, is_adjoint, x), None),
    lambda operator, is_adjoint, _, y: (_call_back(operator, not is_adjoint, y),),
)


def _probes(size: int) -> np.ndarray:
    """Zero, two signals, and two combinations of them whose sizes reveal clipping."""
    u, v = np.random.default_rng(0).standard_normal((2, size))
    return np.stack([0 * u, u, v, 1e6 * (u - 2 * v), 1e-6 * (u - 2 * v)])


def _digest(values: np.ndarray) -> bytes:
    return hashlib.sha256(values.tobytes()).digest()


def _require_linear(name: str, images: np.ndarray) -> None:
    zero, u, v, large, small = images.reshape(len(images), -1)
    if not np.isfinite(images).all():
        raise ValueError(f"{name} must be linear, but gives NaN or infinity for a finite signal.")
    if zero.any():
        raise ValueError(
            f"{name} must be linear, but is affine or worse: it maps 0 to entries as large as "
            f"{abs(zero).max():.3g}. Subtract {name}(0) from both {name} and y."
        )
    error = max(abs(large / 1e6 - u + 2 * v).max(), abs(small * 1e6 - u + 2 * v).max())
    if error > _TOLERANCE * abs(u).max():
        raise ValueError(
            f"{name} must be linear, but {name}(u − 2v) and {name}(u) − 2{name}(v) differ for "
            "random signals u and v. For a non-linear map, use the prior in a NumPyro model."
        )


def _require_adjoint(name: str, x: np.ndarray, images: np.ndarray, adjoint: Any) -> None:
    """The dot test, with vectors y that are independent of x."""
    y = np.random.default_rng(1).standard_normal(images.shape)
    forward, backward = images @ y.T, x @ adjoint(y).T
    if not abs(forward - backward).max() <= _TOLERANCE * np.linalg.norm(images):
        raise ValueError(
            f"The adjoint of {name} is wrong: ⟨Ax, y⟩ is {forward[0, 0]:.6g} but ⟨x, Aᵀy⟩ is "
            f"{backward[0, 0]:.6g}. Correct its rmatvec or custom derivative, or give a plain JAX "
            "function, whose adjoint is derived."
        )


@in_float64
def from_function(name: str, function: Any, space: SignalSpace | None) -> Function:
    """A JAX function of these signals, once it has passed as linear."""
    if space is None:
        raise TypeError(
            f"{name} is a function, so the shape of its signals is needed. Give "
            "gp.operators.as_operator(function, input_shape)."
        )
    probes = _probes(space.dim)
    kind = "complex128" if space.is_complex else "float64"

    # A new function each time, so that no cache can hide a change in what it refers to.
    def measure(x: Array) -> Array:
        return jnp.asarray(function(x))

    try:
        with jax.core.eval_context():
            images = np.stack([call_detached(measure, x) for x in space.unflatten(probes)])
    except (TypeError, ValueError, IndexError) as error:
        raise TypeError(
            f"{name} must be a JAX function from a {kind} signal of shape {space.shape} to one "
            f"array, but raised {type(error).__name__}: {error}\nWrite it with jax.numpy, or wrap "
            "NumPy code in a scipy.sparse.linalg.LinearOperator."
        ) from error
    _require_linear(name, images)
    code = _Code(measure, _digest(images))
    output = images.shape[1:] or (1,), np.iscomplexobj(images)
    operator = Function(code, space.shape, *output, space.is_complex)
    stacked = np.stack([_stacked(np.asarray(image), operator.is_complex) for image in images[1:3]])
    with jax.core.eval_context():
        _require_adjoint(name, probes[1:3], stacked, operator.adjoint_rows)
    return operator


def from_linear_operator(name: str, A: Any) -> Operator:
    """An object with ``shape`` and ``matvec``, once it has passed as linear."""
    rows, columns = map(int, A.shape)
    probes = _probes(columns)
    images = np.stack([np.ravel(A.matvec(probe.copy())) for probe in probes])
    _require_linear(name, images)
    # PyLops knows the shapes of the signals too.
    shapes = [
        tuple(map(int, getattr(A, attribute, (size,))))
        for attribute, size in (("dims", columns), ("dimsd", rows))
    ]
    code = _Code(A, _digest(images), id(A))
    operator = Callback(code, shapes[0], shapes[1], np.iscomplexobj(images))
    # A few products make a small matrix, which is quicker than a call back to Python.
    is_small = max(operator.shape) <= _DENSE_SIDE
    try:
        _require_adjoint(name, probes[1:3], operator.apply_rows(probes[1:3]), operator.adjoint_rows)
    except (NotImplementedError, AttributeError) as error:
        if not is_small:
            raise TypeError(
                f"{name} has no rmatvec, which an operator of shape {A.shape} needs. Give it one, "
                "or give a JAX function, whose adjoint is derived."
            ) from error
    if not is_small:
        return operator
    matrix = operator.apply_rows(np.eye(columns)).T
    return ShapedMatrix(matrix, operator.input_shape, operator.output_shape)
