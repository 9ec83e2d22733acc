"""Recover reflectance spectra from a camera's three values, under several priors."""

import numpy as np
from image_report import read_options
from matplotlib.figure import Figure
from rivals import gaussian_mixture, print_table, validated_mixture

import gibbsprior as gp
from gibbsprior.cli.spectra import load_spectra

options = read_options(__doc__)
data, noise, floors = load_spectra(), 0.005, 10.0 ** np.arange(-9, -2)

priors = {"ellipsoid": gp.fit(data.training, "ellipsoid", scale="fixed")}
priors["Gaussian"] = gaussian_mixture(data.training, 1, floor=1e-9)
if not options.quick:
    priors["ellipsoid, random scale"] = gp.fit(data.training, "ellipsoid", scale="random")
priors["mixture of 2 Gaussians"] = validated_mixture(data.training, [2], floors)
priors['clusters="auto"'] = gp.fit(data.training, clusters="auto")
results = gp.compare(priors, data.camera, data.chart, noise, draws=1000, modes=False)
print_table("The 24 patches of the chart", results)

if not options.quick:
    rough = data.training + 0.03 * np.random.default_rng(0).standard_normal(data.training.shape)
    learned = {
        "clean examples": priors["ellipsoid, random scale"],
        "noisy examples, noise=0.03": gp.fit(rough, "ellipsoid", noise=0.03),
        "noisy examples taken as clean": gp.fit(rough, "ellipsoid"),
    }
    table = gp.compare(learned, np.eye(81)[::5], data.chart, 0.01, draws=1000, modes=False)
    print_table("From every fifth wavelength", table)
    print(table.width.round(3))

figure = Figure((11, 3.2), dpi=90, layout="constrained")
band, calibration, ranking = figure.subplots(1, 3, width_ratios=[3, 3, 2])
truth = data.chart[data.names.index("green")]
y = data.camera @ truth + noise * np.random.default_rng(0).standard_normal(3)
summary = gp.Posterior(priors["ellipsoid"], data.camera, y, noise).summarize()
gp.plots.plot_band(summary, x=data.wavelengths, truth=truth, color="C2", ax=band)
band.set(title="Green patch, ellipsoid prior", xlabel="wavelength (nm)", ylabel="reflectance")
band.legend(frameon=False, loc="upper left")
gp.plots.plot_calibration(results, ax=calibration)
gp.plots.plot_comparison(results, ax=ranking)
figure.savefig(options.out / "spectra.png")
