"""Keeps a run's draws, and converts them to and from ArviZ's container."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from gibbsprior.core.checks import require_memory
from gibbsprior.core.labels import Axis
from gibbsprior.inference import arviz_compat
from gibbsprior.inference.check import measure, some_draws, warn_of_misfit
from gibbsprior.inference.diagnostics import Diagnosis, diagnose
from gibbsprior.inference.labels import dataset
from gibbsprior.inference.origin import Origin, digest
from gibbsprior.inference.patience import Patience
from gibbsprior.inference.routes.table import choose_sampler
from gibbsprior.inference.run import LAST_DRAW, Run, advance
from gibbsprior.inference.stack import Block, Stack
from gibbsprior.numerics.growing import appended
from gibbsprior.samplers.chains import Draws

Group = dict[str, tuple[tuple[str, ...], np.ndarray]]
"""Named arrays with the names of their axes."""

_SETTINGS = ("seed", "warmup", "thin", "joins")


def keep(
    run: Run,
    stack: Stack,
    count: int,
    progress: bool | None,
    extra: int = 0,
    may_stop: bool = False,
) -> tuple[Run, Draws, Draws]:
    """The run after ``count`` more draws; those, led by (chain, draw, stack); and their check.

    It refuses at once if they would not fit in memory with ``extra`` groups of y's size.
    """
    groups = 3 * extra + ("outlier" in stack.target.unknowns)
    lead, entries = (run.chains, count, len(stack)), groups * stack.operator.shape[0]
    require_memory(
        f"Keeping {run.chains} chains of {run.kept + count} draws",
        (run.chains, run.kept + count, len(stack), stack.target.dim + entries),
        "Use Posterior.summarize(), which keeps no draws, or ask for fewer draws with more thin=.",
    )
    kept: Draws = {}

    def store(block: Block, pieces: Iterator[Draws]) -> Draws:
        first = 0
        for draws in pieces:
            for name, values in draws.items():
                if values.shape[:3] == lead:
                    kept[name] = values
                    continue
                if name not in kept:
                    kept[name] = np.empty(lead + values.shape[3:], values.dtype)
                kept[name][:, first : first + values.shape[1], block.rows] = values
            first += draws["x"].shape[1]
        return measure(block, some_draws(draws), stack.measurements.shape)

    later, done = advance(run, stack, count, store, progress, may_stop)
    for block in stack.joined(run.joins)[len(done) :]:
        for values in kept.values():
            values[:, :, block.rows] = np.nan if values.dtype == float else 0
    drawn = {name: values[:, : later.kept - run.kept] for name, values in kept.items()}
    return later, drawn, stack.merged(done)


def keep_mixed(
    run: Run,
    stack: Stack,
    count: int,
    progress: bool | None,
    extra: int = 0,
    may_stop: bool = False,
) -> tuple[Run, Draws, Diagnosis | None]:
    """``keep`` for a new run, which is thinned more and more until it passes its diagnostics."""
    patience = Patience(run, stack, count)
    while True:
        run, draws, misfit = keep(run, stack, count, progress, extra, may_stop)
        diagnosis = _diagnosis(run, stack, draws)
        if not diagnosis or not (factor := patience.factor(run, diagnosis)):
            break
        run = run.restarted(math.ceil(factor))
        del draws
    if diagnosis:
        diagnosis.warn(patience.has_stalled)
    warn_of_misfit(misfit, stack.measurements.shape)
    return run, draws, diagnosis


def _diagnosis(run: Run, stack: Stack, draws: Draws) -> Diagnosis | None:
    if not run.is_markov or run.is_interrupted:
        return None
    watched = {name: draws[name] for name in stack.target.watched}
    return diagnose(watched, int(np.sum(draws.get("diverging", 0))))


def sample(
    run: Run,
    stack: Stack,
    count: int,
    progress: bool | None,
    log_likelihood: bool,
    predictive: bool,
    earlier: Any = None,
) -> Any:
    """The container for ``count`` more draws, after those of the ``earlier`` one."""
    settings = count, progress, log_likelihood + predictive
    if earlier is None:
        run, draws, diagnosis = keep_mixed(run, stack, *settings, may_stop=True)
    else:
        run, draws, misfit = keep(run, stack, *settings, may_stop=True)
        warn_of_misfit(misfit, stack.measurements.shape)
    groups = _groups(run, stack, draws, log_likelihood, predictive)
    if earlier is not None:
        old = arviz_compat.groups_of(earlier)
        groups = {
            title: {n: (axes, appended(_whole(old[title], n), a)) for n, (axes, a) in group.items()}
            for title, group in groups.items()
        }
        whole = {n: a for n, (_, a) in (groups["posterior"] | groups["sample_stats"]).items()}
        whole["x"] = stack.target.space.flatten(whole["x"])
        if diagnosis := _diagnosis(run, stack, whole):
            diagnosis.warn()
    attributes = {name: getattr(run, name) for name in _SETTINGS}
    if run.seed >= 2**63:
        attributes["seed"] = str(run.seed)  # NetCDF has no larger integers.
    if diagnosis:
        attributes |= {"worst_rhat": diagnosis.rhat, "worst_ess": diagnosis.ess}
        axes, x = groups["posterior"]["x"]
        parts = stack.target.space.parts(diagnosis.shortfalls["x"].reshape(len(stack), -1) > 1)
        unmixed = np.logical_or.reduce(parts).reshape(x.shape[2:])
        groups["diagnostics"] = {"unmixed": (axes[2:], unmixed)}
    elif not run.is_markov:
        attributes |= {"worst_rhat": 1.0, "worst_ess": float(run.chains * run.kept)}
    attributes |= {
        "format": 2,
        "sampler": run.sampler,
        "bounds": digest(stack.target.box),
        "missing_measurements": stack.measurements.missing,
        "inference_library": "gibbsprior",
    }
    measurements = stack.measurements
    y = measurements.unstack(measurements.values.reshape(-1, *measurements.shape))
    axes = ("stack",) * measurements.is_stack + _axes("y", measurements.shape)
    groups["observed_data"] = {"y": (axes, y)}
    if log_likelihood and predictive and measurements.missing:
        # ArviZ's loo_pit needs the three groups alike, and its loo needs no gaps.
        for title, lead in [("observed_data", ()), ("posterior_predictive", ("chain", "draw"))]:
            values = groups[title]["y"][1]
            flat = values.reshape(values.shape[: len(lead)] + measurements.values.shape)
            present = (*lead, "observation"), flat[..., measurements.observed]
            groups[title] = {"y": present, "y_all": groups[title]["y"]}
        # It would also look for a likelihood of every observed variable.
        groups["constant_data"] = {"y_all": groups["observed_data"].pop("y_all")}
    if run.state:
        groups["sampler_state"] = {
            name: (("chain", "stack", *_axes(name, a.shape[2:])), a)
            for name, a in run.state.items()
        }
    known = _known_axes(stack)
    result = arviz_compat.container({n: dataset(g, known, attributes) for n, g in groups.items()})
    result.attrs.update(attributes)
    return result


def run_of(result: Any, stack: Stack) -> Run:
    """The run that made a container for this stack."""
    try:
        groups = arviz_compat.groups_of(result)
        # A result without "joins" ran each block by itself.
        attributes, x = {"joins": 1} | groups["posterior"].attrs, groups["posterior"]["x"]
        seed, warmup, thin, joins = (int(attributes[name]) for name in _SETTINGS)
        run = Run(attributes["sampler"], len(x), seed, warmup, thin, joins, x.shape[1])
        state = groups["sampler_state"] if run.is_markov else {}
        y = _whole(groups.get("constant_data", groups["observed_data"]), "y")
        lp = groups["sample_stats"]["lp"].values[0, -1]
    except (AttributeError, KeyError):
        raise TypeError(
            "Only an unchanged result of Posterior.sample() or summarize() can be used here."
        ) from None
    last = x.values[0, -1].reshape(lp.size, -1)[0]
    last = np.concatenate([last.real, last.imag]) if np.iscomplexobj(last) else last
    u = groups["sample_stats"].get("unconstrained")
    u = None if u is None else u.values[0, -1].reshape(lp.size, -1)[0]
    Origin(y, last, lp.flat[0], attributes.get("bounds"), u).require(stack)
    choose_sampler(stack.hardest_targets(), run.sampler)
    run.state.update({name: state[name].values for name in state})
    if run.sampler == "gibbs" and "format" not in attributes:
        run.state[LAST_DRAW] = x.values[:, -1].reshape(len(x), len(stack), -1)
    return run


def draws_of(result: Any, stack: Stack) -> Draws:
    """The draws in a container for this stack, flat and led by (chain, draw, stack)."""
    run_of(result, stack)
    groups = arviz_compat.groups_of(result)
    arrays = {n: a.values for t in ("posterior", "sample_stats") for n, a in groups[t].items()}
    if not stack.measurements.is_stack:
        arrays = {name: values[:, :, None] for name, values in arrays.items()}
    return arrays | {"x": stack.target.space.flatten(arrays["x"])}


def _groups(
    run: Run, stack: Stack, draws: Draws, log_likelihood: bool, predictive: bool
) -> dict[str, Group]:
    """The groups that have an entry for each draw."""
    measurements, noise = stack.measurements, stack.target.data.noise

    def per_draw(name: str, values: np.ndarray, shape: tuple[int, ...] = ()) -> Group:
        axes = ("chain", "draw") + ("stack",) * measurements.is_stack + _axes(name, shape)
        return {name: (axes, measurements.unstack(values.reshape(values.shape[:3] + shape), 2))}

    groups: dict[str, Group] = {"posterior": {}, "sample_stats": {}}
    for name, values in draws.items():
        values = stack.target.space.unflatten(values) if name == "x" else values
        title = "posterior" if name in stack.target.unknowns else "sample_stats"
        groups[title] |= per_draw(name, values, values.shape[3:])
    if log_likelihood or predictive:
        prediction = stack.target.data.expected_rows(stack.operator, draws)
        level = (draws.get("noise", np.ones(draws["lp"].shape))[..., None] / noise.unit) ** 2
    if predictive:
        rng = np.random.default_rng([run.seed, 2**32, run.kept])
        simulated = noise.simulate(rng, prediction, level)
        groups["posterior_predictive"] = per_draw("y", simulated, measurements.shape)
    if log_likelihood:
        rows = enumerate(measurements.values)
        terms = np.stack(
            [noise.pointwise(prediction[:, :, i], y, level[:, :, i]) for i, y in rows], 2
        )
        groups["log_likelihood"] = (
            {"y": (("chain", "draw", "observation"), terms[:, :, measurements.observed])}
            if measurements.missing
            else per_draw("y", terms, measurements.shape)
        )
    return groups


def _whole(dataset: Any, name: str) -> np.ndarray:
    """A variable with its entries for missing measurements."""
    return dataset[f"{name}_all" if f"{name}_all" in dataset else name].values


def _axes(name: str, shape: tuple[int, ...]) -> tuple[str, ...]:
    return tuple(f"{name}_dim_{axis}" for axis in range(len(shape)))


def _known_axes(stack: Stack) -> dict[str, Axis]:
    """The labelled axes, by the names that they have if unlabelled."""
    labels, parts = stack.labels, (Axis(),) * (stack.measurements.parts - 1)
    measurement = parts + labels.measurement
    each = {"x": labels.signal}
    if len(measurement) == len(stack.measurements.shape):
        each |= {"y": measurement, "outlier": measurement}
    known = {f"{name}_dim_{i}": axis for name, axes in each.items() for i, axis in enumerate(axes)}
    return known | {"stack": labels.stack}
