"""A union or a mixture of ellipsoids under any box and any noise, from its parts' posteriors."""

from functools import partial

import jax
import numpy as np
from jax.tree_util import Partial
from scipy import special

from gibbsprior.bodies.base import Pullback
from gibbsprior.bodies.lp import LpBall
from gibbsprior.core.estimate import Estimate
from gibbsprior.core.memo import remembered
from gibbsprior.core.precision import Array, map_rows
from gibbsprior.core.threads import one_blas_thread
from gibbsprior.inference.noise.gaussian import Gaussian
from gibbsprior.inference.routes.descent import best_of, descents
from gibbsprior.inference.routes.pilot import dense_fits
from gibbsprior.inference.routes.route import Modes
from gibbsprior.inference.routes.stand_in import StandIn
from gibbsprior.inference.target import Target
from gibbsprior.inference.terms.data import SVD_LIMIT, DataTerm
from gibbsprior.inference.terms.parametric import Parametric
from gibbsprior.inference.terms.prior import GibbsTerm
from gibbsprior.numerics.importance import log_mean
from gibbsprior.operators.matrix import invertible
from gibbsprior.samplers.chains import Draws, Kernel, MarkovRun
from gibbsprior.samplers.gibbs.reflections import Walls
from gibbsprior.samplers.parts.kernel import PartJumps, Parts, PartWeights
from gibbsprior.samplers.parts.mesh import mesh
from gibbsprior.samplers.parts.propagation import Fit, Measurements, propagate
from gibbsprior.samplers.variance import log_variance_density
from gibbsprior.structure.mixtures import EllipsoidMixture
from gibbsprior.structure.scale import RandomScale
from gibbsprior.structure.unions import EllipsoidBlend

_LANES, _BATCH, _MOST_BATCHES = 4, 256, 16
_TOLERANCE = 0.02
_FITS = 4


def applies(target: Target) -> bool:
    has_parts = target.declares(EllipsoidBlend) or target.declares(EllipsoidMixture)
    return has_parts and target.data.fits_densely(SVD_LIMIT)


def kernel(
    target: Target, y: np.ndarray, chains: int, rng: np.random.Generator
) -> tuple[Kernel, Draws, Draws]:
    parts, data = _parts(target), _meshes(target, y, rng)
    # Chains start in every part that may matter, so that R-hat sees it if they fail to cross.
    masses = special.logsumexp(data["log_weights"], axis=2)
    chosen = (masses / 2 + rng.gumbel(size=(chains, *masses.shape))).argmax(axis=2)
    starts = data.pop("starts")
    w = starts[np.arange(len(y)), chosen, np.arange(chains)[:, None] % starts.shape[2]]
    return PartJumps(parts), PartJumps.init(w.clip(*parts.walls)), data


def integral(target: Target, y: np.ndarray, rng: np.random.Generator) -> Estimate:
    state, seed = {"log_weight": np.zeros((_LANES, len(y)))}, int(rng.integers(2**31))
    run = MarkovRun(PartWeights(_parts(target)), state, _meshes(target, y, rng), seed, 0, 0)
    logs = np.empty((0, len(y)))
    for _ in range(_MOST_BATCHES):
        logs = np.vstack([logs, run.advance(_BATCH, 1)["log_weight"].reshape(-1, len(y))])
        if np.max((estimate := log_mean(logs, "importance sampling")).stderr) < _TOLERANCE:
            break
    return estimate


def modes(target: Target, y: np.ndarray, weights: np.ndarray, rng: np.random.Generator) -> Modes:
    """The best of a descent from each part's own posterior.

    Where each part has a random scale of its own, the part is held at its most probable, and that
    scale at its mean.
    """
    if target.prior.scale.is_random or not _mixture(target).scale.is_random:
        found = [_descent(target, part, y, weights, rng) for part in _part_targets(target)]
        return best_of(target, found, y, weights)
    found = []
    for row, weight in zip(y, weights, strict=True):
        data = _mesh(target, row, rng)
        chosen = special.logsumexp(data["log_masses"], axis=1).argmax()
        part, u = _part_targets(target)[chosen], data["nodes"][chosen, :, 0]
        law = part.prior.scale
        assert isinstance(law, RandomScale)
        # Weighting the scale's law by 1/s only raises its a by one.
        own, raised = (
            log_variance_density(u, RandomScale(law.a + i, law.b), part.dim) for i in (0, 1)
        )
        slope = special.softmax(data["log_masses"][chosen]) @ np.exp(raised - own) / law.typical
        problem = row[None], np.array([weight * slope])
        found.append(best_of(part, [_descent(part, part, *problem, rng)], *problem))
    x, converged = map(np.concatenate, zip(*found, strict=True))
    return x, converged


def _descent(
    target: Target, part: Target, y: np.ndarray, weights: np.ndarray, rng: np.random.Generator
) -> Modes:
    stand_in = StandIn(part, y)
    return descents(
        target, stand_in, part.center + stand_in.posterior.mean()[None], y, weights, rng
    )


@remembered
def _mixture(target: Target) -> EllipsoidMixture:
    """The prior itself, or the mixture of a union's parts in proportion to their volumes."""
    if target.declares(EllipsoidMixture):
        return target.declared(EllipsoidMixture)
    whiteners = np.asarray(np.linalg.qr(target.declared(EllipsoidBlend).whiteners, mode="r"))
    logs = np.linalg.slogdet(whiteners)[1]
    scale = jax.tree.map(lambda value: np.full(len(logs), value), target.prior.scale)
    centers = np.zeros(whiteners.shape[:2])
    return EllipsoidMixture(special.log_softmax(-logs), centers, whiteners, logs, scale)


@remembered
def _part_targets(target: Target) -> list[Target]:
    mixture, targets = _mixture(target), []
    for part, whitener in enumerate(mixture.whiteners):
        body = Pullback(LpBall(target.dim, 2), invertible("A part", whitener))
        prior = GibbsTerm(target.center + mixture.centers[part], mixture.part_scale(part), body)
        targets.append(Target(prior, target.data, target.space, target.box))
    return targets


@remembered
def _parts(target: Target) -> Parts:
    mixture, data = _mixture(target), target.data
    free = np.full(data.parameter_count, np.inf)
    lower, upper = target.box.about(target.center)
    return Parts(
        mixture,
        mixture.whiteners.mT @ mixture.whiteners,
        target.prior.point_gauge,
        target.prior.scale,
        None if _is_curved(data) else _matrix(data),
        Partial(_terms, data, target.center),
        data.curvatures if isinstance(data, Parametric) else np.zeros(0),
        data.level,
        data.half_count,
        Walls(np.r_[lower, -free], np.r_[upper, free]),
    )


def _is_curved(data: DataTerm) -> bool:
    """Whether the prediction is not linear in the signal and the parameters together."""
    return isinstance(data, Parametric) and data.tangent is not None


def _matrix(data: DataTerm) -> np.ndarray:
    if data.baseline is None or data.is_deflated:
        return data.matrix()
    return np.c_[data.matrix(), data.baseline.basis]


def _predict(data: DataTerm, center: Array, w: Array) -> Array:
    return data.predict(center + w[: len(center)], w[len(center) :])


def _linearized(data: DataTerm, center: Array, w: Array) -> tuple[Array, Array]:
    """The slopes and the offset of the prediction's tangent at w."""
    slopes = jax.jacfwd(partial(_predict, data, center))(w)
    return slopes, _predict(data, center, w) - slopes @ w


def _terms(data: DataTerm, center: Array, w: Array, y: Array) -> tuple[Array, Array]:
    own = data.parameter_energy(w[len(center) :]) if isinstance(data, Parametric) else 0 * w[0]
    return data.noise.misfit(_predict(data, center, w), y, data.observed), own


def _meshes(target: Target, y: np.ndarray, rng: np.random.Generator) -> Draws:
    with one_blas_thread(target.dim <= 256):
        rows = [_mesh(target, row, rng) for row in y]
    return {name: np.stack([row[name] for row in rows]) for name in rows[0]} | {"y": y}


def _mesh(target: Target, y: np.ndarray, rng: np.random.Generator) -> Draws:
    """What the kernel needs for one y, and each part's "starts"."""
    parts, each, own = _parts(target), _part_targets(target), {}
    if parts.forward is None:
        fits = np.stack([dense_fits(part, y[None], _FITS, rng).means[:, 0] for part in each])
        fits[..., : target.dim] += parts.mixture.centers[:, None]
        slopes, offsets = map_rows(Partial(_linearized, target.data, target.center), fits[:, 0], 1)
        own = {"slopes": slopes, "starts": fits}
        data = [_measurements(target.data, y, *pair) for pair in zip(slopes, offsets, strict=True)]
    else:
        offset = target.data.forward.apply_rows(target.center)
        data = [_measurements(target.data, y, np.asarray(parts.forward), offset)] * len(each)
    seeds = np.log([StandIn(part, y[None]).posterior.typical() for part in each])
    fitters = [partial(_fit, parts, *pair) for pair in enumerate(data)]
    arrays = mesh(fitters, seeds[:, : 1 + parts.level.is_random, 0])
    # Gaussian data have the same sites at every anchor.
    count = len(y) if data[0].misfits is None else 0
    arrays["measured"] = np.stack([part.sites[:, :count] for part in data])
    arrays["sites"], arrays["starts"] = arrays["sites"][..., count:], arrays.pop("means")[:, :1]
    return arrays | own


def _measurements(
    data: DataTerm, y: np.ndarray, forward: np.ndarray, offset: np.ndarray
) -> Measurements:
    weights, (values,) = data.noise.gaussian_stand_in(y[None])
    sites = np.stack(np.broadcast_arrays(weights**2, values * data.observed - offset))
    # With an axis of length 1 to sum over, the misfit keeps the measurements apart.
    noise = jax.tree.map(lambda values: values[..., None] if values.ndim else values, data.noise)

    def misfits(predictions: np.ndarray) -> np.ndarray:
        return noise.misfit((offset + predictions)[..., None], y[:, None], data.observed[:, None])

    return Measurements(
        forward, sites, None if isinstance(noise, Gaussian) else misfits, y - offset
    )


def _fit(parts: Parts, part: int, data: Measurements, point: np.ndarray, near: Fit | None) -> Fit:
    """The fit at a point of the mesh, with the prior's terms in its mass."""
    rows, precision = parts.prior_rows(part, point[0]), np.exp(-point[1:].sum())
    fit = propagate(rows, data, precision, parts.walls, near)
    return fit._replace(log_mass=fit.log_mass + float(parts.log_prior(part, point)))
