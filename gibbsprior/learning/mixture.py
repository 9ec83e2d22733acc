"""Clusters among signals that are seen only through noisy measurements.

They start from the one ellipsoid, and stop when held-out examples stop gaining, before they have
learned the noise.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import jax
import numpy as np
from scipy import special

from gibbsprior.fitting.clusters.scales import matched_laws
from gibbsprior.fitting.clusters.search import SIZES
from gibbsprior.fitting.clusters.starts import groupings
from gibbsprior.fitting.validation import weighted_mean
from gibbsprior.learning.ellipsoid import MOST_STEPS, Fitted
from gibbsprior.learning.expectation import Expectation, Part, Readings, expect, scale_moments

_PATIENCE, _LAST_STEPS = 4, 3
_NATS = 0.005
_FEWEST_IN_A_CLUSTER = 15


class Clusters(NamedTuple):
    """Parts, with their probabilities, and a typical v of each example under each."""

    parts: list[Part]
    weights: np.ndarray
    variances: np.ndarray


@dataclass(frozen=True)
class Search:
    """The search for clusters within the fitted ellipsoid. ``basis`` takes u to a signal."""

    readings: Readings
    fitted: Fitted
    basis: np.ndarray
    is_concentric: bool
    rng: np.random.Generator
    report: Callable[[], object]

    def best(self, count: int | None) -> Clusters | None:
        """So many clusters, or as many as clearly gain on held-out examples, if any do."""
        out, counts = self.fitted.is_held_out, self.readings.counts
        seen = expect(self.readings, self.fitted.first, self.fitted.seen.variances, self.rng)
        best, highest, size = None, seen.log_evidence[out], 1
        sizes = [size for size in SIZES if size * _FEWEST_IN_A_CLUSTER <= len(counts)]
        for tried in [count] if count else sizes:
            if not count and tried > 2 * size + 1:
                break
            clusters, scores = self._trained(tried, seen)
            gain = weighted_mean(scores - highest, counts[out] / counts[out].sum(), "paired")
            if count or gain.value > 1.5 * gain.stderr:
                best, highest, size = clusters, scores, tried
        for _ in range(_LAST_STEPS):
            if best:
                seens, joint = self._expect(best)
                best = self._step(best.parts, seens, counts * special.softmax(joint, axis=0))
        return best

    def _trained(self, count: int, seen: Expectation) -> tuple[Clusters, np.ndarray]:
        """Clusters of the examples outside the first fold, and the evidence of those inside."""
        whole, out, counts = self.fitted.first, self.fitted.is_held_out, self.readings.counts
        means = seen.vectors(seen.pulls) * seen.variances[:, None] @ (self.basis @ whole.factor).T
        shares = counts / counts.sum()
        (labels,) = groupings(means, shares, count, self.is_concentric, False, self.rng)
        owned = counts * ~out * (labels == np.arange(count)[:, None])
        clusters = self._step([whole] * count, [seen] * count, owned)
        found, highest, idle = (clusters, seen.log_evidence[out]), -np.inf, 0
        for _ in range(MOST_STEPS):
            seens, joint = self._expect(clusters)
            scores = special.logsumexp(joint[:, out], axis=0)
            score = np.average(scores, weights=counts[out])
            idle = 0 if score > highest + _NATS else idle + 1
            if score > highest:
                found, highest = (clusters, scores), score
            if idle >= _PATIENCE:
                break
            owned = counts * ~out * special.softmax(joint, axis=0)
            clusters = self._step(clusters.parts, seens, owned)
        return found

    def _expect(self, clusters: Clusters) -> tuple[list[Expectation], np.ndarray]:
        self.report()
        pairs = zip(clusters.parts, clusters.variances, strict=True)
        seens = [expect(self.readings, part, variances, self.rng) for part, variances in pairs]
        return seens, np.log(clusters.weights)[:, None] + [seen.log_evidence for seen in seens]

    def _step(self, parts: list[Part], seens: list[Expectation], owned: np.ndarray) -> Clusters:
        whole, dim, owned = self.fitted.first, self.readings.dim, owned + 1e-9
        counts, pull = owned.sum(axis=1), float(np.clip(len(whole.center) / 4, 2, 16))
        # Shapes are pooled in the coordinates in which the one ellipsoid is round.
        rounded = np.linalg.solve(whole.factor, np.stack([part.factor for part in parts]))
        shapes = rounded @ rounded.mT
        sizes = np.exp(np.linalg.slogdet(shapes)[1] / len(whole.center))
        shared = np.tensordot(counts / counts.sum() / sizes, shapes, 1)
        logs = np.stack([w @ seen.logs for w, seen in zip(owned, seens, strict=True)])
        moments = scale_moments(logs / counts[:, None], dim)
        dilates, laws = matched_laws(counts, *moments, whole.law.is_random)
        dilates **= whole.law.is_random * counts / (counts + 2)
        moved = []
        for k, (part, seen, own) in enumerate(zip(parts, seens, rounded, strict=True)):
            back = np.linalg.inv(own)
            shape = seen.reshaping(owned[k], pull, sizes[k] * back @ shared @ back.T)
            # A cluster's centre is about as spread as a signal is.
            offset = np.linalg.solve(part.factor, part.center - whole.center)
            shift = seen.shift(owned[k], own.T @ own / (dim + 1), offset)
            center = part.center + (not self.is_concentric) * part.factor @ shift
            law = jax.tree.map(lambda values, k=k: np.asarray(values[k]), laws)
            moved.append(Part(center, dilates[k] * part.factor @ np.linalg.cholesky(shape), law))
        variances = np.stack([seen.variances for seen in seens]) / dilates[:, None] ** 2
        return Clusters(moved, (counts + 1) / (counts + 1).sum(), variances)
