"""Keeps a run's draws, and converts them to and from ArviZ's container."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from gibbsprior.core.checks import require_memory
from gibbsprior.inference import arviz_compat
from gibbsprior.inference.diagnostics import diagnose
from gibbsprior.inference.dispatch import SAMPLERS
from gibbsprior.inference.runs import Plan, stream
from gibbsprior.samplers.chains import Draws

if TYPE_CHECKING:
    from gibbsprior.inference.posterior import Posterior

_UNKNOWNS = ("x", "scale", "noise")
_SETTINGS = ("seed", "warmup", "thin", "joins")


def collect(posterior: Posterior, plan: Plan, progress: bool | None, extra: int = 0) -> Draws:
    """A run's draws, led by (chain, draw, stack), after room for those that it continues.

    It refuses at once if they would not fit in memory with ``extra`` groups of y's size.
    """
    lead = (plan.chains, plan.kept + plan.draws, len(posterior.measurements.values))
    entries = posterior.prior.body.dim + 3 * extra * posterior.operator.shape[0]
    require_memory(
        f"Keeping {plan.chains} chains of {lead[1]} draws",
        (*lead, entries),
        "Use Posterior.summarize(), which keeps no draws, or ask for fewer draws with more thin=.",
    )
    kept: Draws = {}
    for block, first, draws in stream(posterior.blocks(), plan, progress):
        for name, values in draws.items():
            if values.shape[:3] == lead:
                kept[name] = values
                continue
            if name not in kept:
                kept[name] = np.empty(lead + values.shape[3:], values.dtype)
            kept[name][:, plan.kept + first :][:, : values.shape[1], block.rows] = values
    return kept


def check(draws: Draws, plan: Plan) -> dict[str, float]:
    """Warn if a Markov run fails its diagnostics, and return its worst figures."""
    if not plan.sampler.warmup:
        return {}
    watched = [draws[name] for name in ("x", "lp", "scale", "noise") if name in draws]
    diagnosis = diagnose(watched, int(np.sum(draws.get("diverging", 0))))
    diagnosis.warn(*draws["x"].shape[:2])
    return {"worst_rhat": diagnosis.rhat, "worst_ess": diagnosis.ess}


def to_arviz(
    posterior: Posterior,
    plan: Plan,
    draws: Draws,
    earlier: Any,
    log_likelihood: bool,
    predictive: bool,
) -> Any:
    """The container for a run, after the draws of the ``earlier`` one that it continues."""
    measurements, likelihood = posterior.measurements, posterior.likelihood
    stack = ("stack",) * measurements.is_stack
    if earlier is not None:
        old = arviz_compat.groups_of(earlier)
        for name, whole in draws.items():
            values = old["posterior" if name in _UNKNOWNS else "sample_stats"][name].values
            whole[:, : plan.kept] = values.reshape(plan.chains, -1, *whole.shape[2:])

    def per_draw(name: str, values: np.ndarray, shape: tuple[int, ...] = ()) -> tuple[Any, ...]:
        values = measurements.unstack(values.reshape(values.shape[:3] + shape), axis=2)
        return ("chain", "draw", *stack, *_axes(name, shape)), values

    shapes = {"x": posterior.prior.event_shape}
    named = {name: per_draw(name, values, shapes.get(name, ())) for name, values in draws.items()}
    y_axes = (*stack, *_axes("y", measurements.shape))
    y = measurements.unstack(measurements.values.reshape(-1, *measurements.shape))
    groups = {
        "posterior": {name: named[name] for name in named if name in _UNKNOWNS},
        "sample_stats": {name: named[name] for name in named if name not in _UNKNOWNS},
        "observed_data": {"y": (y_axes, y)},
    }
    if log_likelihood or predictive:
        prediction = posterior.operator.apply_rows(draws["x"])
        level = (draws.get("noise", np.ones(draws["lp"].shape))[..., None] / likelihood.unit) ** 2
    if predictive:
        simulated = likelihood.simulate(
            np.random.default_rng([plan.seed, 2**32]), prediction, level
        )
        groups["posterior_predictive"] = {"y": per_draw("y", simulated, measurements.shape)}
    if log_likelihood:
        rows = enumerate(measurements.values)
        terms = np.stack(
            [likelihood.pointwise(prediction[:, :, i], y, level[:, :, i]) for i, y in rows], axis=2
        )
        groups["log_likelihood"] = {
            "y": (("chain", "draw", "observation"), terms[:, :, measurements.observed])
            if measurements.missing
            else per_draw("y", terms, measurements.shape)
        }
    attributes = check(draws, plan) | {name: getattr(plan, name) for name in _SETTINGS}
    attributes |= {"sampler": plan.sampler.name, "missing_measurements": measurements.missing}
    attributes["inference_library"] = "gibbsprior"
    datasets = {name: _dataset(group, attributes) for name, group in groups.items()}
    if plan.sampler.warmup:
        datasets["sampler_state"] = _state_dataset(plan.state)
    result = arviz_compat.container(datasets)
    result.attrs.update(attributes)
    return result


def _axes(name: str, shape: tuple[int, ...]) -> tuple[str, ...]:
    return tuple(f"{name}_dim_{axis}" for axis in range(len(shape)))


def _dataset(variables: dict[str, Any], attributes: dict[str, Any]) -> Any:
    import xarray

    sizes = {
        axis: size
        for axes, values in variables.values()
        for axis, size in zip(axes, values.shape, strict=True)
    }
    return xarray.Dataset(variables, {axis: np.arange(n) for axis, n in sizes.items()}, attributes)


def _state_dataset(state: Draws) -> Any:
    import xarray

    return xarray.Dataset(
        {name: (("chain", "stack", *_axes(name, a.shape[2:])), a) for name, a in state.items()}
    )


def continuation(posterior: Posterior, earlier: Any, draws: int) -> Plan:
    """The plan that adds ``draws`` to each chain of an earlier result of this posterior."""
    try:
        groups = arviz_compat.groups_of(earlier)
        attributes, x = groups["posterior"].attrs, groups["posterior"]["x"].values
        # A result without "joins" ran each block by itself.
        seed, warmup, thin, joins = (int(({"joins": 1} | attributes)[name]) for name in _SETTINGS)
        sampler = SAMPLERS[attributes["sampler"]]
        plan = Plan(sampler, draws, len(x), seed, warmup, thin, x.shape[1], joins)
        state = groups["sampler_state"] if plan.sampler.warmup else {}
        y, lp = groups["observed_data"]["y"].values, groups["sample_stats"]["lp"].values
    except (AttributeError, KeyError):
        raise TypeError(
            "Only an unchanged result of Posterior.sample() can be continued."
        ) from None
    values, dim = posterior.measurements.values, posterior.prior.body.dim
    is_same = np.array_equal(y.ravel(), values.ravel(), equal_nan=True)
    if is_same and math.prod(x.shape[2:]) == len(values) * dim:
        block = posterior.blocks()[0]
        energy = block.problem.potential_rows(x[0, -1].reshape(-1, dim)[block.rows], block.y)
        is_same = np.allclose(-energy, lp[0, -1].reshape(-1)[block.rows], rtol=1e-6, atol=1e-3)
    else:
        is_same = False
    if not is_same:
        raise ValueError(
            "These draws come from another posterior: its prior, A, y or noise differs."
        )
    return replace(plan, state={name: state[name].values.copy() for name in state})
