"""Watch a fitted body approach the projection of its source, with more examples and less noise."""

import matplotlib.pyplot as plt
import numpy as np
import numpyro.distributions as dist
from image_report import read_options

import gibbsprior as gp

options = read_options(__doc__)
counts = [100, 6400] if options.quick else [100, 400, 1600, 6400, 25600, 102400]
noises = [0.8, 0.2] if options.quick else [0.8, 0.4, 0.2, 0.1, 0.05, 0.025]
repeats = 3 if options.quick else 5

rng = np.random.default_rng(0)
angles = np.linspace(0, 2 * np.pi, 361)
directions = np.stack([np.cos(angles), np.sin(angles)], axis=1)
covariances = np.array([[[1.0, 0.0], [0.0, 0.06]], [[0.2, 0.3], [0.3, 0.7]]])


def radii(prior):
    return 1 / prior.gauges(directions)


def projected(noise=0.0):
    parts = dist.MultivariateNormal(np.zeros((2, 2)), covariances + noise**2 * np.eye(2))
    source = dist.MixtureSameFamily(dist.Categorical(np.array([0.5, 0.5])), parts)
    return radii(gp.project(source, center=None))


def fitted(count, noise=0.0):
    factors = np.linalg.cholesky(covariances)[rng.integers(2, size=count)]
    examples = np.einsum("nij,nj->ni", factors, rng.standard_normal((count, 2)))
    examples += noise * rng.standard_normal(examples.shape)
    return radii(gp.fit(examples, "union", components=4, center=None))


def distance(rho):
    """The radial metric: the largest gap between two radial functions."""
    return abs(rho - target).max(axis=-1)


target = projected()
by_count = np.array([[fitted(count) for _ in range(repeats)] for count in counts])
by_noise = np.array([[fitted(counts[-1], noise) for _ in range(repeats)] for noise in noises])
results = {
    "by count": distance(by_count).mean(axis=1),
    "by noise": distance(by_noise).mean(axis=1),
    "noisy projection": np.array([distance(projected(noise)) for noise in noises]),
}

figure, (shapes, left, right) = plt.subplots(1, 3, figsize=(11, 3.4), layout="constrained")
shapes.fill(*(target * directions.T), color="0.85", label="projection")
for index in (0, -1):
    shapes.plot(*(by_count[index, 0] * directions.T), label=f"{counts[index]:,} examples")
shapes.set(aspect="equal", title="Bodies", ylim=(-0.55, 0.85))
shapes.legend(loc="upper left", fontsize=8)
for axes, levels, fits, label in (
    (left, counts, by_count, "examples"),
    (right, noises, by_noise, "noise on the examples"),
):
    distances = distance(fits)
    axes.loglog(levels, distances, ".", color="0.7")
    axes.loglog(levels, distances.mean(axis=1), "o-", label="fitted, mean")
    axes.set(xlabel=label, ylabel="radial distance to the projection")
    for level, mean in zip(levels, distances.mean(axis=1), strict=True):
        print(f"{label} {level}: radial distance {mean:.4f}")
slope = distance(by_count[0]).mean() * np.sqrt(counts[0] / np.array(counts))
left.loglog(counts, slope, "--", label="slope −1/2")
right.loglog(noises, results["noisy projection"], "--", label="projection of the noisy source")
left.set_title("More examples (Theorem 7)")
right.set_title("Less noise (Theorem 12)")
right.set_xticks(noises, map(str, noises))
right.minorticks_off()
left.legend(fontsize=8)
right.legend(fontsize=8)
figure.savefig(options.out / "convergence.png", dpi=90)
