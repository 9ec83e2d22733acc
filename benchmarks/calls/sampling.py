"""Each sampler through `sample` or `summarize`, at the defaults unless a row says otherwise."""

import warnings
from functools import partial

import numpy as np
import problems
from skimage import data, transform

import gibbsprior as gp
from calls import Call


def timed(pose, method="sample", **options):
    def prepare():
        import arviz  # noqa: F401 (imports are not timed)

        warnings.simplefilter("ignore", gp.SamplingWarning)
        arguments, keywords = pose()
        return lambda: getattr(gp.Posterior(*arguments, **keywords), method)(**options)

    return prepare


def signal(builder, dim, stack=None, **keywords):
    problem = builder(dim, 0.03, 2)
    y = (
        problem.measurements(0)[0]
        if stack is None
        else noisy(problem.A @ problem.signals[0], stack)
    )
    return (problem.prior(), problem.A, y, problem.noise), keywords


def noisy(clean, count):
    return clean + 0.03 * np.random.default_rng(0).standard_normal((count, *clean.shape))


def sensing(body):
    rng = np.random.default_rng(0)
    A = rng.standard_normal((body.dim // 2, body.dim)) / body.dim**0.5
    return (gp.GibbsPrior(body), A, noisy(A @ rng.standard_normal(body.dim), 1)[0], 0.03), {}


def union(dim, **keywords):
    factors = np.random.default_rng(1).standard_normal((8, dim, dim)) / dim
    body = gp.SoftUnion([gp.Ellipsoid(np.eye(dim) / dim + f) for f in factors])
    return sensing(body)[0], keywords


def clusters(dim):
    rng = np.random.default_rng(1)
    X = rng.normal(size=(2000, dim)) + rng.normal(size=(4, dim))[np.arange(2000) % 4]
    return (gp.fit(X, clusters=4), *sensing(gp.LpBall(dim, 2))[0][1:]), {}


def image(family, side, operator=None, counts=False, **keywords):
    truth = transform.resize(data.camera() / 255, (side, side), anti_aliasing=True)
    prior = gp.fit(truth[None], family, scale="fixed")
    if operator is None:
        A = gp.operators.Convolution(gp.operators.gaussian_kernel(1.2), truth.shape, "periodic")
    else:
        A = operator(truth.shape)
    if counts:
        A = A.scaled(200.0)
        y, noise = np.random.default_rng(0).poisson(A(truth) + 1), gp.PoissonCounts(1.0)
        return (prior, A, y, noise), {"bounds": (0, None)}
    return (prior, A, noisy(A(truth), 1)[0], 0.03), keywords


def rows(name, size, values, pose, **options):
    return [Call(name, size.format(v), timed(partial(pose, v), **options)) for v in values]


SHORT = {"method": "summarize", "draws": 200, "chains": 2}
ellipsoid, sparse = partial(signal, problems.ellipsoid), partial(signal, problems.sparse)
steps = partial(signal, problems.total_variation)

CALLS = [
    *rows("exact", "d = {:,}", (100, 1000), ellipsoid),
    *rows("independence", "8 parts, d = {}", (40, 400), union),
    *rows("mixture", "4 clusters, d = {}", (16, 160), clusters),
    *rows("parts", "8 parts, bounds, d = {}", (4, 40), partial(union, bounds=(-3, 3))),
    *rows("gibbs, ℓ1", "d = {:,}", (100, 1000), sparse),
    *rows("gibbs, total variation", "d = {:,}", (100, 1000), steps),
    *rows("gibbs, with bounds", "d = {}", (30, 300), partial(sparse, bounds=(-2, 2))),
    *rows("nuts", "d = {}", (50, 500), partial(signal, problems.custom)),
    *rows("bridge", "ℓ0.8, d = {}", (4, 40), lambda dim: sensing(gp.LpBall(dim, 0.8))),
    *rows(
        "exact, `summarize`",
        "{:,} y, d = 32",
        (100, 1000),
        partial(ellipsoid, 32),
        method="summarize",
    ),
    *rows(
        "gibbs, `summarize`", "{:,} y, d = 32", (10, 100), partial(sparse, 32), method="summarize"
    ),
    *rows(
        "stationary image, 2 × 200 draws", "{}²", (80, 250), partial(image, "stationary"), **SHORT
    ),
    *rows("tv image, 2 × 200 draws", "{}²", (48, 150), partial(image, "tv"), **SHORT),
    *rows("wavelet image, 2 × 200 draws", "{}²", (48, 160), partial(image, "wavelet"), **SHORT),
    *rows(
        "tv image, bounds, 2 × 200 draws",
        "{}²",
        (32, 100),
        partial(image, "tv", bounds=(0, 1)),
        **SHORT,
    ),
    *rows(
        "tv image, counts, 2 × 200 draws",
        "{}²",
        (24, 76),
        partial(image, "tv", counts=True),
        **SHORT,
    ),
]
