"""A map of where the posterior's mass lies: in which part, and at which variances.

A point holds the logarithm of the part's variance, and that of the noise's if it is unknown. Each
part has a lattice of them, which spreads from a seed for as far as the mass does, and is halved
until it resolves the peak.
"""

import itertools
from collections.abc import Callable, Sequence

import numpy as np
from scipy import special

from gibbsprior.samplers.chains import Draws
from gibbsprior.samplers.parts.propagation import Fit

Fitter = Callable[[np.ndarray, Fit | None], Fit]
"""The fit at a point, given one nearby."""

_DEPTH = 8.0
_HOPELESS = 25.0
_FIRST_SPACING = 2.0
_MOST_BEND = 3.0
_NODES = {1: 32, 2: 128}
_ANCHORS = {1: 8, 2: 16}
_FLAT_SHARE = 0.15


class _Lattice:
    """One part's fits, under their offsets from the seed."""

    def __init__(self, fitter: Fitter, seed: np.ndarray) -> None:
        self.fitter, self.seed, self.spacing = fitter, seed, np.full(len(seed), _FIRST_SPACING)
        self.fits = {(0.0,) * len(seed): fitter(seed, None)}

    def height(self, node: tuple[float, ...]) -> float:
        value = self.fits[node].log_mass if node in self.fits else np.nan
        return value if np.isfinite(value) else -1e300

    @property
    def peak(self) -> tuple[float, ...]:
        return max(self.fits, key=self.height)

    def explore(self, rival: float) -> None:
        """Spread and refine, unless the part is hopeless beside one of this height."""
        axes = len(self.seed)
        for _ in range(12):
            count, peak = self._spread(rival), self.peak
            steps = np.diag(self.spacing)
            sides = [[self.height(tuple(peak + s)) for s in (step, -step)] for step in steps]
            drops = self.height(peak) - np.array(sides)
            is_coarse = drops.sum(axis=1) > _MOST_BEND
            # A concave peak between the nodes is no higher than this.
            is_hopeless = self.height(peak) + drops.max(axis=1).sum() / 2 < rival - _HOPELESS
            if is_hopeless or not is_coarse.any() or count * 2 ** is_coarse.sum() > _NODES[axes]:
                return
            self.spacing = self.spacing / (1 + is_coarse)

    def _spread(self, rival: float) -> int:
        """Fit the neighbours of each node that matters, and count those nodes."""
        steps = self.spacing * list(itertools.product((0, -1, 1), repeat=len(self.seed)))
        done: set[tuple[float, ...]] = set()
        while len(done) < _NODES[len(self.seed)] and (waiting := self.fits.keys() - done):
            node, top = max(waiting, key=self.height), self.height(self.peak)
            if self.height(node) < min(top, max(top - _DEPTH, rival - _HOPELESS)):
                break
            done.add(node)
            for other in map(tuple, node + steps):
                if other not in self.fits:
                    self.fits[other] = self.fitter(self.seed + other, self.fits[node])
        return len(done)


def mesh(fitters: Sequence[Fitter], seeds: np.ndarray) -> Draws:
    """Arrays led by the part, of sizes that do not depend on the data.

    "nodes" are points with their "log_masses", a "spacing" apart, and the "log_weights" to propose
    them with. Fewer points, the "anchors", keep their "sites" and "means", and the "orders" of the
    entries from the freest. The first anchor is the peak.
    """
    lattices = [_Lattice(*pair) for pair in zip(fitters, seeds, strict=True)]
    rival = -np.inf
    for lattice in sorted(lattices, key=lambda lattice: -lattice.height(lattice.peak)):
        lattice.explore(rival)
        rival = max(rival, lattice.height(lattice.peak))
    each = [_arrays(lattice) for lattice in lattices]
    arrays = {name: np.stack([own[name] for own in each]) for name in each[0]}
    # Flatter weights insure against a part or a tail whose mass the fits underrate.
    sharp, flat = (special.softmax(arrays["log_masses"] / power) for power in (1, 3))
    weights = (1 - _FLAT_SHARE) * sharp + _FLAT_SHARE * flat
    return arrays | {"log_weights": np.log(np.maximum(weights, 1e-300))}


def _arrays(lattice: _Lattice) -> Draws:
    axes = len(lattice.seed)
    nodes = sorted(lattice.fits, key=lattice.height, reverse=True)[: _NODES[axes]]
    points, heights = np.array(nodes), np.array([lattice.height(node) for node in nodes])
    # Each further anchor goes where most mass lies far from the others.
    anchors, distances = [0], np.full(len(nodes), np.inf)
    while len(anchors) < _ANCHORS[axes]:
        distances = np.minimum(distances, ((points - points[anchors[-1]]) ** 2).sum(axis=1))
        anchors.append(int((distances * np.exp((heights - heights[0]) / 2)).argmax()))
    fits, spare = [lattice.fits[nodes[index]] for index in anchors], _NODES[axes] - len(nodes)
    logs = heights + np.log(lattice.spacing).sum()
    return {
        "nodes": lattice.seed + np.pad(points, ((0, spare), (0, 0))),
        "log_masses": np.pad(logs, (0, spare), constant_values=-np.inf),
        "spacing": lattice.spacing,
        "anchors": lattice.seed + points[anchors],
        "sites": np.stack([fit.sites for fit in fits]),
        "means": np.stack([fit.mean for fit in fits]),
        "orders": np.stack([np.argsort(-fit.freedom) for fit in fits]).astype(np.int32),
    }
