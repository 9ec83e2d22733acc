"""Complete nearly low-rank matrices from half of their entries, with a Schatten prior."""

import datasets
import numpy as np
from image_report import read_options
from matplotlib.figure import Figure
from rivals import gaussian_mixture, print_table

import gibbsprior as gp

options = read_options(__doc__)
side, count, draws = (6, 20, 60) if options.quick else (12, 20, 150)
rng, noise = np.random.default_rng(0), 0.01


def matrices(count, part):
    """Blocks of a brick wall. Shuffling rows and columns keeps the rank and ends smoothness."""
    blocks = datasets.patches(count, ["brick"], size=side, part=part)
    return np.stack([rng.permutation(rng.permutation(block), axis=1) for block in blocks])


training, held_out = matrices(2000, (0, 0.7)), matrices(count, (0.7, 1))
seen = rng.permutation(side**2).reshape(side, side) % 2 == 0
A, center, nuclear = gp.operators.Mask(seen), training.mean(), gp.SchattenBall((side, side), 1)

priors = {
    "nuclear norm": gp.fit(training, nuclear, center=center),
    "nuclear norm, random scale": gp.fit(training, nuclear, center=center, scale="random"),
    "Frobenius norm": gp.fit(training, gp.SchattenBall((side, side), 2), center=center),
    "Gaussian": gaussian_mixture(training.reshape(len(training), -1), 1),
    "ellipsoid, random scale": gp.fit(training, "ellipsoid", scale="random"),
}
if options.quick:
    priors = {name: priors[name] for name in ("nuclear norm", "Frobenius norm", "Gaussian")}
results = gp.compare(priors, A, held_out, noise, draws=draws, chains=2, warmup=draws)
print_table(f"{count} held-out matrices", results, psnr=True)
print("\nPSNR of the mode (dB):", (-20 * np.log10(results.map_rmse)).round(2).to_dict())

truth = held_out[held_out.std(axis=(1, 2)).argmax()]
y = A(truth) + noise * rng.standard_normal(seen.sum())
posterior = gp.Posterior(priors["nuclear norm"], A, y, noise)
summary = posterior.summarize(draws * 5, 2, warmup=draws)
pictures = {
    "truth": truth,
    "seen": np.where(seen, truth, np.nan),
    "nuclear norm: mode": posterior.map(),
    "nuclear norm: mean": summary.mean,
}
figure = Figure((11, 2.4), dpi=90, layout="constrained")
*axes, last = figure.subplots(1, 5)
for ax, (title, image) in zip(axes, pictures.items(), strict=True):
    ax.imshow(image, cmap="gray", vmin=truth.min(), vmax=truth.max())
    ax.set(title=title, xticks=[], yticks=[], facecolor="lightsteelblue")
gp.plots.plot_map(summary, "sd", ax=last)
figure.savefig(options.out / "low-rank.png")
