"""The options that every study takes, and the scores and the figure of the imaging studies."""

import argparse
import time
import warnings
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

import gibbsprior as gp


def read_options(description, has_data=False):
    parser = argparse.ArgumentParser(description=description)
    if has_data:
        parser.add_argument("data", type=Path, help="the folder that holds the measurements")
    parser.add_argument("--quick", action="store_true", help="a small problem and short chains")
    parser.add_argument("--out", type=Path, default=Path(__file__).parents[1] / "docs" / "figures")
    options = parser.parse_args()
    options.out.mkdir(parents=True, exist_ok=True)
    if options.quick:
        warnings.simplefilter("ignore", gp.SamplingWarning)
    return options


def psnr(estimate, truth):
    return -10 * np.log10(np.mean((estimate - truth) ** 2))


def coverage(summary, truth, where=True):
    return np.mean((summary.lower <= truth) & (truth <= summary.upper), where=where)


def summarize(label, posterior, truth, draws, thin=None):
    """Sample two chains, and print how good the answer and the run are."""
    start = time.perf_counter()
    summary = posterior.summarize(draws, 2, thin=thin)
    covered = coverage(summary, truth)
    print(
        f"{label}: PSNR {psnr(summary.mean, truth):.1f} dB, {covered:.1%} of pixels inside their "
        f"90% intervals, {time.perf_counter() - start:.0f} s\n  {summary}"
    )
    return summary


def save_figure(path, truth, data_title, data, summaries):
    """The truth and the data, and a row for each of two summaries, on shared colour scales."""
    figure = Figure((11, 5.3), dpi=100, layout="constrained")
    axes = figure.subplots(2, 4)
    errors = [abs(summary.mean - truth) for summary in summaries.values()]
    gray = {"cmap": "gray", "vmin": 0, "vmax": 1}
    heat = {"cmap": "magma", "vmin": 0, "vmax": np.quantile(errors, 0.99)}

    def show(ax, title, image, style):
        ax.set(title=title, xticks=[], yticks=[])
        return ax.imshow(image, interpolation="nearest", **style)

    show(axes[0, 0], "Truth", truth, gray)
    stretched = {"cmap": "gray", "aspect": data.shape[1] / data.shape[0]}
    show(axes[1, 0], data_title, data, stretched)
    for row, (label, summary), error in zip(axes, summaries.items(), errors, strict=True):
        show(row[1], f"{label}, {psnr(summary.mean, truth):.1f} dB", summary.mean, gray)
        show(row[2], "Posterior sd", summary.sd, heat)
        shown = show(row[3], "|Mean − truth|", error, heat)
    figure.colorbar(shown, ax=axes[:, 3], shrink=0.6)
    figure.savefig(path)
