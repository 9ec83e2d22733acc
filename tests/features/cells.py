"""The axes of the cross of priors and features, on 2×2 signals."""

import itertools
from functools import cache
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from scipy import sparse, stats
from scipy.sparse.linalg import aslinearoperator

import gibbsprior as gp

SHAPE, DIM, LEVEL = (2, 2), 4, 2.0
MIXING = np.eye(DIM) + 0.3 * np.random.default_rng(1).standard_normal((DIM, DIM))
TRUTHS = np.array([[2.6, 1.2, 3.1, 1.9], [0.7, 2.2, 1.4, 2.8]])
TRUE_PRIOR = stats.multivariate_normal(np.full(DIM, LEVEL), 0.7 * MIXING @ MIXING.T)


@cache
def examples():
    rng = np.random.default_rng(0)
    # Sparse sources of varied contrast, so that no family reduces to an ellipsoid.
    sources = rng.laplace(size=(600, DIM)) * np.exp(0.3 * rng.standard_normal((600, 1))) / 1.5
    return (LEVEL + sources @ MIXING.T).reshape(-1, *SHAPE)


def _fitted(family, **options):
    return lambda: gp.fit(examples(), family, scale="random", **options)


def _lopsided_gauge(x):
    return jnp.linalg.norm(x) + 0.6 * jnp.abs(x[0] - x[3]) + 0.4 * x[1]


def _projected():
    covariances = np.stack([MIXING @ MIXING.T, np.diag([2, 0.3, 0.3, 1])])
    parts = dist.MultivariateNormal(np.full(DIM, LEVEL), covariances)
    return gp.project(dist.MixtureSameFamily(dist.Categorical(np.array([0.6, 0.4])), parts))


FAMILIES = {
    "ellipsoid": _fitted("ellipsoid"),
    "lp": _fitted("lp"),
    "union": _fitted("union", components=2),
    "analysis": _fitted("analysis", components=6),
    "dictionary": _fitted("dictionary", components=6),
    "schatten": _fitted("schatten"),
    "flow": _fitted("flow", components=2),
    "tv": _fitted("tv"),
    "isotropic_tv": _fitted("isotropic_tv"),
    "wavelet": _fitted("wavelet"),
    "stationary": _fitted("stationary"),
    "filters": _fitted("filters", components=2),
    "projected": _projected,
    "custom": lambda: gp.fit(
        examples(), gp.CustomBody(_lopsided_gauge, DIM), scale="random", center=LEVEL
    ),
}


@cache
def _learned(family):
    return FAMILIES[family]()


@cache
def prior_of(family, scale):
    """Each body is learned once, and serves both scales."""
    prior = _learned(family)
    if prior.event_shape == SHAPE and prior.scale.is_random == (scale == "random"):
        return prior
    law = gp.RandomScale(6, 5) if scale == "random" else None
    return gp.GibbsPrior(prior.body, prior.center.reshape(SHAPE), shape=SHAPE, scale=law)


_MATRIX = np.array([[1, 0.5, 0, 0.2], [0, 1, 0.7, 0], [0.3, 0, 0.4, 1]])


def _running_sums(x):
    return jnp.cumsum(x.ravel())[1:] / 2


OPERATORS = {
    "matrix": lambda: _MATRIX,
    "sparse": lambda: sparse.csr_array(_MATRIX),
    "function": lambda: _running_sums,
    "convolution": lambda: gp.operators.Convolution([[0.9, 0.3], [0.2, 0.1]], SHAPE, "periodic"),
    "mirrored": lambda: gp.operators.Convolution([[0.2, 0.9, 0.2]], SHAPE),
    "open": lambda: gp.operators.Convolution([[0.9, 0.3]], (2, 1), "open"),
    "fan": lambda: gp.operators.FanBeam(SHAPE, [0, 60], 2, source_distance=4),
    "radon": lambda: gp.operators.Radon(SHAPE, [0, 60]),
    "coils": lambda: gp.operators.MultiCoil(np.eye(2) > 0, [MIXING[:2, :2], 1j * MIXING[2:, 2:]]),
    "fourier": lambda: gp.operators.SubsampledFourier(np.array([[True, True], [False, True]])),
    "complex": lambda: _MATRIX + 0.5j * _MATRIX[::-1],
    "number": lambda: 1.5,
    "linear_operator": lambda: aslinearoperator(_MATRIX),
    "mask": lambda: gp.operators.Mask(np.array([[True, False], [True, True]])),
    "beam": lambda: gp.operators.ParallelBeam(SHAPE, [0, 60], 2),
    "wavelet": lambda: gp.operators.Wavelet(SHAPE, "haar"),
    "composed": lambda: gp.operators.Downsampling((1, 2), SHAPE) @ OPERATORS["convolution"](),
}
SCALES = ("fixed", "random")
NOISES = ("one_sd", "many_sd", "covariance", "unknown", "poisson")
DATA = ("whole", "missing", "stack", "ragged")
BOUNDS = {
    "free": None,
    "positive": (0, None),
    "box": (0.5, 3.0),
    "partial": ([[0, 0], [1, 0]], [[np.inf, 2], [np.inf, np.inf]]),
    "some_free": ([[-np.inf, 1], [1.5, -np.inf]], [[2.5, np.inf], [4, np.inf]]),
}
ROUTES = ("dense", "large")


class Cell(NamedTuple):
    """One problem. The route "large" sends it the way of those too large for dense matrices."""

    family: str
    scale: str
    noise: str
    operator: str
    data: str
    bounds: str
    route: str = "dense"

    def __str__(self):
        return "-".join(self)


def every_cell():
    """The full cross, shuffled so that any first part of it is a fair sample."""
    axes = FAMILIES, SCALES, NOISES, OPERATORS, DATA, BOUNDS, ROUTES
    cells = [Cell(*choice) for choice in itertools.product(*axes)]
    return [cells[index] for index in np.random.default_rng(0).permutation(len(cells))]


def covering_cells():
    """Five cells for each family, which between them have every scale, noise, layout of y, kind of
    bounds and kind of operator. The pairings differ from one family to the next."""
    real_kinds = [
        ("matrix", "number", "linear_operator"),
        ("sparse", "mask", "beam", "fan", "radon"),
        ("function", "composed"),
        ("convolution", "mirrored", "open"),
    ]
    for turn, family in enumerate(FAMILIES):
        # Poisson counts need a real operator with no negative entry, and non-negative signals.
        *operators, for_counts = _rotated([_rotated(kind, turn)[0] for kind in real_kinds], turn)
        operators = _rotated(
            [*operators, _rotated(("fourier", "complex", "coils"), turn)[0]], turn // 4
        )
        *others, non_negative = _rotated(("positive", "box", "partial"), turn)
        bounds = _rotated(("free", "some_free", *others), turn // 3)
        choices = zip(NOISES, [*operators, for_counts], [*bounds, non_negative], strict=True)
        cells = [
            Cell(family, SCALES[(turn + i) % 2], noise, operator, DATA[(turn // 2 + i) % 4], box)
            for i, (noise, operator, box) in enumerate(choices)
        ]
        yield _rotated(cells, turn)


def _rotated(items, turn):
    return [*items[turn % len(items) :], *items[: turn % len(items)]]
