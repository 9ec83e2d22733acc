"""The one table from declared structure to the sampler, the mode and the evidence."""

from collections.abc import Callable
from functools import partial

import numpy as np

from gibbsprior.core.checks import one_of
from gibbsprior.core.estimate import Estimate
from gibbsprior.gauges.rounding import DENSE_LIMIT
from gibbsprior.inference.routes import (
    bridge,
    conjugate,
    exact,
    experts,
    gibbs,
    gradient,
    independence,
    joint,
    mixture,
    parts,
)
from gibbsprior.inference.routes.descent import descent_modes
from gibbsprior.inference.routes.integral import general_integral
from gibbsprior.inference.routes.route import KernelBuilder, Moments, Route
from gibbsprior.inference.routes.stand_in import has_stand_in, learned_spectra
from gibbsprior.inference.target import Target
from gibbsprior.inference.terms.data import SVD_LIMIT
from gibbsprior.structure.experts import ExpertField


def _integral(build: KernelBuilder | None = None) -> Callable[..., Estimate]:
    return joint.if_parametric(joint.integral, partial(general_integral, build=build))


_ROWS = [
    Route(
        "exact",
        "an ellipsoid prior, Gaussian noise, no bounds, and either at most "
        f"{SVD_LIMIT} unknowns or a problem that the Fourier transform diagonalises",
        exact.applies,
        exact.modes,
        exact.integral,
        chains=exact.chains,
        spectra=exact.spectra,
        moments=exact.posterior,
        summary=exact.exact_summary,
    ),
    Route(
        "mixture",
        "a mixture of ellipsoid priors, Gaussian noise of known size, and no bounds",
        mixture.applies,
        mixture.modes,
        mixture.integral,
        chains=mixture.chains,
        spectra=mixture.spectra,
        moments=mixture.posterior,
    ),
    Route(
        "conjugate",
        "a Gaussian mixture prior, Gaussian noise of known size, and no bounds",
        conjugate.applies,
        conjugate.modes,
        conjugate.integral,
        chains=conjugate.chains,
    ),
    Route(
        "independence",
        "a union of ellipsoids, Gaussian noise, and no bounds",
        independence.applies,
        independence.modes,
        independence.integral,
        chains=independence.chains,
        spectra=independence.spectra,
        warmup=60,
        most_thinning=16,
    ),
    Route(
        "parts",
        f"a union or a mixture of ellipsoids, and at most {SVD_LIMIT} unknowns",
        parts.applies,
        parts.modes,
        parts.integral,
        kernel=parts.kernel,
        warmup=150,
        most_thinning=8,
    ),
    Route(
        "gibbs",
        "a sum of group norms of Wx; bounds need a W that is small or local, and counts and a "
        "non-linear f need a large problem, with A mostly positive and bounds from 0 for rates",
        gibbs.applies,
        descent_modes,
        _integral(gibbs.kernel),
        kernel=gibbs.kernel,
        spectra=learned_spectra,
        warmup=400,
        most_thinning=16,
    ),
    Route(
        "experts",
        "a field of experts with a random scale",
        experts.applies,
        descent_modes,
        general_integral,
        kernel=experts.kernel,
        warmup=100,
        most_thinning=8,
    ),
    Route(
        "bridge",
        f"a square linear image of an ℓp ball with p < 1, at most {SVD_LIMIT} unknowns, a linear A "
        'whose only unknown is a baseline under Gaussian noise, and the bounds that "gibbs" takes',
        bridge.applies,
        bridge.modes,
        bridge.integral,
        kernel=bridge.kernel,
        warmup=400,
        most_thinning=16,
    ),
    Route(
        "nuts",
        "nothing",
        lambda target: True,
        descent_modes,
        _integral(gradient.nuts_kernel),
        kernel=joint.if_parametric(joint.nuts_kernel, gradient.nuts_kernel),
        spectra=learned_spectra,
        warmup=400,
        most_thinning=4,
        suits=lambda target: (
            target.declares(ExpertField) or target.prior.convexity().holds is not False
        ),
    ),
    Route(
        "tempering",
        f"at most {DENSE_LIMIT} unknowns",
        has_stand_in,
        descent_modes,
        _integral(),
        kernel=joint.if_parametric(joint.tempering_kernel, gradient.tempering_kernel),
        warmup=400,
        most_thinning=8,
    ),
]
ROUTES = {route.name: route for route in _ROWS}


def route_for(target: Target) -> Route:
    """The first route that applies, for the mode and the evidence."""
    return next(route for route in ROUTES.values() if route.applies(target))


def exact_moments(target: Target, y: np.ndarray, order: int) -> Moments:
    """The posterior of x − center, unless its moment of this order has no formula."""
    if (moments := route_for(target).moments) is None:
        raise ValueError(
            'Exact moments need the "exact" sampler to apply, or "mixture". Use summarize().'
        )
    found = moments(target, y)
    found.require_moment(order)
    return found


def choose_sampler(targets: list[Target], name: str = "auto", *, as_kernel: bool = False) -> Route:
    """The named route, or the first that both applies to the targets and suits them."""
    usable = {key: route for key, route in ROUTES.items() if route.kernel or not as_kernel}
    if one_of("sampler", name, ["auto", *usable]) != "auto":
        if not all(map(usable[name].applies, targets)):
            raise ValueError(
                f'The "{name}" sampler needs {usable[name].needs}. Use sampler="auto".'
            )
        return usable[name]
    for route in usable.values():
        if all(route.applies(target) and route.suits(target) for target in targets):
            return route
    raise ValueError(
        f"The body is not convex, and tempering needs {usable['tempering'].needs}, but there are "
        f'{targets[0].dim}. Pass sampler="nuts" to accept that modes may be missed.'
    )
