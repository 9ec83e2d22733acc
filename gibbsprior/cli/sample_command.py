"""``gibbsprior sample``."""

import warnings
from argparse import Namespace
from pathlib import Path
from typing import Any

import numpy as np

import gibbsprior as gp
from gibbsprior.cli import figures, results
from gibbsprior.cli.messages import in_shell_terms, show_warning
from gibbsprior.cli.noise import described
from gibbsprior.cli.parser import SHIPPED
from gibbsprior.cli.priors import load_prior
from gibbsprior.cli.problem import Problem, pose
from gibbsprior.cli.report import Report
from gibbsprior.core.checks import probability
from gibbsprior.io.outputs import Outputs, output_folder
from gibbsprior.io.readers import split

KEPT_ENTRIES = 2**25
"""The most numbers that posterior.nc holds (256 MiB). A larger run keeps only its summary."""

_DRAWS, _CHECKPOINT = "posterior.nc", "checkpoint.npz"
_FILES = ("report.html", _DRAWS, _CHECKPOINT, *results.FILES)
_FIRST_DRAWS, _USUAL_DRAWS = 250, 1000
_LARGEST_SEARCH = 2**14  # A search for a witness against log-concavity holds 500 signals.


def run(options: Namespace) -> None:
    """Sample the posterior, and write the draws, a summary and a report."""
    folder = output_folder(options.out or options.resume, "gibbsprior-sample", options.force)
    outputs = Outputs(folder, _FILES, options.force or folder == options.resume)
    level = probability("--level", options.level)
    earlier = options.resume and _earlier(options.resume)
    reference = options.reference and load_prior(options.reference)
    report = Report(f"{split(options.measurements)[0].name}, recovered")
    with report.noting_warnings():
        problem = pose(options, reference)
    # The run's own warnings wait, so that the verdict comes first.
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", UserWarning)
        if options.resume:
            result = _resumed(problem.posterior, earlier, options.draws)
        else:
            result = _sampled(problem, options, caught)
    notes = {
        in_shell_terms(own.message).replace("--resume", f"--resume {folder}"): own.category
        for own in caught
    }
    misfit = next((note for note, kind in notes.items() if kind is gp.MisfitWarning), None)
    found = results.Results.of(problem, result, level)
    report.verdict = misfit or _no_misfit(found.checks)
    report.tone = "bad" if misfit else "plain" if notes else "good"
    report.warnings += [note for note in notes if note != misfit]
    print("The model does not explain the measurement." if misfit else report.verdict, flush=True)
    for note in notes:
        show_warning(note)
    for name, value in (found.facts | found.diagnostics).items():
        print(f"{name}: {value}")
    with outputs:
        found.write(outputs)
        if not isinstance(result, gp.Summary):
            result.to_netcdf(outputs.draft(_DRAWS))
        elif any("--resume" in note for note in notes):
            gp.save(result, outputs.draft(_CHECKPOINT))
        _describe(report, options, found, reference)
        report.write(outputs.draft("report.html"))
    if any(note.startswith("Interrupted") for note in notes):
        raise KeyboardInterrupt


def _sampled(problem: Problem, options: Namespace, caught: list[Any]) -> Any:
    """With no count of draws, a Markov run is as short as its diagnostics allow."""
    posterior, draws = problem.posterior, options.draws
    settings = {name: getattr(options, name) for name in ("chains", "warmup", "thin", "seed")}
    size = len(problem.stack) * posterior.prior.dim
    if options.chains * (draws or _USUAL_DRAWS) * size > KEPT_ENTRIES:
        return posterior.summarize(draws, level=options.level, **settings)
    if draws is not None or not results.is_markov(posterior.choose_sampler()):
        return posterior.sample(_USUAL_DRAWS if draws is None else draws, **settings)
    before = len(caught)
    result = posterior.sample(_FIRST_DRAWS, **settings)
    if not any("post.extend(result, " in str(own.message) for own in caught[before:]):
        return result
    del caught[before:]
    return posterior.extend(result, _USUAL_DRAWS - _FIRST_DRAWS)


def _earlier(folder: Path) -> Any:
    if (folder / _CHECKPOINT).is_file():
        return gp.load(folder / _CHECKPOINT)
    if (folder / _DRAWS).is_file():
        import xarray

        # Read whole, since the file will be replaced.
        with xarray.open_datatree(folder / _DRAWS) as tree:
            return tree.load()
    raise ValueError(f"{folder} holds no run to resume: it has no {_DRAWS} and no {_CHECKPOINT}.")


def _resumed(posterior: Any, earlier: Any, total: int | None) -> Any:
    """The run with ``total`` draws in each chain, or else with twice as many as it has."""
    done = results.draws_in(earlier)
    if not isinstance(earlier, gp.Summary) and earlier.posterior["x"][0, 0].isnull().any():
        raise ValueError(
            "That run left some measurements out, and cannot go on. Sample those again."
        )
    if total is not None and total <= done:
        raise ValueError(f"That run has {done} draws already. Raise --draws, or leave it out.")
    return posterior.extend(earlier, max(done, _FIRST_DRAWS) if total is None else total - done)


def _no_misfit(checks: list[Any]) -> str:
    if not checks:
        return "The model was not checked, since the run is incomplete."
    if len(checks) == 1:
        return in_shell_terms(checks[0].sentence)
    failed = [row for row, check in enumerate(checks, 1) if not check.ok]
    size = np.median([check.residual_size for check in checks])
    return f"No misfit was found: the residuals are typically {size:.2f} times the noise." + (
        f" Of {len(checks)} measurements, {len(failed)} stand out, as some do by chance: "
        f"{', '.join(map(str, failed[:10]))}."
    ) * bool(failed)


def _describe(report: Report, options: Namespace, found: results.Results, reference: Any) -> None:
    problem, posterior = found.problem, found.problem.posterior
    report.figure(*figures.signals(problem, found))
    report.facts(found.facts)
    if found.checks:
        report.heading("Does the model explain the measurements?")
        report.figure(*figures.residuals(problem, found))
    report.heading("The model")
    units = {"units": problem.file.units} if problem.file.units else {}
    given = {"prior": options.prior, "measurements": options.measurements}
    report.facts(given | units | described(options))
    report.heading("Sampling")
    report.facts(found.diagnostics)
    first, scope = posterior, ""
    if posterior.stack_size:
        first, scope = posterior.with_measurements(problem.stack[0]), " (first measurement)"
    if reference:
        name = f"the prior {options.reference}"
        report.heading("The effect of the prior" + scope)
        report.text("These figures are relative to a reference, not to the signals' true density.")
        report.printed(first.tv_bound(reference, name=name, seed=options.seed))
    report.heading("The prior")
    report.printed(posterior.prior.report or repr(posterior.prior))
    if options.prior not in SHIPPED and posterior.prior.dim <= _LARGEST_SEARCH:
        report.heading("Log-concavity" + scope)
        report.text(verdict := first.log_concavity())
        print(verdict)
