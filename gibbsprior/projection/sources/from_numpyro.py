"""NumPyro distributions as sources. Batch axes count as independent coordinates."""

import copy
import math
from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from numpyro.distributions import constraints, transforms
from scipy.linalg import block_diag

from gibbsprior.bodies.linear import LinearImage
from gibbsprior.core.precision import Array, in_float64, to_jax
from gibbsprior.priors.gibbs import GibbsPrior
from gibbsprior.priors.mixture import GibbsMixture
from gibbsprior.projection.sources.base import Box, Source
from gibbsprior.projection.sources.contoured import Contoured
from gibbsprior.projection.sources.gaussian import (
    Gaussian,
    covariance_factor,
    elliptical,
    independent_powers,
    require_dense,
)
from gibbsprior.projection.sources.mixture import mixture_of
from gibbsprior.projection.sources.profiles import PowerLaw, Stretched

Shape = tuple[int, ...]


class NumPyroSource(Source):
    """Any continuous NumPyro distribution, through its own ``log_prob`` and ``sample``."""

    distribution: dist.Distribution

    def point_log_density(self, x: Array) -> Array:
        value = x.reshape(self.distribution.shape())
        total = self.distribution.log_prob(value).sum()
        inside = jnp.all(self.distribution.support(value)) & ~jnp.isnan(total)
        return jnp.where(inside, total, -jnp.inf)

    def draw(self, key: Array, count: int) -> Array:
        return self.distribution.sample(key, (count,)).reshape(count, self.dim).astype(float)

    @in_float64
    def known_mean(self) -> np.ndarray | None:
        try:
            mean = to_jax(self.distribution).mean
        except NotImplementedError:
            return None
        return np.broadcast_to(np.asarray(mean, float), self.distribution.shape()).ravel()

    @property
    def is_log_concave(self) -> bool:
        return _is_log_concave(self.distribution)

    @in_float64
    def box(self) -> Box | None:
        support = _coordinate_support(to_jax(self.distribution))
        lower, upper = (
            np.broadcast_to(np.asarray(getattr(support, name, end), float), self.shape).ravel()
            for name, end in (("lower_bound", -np.inf), ("upper_bound", np.inf))
        )
        return (lower, upper) if np.isfinite([lower, upper]).any() else None


@in_float64
def numpyro_source(P: dist.Distribution) -> Source:
    """``P`` as a source, in closed form where its family has one."""
    core = _core(P)
    closed = _CLOSED.get(type(core), lambda *_: None)(core, P.shape())
    if closed is not None:
        return closed
    _require_density(P)
    return NumPyroSource(P.shape() or (1,), _checking_support(jax.tree.map(_widen, P)))


def _core(P: Any) -> Any:
    """The distribution under any regrouping or repetition of its batch."""
    return _core(P.base_dist) if type(P) in (dist.Independent, dist.ExpandedDistribution) else P


def _widen(leaf: Any) -> Any:
    is_real = eqx.is_inexact_array(leaf) or type(leaf) in (int, float)
    return np.asarray(leaf, float) if is_real else leaf


def _checking_support(P: Any) -> Any:
    """A copy in which inner distributions, such as a transform's base, check their supports."""
    if not isinstance(P, dist.Distribution):
        return P
    P = copy.copy(P)
    P._validate_args = True
    for name in P.gather_pytree_data_fields():
        if name in vars(P):
            vars(P)[name] = jax.tree.map(
                _checking_support, vars(P)[name], is_leaf=lambda v: isinstance(v, dist.Distribution)
            )
    return P


def _coordinate_support(P: dist.Distribution) -> constraints.Constraint:
    support = P.support
    while hasattr(support, "base_constraint"):
        support = support.base_constraint
    return support


def _require_density(P: dist.Distribution) -> None:
    core = _core(P)
    try:
        free_shape = transforms.biject_to(P.support).inverse_shape(P.shape())
    except NotImplementedError:
        free_shape = (0,)
    improper = (dist.Delta, dist.ImproperUniform, dist.Unit, dist.MaskedDistribution)
    if math.prod(free_shape) != math.prod(P.shape()) or isinstance(core, improper):
        raise ValueError(
            f"Theorem 3 needs a probability density on all of R^d, but {type(core).__name__} is "
            "discrete, improper or confined to a surface. Use fit on its draws instead."
        )


def _spread(value: Any, shape: Shape) -> np.ndarray:
    return np.broadcast_to(np.asarray(value, float), shape)


def _location_scale(p: float) -> Callable[[Any, Shape], Source]:
    return lambda P, shape: independent_powers(_spread(P.loc, shape), _spread(P.scale, shape), p)


def _uniform(P: Any, shape: Shape) -> Source:
    low, high = _spread(P.low, shape), _spread(P.high, shape)
    return independent_powers((low + high) / 2, (high - low) / 2, math.inf)


def _gaussian(factor: Callable[[Any], Any]) -> Callable[[Any, Shape], Source]:
    def source(P: Any, shape: Shape) -> Source:
        require_dense(math.prod(shape))
        size = math.prod(P.event_shape)
        blocks = _spread(factor(P), (*shape[: len(shape) - P.event_dim], size, size))
        return elliptical(_spread(P.loc, shape), block_diag(*blocks.reshape(-1, size, size)))

    return source


def _normal_factor(P: Any) -> Any:
    # A float64 covariance is kept as it came, while its factor may have been taken in float32.
    covariance = vars(P).get("covariance_matrix")
    is_exact = covariance is not None and covariance.dtype == np.float64
    return covariance_factor(np.asarray(covariance)) if is_exact else P.scale_tril


def _low_rank_factor(P: Any) -> np.ndarray:
    tall, diagonal = np.asarray(P.cov_factor, float), np.asarray(P.cov_diag, float)
    return covariance_factor(tall @ tall.mT + diagonal[..., None] * np.eye(tall.shape[-2]))


def _matrix_factor(P: Any) -> np.ndarray:
    rows, columns = np.asarray(P.scale_tril_row, float), np.asarray(P.scale_tril_column, float)
    product = np.einsum("...ij,...kl->...ikjl", rows, columns)
    return product.reshape(*product.shape[:-4], -1, math.prod(P.event_shape))


def _student(P: Any, shape: Shape) -> Source | None:
    size = math.prod(P.event_shape)
    if math.prod(shape) != size:
        return None
    factor = np.asarray(P.scale_tril if P.event_shape else P.scale, float).reshape(size, size)
    return elliptical(_spread(P.loc, shape), factor, np.asarray(P.df, float).item())


def _gibbs(P: GibbsPrior, shape: Shape) -> Source | None:
    if shape != P.event_shape:
        return None
    body, law = P.body, jax.tree.leaves(P.scale)
    if not P.scale.is_random:
        return Contoured(body, Stretched(body.dim, 1.0), P.center)
    return Contoured(body.dilate(law[1]), PowerLaw(body.dim, 1.0, float(law[0])), P.center)


def _clusters(P: GibbsMixture, shape: Shape) -> Source | None:
    if shape != P.event_shape:
        return None
    return mixture_of(P.weights, [numpyro_source(part) for part in P.parts])


def _mixture(P: Any, shape: Shape) -> Source | None:
    if shape != P.event_shape:
        return None
    if type(P) is dist.MixtureGeneral:
        parts = [numpyro_source(part) for part in P.component_distributions]
    else:
        parts = [_component(P.component_distribution, i) for i in range(P.mixture_size)]
    if any(part is None for part in parts):
        return None
    mixing = jax.tree.map(_widen, P.mixing_distribution)
    return mixture_of(np.asarray(to_jax(mixing).probs, float), parts)


def _component(batch: Any, index: int) -> Any:
    """One member of a batch of distributions, or None if it cannot be taken out."""
    core, shape = _core(batch), batch.shape()
    if type(core) not in _SLICEABLE:
        return None
    member = copy.copy(core)
    for name, constraint in core.arg_constraints.items():
        if vars(core).get(name) is not None:
            value = np.asarray(vars(core)[name])
            own = value.shape[value.ndim - constraint.event_dim :]
            whole = shape[: len(shape) - core.event_dim] + own
            vars(member)[name] = np.broadcast_to(value, whole)[index]
    return _CLOSED[type(core)](member, shape[1:])


def _is_affine(P: Any) -> bool:
    linear = (transforms.AffineTransform, transforms.LowerCholeskyAffine)
    return all(type(transform) in linear for transform in P.transforms)


def _affine_image(P: Any, shape: Shape) -> Source | None:
    if shape != P.shape() or not _is_affine(P) or P.base_dist.shape() != shape:
        return None
    base = numpyro_source(P.base_dist)
    if not isinstance(base, Contoured):
        return None
    require_dense(base.dim)
    move = to_jax(jax.tree.map(_widen, transforms.ComposeTransform(P.transforms)))
    origin = jnp.asarray(base.center.reshape(shape), dtype=float)
    matrix = np.asarray(jax.jacfwd(move)(origin)).reshape(base.dim, base.dim)
    center = np.asarray(move(origin))
    if isinstance(base, Gaussian):
        return elliptical(center, base.factor.adjoint_rows(matrix))
    return Contoured(LinearImage(base.body, matrix), base.profile, center)


_CLOSED: dict[type, Callable[[Any, Shape], Source | None]] = {
    dist.Normal: _location_scale(2.0),
    dist.Laplace: _location_scale(1.0),
    dist.Uniform: _uniform,
    dist.MultivariateNormal: _gaussian(_normal_factor),
    dist.LowRankMultivariateNormal: _gaussian(_low_rank_factor),
    dist.MatrixNormal: _gaussian(_matrix_factor),
    dist.StudentT: _student,
    dist.MultivariateStudentT: _student,
    dist.MixtureGeneral: _mixture,
    dist.MixtureSameFamily: _mixture,
    dist.TransformedDistribution: _affine_image,
    GibbsPrior: _gibbs,
    GibbsMixture: _clusters,
}
_SLICEABLE = {
    dist.Normal,
    dist.Laplace,
    dist.Uniform,
    dist.MultivariateNormal,
    dist.StudentT,
    dist.MultivariateStudentT,
}

_ALWAYS_LOG_CONCAVE = (
    "AsymmetricLaplace CirculantNormal Exponential GaussianRandomWalk Gompertz Gumbel HalfNormal "
    "Laplace Logistic MultivariateNormal Normal SoftLaplace Uniform"
)
_LOG_CONCAVE_IF: dict[type, Callable[[Any], Any]] = {
    **{getattr(dist, name): lambda _: True for name in _ALWAYS_LOG_CONCAVE.split()},
    **dict.fromkeys((dist.Gamma, dist.Chi2, dist.Weibull), lambda P: P.concentration >= 1),
    dist.Beta: lambda P: np.minimum(P.concentration0, P.concentration1) >= 1,
    dist.TransformedDistribution: lambda P: _is_affine(P) and _is_log_concave(P.base_dist),
    **dict.fromkeys(
        (
            dist.LeftTruncatedDistribution,
            dist.RightTruncatedDistribution,
            dist.TwoSidedTruncatedDistribution,
        ),
        lambda P: _is_log_concave(P.base_dist),
    ),
}


def _is_log_concave(P: dist.Distribution) -> bool:
    core = _core(P)
    return bool(np.all(_LOG_CONCAVE_IF.get(type(core), lambda _: False)(core)))
