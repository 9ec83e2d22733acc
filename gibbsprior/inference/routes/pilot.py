"""First fits of the signal and the parameters of a ``Parametric`` term, from scattered starts."""

from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.linalg import cho_solve, solve_triangular

from gibbsprior.core.precision import Array, map_rows
from gibbsprior.inference.routes.starts import possible_starts, row_stand_ins
from gibbsprior.inference.target import Target
from gibbsprior.inference.terms.parametric import Parametric

_DESCENTS = 60
_NEWTON_STEPS = 40
_PROBES = 8
_STEP_SIZES = np.r_[0, 1, 0.5, 0.25 ** np.arange(1, 7)]
_PLAUSIBLE = 12


class Fits(NamedTuple):
    """Gaussians for w = (x − center, u), led by (count, stack), with the likeliest first.

    Attributes:
        roots: Square roots of their covariances: triangular matrices, or diagonals.
    """

    means: np.ndarray
    roots: np.ndarray


def rough_fits(target: Target, y: np.ndarray, count: int, rng: np.random.Generator) -> Fits:
    """By steepest descent in x, which stops before it fits the noise. It forms no matrix."""
    rows = _rows(target, y, np.geomspace(0.03, 1, count), rng)
    means, roots = map_rows(_Descent(target, np.asarray(target.prior.typical_size())), rows, 1)
    return Fits(_possible(target, y, means), roots)


def dense_fits(target: Target, y: np.ndarray, count: int, rng: np.random.Generator) -> Fits:
    """By Gauss–Newton steps under an ellipsoid. Copies of the likely fits replace the others."""
    whitener = np.linalg.inv(target.prior.rounding())
    pilot = _Newton(target, whitener, rng.standard_normal((target.dim, _PROBES)))
    means, roots, energies = map_rows(pilot, _rows(target, y, np.geomspace(0.1, 5, count), rng), 1)
    energies = np.where(np.isfinite(roots).all(axis=(2, 3)), energies, np.nan)
    if not np.isfinite(energies).any(axis=0).all():
        raise FloatingPointError(
            "No start gave a finite fit to y. Check that f and its derivative are finite inside "
            "the bounds, for every value that the priors of its parameters allow."
        )
    likely = (energies < np.nanmin(energies, axis=0) + _PLAUSIBLE + target.dim**0.5).sum(axis=0)
    chosen = np.take_along_axis(energies.argsort(axis=0), np.arange(count)[:, None] % likely, 0)
    return Fits(*(values[chosen, np.arange(len(y))] for values in (means, roots)))


def _rows(target: Target, y: np.ndarray, sizes: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """For each start and each y: w, and the weights and values of the noise's stand-in.

    The starts have these ``sizes``, relative to the prior's own.
    """
    data, count, lead = target.data, len(sizes), (len(sizes), len(y))
    assert isinstance(data, Parametric)
    x = target.center + np.zeros((*lead, 1))
    if not data.is_affine:
        x = (rng.standard_normal((*lead, 1)) + rng.standard_normal(x.shape)) / 2
        x = target.center + target.prior.typical_size() * sizes[:, None, None] * x
        # Many responses are blind to a sign, so some starts are the negatives of others.
        x[1::4] = -x[::4][: len(x[1::4])]
    x = target.box.mirror(x)
    u = data.draw_parameters(rng, count * len(y)).reshape(*lead, -1).clip(-1.5, 1.5)
    if data.tangent is not None and not data.is_affine:
        is_defined = np.isfinite(data.predict_rows(x, u)).all(axis=-1, keepdims=True)
        x, u = np.where(is_defined, x, data.tangent.x), np.where(is_defined, u, data.held)
    stand_ins = np.hstack(row_stand_ins(target, y))
    return np.dstack([x - target.center, u, np.broadcast_to(stand_ins, (*lead, 2 * y.shape[1]))])


def _possible(target: Target, y: np.ndarray, w: np.ndarray) -> np.ndarray:
    x, u = np.split(w, [target.dim], axis=-1)
    return np.dstack([possible_starts(target, y, x, u), u])


def _parts(target: Target, row: Array) -> tuple[Parametric, Array, Array, Array]:
    assert isinstance(target.data, Parametric)
    count = len(target.data.observed)
    return target.data, row[: -2 * count], row[-2 * count : -count], row[-count:]


class _Descent(eqx.Module):
    target: Target
    typical: np.ndarray

    def __call__(self, row: Array) -> tuple[Array, Array]:
        target, dim = self.target, self.target.dim
        data, w, weights, values = _parts(target, row)
        x, u = target.center + w[:dim], w[dim:]
        # The baseline takes what it can, unless that could make a rate negative.
        basis = np.zeros((len(values), data.flat_count))
        if data.baseline is not None and data.flat_count and not data.noise.is_rate:
            basis = data.baseline.basis

        def residual(x: Array) -> Array:
            gaps = values - data.predict(x, u)
            return weights * (gaps - gaps @ basis @ basis.T)

        def descend(_: Array, x: Array) -> Array:
            gaps, pull = jax.vjp(residual, x)
            direction = -pull(gaps)[0]
            image = jax.jvp(residual, (x,), (direction,))[1]
            is_rough = gaps @ gaps > 2 * data.half_count
            size = is_rough * (direction @ direction) / (image @ image + 1e-300)
            sizes = _STEP_SIZES[:2] if data.is_affine else _STEP_SIZES
            tries = target.box.clip(x + jnp.nan_to_num(size * direction) * sizes[:, None])
            return tries[jnp.nanargmin((jax.vmap(residual)(tries) ** 2).sum(axis=1))]

        x = jax.lax.fori_loop(0, _DESCENTS, descend, x)
        u = u + jnp.pad((values - data.predict(x, u)) @ basis, (data.own_count, 0))
        probe = np.random.default_rng(0).standard_normal(dim).astype(x.dtype)
        gain = jnp.linalg.norm(jax.jvp(residual, (x,), (probe,))[1]) / dim**0.5
        slopes = weights[:, None] * jax.jacfwd(lambda u: data.predict(x, u))(u)
        own = ((slopes**2).sum(axis=0) + data.curvatures) ** -0.5
        resolution = jnp.full(dim, jnp.minimum(1 / gain, self.typical))
        return jnp.concatenate([x - target.center, u]), jnp.concatenate([resolution, own])


class _Newton(eqx.Module):
    """Variational steps: the spread of x enters the scale, the noise level and the parameters.

    Without it the fit would favour whichever parameters make the signal smallest.
    """

    target: Target
    whitener: np.ndarray
    probes: np.ndarray

    def __call__(self, row: Array) -> tuple[Array, Array, Array]:
        target, dim, whitener = self.target, self.target.dim, self.whitener
        data, w, weights, values = _parts(target, row)
        scale, gram, count = target.prior.scale, whitener.T @ whitener, len(w) - dim
        limits = (jnp.broadcast_to(side, (dim,)) for side in target.box.about(target.center))
        lower, upper = (
            jnp.pad(side, (0, count), constant_values=end)
            for side, end in zip(limits, (-np.inf, np.inf), strict=True)
        )

        def residual(x: Array, u: Array) -> Array:
            return weights * (data.predict(target.center + x, u) - values)

        def improve(index: Array, carry: tuple[Array, ...]) -> tuple[Array, ...]:
            w, stiffness, precision, _, _ = carry
            x, u = w[:dim], w[dim:]
            slopes = jax.jacfwd(lambda w: residual(w[:dim], w[dim:]))(w)
            # Coming from above, a vague scale cannot collapse before the data are fitted.
            loose = 0.01 * (slopes[:, :dim] ** 2).sum() / jnp.trace(gram)
            is_first = (index == 0) & scale.is_random & (loose > 0)
            stiffness = jnp.where(is_first, jnp.minimum(stiffness, loose), stiffness)
            prior = jax.scipy.linalg.block_diag(stiffness * gram, np.diag(data.curvatures))
            hessian = precision * slopes.T @ slopes + prior
            hessian += jnp.diag(1e-12 * jnp.diag(hessian))
            factor = jnp.linalg.cholesky(hessian)
            spread = solve_triangular(factor[:dim, :dim], self.probes, lower=True, trans=1).T

            def misfit(w: Array) -> Array:
                push = jax.linearize(lambda x: residual(x, w[dim:]), x)[1]
                blur = (jax.vmap(push)(spread) ** 2).sum() / _PROBES
                return ((residual(w[:dim], w[dim:]) ** 2).sum() + blur) / 2

            def objective(w: Array) -> Array:
                penalty = stiffness * w[:dim] @ gram @ w[:dim] / 2 + data.parameter_energy(w[dim:])
                return precision * misfit(w) + penalty

            slope = jax.grad(objective)(w)
            is_held = ((w <= lower) & (slope > 0)) | ((w >= upper) & (slope < 0))
            held = jnp.linalg.cholesky(hessian + jnp.diag(1e8 * is_held * jnp.diag(hessian)))
            step = jnp.nan_to_num(cho_solve((held, True), slope))
            tries = (w - _STEP_SIZES[:, None] * step).clip(lower, upper)
            gauge = jnp.sqrt(x @ gram @ x + ((spread @ whitener.T) ** 2).sum() / _PROBES)
            now = misfit(w)
            energy = scale.energy(gauge, dim) + data.energy(now) + data.parameter_energy(u)
            return (
                tries[jnp.nanargmin(jax.vmap(objective)(tries))],
                scale.slope(gauge, dim) / gauge,
                # The level waits until the fit has had time to find the data.
                jnp.where(index < 5, 1, data.level.slope(now, data.half_count)),
                factor,
                energy + jnp.log(jnp.diag(factor)).sum(),
            )

        one, identity = jnp.ones((), w.dtype), jnp.eye(len(w), dtype=w.dtype)
        start = w, scale.slope(0 * one, 0) ** 2 / dim, one, identity, one
        w, _, _, factor, energy = jax.lax.fori_loop(0, _NEWTON_STEPS, improve, start)
        return w, solve_triangular(factor, identity, lower=True, trans=1), energy
