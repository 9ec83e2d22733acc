"""The table of families, and the check of a call against its family's row."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Generic, TypeVar

from tqdm import tqdm

from gibbsprior.bodies.base import StarBody
from gibbsprior.core.checks import one_of
from gibbsprior.fitting.examples import Examples
from gibbsprior.fitting.families import (
    analysis,
    auto,
    channels,
    dictionary,
    ellipsoid,
    experts,
    filters,
    flow,
    given,
    images,
    lp,
    schatten,
    stationary,
    tv,
    union,
    wavelet,
)
from gibbsprior.fitting.problem import Options, Problem, pose_centered, pose_dense, pose_images
from gibbsprior.fitting.validation import Trial, try_learner

P = TypeVar("P", bound=Problem)

LARGEST_DIMENSION = 2048
"""The limit for the families that keep dense matrices."""


@dataclass(frozen=True)
class Family(Generic[P]):
    """All that ``fit`` knows of a family."""

    pose: Callable[[Examples, Options, tqdm], P]  # Prepares and splits the examples.
    propose: Callable[[P], list[Trial]]  # Trains its candidates, simplest first.
    is_dense: bool = True  # Whether it keeps dense matrices, and so takes shrinkage.
    has_components: bool = True
    can_be_convex: Callable[[int | None], bool] = lambda components: True


def _image_family(learn: Callable, has_components: bool = True) -> Family:
    return Family(
        pose_images, partial(try_learner, partial(channels.learn, learn)), False, has_components
    )


_pose_slow = partial(pose_dense, one_fold=True)

FAMILIES: dict[str, Family] = {
    "auto": Family(pose_dense, auto.propose),
    "ellipsoid": Family(pose_dense, lambda p: [ellipsoid.try_ellipsoid(p)], has_components=False),
    "lp": Family(pose_dense, lp.propose, has_components=False),
    "union": Family(pose_dense, union.propose, can_be_convex=lambda components: components == 1),
    "analysis": Family(_pose_slow, analysis.propose),
    "dictionary": Family(_pose_slow, dictionary.propose),
    "schatten": Family(_pose_slow, schatten.propose),
    "flow": Family(_pose_slow, flow.propose, can_be_convex=lambda components: False),
    "tv": _image_family(tv.learn, has_components=False),
    "isotropic_tv": _image_family(partial(tv.learn, isotropic=True), has_components=False),
    "wavelet": _image_family(wavelet.learn),
    "stationary": _image_family(stationary.learn, has_components=False),
    "filters": _image_family(filters.learn),
    "experts": Family(experts.pose, experts.propose, False, can_be_convex=lambda components: False),
}


IMAGE_CANDIDATES = ("tv", "isotropic_tv", "stationary")
"""What "auto" compares on signals too large for the dense families, quickest to sample first."""

LEAST_FOR_EXPERTS = 2**16
"""Given this many entries in all, it compares "experts" too, which take minutes to train."""


def checked_family(name: str | StarBody, examples: Examples, options: Options) -> Family:
    """The family of this name or body, unless it cannot honour the call."""
    if isinstance(name, StarBody):
        label, propose = "A given body", partial(given.propose, body=name)
        family = Family(pose_centered, propose, is_dense=False, has_components=False)
    elif isinstance(name, str) and name == "auto" and examples.sample.dim > LARGEST_DIMENSION:
        names = list(IMAGE_CANDIDATES)
        is_plenty = len(examples.sample) * examples.sample.dim >= LEAST_FOR_EXPERTS
        if is_plenty and options.random and not options.convex:
            names.append("experts")
        propose = partial(images.propose, families={n: FAMILIES[n].propose for n in names})
        label = "The family 'auto', on whole images,"
        family = Family(pose_images, propose, is_dense=False, has_components=False)
    else:
        label, family = f"The family {name!r}", FAMILIES[one_of("family", name, tuple(FAMILIES))]
    if options.convex and not family.can_be_convex(options.components):
        convex = _names(lambda other: other.is_dense and other.can_be_convex(None))
        raise ValueError(
            f"{label} is not convex by construction. Drop convex=True, or use one of {convex}."
        )
    if options.components is not None and not family.has_components:
        raise ValueError(f"{label} has no components. Leave that argument out.")
    if options.shrinkage and not family.is_dense:
        raise ValueError(f"{label} takes no shrinkage. Leave that argument out.")
    if family.is_dense and examples.sample.dim > LARGEST_DIMENSION:
        raise ValueError(
            f"This family keeps dense matrices, so it takes signals of up to {LARGEST_DIMENSION:,} "
            f"entries, but these have shape {examples.space.shape}. Use a family for whole signals "
            f"and images ({_names(lambda other: not other.is_dense)}), or fit to patches."
        )
    return family


def _names(is_wanted: Callable[[Family], bool]) -> str:
    return ", ".join(repr(name) for name, family in FAMILIES.items() if is_wanted(family))
