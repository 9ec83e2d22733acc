"""``fit`` with clusters: their number and their shrinkage, chosen on held-out examples."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any

import jax
import numpy as np
from scipy import special

from gibbsprior.core.checks import integer, require_memory
from gibbsprior.core.estimate import Estimate
from gibbsprior.core.space import SignalSpace
from gibbsprior.fitting.clusters.iteration import (
    BLUR,
    MOST_STEPS,
    Assignment,
    Settings,
    Step,
    iterate,
    sharpened,
    sums_of,
)
from gibbsprior.fitting.clusters.leading import LEADING, leading_axes, leading_scores
from gibbsprior.fitting.clusters.starts import TRIAL_STEPS, started
from gibbsprior.fitting.dilate import varies
from gibbsprior.fitting.problem import DenseProblem, Options
from gibbsprior.fitting.report import Candidate, FitReport
from gibbsprior.fitting.sample import Sample
from gibbsprior.fitting.validation import weighted_mean
from gibbsprior.fitting.whitening import NOISE_FLOOR
from gibbsprior.priors.mixture import GibbsMixture
from gibbsprior.structure.mixtures import EllipsoidMixture

SIZES = (2, 3, 4, 6, 8, 16, 32, 64)
"""The numbers of clusters that "auto" tries in turn."""

_FEWEST_IN_A_CLUSTER = 6
_READABLE = 8
_MOST_ENTRIES = 2**24
_MOST_SHRINKAGE, _MOST_PULL = 3.0, 3000.0
_STRIDE = 3.0
_NEGLIGIBLE_NATS = 2e-4
_ENOUGH_TO_TUNE, _ENOUGH_HELD_OUT = 200, 500
_STRAY = 1e-3


@dataclass(frozen=True)
class _Trial:
    """Mixtures of one size on the folds, or an average of several such.

    Attributes:
        members: For each size, its settings and its mixture on the first fold.
        gauges: Those of the held-out examples.
        scores: Their log densities, and those of their leading coordinates.
    """

    members: list[tuple[Settings, EllipsoidMixture]]
    gauges: np.ndarray
    scores: np.ndarray

    @property
    def size(self) -> int:
        return sum(len(mixture) for _, mixture in self.members)


def check_clusters(clusters: Any, family: Any, options: Options) -> int | None:
    """The number that was asked for, or None for "auto"."""
    if isinstance(clusters, str) and clusters != "auto":
        raise ValueError(f"clusters must be 'auto' or a number from 1 up, but got {clusters!r}.")
    count = None if isinstance(clusters, str) else integer("clusters", clusters)
    faults = {
        "Leave the family out": not isinstance(family, str) or family not in ("auto", "ellipsoid"),
        "Leave components out": options.components is not None,
        "Their mixture is not log-concave, so drop convex=True": options.convex,
    }
    for remedy, applies in faults.items():
        if applies and count != 1:
            raise ValueError(f"Each cluster is one ellipsoid. {remedy}, or use clusters=1.")
    return count


def fit_clusters(
    problem: DenseProblem, count: int | None, is_concentric: bool, may_fix_scale: bool
) -> GibbsMixture | None:
    """A mixture of ``count`` clusters. With no count, the best one, unless one cluster will do."""
    search, options = _Search(problem), problem.options
    if count and count > len(problem.pool) / 2:
        raise ValueError(
            f"{count} clusters need at least {2 * count} different examples, but X has "
            f'{len(problem.pool)}. Lower clusters, or use "auto".'
        )
    require_memory("The mixture", (16 * (count or 1), problem.dim, problem.dim), "Lower clusters.")
    shrinkage = 0.03 if options.shrinkage is None else options.shrinkage
    blur = BLUR if options.shrinkage is None else 0
    settings = Settings(shrinkage, search.least_pull, options.random, is_concentric, blur)
    trials = [search.trial(1, settings)]
    most = min(len(problem.pool) / _FEWEST_IN_A_CLUSTER, _MOST_ENTRIES / problem.dim**2)
    for size in [count] if count else [size for size in SIZES if size <= most]:
        trials.append(search.trial(size, trials[-1].members[0][0]))
        if max(trials, key=search.merit).size < size / 2:
            break
    chosen = trials[-1] if count else search.choose(trials)
    if chosen.size == 1:
        return None
    is_random = options.random and not (
        may_fix_scale and not varies(chosen.gauges, search.shares, problem.dim)
    )
    fits = [search.refit(replace(own, is_random=is_random), start) for own, start in chosen.members]
    report = search.report(chosen, trials, max(steps for _, steps in fits))
    mixture = _joined([mixture for mixture, _ in fits])
    whiten = np.diag(1 / problem.frame.spreads)
    return prior_of(mixture, problem.center, whiten, problem.space, report)


def prior_of(
    mixture: EllipsoidMixture,
    origin: np.ndarray,
    whiten: np.ndarray,
    space: SignalSpace,
    report: FitReport,
) -> GibbsMixture:
    """The prior of x, heaviest cluster first, from the mixture of ``whiten``·(x − origin)."""
    order = np.argsort(-mixture.log_weights, kind="stable")
    mixture = jax.tree.map(lambda values: values[order], mixture)
    centers = np.linalg.solve(whiten, mixture.centers.T).T
    middle = np.exp(mixture.log_weights) @ centers
    clusters = replace(
        mixture,
        centers=centers - middle,
        whiteners=mixture.whiteners @ whiten,
        log_determinants=mixture.log_determinants + np.linalg.slogdet(whiten)[1],
    )
    return GibbsMixture._of(clusters, space.unflatten(origin + middle), report, space)


def _average(trials: list[_Trial]) -> _Trial:
    scores = special.logsumexp([trial.scores for trial in trials], axis=0, b=1 / len(trials))
    return _Trial([trial.members[0] for trial in trials], trials[1].gauges, scores)


def _joined(mixtures: Sequence[EllipsoidMixture]) -> EllipsoidMixture:
    """Their average."""
    joined = jax.tree.map(lambda *values: np.concatenate(values), *mixtures)
    return replace(joined, log_weights=joined.log_weights - np.log(len(mixtures)))


class _Search:
    """The problem's pool and folds, standardised rather than whitened, so that noise is white."""

    def __init__(self, problem: DenseProblem) -> None:
        self.problem = problem
        self.pool = Sample.held(problem.pool.rows @ problem.frame.inverse_root, problem.pool.shares)
        edges = np.cumsum([0] + [len(fold.held_out) for fold in problem.folds])
        self.places = [slice(a, b) for a, b in pairwise(edges) if a < _ENOUGH_HELD_OUT]
        self.shares = self.pool.take(slice(self.places[-1].stop)).shares
        self.axes = leading_axes(problem.frame)
        # With less, clusters gain likelihood from entries that never vary, but predict worse.
        self.least_pull = float(np.clip(problem.dim / 4, 1, 16))

    def trial(self, size: int, settings: Settings) -> _Trial:
        rng, everyone = np.random.default_rng(self.problem.options.seed), np.arange(len(self.pool))
        samples = [self.pool.take(np.delete(everyone, place)) for place in self.places]
        few = slice(max(8 * size * self.pool.dim, 4096))
        steps = [
            self._resume(s, started(s.take(few), size, settings, rng), settings) for s in samples
        ]
        sums = [sums_of(sample, last) for sample, last in zip(samples, steps, strict=True)]
        folds = list(zip(steps, sums, map(self.pool.read, self.places), strict=True))

        def judged(settings: Settings, count: int) -> _Trial:
            self.problem.bar.update()
            pairs = [(sharpened(last, own, settings), rows) for last, own, rows in folds[:count]]
            gauges, scores = zip(*(self._held_out(*pair) for pair in pairs), strict=True)
            return _Trial([(settings, steps[0].mixture)], np.concatenate(gauges), np.hstack(scores))

        ranges = {"pull": (self.least_pull, _MOST_PULL)} if size > 1 else {}
        if self.problem.options.shrinkage is None:
            ranges = {"shrinkage": (NOISE_FLOOR, _MOST_SHRINKAGE)} | ranges
        tuning = sum(place.start < _ENOUGH_TO_TUNE for place in self.places)
        tuned = _climb(lambda tried: self.merit(judged(tried, tuning)), settings, ranges)
        return judged(tuned, len(folds))

    def merit(self, trial: _Trial) -> float:
        merits = self._merits(trial)
        return float(np.average(merits, weights=self.shares[: len(merits)]))

    def choose(self, trials: list[_Trial]) -> _Trial:
        """The fewest clusters that the best does not clearly beat, or an average that beats them.

        Where signals form a continuum, no one way to cut it is right, and averaging several helps.
        """
        best = max(trials, key=self.merit)
        chosen = next(trial for trial in trials if not self._beats(best, trial, 1))
        if chosen.size == 1 or len(trials) < 4:
            return chosen
        averages = [_average(trials[first : first + 3]) for first in range(1, len(trials) - 2)]
        trials.append(max(averages, key=self.merit))
        # A few clusters can be read, so they yield only to a clear gain. Many cannot.
        if chosen.size > _READABLE:
            return chosen if self._beats(chosen, trials[-1], 3) else trials[-1]
        return trials[-1] if self._beats(trials[-1], best, 3) else chosen

    def refit(self, settings: Settings, start: EllipsoidMixture) -> tuple[EllipsoidMixture, int]:
        """The mixture of all the examples, and the steps that it took."""
        assignment, problem = Assignment.of(start, start.gauges(self.pool.rows)), self.problem
        last, everything = iterate(self.pool, assignment, settings, MOST_STEPS), self.pool
        if problem.everything is not problem.pool:
            back = problem.frame.inverse_root
            everything = problem.everything.mapped(lambda rows: rows @ back, problem.dim)
        return sharpened(last, sums_of(everything, last), settings), last.number

    def report(self, chosen: _Trial, trials: list[_Trial], steps: int) -> FitReport:
        best = max(trials, key=lambda trial: self.shares @ trial.scores[0])
        units = np.log(self.problem.frame.spreads).sum()
        candidates = tuple(
            Candidate(
                "mixture" if len(trial.members) == 1 else "average",
                trial.size,
                trial.size == 1,
                trial.members[0][0].shrinkage,
                weighted_mean(trial.scores[0] - units, self.shares, "held-out examples"),
                self._lead(best.scores[0], trial.scores[0]),
                trial is chosen,
            )
            for trial in trials
        )
        pull = chosen.members[0][0].pull
        notes = [f"Each cluster borrows the shape of the others, as if from {pull:.2g} examples."]
        if len(chosen.members) > 1:
            sizes = " and ".join(str(len(mixture)) for _, mixture in chosen.members)
            notes.append(f"The clusters overlap: this is the average of mixtures of {sizes}.")
        if len(trials) > 2 and self.problem.dim > LEADING:
            notes.append("The choice gave the leading principal axes as much weight as all axes.")
        low, high = np.quantile(
            chosen.gauges, [_STRAY, 1 - _STRAY], weights=self.shares, method="inverted_cdf"
        )
        return FitReport(
            "mixture",
            len(self.problem.everything),
            self.problem.dim,
            chosen.size,
            steps < MOST_STEPS,
            steps,
            chosen.members[0][0].shrinkage,
            held_out=next(candidate.held_out for candidate in candidates if candidate.chosen),
            candidates=candidates,
            notes=tuple(notes),
            gauge_range=(float(low), float(high)),
        )

    def _resume(self, sample: Sample, start: Step, settings: Settings) -> Step:
        self.problem.bar.update()
        assignment = start.assignment
        if len(assignment.memberships) < len(sample):
            assignment = Assignment.of(start.mixture, start.mixture.gauges(sample.rows))
        elif start.number < TRIAL_STEPS:
            return start
        return iterate(sample, assignment, settings, MOST_STEPS)

    def _held_out(self, mixture: EllipsoidMixture, rows: np.ndarray) -> tuple[np.ndarray, ...]:
        """Gauges and scores, with the noise on the examples that every family shares."""
        noise = self.problem.floor**2 * (mixture.whiteners**2).sum(axis=(1, 2))
        gauges = np.sqrt(mixture.gauges(rows) ** 2 + noise)
        joint = mixture.log_joint(gauges)
        scores = special.logsumexp(joint, axis=1), leading_scores(mixture, rows, self.axes)
        return gauges[np.arange(len(rows)), joint.argmax(axis=1)], np.array(scores)

    def _merits(self, trial: _Trial) -> np.ndarray:
        """Nats per coordinate, of whole examples and of their leading coordinates."""
        is_large = self.pool.dim > LEADING
        return np.array([1 / self.pool.dim, is_large / self.axes.shape[1]]) @ trial.scores

    def _lead(self, first: np.ndarray, second: np.ndarray) -> Estimate:
        return weighted_mean(first - second, self.shares, "paired held-out differences")

    def _beats(self, first: _Trial, second: _Trial, errors: float) -> bool:
        lead = self._lead(self._merits(first), self._merits(second))
        return lead.value > errors * lead.stderr


def _climb(
    score: Callable[[Settings], float], settings: Settings, ranges: dict[str, tuple[float, float]]
) -> Settings:
    """Move each named setting by whole strides for as long as the score gains."""
    highest = score(settings) if ranges else 0.0
    for name, (low, high) in ranges.items():
        first = settings
        for stride in (1 / _STRIDE, _STRIDE):
            while low <= (value := getattr(settings, name) * stride) <= high:
                tried = replace(settings, **{name: value})
                if (found := score(tried)) < highest + _NEGLIGIBLE_NATS:
                    break
                settings, highest = tried, found
            if settings is not first:
                break
    return settings
