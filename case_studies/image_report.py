"""The options that every study takes, and the scores and the figure of the imaging studies."""

import argparse
import time
import warnings
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

import gibbsprior as gp


def read_options(description):
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--quick", action="store_true", help="a small problem and short chains")
    parser.add_argument("--out", type=Path, default=Path(__file__).parents[1] / "docs" / "figures")
    options = parser.parse_args()
    options.out.mkdir(parents=True, exist_ok=True)
    if options.quick:
        warnings.simplefilter("ignore", gp.SamplingWarning)
    return options


def psnr(estimate, truth):
    return -10 * np.log10(np.mean((estimate - truth) ** 2))


def coverage(summary, truth):
    return np.mean((summary.lower <= truth) & (truth <= summary.upper))


def summarize(label, posterior, truth, draws):
    """Sample two chains, and print how good the answer and the run are."""
    start = time.perf_counter()
    summary = posterior.summarize(draws, 2)
    covered = coverage(summary, truth)
    print(
        f"{label}: PSNR {psnr(summary.mean, truth):.1f} dB, {covered:.1%} of pixels inside their "
        f"90% intervals, {time.perf_counter() - start:.0f} s\n  {summary}"
    )
    return summary


def save_figure(path, truth, data_title, data, summaries):
    """A row for each summary: the truth, the data, the mean, its deviation and its error."""
    figure = Figure((12, 2.6 * len(summaries)), dpi=90, layout="constrained")
    rows = figure.subplots(len(summaries), 5, squeeze=False)
    for axes, (label, summary) in zip(rows, summaries.items(), strict=True):
        error = abs(summary.mean - truth)
        gray = {"cmap": "gray", "vmin": 0, "vmax": 1}
        heat = {"cmap": "magma", "vmin": 0}
        panels = {
            "Truth": (truth, gray),
            data_title: (data, {"cmap": "gray", "aspect": data.shape[1] / data.shape[0]}),
            f"Posterior mean, {psnr(summary.mean, truth):.1f} dB": (summary.mean, gray),
            "Posterior sd": (summary.sd, heat),
            "|Mean − truth|": (error, heat | {"vmax": np.quantile(error, 0.995)}),
        }
        for ax, (title, (image, style)) in zip(axes, panels.items(), strict=True):
            shown = ax.imshow(image, interpolation="nearest", **style)
            ax.set(title=title, xticks=[], yticks=[])
            if style["cmap"] == "magma":
                figure.colorbar(shown, ax=ax, shrink=0.8)
        axes[0].set_ylabel(label)
    figure.savefig(path)
