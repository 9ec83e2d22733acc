"""Frozen SciPy distributions as sources. Array parameters give independent coordinates."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import stats

from gibbsprior.projection.sources.base import Source
from gibbsprior.projection.sources.gaussian import (
    covariance_factor,
    elliptical,
    independent_powers,
    require_dense,
)
from gibbsprior.projection.sources.mixture import mixture_of
from gibbsprior.projection.sources.tabulated import tabulated

Parameters = dict[str, np.ndarray]


def is_from_scipy(P: Any) -> bool:
    """Whether ``P`` is one of SciPy's distribution objects."""
    return any(cls.__module__.startswith("scipy.stats") for cls in type(P).__mro__)


def scipy_source(P: Any, for_rays: bool = False) -> Source:
    """``P`` as a source: in closed form where its family has one, otherwise as a table."""
    if isinstance(P, stats.rv_continuous) and not P.numargs:
        P = P()
    kind = type(P).__name__
    if isinstance(getattr(P, "dist", None), type(stats.vonmises)):
        # SciPy repeats this density along the whole line. One turn about its mean is a density.
        P = stats.vonmises_line(*P.args, **P.kwds)
    if kind == "rv_continuous_frozen":
        return _univariate(P, for_rays)
    if kind in _BY_CLASS:
        return _BY_CLASS[kind](P)
    if hasattr(P, "icdf") and not any("Discrete" in cls.__name__ for cls in type(P).__mro__):
        return tabulated(P, P.icdf, is_log_concave=False, for_rays=for_rays)
    if callable(P):
        raise TypeError(
            "P must be a frozen SciPy distribution, such as stats.gamma(3), but got a family "
            f"({kind}). Call it with its parameters."
        )
    raise ValueError(
        f"Theorem 3 needs a density on all of R^d, and SciPy's {kind} is discrete, confined to a "
        "surface or not supported. Write its log density with jax.numpy, or use fit on its draws."
    )


def _univariate(P: Any, for_rays: bool) -> Source:
    names = [*(P.dist.shapes or "").replace(",", " ").split(), "loc", "scale"]
    given = {"loc": 0.0, "scale": 1.0, **dict(zip(names, P.args, strict=False)), **P.kwds}
    arrays = np.broadcast_arrays(*(np.asarray(value, float) for value in given.values()))
    values = dict(zip(given, arrays, strict=True))
    # A user's subclass may borrow the name of a built-in family.
    is_built_in = type(P.dist) is type(vars(stats).get(P.dist.name, P))
    name = P.dist.name if is_built_in else None
    closed = _CLOSED.get(name, lambda _: None)(values)
    if closed is not None:
        return closed
    is_log_concave = bool(np.all(_LOG_CONCAVE_IF.get(name, lambda _: False)(values)))
    return tabulated(P, P.ppf, is_log_concave, for_rays)


def _generalised_normal(v: Parameters) -> Source | None:
    p = float(v["beta"].flat[0])
    if np.ptp(v["beta"]) > 0 or not p > 0:
        return None
    return independent_powers(v["loc"], v["scale"] / p ** (1 / p), p)


def _student(v: Parameters) -> Source | None:
    if v["loc"].size > 1:
        return None
    return elliptical(v["loc"], v["scale"].reshape(1, 1), v.get("df", np.ones(1)).item())


def _kernel_estimate(P: Any) -> Source:
    if P.n > 512:
        raise ValueError(
            f"A kernel density estimate may have up to 512 points, but this one has {P.n}. Use fit "
            "on the points instead."
        )
    factor = covariance_factor(P.covariance)
    return mixture_of(P.weights, [elliptical(point, factor) for point in P.dataset.T])


def _matrix_normal(P: Any) -> Source:
    require_dense(P.mean.size)
    return elliptical(P.mean, np.kron(covariance_factor(P.rowcov), covariance_factor(P.colcov)))


def _normal(P: Any) -> Source:
    loc, scale = np.broadcast_arrays(P.mean(), P.standard_deviation())
    return independent_powers(loc, scale, 2.0)


_BY_CLASS: dict[str, Callable[[Any], Source]] = {
    "multivariate_normal_frozen": lambda P: elliptical(P.mean, covariance_factor(P.cov)),
    "multivariate_t_frozen": lambda P: elliptical(P.loc, covariance_factor(P.shape), P.df),
    "matrix_normal_frozen": _matrix_normal,
    "gaussian_kde": _kernel_estimate,
    "Normal": _normal,
    "StandardNormal": _normal,
    "Mixture": lambda P: mixture_of(np.asarray(P.weights), list(map(scipy_source, P.components))),
}

_CLOSED: dict[str | None, Callable[[Parameters], Source | None]] = {
    "norm": lambda v: independent_powers(v["loc"], v["scale"], 2.0),
    "laplace": lambda v: independent_powers(v["loc"], v["scale"], 1.0),
    "uniform": lambda v: independent_powers(v["loc"] + v["scale"] / 2, v["scale"] / 2, math.inf),
    "gennorm": _generalised_normal,
    "t": _student,
    "cauchy": _student,
}

_ALWAYS_LOG_CONCAVE = (
    "expon exponnorm gumbel_l gumbel_r halfnorm hypsecant laplace_asymmetric loggamma logistic "
    "maxwell rayleigh semicircular skewnorm trapezoid triang truncexpon truncnorm"
)
_LOG_CONCAVE_IF: dict[str | None, Callable[[Parameters], Any]] = {
    **dict.fromkeys(_ALWAYS_LOG_CONCAVE.split(), lambda _: True),
    "beta": lambda v: np.minimum(v["a"], v["b"]) >= 1,
    "chi": lambda v: v["df"] >= 1,
    "chi2": lambda v: v["df"] >= 2,
    "gamma": lambda v: v["a"] >= 1,
    "gennorm": lambda v: v["beta"] >= 1,
    "weibull_min": lambda v: v["c"] >= 1,
}
