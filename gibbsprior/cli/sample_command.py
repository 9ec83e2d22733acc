"""``gibbsprior sample``."""

import math
from argparse import Namespace
from typing import Any

import numpy as np
import pandas as pd
from PIL import Image

from gibbsprior.bodies.image import ImageBody
from gibbsprior.cli.forward import measurement_order, read_forward
from gibbsprior.cli.reference import MATCHED_GAUSSIAN, matched_gaussian
from gibbsprior.cli.report import Report, panels
from gibbsprior.core.checks import probability
from gibbsprior.inference.posterior import Posterior
from gibbsprior.inference.summary import Summary
from gibbsprior.io.outputs import Outputs, output_folder
from gibbsprior.io.readers import as_stack, is_image, read_array
from gibbsprior.io.storage import load, saved_order
from gibbsprior.numerics.running import RunningMoments
from gibbsprior.plots.posteriors import plot_band, plot_map, pointwise
from gibbsprior.priors.gibbs import GibbsPrior

KEPT_ENTRIES = 2**25
"""The most numbers that posterior.nc holds (256 MiB). A larger run keeps only its summary."""

_FILES = ("report.html", "posterior.nc", "summary.csv", "summary.npz", "mean.png")
_SHOWN_BANDS, _SHOWN_IMAGES = 6, 3


def run(options: Namespace) -> None:
    """Sample the posterior, and write the draws, a summary and a report."""
    folder = output_folder(options.out, "gibbsprior-sample", options.force)
    outputs, level = Outputs(folder, _FILES, options.force), probability("--level", options.level)
    prior = load(options.prior)
    reference = None if options.reference is None else load(options.reference)
    signal = saved_order(filter(None, [options.prior, options.reference]))
    measurement = measurement_order(options, signal)
    y = read_array(options.measurements, columns=measurement, allow_missing=True)
    prior = _sized_for(prior, y, options)
    forward = read_forward(options, prior.event_shape, signal, measurement)
    try:
        stack = as_stack(y, forward.shape, options.measurements)
    except ValueError as error:
        why = "Without --matrix, a measurement has the shape of the prior's signals."
        why = why if options.matrix is None else "That is one for each row of the matrix."
        raise ValueError(f"{error} {why}") from None
    y = stack if forward.mask is None else stack[:, forward.mask]
    posterior = Posterior(
        prior, forward.operator, y[0] if len(y) == 1 else y, forward.noise, bounds=forward.bounds
    )
    report = Report(f"Posterior for {options.measurements}")
    run_settings = {
        key: getattr(options, key) for key in ("draws", "chains", "warmup", "thin", "seed")
    }
    keeps_draws = options.chains * options.draws * len(y) * prior.body.dim <= KEPT_ENTRIES
    with report.noting_warnings():
        first = posterior.with_measurements(y[0])
        distance = _distance(first, reference, options)
        if keeps_draws:
            result = posterior.sample(**run_settings)
        else:
            result = posterior.summarize(level=level, **run_settings)
    found = pointwise(result, level=level)[0]
    found = {name: values.reshape(-1, *prior.event_shape) for name, values in found.items()}
    diagnostics, verdict = _diagnostics(posterior, result, options), first.log_concavity()
    print(*(f"{name}: {value}" for name, value in diagnostics.items()), verdict, sep="\n")

    report.facts({"prior": options.prior, "measurements": len(y)} | forward.settings)
    report.heading("Result")
    if prior.event_shape == forward.shape and forward.mask is not None:
        stack = np.where(forward.mask, stack, np.nan)
    _add_figure(report, posterior, result, stack, level)
    report.heading("Diagnostics")
    report.facts(diagnostics)
    scope = " (first measurement)" * (len(y) > 1)
    report.heading("Log-concavity" + scope)
    report.text(verdict)
    report.heading("Bounds on the effect of the prior" + scope)
    report.printed(distance)
    report.heading("Prior")
    report.printed(prior.report or repr(prior))
    with outputs:
        report.write(outputs.draft("report.html"))
        if keeps_draws:
            result.to_netcdf(outputs.draft("posterior.nc"))
        _write_summary(outputs, found, is_image(options.measurements))


def _sized_for(prior: GibbsPrior, y: np.ndarray, options: Namespace) -> GibbsPrior:
    """An image prior takes the size of the measurements, unless a matrix fixes the signal's."""
    shape, rank = prior.event_shape, len(prior.event_shape)
    is_free = options.matrix is None and isinstance(prior.body, ImageBody) and y.ndim >= rank
    if rank == 1 and y.shape[1:] == (1,):
        y = y[:, 0]
    is_flat = y.shape[-1:] == (math.prod(shape),) and not is_image(options.measurements)
    return prior.resized(y.shape[-rank:]) if is_free and not is_flat else prior


def _distance(posterior: Posterior, reference: GibbsPrior | None, options: Namespace) -> str:
    name = MATCHED_GAUSSIAN if reference is None else f"the prior {options.reference}"
    density = matched_gaussian(posterior.prior) if reference is None else reference
    if density is None or (reference is None and posterior.bounds is not None):
        return (
            "No bound was computed. A bound needs a density for the true signals, which examples "
            "alone do not give.\nName a saved prior as that density with --reference."
        )
    bound = posterior.tv_bound(density, name=name, seed=options.seed)
    return f"These figures are relative to a reference, not to the signals' true density.\n{bound}"


def _diagnostics(posterior: Posterior, result: Any, options: Namespace) -> dict[str, object]:
    facts: dict[str, object] = {
        "sampler": posterior.choose_sampler(),
        "draws": f"{options.chains} chains of {options.draws}",
        "missing values": posterior.missing,
    }
    if isinstance(result, Summary):
        facts["posterior.nc"] = "not written, as the draws would take over 256 MiB"
    elif "diverging" in result.sample_stats:
        facts["divergences"] = int(result.sample_stats["diverging"].sum())
    rhat, ess = _worst_mixing(result)
    return facts | {"worst R-hat": f"{rhat:.3f}", "least effective sample size": f"{ess:,.0f}"}


def _worst_mixing(result: Any) -> tuple[float, float]:
    """The largest split R-hat and the least ESS of any coordinate, as a ``Summary`` has them."""
    if isinstance(result, Summary):
        return result.rhat.max(), result.ess.min()
    moments = RunningMoments(result.posterior.sizes["draw"])
    moments.update(result.posterior["x"].values)
    return moments.rhat().max(), moments.effective_size().min()


def _add_figure(
    report: Report, posterior: Posterior, result: Any, y: np.ndarray, level: float
) -> None:
    shape = posterior.prior.event_shape
    if len(shape) > 2:
        report.text("Signals with more than two axes are not drawn. See summary.npz.")
        return
    count = min(len(y), _SHOWN_BANDS if len(shape) == 1 else _SHOWN_IMAGES)
    indices, is_alike = range(count) if len(y) > 1 else [None], y.shape[1:] == shape
    if len(shape) == 1:
        figure, axes = panels(math.ceil(count / 3), min(count, 3))
        for row, (index, ax) in enumerate(zip(indices, axes.flat, strict=False)):
            plot_band(result, index=index, level=level, ax=ax)
            ax.set(title=f"measurement {row + 1}", xlabel="coordinate")
        for ax in axes.flat[count:]:
            ax.remove()
        caption = f"The posterior mean with its pointwise {level:.0%} credible band."
    else:
        figure, axes = panels(count, 2 + is_alike)
        for row, index in enumerate(indices):
            if is_alike:
                axes[row, 0].imshow(y[row].real, cmap="gray")
                axes[row, 0].set(title=f"measurement {row + 1}", xticks=[], yticks=[])
            plot_map(result, "mean", index=index, ax=axes[row, -2])
            plot_map(result, "sd", index=index, ax=axes[row, -1])
        caption = "The posterior mean and standard deviation of each pixel."
    report.figure(figure, caption + f" The first {count} of {len(y)} are shown." * (count < len(y)))


def _write_summary(outputs: Outputs, found: dict[str, Any], from_image: bool) -> None:
    mean = found["mean"]
    if mean.ndim == 2:
        places = [range(1, len(mean) + 1), range(mean.shape[1])]
        index = pd.MultiIndex.from_product(places, names=["measurement", "coordinate"])
        table = pd.DataFrame({name: values.ravel() for name, values in found.items()}, index)
        table.to_csv(outputs.draft("summary.csv"), float_format="%.8g")
        return
    np.savez(outputs.draft("summary.npz"), **found)
    if from_image and mean.shape[:-2] == (1,):
        Image.fromarray(np.uint8(np.round(255 * mean[0].clip(0, 1)))).save(
            outputs.draft("mean.png")
        )
