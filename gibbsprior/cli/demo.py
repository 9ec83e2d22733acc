"""``gibbsprior demo``: reflectance spectra from three camera values."""

import textwrap
from argparse import Namespace
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from gibbsprior.cli.spectra import CREDIT, Spectra, load_spectra
from gibbsprior.inference.posterior import Posterior
from gibbsprior.io.outputs import Outputs, output_folder
from gibbsprior.learning.fit import fit
from gibbsprior.plots.posteriors import plot_band, pointwise

NOISE = 0.005
SHOWN = ("blue sky", "foliage", "orange", "purplish blue", "green", "red", "yellow", "cyan")
_DRAWS = 500


def run(options: Namespace) -> None:
    """Fit a prior, recover a colour chart's spectra, and say how far to trust them."""
    folder = output_folder(options.out, "gibbsprior-demo", options.force)
    outputs = Outputs(folder, ["spectra.png", "posterior.nc"], options.force)
    data = load_spectra()
    rng = np.random.default_rng(options.seed)
    y = data.chart @ data.camera.T + NOISE * rng.standard_normal((len(data.chart), 3))
    _say("Recovering reflectance spectra (81 wavelengths) from a camera's 3 values", CREDIT)

    prior = fit(data.training, "ellipsoid", scale="fixed", seed=options.seed)
    _say("Prior", prior.report)

    posterior = Posterior(prior, data.camera, y, NOISE)
    draws = posterior.sample(_DRAWS, seed=options.seed)
    found, level = pointwise(draws)
    covered = (found["lower"] <= data.chart) & (data.chart <= found["upper"])
    _say(
        f"Posterior for the {len(y)} patches of a colour chart that the prior has not seen",
        f"RMSE of the posterior mean: {np.sqrt(np.mean((found['mean'] - data.chart) ** 2)):.3f}",
        f"Coverage of the {level:.0%} intervals: {covered.mean():.1%}",
        f"Sampler: {posterior.choose_sampler()}, 4 chains of {_DRAWS} independent draws",
    )
    _say("Log-concavity", posterior.log_concavity())

    checks = posterior.check(draws)
    assert isinstance(checks, list)
    _say(
        "Does the model explain the measurements?",
        f"No misfit was found for {sum(check.ok for check in checks)} of {len(y)} patches.",
    )
    with outputs:
        spectra_figure(data, draws, y).savefig(outputs.draft("spectra.png"), dpi=100)
        draws.to_netcdf(outputs.draft("posterior.nc"))


def spectra_figure(data: Spectra, draws: Any, y: np.ndarray) -> Figure:
    """Credible bands for some patches, each in the colour that the camera saw."""
    figure = Figure(figsize=(10, 4.4), layout="constrained")
    axes = figure.subplots(2, 4, sharex=True, sharey=True)
    for ax, name in zip(axes.flat, SHOWN, strict=True):
        index = data.names.index(name)
        color = 0.85 * (y[index].clip(0) / y[index].max()) ** 1.3
        plot_band(
            draws, index=index, x=data.wavelengths, truth=data.chart[index], color=color, ax=ax
        )
        ax.set(title=name, ylim=(-0.15, 1.1), xlim=data.wavelengths[[0, -1]])
        ax.spines[["top", "right"]].set_visible(False)
    axes[0, 0].legend(frameon=False, fontsize="small", loc="upper left")
    figure.suptitle("81 reflectances from 3 camera values")
    figure.supxlabel("wavelength (nm)", fontsize="medium")
    figure.supylabel("reflectance", fontsize="medium")
    return figure


def _say(title: str, *parts: object) -> None:
    print(title)
    for line in "\n".join(map(str, parts)).splitlines():
        print(textwrap.fill(line, 100, initial_indent="  ", subsequent_indent="    "))
    print(flush=True)
