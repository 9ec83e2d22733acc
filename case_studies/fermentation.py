"""Recover infrared spectra of a fermentation from a photometer's 12 filters, with labelled data."""

import numpy as np
import pandas as pd
from chemotools.datasets import load_fermentation_test
from image_report import read_options
from matplotlib.figure import Figure

import gibbsprior as gp

options = read_options(__doc__)
noise, rng = 0.001, np.random.default_rng(0)

# Below 950 cm⁻¹ the spectra are mostly noise.
spectra = load_fermentation_test()[0].loc[:, 950:1550].rename_axis(columns="wavenumber (cm⁻¹)")
# Neighbours in time are alike, so whole stretches are held out.
is_held_out = spectra.index // 40 % 5 == 2
examples, held_out = spectra[~is_held_out], spectra[is_held_out]

prior = gp.fit(examples)
print(prior, prior.report, sep="\n")

# The photometer's table runs from high wavenumbers to low, and y lists its filters in any order.
centers, grid = np.linspace(975, 1525, 12), spectra.columns[::-1]
passbands = np.exp(-0.5 * ((grid.to_numpy() - centers[:, None]) / 15) ** 2)
A = pd.DataFrame(passbands / passbands.sum(axis=1, keepdims=True), centers, grid)
y = held_out @ A.T + noise * rng.standard_normal((len(held_out), len(A)))
y = y.sample(frac=1, axis="columns", random_state=0)


def rmse(estimate):
    return np.sqrt(np.mean((estimate - held_out.to_numpy()) ** 2))


posterior = gp.Posterior(prior, A, y, noise)
summary = posterior.summarize(250)
covered = (summary.lower <= held_out) & (held_out <= summary.upper)
stretches = covered.mean(axis="columns").groupby(covered.index // 40).mean()
by_position = gp.Posterior(prior, A.to_numpy(), y[A.index].to_numpy(), noise)
results = {
    "prior": prior.report.family,
    "rmse": rmse(summary.mean),
    "rmse of the prior's centre": rmse(prior.center),
    "coverage": stretches.mean(),
    "coverage_se": stretches.sem(),
    "false alarms": np.mean([not check.ok for check in posterior.check(summary)]),
}
mistakes = {"labels dropped": by_position, "y in other units": posterior.with_measurements(10 * y)}
for name, mistaken in mistakes.items():
    results[f"{name}: rmse"] = rmse(mistaken.mean())
    results[f"{name}: caught"] = np.mean([not check.ok for check in mistaken.check()])
print(pd.Series(results).to_string())

figure = Figure((10, 5.4), dpi=90, layout="constrained")
(early, late), (error, coverage) = figure.subplots(2, 2, sharex=True)
for ax, row in [(early, 0), (late, len(held_out) - 1)]:
    gp.plots.plot_band(summary, index=row, truth=held_out.iloc[row], ax=ax)
    ax.plot(y.columns, y.iloc[row], "o", color="C1", ms=4, label="filters")
    ax.set(title=f"Spectrum {held_out.index[row]} of {len(spectra):,}", xlabel="")
early.set(ylabel="absorbance")
early.legend(frameon=False)
found = summary.to_xarray().isel(stack=0)
ends = (found[end] - found["mean"] for end in ("lower", "upper"))
error.fill_between(spectra.columns, *ends, alpha=0.3, lw=0)
error.plot(spectra.columns, held_out.iloc[0] - found["mean"].values, "k", lw=0.7)
error.set(title=f"Spectrum {held_out.index[0]} less its posterior mean", ylabel="absorbance")
coverage.plot(covered.mean(), lw=1)
coverage.axhline(0.9, color="k", ls=":")
coverage.set(title=f"Coverage of the 90% bands, {len(held_out)} spectra", ylim=(0.6, 1))
for ax in (error, coverage):
    ax.set(xlabel=spectra.columns.name, xlim=(1550, 950))
figure.savefig(options.out / "fermentation.png")
