"""NUTS, tempering and the evidence of a ``Parametric`` term, in w = (x − center, u)."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, TypeVar

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from scipy import special

from gibbsprior.core.estimate import Estimate
from gibbsprior.core.precision import Array
from gibbsprior.inference.routes.integral import each_row, whitened_integral
from gibbsprior.inference.routes.pilot import Fits, dense_fits, rough_fits
from gibbsprior.inference.routes.stand_in import covering_factor, prefers_stand_in
from gibbsprior.inference.target import Target
from gibbsprior.inference.terms.parametric import Parametric
from gibbsprior.numerics.importance import StudentT
from gibbsprior.samplers.chains import Draws, Kernel, State
from gibbsprior.samplers.jumps import Jumps
from gibbsprior.samplers.nuts import Nuts
from gibbsprior.samplers.tempering import Tempering, first_ladder

T = TypeVar("T")

_APART = 3.0


def if_parametric(own: Callable[..., T], otherwise: Callable[..., T]) -> Callable[..., T]:
    """The function of a target that takes ``own`` for a ``Parametric`` term."""

    def chosen(target: Target, *arguments: Any) -> T:
        return (own if isinstance(target.data, Parametric) else otherwise)(target, *arguments)

    return chosen


class Joint(eqx.Module):
    """The density of z, where w = location + root·z and x is then squashed into the box.

    ``data`` holds "y", "location", "root" (a matrix or a diagonal) and the squash's "width".

    Attributes:
        whitener: For tempering, the gauge at the easy end of the ladder is ‖whitener·x‖.
    """

    target: Target
    whitener: np.ndarray | None = None

    def potential(self, z: Array, data: State) -> Array:
        draw, rest = self._terms(z, data)
        return self.target.energy(draw["gauge"], draw["misfit"]) + rest

    def tempered(self, z: Array, data: State) -> tuple[Array, Array]:
        (draw, rest), target = self._terms(z, data), self.target
        assert self.whitener is not None
        easy = target.energy(jnp.linalg.norm(self.whitener @ draw["x"]), draw["misfit"])
        return easy + rest, target.energy(draw["gauge"], draw["misfit"]) - easy

    def record(self, z: Array, data: State) -> State:
        return {name: value for name, value in self._terms(z, data)[0].items() if value.size}

    def _terms(self, z: Array, data: State) -> tuple[State, Array]:
        target, root, term = self.target, data["root"], self.target.data
        assert isinstance(term, Parametric)
        w = data["location"] + (root @ z if root.ndim == 2 else root * z)
        x, u = target.center + w[: target.dim], w[target.dim :]
        rest = term.parameter_energy(u)
        if not target.box.is_everything:
            x, log_slope = target.box.squash(x, data["width"])
            rest -= log_slope
        misfit = term.noise.misfit(term.predict(x, u), data["y"], term.observed)
        x -= target.center
        gauge = target.prior.point_gauge(x)
        return {"x": x, "gauge": gauge, "misfit": misfit, "unconstrained": u}, rest


def nuts_kernel(
    target: Target, y: np.ndarray, chains: int, rng: np.random.Generator
) -> tuple[Kernel, Draws, Draws]:
    if prefers_stand_in(target):
        z, data = _starts(target, y, chains, rng)
        return Jumps(Nuts(Joint(target))), Nuts.init(z), data
    fits = rough_fits(target, y, chains, rng)
    z = (fits.means - fits.means[0]) / fits.roots[0] + rng.standard_normal(fits.means.shape)
    return Nuts(Joint(target)), Nuts.init(z), _data(target, y, fits.means[0], fits.roots[0])


def tempering_kernel(
    target: Target, y: np.ndarray, chains: int, rng: np.random.Generator
) -> tuple[Kernel, Draws, Draws]:
    covering = covering_factor(target)
    ladder = first_ladder(target.dim, covering)
    z, data = _starts(target, y, chains * len(ladder), rng)
    state = Tempering.init(z.reshape(chains, len(ladder), *z.shape[1:]).swapaxes(1, 2), ladder)
    density = Joint(target, np.linalg.inv(covering * target.prior.rounding()))
    return Jumps(Tempering(density)), state, data


def integral(target: Target, y: np.ndarray, rng: np.random.Generator) -> Estimate:
    return each_row(_row_integral, target, y, rng)


def _fits(target: Target, y: np.ndarray, rng: np.random.Generator) -> Fits:
    return dense_fits(target, y, int(np.clip(1024 // target.dim, 2, 16)), rng)


def _data(target: Target, y: np.ndarray, location: np.ndarray, root: np.ndarray) -> Draws:
    sd = (np.linalg.norm(root, axis=2) if root.ndim == 3 else root)[:, : target.dim]
    lower, upper = target.box.about(target.center)
    return {"y": y, "location": location, "root": root, "width": np.minimum(sd / 2, upper - lower)}


def _relative(fits: Fits, first: int = 0) -> Fits:
    """The fits in the coordinates where one of them is standard normal."""
    whitener = np.linalg.inv(fits.roots[first])
    return Fits(np.matvec(whitener, fits.means - fits.means[first]), whitener @ fits.roots)


def _starts(
    target: Target, y: np.ndarray, count: int, rng: np.random.Generator
) -> tuple[np.ndarray, Draws]:
    """Values of z drawn from each fit in turn, and the data."""
    fits = _fits(target, y, rng)
    means, roots = _relative(fits)
    chosen = np.linspace(0, len(means) - 1, count).round().astype(int)
    z = np.stack([means[i] + np.matvec(roots[i], rng.normal(size=means[i].shape)) for i in chosen])
    data = _data(target, y, fits.means[0], fits.roots[0])
    return z, data | {"modes": means.swapaxes(0, 1), "mode_roots": roots.swapaxes(0, 1)}


class _Part(eqx.Module):
    """The density, times the probability that a point belongs to the ``own`` of several fits."""

    joint: Joint
    means: np.ndarray
    whiteners: np.ndarray
    own: np.ndarray

    @property
    def target(self) -> Target:
        return self.joint.target

    def potential(self, z: Array, data: State) -> Array:
        squares = (jnp.matvec(self.whiteners, z - self.means) ** 2).sum(axis=1)
        logs = jnp.log(abs(jnp.diagonal(self.whiteners, 0, 1, 2))).sum(axis=1) - squares / 2
        return self.joint.potential(z, data) - jax.nn.log_softmax(logs)[self.own]


def _row_integral(target: Target, y: np.ndarray, rng: np.random.Generator) -> Estimate:
    """A sum over the separate modes that the fits found."""
    fits, distinct = _fits(target, y, rng), [0]
    for index in range(1, len(fits.means)):
        gaps = _relative(fits, index).means[distinct]
        distinct += [index] * bool(np.linalg.norm(gaps, axis=-1).min() > _APART)
    fits, parts = Fits(fits.means[distinct], fits.roots[distinct]), []
    width = _data(target, y, fits.means[0], fits.roots[0])["width"][0]
    for own, (mean, root) in enumerate(zip(fits.means[:, 0], fits.roots[:, 0], strict=True)):
        means, roots = _relative(fits, own)
        density = _Part(Joint(target), means[:, 0], np.linalg.inv(roots[:, 0]), np.asarray(own))
        # The parts must share one squash, to add up to the whole.
        data: State = {"y": y[0], "location": mean, "root": root, "width": width}
        spread = np.where(np.arange(len(mean)) < target.dim, covering_factor(target) ** 0.5, 1)
        proposal = StudentT(0 * mean, np.diag(spread))
        parts.append(whitened_integral(density, data, proposal, rng) + np.linalg.slogdet(root)[1])
    values, errors = np.array([(part.value, part.stderr) for part in parts]).T
    error = np.linalg.norm(special.softmax(values) * errors)
    return replace(parts[0], value=special.logsumexp(values), stderr=error)
