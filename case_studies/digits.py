"""Fill in the hidden lower halves of 8×8 handwritten digits."""

import datasets
import numpy as np
from image_report import read_options
from matplotlib.figure import Figure
from rivals import print_table, validated_mixture

import gibbsprior as gp

options = read_options(__doc__)
size, draws = (8, 50) if options.quick else (16, 250)
images, noise, floors = datasets.digits(), 0.05, [1e-4, 3e-4, 1e-3, 3e-3, 1e-2]
training, held_out = images[:1500], images[1500:]
rows, seen = training.reshape(-1, 64), np.broadcast_to(np.arange(8)[:, None] < 4, (8, 8))
A, union = gp.operators.Mask(seen), f"union of {size}"

priors = {
    "Gaussian": validated_mixture(rows, [1], floors),
    f"mixture of {size} Gaussians": validated_mixture(rows, [size], floors),
    "ellipsoid": gp.fit(training, "ellipsoid", scale="fixed"),
    union: gp.fit(training, "union", components=size, scale="fixed"),
    f"{size} clusters": gp.fit(training, clusters=size),
}
tuned = validated_mixture(rows, [2, 4, 8, 16, 32], floors)
priors[f"tuned mixture ({tuned.n_components} Gaussians)"] = tuned
priors['clusters="auto"'] = gp.fit(training, clusters="auto")
results = gp.compare(priors, A, held_out, noise, draws=draws, chains=2, modes=False)
print_table(f"{len(held_out)} held-out digits", results, psnr=True)

truths = held_out[:10]
y = A(truths) + noise * np.random.default_rng(0).standard_normal((10, seen.sum()))
x = gp.Posterior(priors[f"{size} clusters"], A, y, noise).draws(2 * draws)
pictures = {
    "truth": truths,
    "seen": np.where(seen, truths, np.nan),
    "mean": x.mean(axis=(0, 1)),
    "one draw": x[0, -1],
    "2 × sd": 2 * x.std(axis=(0, 1)),
}
figure = Figure((8, 4.2), dpi=90, layout="constrained")
for axes, (label, row) in zip(figure.subplots(5, 10), pictures.items(), strict=True):
    axes[0].set_ylabel(label)
    for ax, image in zip(axes, row, strict=True):
        ax.imshow(image, cmap="gray_r", vmin=0, vmax=1)
        ax.set(xticks=[], yticks=[], facecolor="lightsteelblue")
figure.savefig(options.out / "digits.png")
