"""Bodies, their geometry, priors and operators."""

from functools import partial
from itertools import count

import jax
import numpy as np

import gibbsprior as gp
from calls import Call


def normal(*shape):
    return np.random.default_rng(0).standard_normal(shape)


def tied_gauge(x):
    return abs(x).sum() + abs(x.sum())


def ellipsoids(dim):
    return [gp.Ellipsoid(M) for M in np.eye(dim) + 0.3 * normal(8, dim, dim) / dim**0.5]


def matrix_side(dim):
    return int(dim**0.5) + 1


BODIES = {
    "ℓ1.5": lambda d: gp.LpBall(d, 1.5),
    "ellipsoid": lambda d: gp.Ellipsoid(normal(d, d)),
    "union of 8": lambda d: gp.Union(ellipsoids(d)),
    "polytope": lambda d: gp.Polytope.from_vertices(
        np.vstack([normal(d, d), -np.eye(d), np.eye(d)])
    ),
    "nuclear ball": lambda d: gp.SchattenBall((int(d**0.5),) * 2, 1),
    "dictionary": lambda d: gp.LinearImage(gp.LpBall(2 * d, 1), normal(d, 2 * d)),
    "wide nuclear image": lambda d: gp.LinearImage(
        gp.SchattenBall((matrix_side(d),) * 2, 1), normal(d, matrix_side(d) ** 2)
    ),
    "total variation": lambda d: gp.TotalVariation((int(d**0.5),) * 2),
    "CustomBody": lambda d: gp.CustomBody(tied_gauge, d),
}


def on_points(method):
    return lambda body: partial(method(body), normal(1000, body.dim))


def with_new_seeds(function, *arguments):
    """A body remembers its answer for each seed, which would make a repeat free."""

    def prepare(body):
        seeds, others = count(), [argument(body.dim) for argument in arguments]
        return lambda: function(body, *others, seed=next(seeds))

    return prepare


def ball(dim):
    return gp.LpBall(dim, 2)


def draws(body, number=1000):
    return partial(gp.GibbsPrior(body).sample, jax.random.key(0), (number,))


# What is timed, and for each body its usual dimension.
USES = {
    "gauge of 1,000": (on_points(lambda body: body.gauge), {"wide nuclear image": 6}),
    "radial of 1,000": (on_points(lambda body: body.radial), {"total variation": 1024}),
    "log_prob of 1,000": (on_points(lambda body: gp.GibbsPrior(body).log_prob), {"ellipsoid": 100}),
    "log_volume": (
        with_new_seeds(gp.StarBody.log_volume),
        {"CustomBody": 20, "union of 8": 32, "dictionary": 4},
    ),
    "convexity": (with_new_seeds(gp.StarBody.convexity), {"union of 8": 32}),
    "1,000 prior draws": (draws, {"ℓ1.5": 100, "nuclear ball": 16, "CustomBody": 20}),
    "support of 10": (with_new_seeds(gp.geometry.support, partial(normal, 10)), {"ℓ1.5": 6}),
    "kernel_radius": (with_new_seeds(gp.geometry.kernel_radius), {"union of 8": 3}),
    "hausdorff_distance": (with_new_seeds(gp.geometry.hausdorff_distance, ball), {"ℓ1.5": 2}),
    "lutwak_gap": (with_new_seeds(gp.geometry.lutwak_gap, ball), {"ℓ1.5": 12}),
}

OPERATORS = {
    "Convolution": lambda shape: gp.operators.Convolution(
        gp.operators.gaussian_kernel(2), shape, "periodic"
    ),
    "Wavelet": gp.operators.Wavelet,
    "ParallelBeam, 60 angles": lambda shape: gp.operators.ParallelBeam(shape, 60),
}


def use(prepare, name, dim):
    return prepare(BODIES[name](dim))


def build(name, dim):
    return partial(BODIES[name], dim)


def build_and_apply(name, side):
    image = normal(side, side)
    return lambda: OPERATORS[name](image.shape)(image)


CALLS = [
    *(
        Call(f"build, {name}", f"d = {dim:,}", partial(build, name, dim))
        for name, usual in {"polytope": 6, "CustomBody": 100}.items()
        for dim in (usual, 10 * usual)
    ),
    *(
        Call(f"{call}, {name}", f"d = {dim:,}", partial(use, prepare, name, dim))
        for call, (prepare, sizes) in USES.items()
        for name, usual in sizes.items()
        for dim in (usual, 10 * usual)
    ),
    *(
        Call(
            "prior draws, wide nuclear image",
            f"{number:,} in d = 6",
            partial(use, partial(draws, number=number), "wide nuclear image", 6),
        )
        for number in (1000, 10_000)
    ),
    *(
        Call(f"build and apply, {name}", f"{side}×{side}", partial(build_and_apply, name, side))
        for name in OPERATORS
        for side in (128, 405)
    ),
]
