"""Denoise, inpaint and compressively sense patches of photographs that no prior has seen."""

import datasets
import numpy as np
from image_report import read_options
from matplotlib.figure import Figure
from rivals import gaussian_mixture, print_table

import gibbsprior as gp

options = read_options(__doc__)
side, size, examples = (6, 4, 4000) if options.quick else (8, 16, 20_000)
few, many = (80, 200) if options.quick else (80, 2000)
run = {"draws": 50 if options.quick else 100, "chains": 2, "warmup": 100, "modes": False}
rng, dim = np.random.default_rng(0), side**2 - 1
training = datasets.without_mean(datasets.patches(examples, size=side))
unseen = datasets.without_mean(datasets.patches(many, datasets.UNSEEN, size=side))

mixture, union = f"mixture of {size} Gaussians", f"union of {size}, random scale"
priors = {"Gaussian": gaussian_mixture(training, 1), mixture: gaussian_mixture(training, size)}
families = {
    "ℓ1": {"family": gp.Preimage(gp.LpBall(dim, 1), np.diag(1 / abs(training).mean(axis=0)))},
    "best convex": {"convex": True},
    f"union of {size}": {"family": "union", "components": size},
}
for name, family in list(families.items())[-1 if options.quick else 0 :]:
    priors[name] = gp.fit(training, center=None, scale="fixed", **family)
    priors[f"{name}, random scale"] = gp.fit(training, center=None, scale="random", **family)
priors["ellipsoid, random scale"] = gp.fit(training, "ellipsoid", center=None, scale="random")

# Both mixtures also get more parts, and more examples, turned and mirrored.
parts, eighths = (
    size if options.quick else 32,
    np.split(datasets.patches(3 * examples, size=side), 8),
)
turned = [np.rot90(own.mT if k > 3 else own, k, (1, 2)) for k, own in enumerate(eighths)]
turned = datasets.without_mean(rng.spawn(1)[0].permutation(np.concatenate(turned)))
clusters = {
    f"{parts} clusters": gp.fit(turned, clusters=parts),
    f"mixture of {parts} Gaussians": gaussian_mixture(turned, parts),
}

pixels = datasets.without_mean(np.eye(side**2).reshape(-1, side, side))
tasks = {
    "Denoising": (np.eye(dim), 25 / 255),
    "Inpainting": (rng.permutation(pixels)[: side**2 // 2], 5 / 255),
    "Compressed sensing": (np.linalg.qr(rng.standard_normal((dim, side**2 // 4)))[0].T, 5 / 255),
}
figure, results = Figure((9.5, 8.5), dpi=90, layout="constrained"), {}
for axes, (task, (A, noise)) in zip(figure.subplots(3, 2), tasks.items(), strict=True):
    table = gp.compare(priors, A, unseen[:few], noise, **run)
    results[task, "every prior"] = table
    print_table(f"{task}, {few} patches", table, psnr=True)
    gp.plots.plot_comparison(table, ax=axes[0]).set_title(task)
    leaders = {name: priors[name] for name in (union, mixture, "Gaussian")}
    table = gp.compare(leaders, A, unseen, noise, **run)
    results[task, "leaders"] = table
    print_table(f"{task}, {many} patches", table, psnr=True)
    gp.plots.plot_calibration(table, ax=axes[1])
    results[task, "clusters"] = table = gp.compare(clusters, A, unseen, noise, **run)
    print_table(f"{task}, {many} patches", table, psnr=True)
figure.savefig(options.out / "patches.png")
