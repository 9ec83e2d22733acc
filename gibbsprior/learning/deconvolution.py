"""The prior of clean signals, by the way that suits each family."""

import math
from dataclasses import replace
from typing import Any

import jax
import numpy as np
from tqdm import tqdm

from gibbsprior.bodies.base import StarBody
from gibbsprior.bodies.channels import on_space
from gibbsprior.bodies.linear import Ellipsoid
from gibbsprior.bodies.total_variation import TotalVariation
from gibbsprior.core.precision import in_float64
from gibbsprior.fitting.families.given import check_body
from gibbsprior.fitting.families.table import FAMILIES, LARGEST_DIMENSION, checked_family
from gibbsprior.fitting.pipeline import Request, fit_examples
from gibbsprior.fitting.report import FitReport
from gibbsprior.learning.ellipsoid import MOST_STEPS, Fitted, fit_ellipsoid, fixed_twin
from gibbsprior.learning.expectation import Part, expect
from gibbsprior.learning.measured import Measured
from gibbsprior.learning.mixture import Search
from gibbsprior.learning.seen import Seen, seen_by, unseen_note
from gibbsprior.learning.smoothing import Smoother
from gibbsprior.learning.weight import fit_weight, level_of
from gibbsprior.priors.gibbs import GibbsPrior
from gibbsprior.priors.mixture import GibbsMixture

_FEWEST_EXAMPLES = 5
_AMPLE = 5  # Examples for each dimension.
_LONG = 16  # The fewest entries in which smoothness is looked for.
_DRAWS_PER_AXIS, _MOST_DRAWS = 60, 30_000


def fit_measured(measured: Measured, request: Request, bar: tqdm) -> Any:
    """As ``fit_examples``, for examples that are not the clean signals."""
    family, options, space = request.family, request.options, measured.space
    is_large = space.dim > LARGEST_DIMENSION and request.clusters == 1
    if is_large and family == "auto":
        family = "isotropic_tv"
    checked_family(family, measured.examples(), options)
    if isinstance(family, StarBody) or family in ("tv", "isotropic_tv"):
        return _weighted(measured, replace(request, family=family), bar)
    if not (
        family in ("auto", "ellipsoid", "union")
        or (measured.is_exact and FAMILIES[family].is_dense)
    ):
        raise ValueError(
            f"The family {family!r} needs clean, complete examples. From others, fit learns "
            "'ellipsoid', 'union', clusters, 'tv', 'isotropic_tv', or the dilate of a given body."
        )
    if np.count_nonzero(measured.shares) < _FEWEST_EXAMPLES:
        raise ValueError(
            f"Learning a shape from noisy or incomplete examples needs at least {_FEWEST_EXAMPLES} "
            "of them. Give more, or pass a body as the family to fit its dilate alone."
        )
    seen, rng = seen_by(measured), np.random.default_rng(options.seed)
    smoothers: list[Smoother | None] = [None]
    is_whole = len(measured.operators) == 1 and not seen.unseen.size
    if is_whole and not measured.is_exact and space.dim >= _LONG:
        smoothers.append(Smoother.of(space, seen.basis))
    settings = seen.readings, options.random, measured.center is not None
    fits = [
        fit_ellipsoid(*settings, np.random.default_rng(options.seed), bar.update, smoother)
        for smoother in smoothers
    ]
    fitted = max(fits, key=lambda fit: fit.score)
    notes = _notes(measured) + unseen_note(seen, measured)
    if measured.is_exact and len(seen.readings.matrices) == 1 and not seen.unseen.size:
        # Most entries are known, so draws of the rest let every family learn as it always does.
        drawn = seen.origin + fitted.seen.filled * measured.sd
        rows = np.where(np.isnan(measured.values), drawn, measured.values)
        prior = fit_examples(measured.examples(rows), request, bar)
        notes += ("Each was drawn from what the other entries say of it, under an ellipsoid.",)
        prior.report = replace(prior.report, notes=notes + prior.report.notes)
        return prior
    if family not in ("auto", "ellipsoid", "union"):
        raise ValueError(
            f"The family {family!r} needs most entries of X, and some of each column. Use "
            "'ellipsoid', 'union' or clusters."
        )
    if options.shrinkage is not None:
        raise ValueError("Held-out examples set the shrinkage here. Leave that argument out.")
    is_converged = fitted.steps < MOST_STEPS
    report = FitReport(
        "ellipsoid", len(measured.values), space.dim, None, is_converged, fitted.steps
    )
    report = replace(report, notes=notes)
    count = options.components if family == "union" else request.clusters
    is_concentric = family == "union" or measured.center is not None
    if count != 1:
        _require_examples(count, len(measured.values))
        search = Search(seen.readings, fitted, seen.basis, is_concentric, rng, bar.update)
        if clusters := search.best(count):
            order = np.argsort(-clusters.weights)
            parts = [_prior(measured, seen, clusters.parts[k]) for k in order]
            report = replace(report, family="mixture", components=len(parts))
            mixture = GibbsMixture(parts, clusters.weights[order], report=report)
            return _union(mixture, measured, request, bar) if family == "union" else mixture
    # With few examples, a random scale also stands for what is not known of the shape.
    may_fix = request.is_scale_auto and len(measured.values) >= _AMPLE * space.dim
    part = _with_best_scale(seen, fitted) if may_fix else fitted.part
    return _prior(measured, seen, part, report)


def _weighted(measured: Measured, request: Request, bar: tqdm) -> GibbsPrior:
    family, options, space = request.family, request.options, measured.space
    if isinstance(family, StarBody):
        body, name, level = family, f"the dilate of {type(family).__name__}", 0.0
        check_body(body, space, options)
    else:
        body = on_space(TotalVariation(space.grid, isotropic=family == "isotropic_tv"), space)
        name, level = family, 0.0 if space.is_complex else level_of(measured)
    if measured.center is None:
        measured = replace(measured, center=np.full(space.dim, level))
    prior = fit_weight(measured, body, name, options, request.is_scale_auto, bar)
    prior.report = replace(prior.report, notes=_notes(measured) + prior.report.notes)
    return prior


def _notes(measured: Measured) -> tuple[str, ...]:
    missing = int(np.isnan(measured.values).sum())
    noise = "This is the prior of the clean signals, learned from noisy measurements of them."
    gaps = f"{missing:,} of the {measured.values.size:,} entries of X were missing."
    return (noise,) * (not measured.is_exact) + (gaps,) * bool(missing)


def _require_examples(count: int | None, examples: int) -> None:
    if count and examples < 2 * count:
        raise ValueError(
            f"{count} ellipsoids need at least {2 * count} examples, but X has {examples}. Ask "
            "for fewer."
        )


def _prior(
    measured: Measured, seen: Seen, part: Part, report: FitReport | None = None
) -> GibbsPrior:
    center, factor, law = seen.placed(part)
    return GibbsPrior(Ellipsoid(factor), center, shape=measured.space, scale=law, report=report)


def _with_best_scale(seen: Seen, fitted: Fitted) -> Part:
    """The part, or its twin of fixed scale if Schwarz's criterion prefers that."""
    readings, parts = seen.readings, (fitted.part, fixed_twin(fitted.part))
    random, fixed = (
        expect(readings, part, fitted.seen.variances, np.random.default_rng(0)).log_evidence
        for part in parts
    )
    return parts[int(readings.counts @ (random - fixed) < math.log(len(random)) / 2)]


@in_float64
def _union(mixture: GibbsMixture, measured: Measured, request: Request, bar: tqdm) -> GibbsPrior:
    """The m-projection onto unions of a mixture whose parts share their centre."""
    size, seed = len(mixture.clusters), request.options.seed
    count = int(np.clip(_DRAWS_PER_AXIS * size * mixture.dim, 2000, _MOST_DRAWS))
    draws = mixture.space.flatten(np.asarray(mixture.sample(jax.random.key(seed), (count,))))
    examples = replace(measured, center=mixture.flat_center, shares=np.empty(0)).examples(draws)
    options = replace(request.options, components=size, shrinkage=0.0)
    prior = fit_examples(examples, replace(request, options=options), bar)
    prior.report = replace(mixture.report, family="union")
    return prior
