"""The search for two points that prove a body is not convex.

It works on chords of the unit sphere of the body's rounding ellipsoid, where the body's own draws
lie. Circles are scanned for the chords along which the gauge bends least, and gradient descent
then moves and turns those chords to bend it less.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from gibbsprior.core.verdict import Verdict
from gibbsprior.gauges.base import Gauge
from gibbsprior.gauges.rounding import DENSE_LIMIT, colored, gauges_and_gradients, rounding_factor

DECIDED_LIMIT = 3
"""The largest dimension in which the search is dense enough to decide convexity."""

_PLAIN_VIOLATION = 1e-5


class _Budget(NamedTuple):
    circles: int
    points: int
    block: int
    rounds: int


def _budget(dim: int) -> _Budget:
    if dim <= DECIDED_LIMIT:
        return _Budget(1, 4096, 1024, 30) if dim == 2 else _Budget(96, 256, 1024, 60)
    return _Budget(33, 64, 128, 120) if dim <= DENSE_LIMIT else _Budget(3, 16, 16, 20)


class _Chords(NamedTuple):
    """The points cos(angle)·middle ± sin(angle)·along, for orthonormal middle and along."""

    middle: np.ndarray
    along: np.ndarray
    angle: np.ndarray

    def points(self) -> np.ndarray:
        """The two ends and the midpoint, of shape (3, chords, dim)."""
        middle = np.cos(self.angle)[:, None] * self.middle
        half = np.sin(self.angle)[:, None] * self.along
        return np.stack([middle + half, middle - half, middle])


class _Search:
    """The gauge in the coordinates of the rounding ellipsoid."""

    def __init__(self, body: Gauge, seed: int) -> None:
        self.body, self.rng = body, np.random.default_rng(seed)
        self.factor, self.budget = rounding_factor(body), _budget(body.dim)

    def signals(self, z: np.ndarray) -> np.ndarray:
        return colored(self.factor, z)

    def evaluate(self, z: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        gauges, slopes = gauges_and_gradients(self.body, self.signals(z), self.budget.block)
        return gauges, colored(self.factor.T, slopes)

    def rounding_error(self) -> float:
        """The gauge's relative noise, which shows as a failure of homogeneity."""
        z = self.rng.standard_normal((self.budget.block // 2, self.body.dim))
        near, far = self.evaluate(np.stack([z, 1.7 * z]))[0]
        return abs(far / (1.7 * near) - 1).max()

    def planes(self) -> np.ndarray:
        """Pairs of signals: random ones, and ones on the axes."""
        count, dim = self.budget.circles, self.body.dim
        if dim == 2:
            return np.eye(2)[None]
        pairs = self.signals(self.rng.standard_normal((count, 2, dim)))
        # Cusps usually lie where entries vanish.
        for pair, kind in zip(pairs, np.arange(count) % 3, strict=True):
            first, second = self.rng.choice(dim, 2, replace=False)
            if kind > 0:
                pair[0, second], pair[1] = 0, np.arange(dim) == second
            if kind > 1:
                pair[0] = np.arange(dim) == first
        return pairs

    def scan(self, planes: np.ndarray, size: int) -> _Chords:
        """For each of several lengths, the chords that bend the gauge least on ``size``-gons."""
        inverse = np.linalg.inv(self.factor) if self.factor.ndim == 2 else 1 / self.factor
        circles = np.linalg.qr(colored(inverse, planes).swapaxes(1, 2))[0].swapaxes(1, 2)
        turns = 2 * np.pi * np.arange(size) / size
        ring = np.stack([np.cos(turns), np.sin(turns)], axis=1)
        gauges = self.evaluate(ring @ circles)[0]
        strides = np.unique(np.geomspace(1, size // 8, 4).round().astype(int))
        share, found = self.budget.block // 3 // len(strides), []
        for stride in strides:
            ends = np.roll(gauges, stride, 1) + np.roll(gauges, -stride, 1)
            # One chord from each arc, lest all descend into the same hollow.
            arcs = (ends / gauges).reshape(-1, max(size // 128, 8))
            best = np.argsort(arcs.min(axis=1))[:share]
            circle, place = divmod(best * arcs.shape[1] + arcs.argmin(axis=1)[best], size)
            middle, along = (
                np.einsum("nk,nkd->nd", ring[(place + shift) % size], circles[circle])
                for shift in (0, size // 4)
            )
            found.append((middle, along, np.full(len(best), turns[stride])))
        return _Chords(*map(np.concatenate, zip(*found, strict=True)))

    def run(self, likely_planes: np.ndarray | None) -> Iterator[tuple[_Chords, np.ndarray]]:
        """Descend from a fine scan of the likely planes, then from a scan of many others."""
        if likely_planes is not None and self.body.dim > 2:
            yield from self.descend(
                self.scan(likely_planes, 1024 if len(likely_planes) < 8 else 128)
            )
        yield from self.descend(self.scan(self.planes(), self.budget.points))

    def assess(self, chords: _Chords) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Each chord's violation, and its directions of ascent in the middle and along it."""
        (first, second, middle), slopes = self.evaluate(chords.points())
        violation = 2 * middle / (first + second) - 1
        to_move = 2 * slopes[2] / (1 + violation[:, None]) - slopes[0] - slopes[1]
        return violation, to_move, slopes[1] - slopes[0]

    def descend(self, chords: _Chords) -> Iterator[tuple[_Chords, np.ndarray]]:
        """Ever better chords with their violations. Each keeps its own step sizes."""
        state = (*chords[:2], *self.assess(chords))
        yield chords, state[2]
        # The shortest chords shrink further, to see curvature between close kinks.
        shrunk = (chords.angle == chords.angle.min()) & (np.arange(len(chords.angle)) % 2 == 1)
        angle = np.where(shrunk, chords.angle / 16, chords.angle)
        state = (*chords[:2], *self.assess(chords._replace(angle=angle)))
        steps = np.full((2, len(angle), 1), 0.01 if self.body.dim == 2 else 0.3)
        for index in range(self.budget.rounds):
            middle, along, violation, to_move, to_turn = state
            is_turn = self.body.dim > 2 and index % 2 == 0
            step = steps[int(is_turn)]
            if is_turn:
                along = along + step * _unit(_across(_across(to_turn, middle), along))
            else:
                # Moving the middle drags the chord round, to keep the two orthogonal.
                drag = np.tan(angle) * (to_turn * middle).sum(axis=1)
                ascent = _unit(_across(to_move - drag[:, None] * along, middle))
                middle = _unit(middle + step * ascent)
            trial = _Chords(middle, _unit(_across(along, middle)), angle)
            proposed = (*trial[:2], *self.assess(trial))
            better = proposed[2] > violation
            for old, new in zip(state, proposed, strict=True):
                old[better] = new[better]
            step[:] = np.minimum(step * np.where(better, 1.3, 0.4)[:, None], 1)
            yield _Chords(state[0], state[1], angle), state[2]


def _unit(rows: np.ndarray) -> np.ndarray:
    return rows / np.maximum(np.linalg.norm(rows, axis=1, keepdims=True), 1e-300)


def _across(rows: np.ndarray, units: np.ndarray) -> np.ndarray:
    return rows - (rows * units).sum(axis=1, keepdims=True) * units


def general_convexity(
    body: Gauge, seed: int, *, planes: np.ndarray | None = None, tolerance: float = 1e-12
) -> Verdict:
    """Search for a witness. Only in two and three dimensions does finding none decide.

    Args:
        body: The body.
        seed: The seed of the search.
        planes: Pairs of vectors, of shape (n, 2, dim), whose planes are likely to hold a witness.
        tolerance: The gauge's relative error, if it has more than rounding error.
    """
    search = _Search(body, seed)
    largest = tolerance + 100 * search.rounding_error()
    witness, enough = None, max(largest, _PLAIN_VIOLATION)
    for chords, violations in search.run(planes):
        best = np.argmax(np.nan_to_num(violations, nan=-1))
        if violations[best] > largest:
            largest, witness = violations[best], search.signals(chords.points()[:2, best])
        if largest > enough:
            break
    if witness is not None:
        reason = (
            "the gauge at the midpoint of two points exceeds the mean of their gauges by a "
            f"fraction {largest:.2g}"
        )
        return Verdict(False, True, reason, (witness[0], witness[1]))
    if body.dim <= DECIDED_LIMIT:
        return Verdict(True, False, "a dense numerical check found no negative curvature")
    return Verdict(None, False, "a gradient search found no witness, which proves nothing")


def least_curvature(body: Gauge, seed: int) -> float:
    """The least relative curvature of the gauge found on a circle: (g + g″)/g in the plane.

    It is negative when the body is not convex. It comes from differences of gradients, so it
    resolves hollows too shallow for any pair of points to show in float64.
    """
    search = _Search(body, seed)
    *_, (chords, _) = search.run(None)
    # The nudge keeps the ends off the axes, where a gauge may have no gradient.
    middle = _unit(chords.middle + 1e-9 * search.rng.standard_normal(chords.middle.shape))
    least = np.inf
    for angle in (chords.angle, np.full(len(middle), 1e-4)):
        gauges, slopes = search.evaluate(_Chords(middle, chords.along, angle).points())
        turning = ((slopes[0] - slopes[1]) * chords.along).sum(axis=1)
        least = min(least, (turning / (2 * np.sin(angle) * gauges[2])).min())
    return least
