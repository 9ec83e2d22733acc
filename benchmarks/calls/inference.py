"""What a posterior answers besides its draws, and `compare`."""

from contextlib import suppress
from functools import partial

import numpy as np
from scipy import stats

import gibbsprior as gp
from calls import Call


def body_of(kind, dim, rng):
    def ellipsoid():
        return gp.Ellipsoid(np.eye(dim) + rng.standard_normal((dim, dim)) / (2 * dim**0.5))

    return {
        "ellipsoid": ellipsoid,
        "union of 8": lambda: gp.SoftUnion([ellipsoid() for _ in range(8)]),
        "ℓ1": lambda: gp.LpBall(dim, 1),
        "ℓ0.7": lambda: gp.LpBall(dim, 0.7),
    }[kind]()


def problem(kind, dim, stack):
    rng = np.random.default_rng(0)
    A = rng.standard_normal((dim // 2, dim)) / dim**0.5
    return gp.GibbsPrior(body_of(kind, dim, rng)), A, rng.laplace(size=(*stack, dim)), rng


def posterior(kind, dim, stack=(), bounds=None):
    """A function that poses the problem anew, since a posterior remembers its evidence."""
    prior, A, x, rng = problem(kind, dim, stack)
    y = (x if bounds is None else abs(x)) @ A.T + 0.3 * rng.standard_normal((*stack, len(A)))
    return partial(gp.Posterior, prior, A, y, 0.3, bounds=bounds)


def image_posterior(side):
    truth = np.kron(np.random.default_rng(0).random((8, 8)), np.ones((side // 8,) * 2))
    blur = gp.operators.Convolution(gp.operators.gaussian_kernel(1.5), truth.shape, "periodic")
    y = blur(truth) + 0.05 * np.random.default_rng(1).standard_normal(truth.shape)
    return partial(gp.Posterior, gp.total_variation_prior(truth.shape, weight=10), blur, y, 0.05)


def ask(method, make, *arguments, **options):
    pose = make(*arguments, **options)
    return lambda: getattr(pose(), method)()


def against_gaussian(method, kind, dim):
    pose, truth = posterior(kind, dim), stats.norm(np.zeros(dim), 1.4)
    return lambda: getattr(pose(), method)(truth)


def comparison(count):
    ellipsoid, A, signals, _ = problem("ellipsoid", 16, (count,))
    rivals = {
        "ellipsoid": ellipsoid,
        "union": problem("union of 8", 16, ())[0],
        "ℓ1": problem("ℓ1", 16, ())[0],
        "Gaussian": stats.norm(np.zeros(16), 1.4),
    }
    return lambda: gp.compare(rivals, A, signals, 0.3)


def by_dimension(method, kinds, dims):
    return [
        Call(f"{method}, {kind}", f"d = {dim}", partial(ask, method, posterior, kind, dim))
        for kind in kinds
        for dim in dims
    ]


def by_side(method):
    return [
        Call(f"{method}, TV deblurring", f"{n}×{n}", partial(ask, method, image_posterior, n))
        for n in (64, 208)
    ]


def by_stack(method, counts):
    return [
        Call(
            f"{method}, ℓ1",
            f"d = 16, stack of {n}",
            partial(ask, method, posterior, "ℓ1", 16, (n,)),
        )
        for n in counts
    ]


def past_the_limit():
    pose = image_posterior(208)

    def refused():
        with suppress(ValueError):
            pose().log_evidence()

    return refused


CALLS = [
    *by_dimension("map", ["union of 8", "ℓ1"], [32, 320]),
    *by_dimension("map", ["ℓ0.7"], [16, 160]),
    *by_stack("map", [100, 1000]),
    *by_side("map"),
    *by_dimension("log_evidence", ["union of 8", "ℓ1"], [16, 160]),
    *[
        Call(
            "log_evidence, ℓ1 with bounds",
            f"d = {dim}",
            partial(ask, "log_evidence", posterior, "ℓ1", dim, bounds=(0, None)),
        )
        for dim in (4, 40)
    ],
    Call("log_evidence, refused", "208×208", past_the_limit),
    *by_dimension("log_concavity", ["union of 8"], [32, 320]),
    *[
        Call(f"{method}, ℓ1", f"d = {dim}", partial(against_gaussian, method, "ℓ1", dim))
        for method in ("tv_bound", "reweight")
        for dim in (6, 60)
    ],
    *[
        Call("compare, 4 priors", f"d = 16, {count} signals", partial(comparison, count))
        for count in (20, 200)
    ],
]
