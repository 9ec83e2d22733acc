"""The one pipeline from clean examples to a prior: pose, propose, choose and finish."""

from dataclasses import dataclass, replace
from typing import Any

from tqdm import tqdm

from gibbsprior.bodies.base import StarBody
from gibbsprior.fitting.clusters.leading import gain_of_clusters
from gibbsprior.fitting.clusters.search import fit_clusters
from gibbsprior.fitting.examples import Examples
from gibbsprior.fitting.families.table import checked_family
from gibbsprior.fitting.problem import DenseProblem, Options
from gibbsprior.fitting.selection import choose, finish, with_best_scale


@dataclass(frozen=True)
class Request:
    """What to fit. With ``clusters`` None, held-out examples choose their number."""

    family: str | StarBody
    options: Options
    clusters: int | None = 1
    is_scale_auto: bool = False


def fit_examples(examples: Examples, request: Request, bar: tqdm) -> Any:
    """A ``GibbsPrior``, or a ``GibbsMixture``."""
    options, is_centered = request.options, examples.center is not None
    if request.clusters != 1:
        dense = checked_family("ellipsoid", examples, options).pose(examples, options, bar)
        if mixture := fit_clusters(dense, request.clusters, is_centered, request.is_scale_auto):
            return mixture
    entry = checked_family(request.family, examples, options)
    trials = entry.propose(problem := entry.pose(examples, options, bar))
    if request.is_scale_auto:
        trials = [with_best_scale(trial) for trial in trials]
    chosen = choose([trial for trial in trials if trial.convex or not options.convex])
    prior = finish(chosen, trials, len(examples.sample), entry.is_dense)
    may_advise = request.clusters == 1 and not (options.convex or is_centered)
    if may_advise and isinstance(problem, DenseProblem):
        advice = gain_of_clusters(problem, prior.report.held_out)
        prior.report = replace(prior.report, notes=prior.report.notes + advice)
    return prior
