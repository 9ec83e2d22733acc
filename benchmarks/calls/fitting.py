"""Each family's fit, the automatic choice, a given body and the estimator."""

import functools

import numpy as np

import gibbsprior as gp
from calls import Call


def signals(count, dim):
    """Sparse mixtures of twice as many atoms as dimensions, of four kinds."""
    rng = np.random.default_rng(0)
    spreads = np.exp(rng.normal(size=(4, 2 * dim)))[rng.integers(4, size=count)]
    return spreads * rng.laplace(size=(count, 2 * dim)) @ rng.normal(size=(2 * dim, dim))


def images(count, side):
    return np.random.default_rng(0).laplace(size=(count, side, side)).cumsum(1).cumsum(2)


def fitting(make, size, family, **options):
    def prepare():
        return functools.partial(gp.fit, make(*size), family, **options)

    return prepare


def given_body(count, dim):
    return functools.partial(gp.fit, signals(count, dim), gp.LpBall(dim, 1))


def estimator(count, dim):
    X, model = signals(count, dim), gp.GibbsEstimator("union", components=4)
    return lambda: model.fit(X).score(X)


def from_measurements(count, dim):
    A = np.random.default_rng(1).normal(size=(count, dim // 4, dim))
    Y = (A @ signals(count, dim)[..., None])[..., 0]
    return functools.partial(gp.fit, Y, "ellipsoid", A=A, noise=1.0)


def in_words(size):
    return "n = {:,}, d = {}".format(*size)


# The second size has ten times the numbers of the first.
USUAL, SMALL = [(2000, 32), (10_000, 64)], [(2000, 8), (5000, 32)]
FAMILIES = {
    "auto": (USUAL, "auto", {}),
    "auto, convex": (USUAL, "auto", {"convex": True}),
    "ellipsoid": (USUAL, "ellipsoid", {}),
    "ellipsoid, random scale": (USUAL, "ellipsoid", {"scale": "random"}),
    "union of 8": (USUAL, "union", {"components": 8}),
    "4 clusters": (USUAL, "auto", {"clusters": 4}),
    "ellipsoid, noisy examples": (USUAL, "ellipsoid", {"noise": 1.0}),
    "lp": (USUAL, "lp", {}),
    "analysis": (SMALL, "analysis", {}),
    "dictionary": (SMALL, "dictionary", {}),
    "schatten, square map": ([(2000, 9), (5000, 36)], "schatten", {}),
    "schatten, wide map": ([(2000, 3), (7500, 8)], "schatten", {}),
    "flow": (SMALL, "flow", {}),
}

CALLS = [
    Call(f"fit, {name}", in_words(size), fitting(signals, size, family, **options))
    for name, (sizes, family, options) in FAMILIES.items()
    for size in sizes
]
CALLS += [
    Call(name, in_words(size), functools.partial(prepare, *size))
    for name, prepare in [
        ("fit, a given body", given_body),
        ("fit, one A for each", from_measurements),
        ("GibbsEstimator", estimator),
    ]
    for size in USUAL
]
CALLS += [
    Call(f"fit, {family}", f"{count} images of {side}²", fitting(images, (count, side), family))
    for family in ("tv", "isotropic_tv", "wavelet", "stationary", "filters")
    for count, side in [(32, 64), (80, 128)]
]
CALLS += [
    Call("fit, experts", f"1 image of {side}²", fitting(images, (1, side), "experts"))
    for side in (128, 405)
]
