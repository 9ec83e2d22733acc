"""Forward models that are not linear, or that have unknown parameters."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax.flatten_util import ravel_pytree

from gibbsprior.core.memo import remembered
from gibbsprior.core.precision import Array, in_float64, map_rows
from gibbsprior.core.space import SignalSpace
from gibbsprior.inference.box import Box
from gibbsprior.operators.base import Operator
from gibbsprior.operators.convert import as_operator
from gibbsprior.operators.detach import call_detached

_TAKEN = (
    *("x", "y", "prior", "scale", "noise", "noise_precision", "baseline", "outlier", "chain"),
    *("draw", "stack", "lp", "gauge", "misfit", "unconstrained", "energy", "step_size"),
    *("acceptance_rate", "swap_rate", "n_steps", "diverging"),
)
_PILOT_DRAWS = 512


class Forward:
    """A forward model y = f(x, **values) + noise, to pass in place of A.

    Args:
        f: A JAX function of one signal, linear or not, with a keyword for each parameter.
        **parameters: The prior of each unknown parameter, as a continuous NumPyro distribution.
            The result reports each under its name.

    >>> import numpyro.distributions as dist
    >>> A = gp.Forward(lambda x, gain: gain * x, gain=dist.LogNormal(0.0, 0.1))
    """

    def __init__(self, f: Callable[..., Any], /, **parameters: dist.Distribution) -> None:
        if not callable(f):
            raise TypeError(f"f must be a function of the signal, but got {type(f).__name__}.")
        for name, law in parameters.items():
            if not isinstance(law, dist.Distribution) or law.is_discrete:
                raise TypeError(
                    f"The parameter {name!r} must be a continuous NumPyro distribution, but got "
                    f"{type(law).__name__}. Write a known value into f itself."
                )
            if name in _TAKEN:
                raise ValueError(f"The name {name!r} is taken. Give that parameter another.")
        self.f, self.parameters = f, dict(sorted(parameters.items()))

    def __repr__(self) -> str:
        laws = "".join(f", {name}={type(law).__name__}" for name, law in self.parameters.items())
        return f"Forward({getattr(self.f, '__name__', self.f)}{laws})"


class Parameters:
    """Named parameters as one unbounded vector u, whose prior is roughly standard normal."""

    def __init__(self, laws: dict[str, dist.Distribution]) -> None:
        self.laws = laws
        self.shapes = {name: law.shape() for name, law in laws.items()}
        self._maps = maps = {name: dist.biject_to(law.support) for name, law in laws.items()}
        free = self._free_draws(np.random.default_rng(0), _PILOT_DRAWS)
        low, self._middle, high = np.quantile(free, [0.16, 0.5, 0.84], axis=0)
        self._spread, self.size = (high - low) / 2, free.shape[1]
        if not (np.isfinite(free).any(axis=0) & (self._spread > 0)).all():
            raise ValueError("Each parameter's prior must have a spread. Write a known one into f.")
        shapes = {name: maps[name].inverse_shape(shape) for name, shape in self.shapes.items()}
        middle, spread = self._middle, self._spread

        def constrained(u: Array) -> Array:
            values, log_density = [], jnp.asarray(np.log(spread).sum(), u.dtype)
            for name, own in _split(middle + spread * u, shapes).items():
                value = maps[name](own)
                log_density += jnp.sum(laws[name].log_prob(value))
                log_density += jnp.sum(maps[name].log_abs_det_jacobian(own, value))
                values.append(value)
            return jnp.append(ravel_pytree(values)[0], -log_density).astype(u.dtype)

        self._constrained = constrained

    def values(self, u: Array) -> Array:
        """The parameters themselves, flat."""
        return call_detached(self._constrained, u)[:-1]

    def energy(self, u: Array) -> Array:
        """Minus the log of the normalised prior density of u."""
        return call_detached(self._constrained, u)[-1]

    def named(self, values: Any) -> dict[str, Any]:
        """Flat ``values`` along the last axis, under their names."""
        return _split(values, self.shapes)

    @in_float64
    def draw(self, rng: np.random.Generator, count: int) -> np.ndarray:
        """Draws of u from its prior."""
        return (self._free_draws(rng, count) - self._middle) / self._spread

    def _free_draws(self, rng: np.random.Generator, count: int) -> np.ndarray:
        parts = [np.zeros((count, 0))]
        for name, law in self.laws.items():
            try:
                # One size, so that each law's sampler is compiled once.
                keys = map(jax.random.key, rng.integers(2**31, size=-(-count // _PILOT_DRAWS)))
                draws = [self._maps[name].inv(law.sample(key, (_PILOT_DRAWS,))) for key in keys]
            except NotImplementedError:
                raise TypeError(f"The prior of {name!r} must be proper, and have draws.") from None
            parts.append(np.concatenate(draws)[:count].reshape(count, -1))
        return np.hstack(parts)


def _split(flat: Any, shapes: dict[str, tuple[int, ...]]) -> dict[str, Any]:
    ends = np.cumsum([math.prod(shape) for shape in shapes.values()], dtype=int)
    return {
        name: flat[..., end - math.prod(shape) : end].reshape(flat.shape[:-1] + shape)
        for (name, shape), end in zip(shapes.items(), ends.tolist(), strict=True)
    }


class Response:
    """A ``Forward`` between flat real vectors, for signals of one shape."""

    def __init__(self, forward: Forward, space: SignalSpace) -> None:
        f, dim, self.input_shape = forward.f, space.dim, space.real_shape
        self.parameters = parameters = Parameters(forward.parameters)

        def measure(both: Array) -> Array:
            return jnp.asarray(f(space.unflatten(both[:dim]), **parameters.named(both[dim:])))

        self._measure = measure
        both = jnp.zeros(dim + sum(map(math.prod, parameters.shapes.values())))
        try:
            output = jax.eval_shape(lambda w: jax.jvp(measure, (w,), (w,))[0], both)
            jax.eval_shape(jax.grad(lambda w: jnp.abs(measure(w)).sum()), both)
        except (TypeError, ValueError, IndexError) as error:
            names = ", ".join(["x", *parameters.laws])
            raise TypeError(
                f"f({names}) must be a differentiable JAX function from a signal of shape "
                f"{space.shape} to one array, but raised {type(error).__name__}: {error}\nWrite it "
                "with jax.numpy, and let no shape depend on a parameter."
            ) from error
        self.output_shape = output.shape or (1,)
        self.is_complex = bool(jnp.issubdtype(output.dtype, jnp.complexfloating))

    def at_values(self, x: Array, values: Array) -> Array:
        """The measurements of one flat signal, for the flat values of the parameters."""
        y = call_detached(self._measure, jnp.concatenate([x, values])).ravel()
        return (jnp.concatenate([y.real, y.imag]) if self.is_complex else y).astype(x.dtype)

    def __call__(self, x: Array, u: Array) -> Array:
        return self.at_values(x, self.parameters.values(u))


class Tangent(Operator):
    """The derivative of a ``Response`` in the signal, at the point (x, u).

    Attributes:
        is_affine: Whether probes found it the same at every x. Only speed rests on this.
    """

    response: Response = eqx.field(static=True)
    x: Array
    u: Array
    is_affine: bool = eqx.field(static=True, default=False)

    @property
    def input_shape(self) -> tuple[int, ...]:
        return self.response.input_shape

    @property
    def output_shape(self) -> tuple[int, ...]:
        return self.response.output_shape

    @property
    def is_complex(self) -> bool:
        return self.response.is_complex

    def apply(self, x: Array) -> Array:
        return jax.jvp(lambda at: self.response(at, self.u), (self.x,), (x,))[1]

    def adjoint(self, y: Array) -> Array:
        return jax.vjp(lambda at: self.response(at, self.u), self.x)[1](y)[0]

    def measure_rows(self, x: np.ndarray, u: np.ndarray) -> np.ndarray:
        """The response itself, along the last axes."""
        return map_rows(self._measure, np.concatenate([x, u], axis=-1))

    def _measure(self, both: Array) -> Array:
        return self.response(both[: len(self.x)], both[len(self.x) :])


@in_float64
def read_forward(A: Any, space: SignalSpace, typical: Callable[[], np.ndarray]) -> Operator:
    """The user's A. A ``Forward`` becomes its ``Tangent`` at a flat ``typical`` signal."""
    if not isinstance(A, Forward):
        return as_operator(A, space)
    response, x = _response(A, space), typical()
    if not A.parameters:
        with contextlib.suppress(ValueError):
            return as_operator(A.f, space)
    u = np.random.default_rng(0).uniform(-0.1, 0.1, (response.parameters.size,))
    a, b = np.random.default_rng(0).standard_normal((2, len(x)))
    probes = np.stack([x, 0 * a, a, b, 1e6 * (a - 2 * b)])
    at_x, zero, *images = Tangent(response, x, u).measure_rows(probes, np.tile(u, (5, 1)))
    if not np.isfinite(at_x).all():
        raise ValueError(
            "f gives NaN or infinity for a typical signal of the prior. Pass bounds= that keep "
            "the signal where f is defined, and check the priors of its parameters."
        )
    with np.errstate(invalid="ignore"):
        first, second, large = images - zero
        is_affine = abs(large / 1e6 - first + 2 * second).max() <= 1e-6 * abs(first).max() < np.inf
    return Tangent(response, x, u, bool(is_affine))


def typical_signal(center: np.ndarray, size: float, box: Box) -> np.ndarray:
    """A point of the box near the prior's centre. At the centre itself f may be flat."""
    offset = np.random.default_rng(0).uniform(0.05, 0.15, len(center))
    lower, upper = box.about(np.zeros(()))
    inside, step = box.clip(center), offset * np.minimum(size, upper - lower)
    return np.where(inside + step < upper, inside + step, inside - step)


def measured(A: Operator, x: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Flat signals measured without noise, each at its own draw of any parameters."""
    if isinstance(A, Tangent):
        return A.measure_rows(x, A.response.parameters.draw(rng, len(x)))
    return A.apply_rows(x)


@remembered
def _response(forward: Forward, space: SignalSpace) -> Response:
    return Response(forward, space)
