"""The image families on photographs that they were not trained on, beside a tuned TV MAP."""

import argparse
import sys
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from pages import hardware, table
from scipy import fft, optimize
from skimage import color, data
from sklearn.datasets import load_sample_image

import gibbsprior as gp

ROOT = Path(__file__).parents[1]
sys.path.insert(0, str(ROOT / "case_studies"))
import datasets  # noqa: E402

COMPARED = ("tv", "filters")
FAMILIES = (*COMPARED, "wavelet", "stationary")
# The width of the blur, and the noise.
TASKS = {"denoise 0.04": (0, 0.04), "denoise 0.1": (0, 0.1), "deblur": (1.5, 0.02)}
BASELINE = "TV MAP, tuned weight"

PAGE = """# Convex image families on unseen photographs

```sh
python benchmarks/image_families.py
```

Hardware: {hardware}

Each prior is fitted to {count} crops of {side}×{side} from eight of scikit-image's photographs.
It then restores the central crop of seven others: {names}. The tasks are denoising at two levels,
and a periodic Gaussian blur of 1.5 pixels with noise of 0.02. The baseline is the mode under
anisotropic total variation, with the weight that gives the best PSNR on training crops for that
task. No other row is tuned.

## Mean PSNR of the posterior mean, dB

{means}

Each posterior mean averages {draws} draws. Monte Carlo error lowers a row's PSNR by
about {loss:.2f} dB at most.

## Gain of "filters", dB

The standard errors are over the photographs.

{gains}

## Each photograph

{details}
"""


def unseen_crops(side):
    colored = {
        "motorcycle": data.stereo_motorcycle()[0],
        "china": load_sample_image("china.jpg"),
        "flower": load_sample_image("flower.jpg"),
    }
    images = {name: datasets.photograph(name) for name in datasets.UNSEEN}
    images |= {name: color.rgb2gray(image) for name, image in colored.items()}
    return {
        name: image[tuple(slice((n - side) // 2, (n + side) // 2) for n in image.shape)]
        for name, image in images.items()
    }


def psnr(estimates, truths):
    return -10 * np.log10(((estimates - truths) ** 2).mean(axis=(1, 2)))


def measured(truths, task):
    """The operator, the measurements and the noise level."""
    blur, noise = TASKS[task]
    kernel = gp.operators.gaussian_kernel(blur) if blur else [[1.0]]
    A = gp.operators.Convolution(kernel, truths.shape[1:], "periodic")
    y = A(truths) + noise * np.random.default_rng(0).standard_normal(truths.shape)
    return A, y, noise


def total_variation_modes(A, y, noise, weight, steps=300):
    """Chambolle and Pock's iteration on the whole stack, which is quick enough to tune with."""
    limit, transfer = weight * noise**2, A.transfer[0]
    dual_step = 10 * limit
    step = 1 / (8 * dual_step)
    pull, gains = step * transfer * fft.rfft2(y), 1 / (1 + step * transfer**2)
    x, ahead, duals = y, y, {1: 0, 2: 0}
    for _ in range(steps):
        duals = {
            axis: np.clip(dual + dual_step * np.diff(ahead, axis=axis), -limit, limit)
            for axis, dual in duals.items()
        }
        divergence = sum(
            np.diff(dual, axis=axis, prepend=0, append=0) for axis, dual in duals.items()
        )
        previous, x = x, fft.irfft2(gains * (fft.rfft2(x + step * divergence) + pull), y.shape[1:])
        ahead = 2 * x - previous
    return x


def tuned_map(training, truths, task, tolerance):
    def score(log_weight, images):
        return psnr(total_variation_modes(*measured(images, task), np.exp(log_weight)), images)

    best = optimize.minimize_scalar(
        lambda log_weight: -score(log_weight, training).mean(),
        bounds=np.log([1, 64]),
        options={"xatol": tolerance},
    )
    return score(best.x, truths)


def markdown(frame, corner):
    cells = frame.map(lambda value: value if isinstance(value, str) else f"{value:.2f}")
    return table([corner, *cells], [[name, *row] for name, row in cells.iterrows()])


def gain_table(scores):
    pairs = {
        f'{scale} scale, over "tv"': (f"filters, {scale}", f"tv, {scale}")
        for scale in ("random", "fixed")
    } | {
        f"{scale} scale, over the tuned MAP": (f"filters, {scale}", BASELINE)
        for scale in ("random", "fixed")
    }
    rows = {}
    for label, (ours, other) in pairs.items():
        gains = scores.loc[ours] - scores.loc[other]
        gains.loc["all tasks"] = gains.mean()
        rows[label] = gains.apply(lambda row: f"{row.mean():+.2f} ± {row.sem():.2f}", axis=1)
    return pd.DataFrame(rows).T


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="a small case; only prints")
    quick = parser.parse_args().quick
    side, count, draws = (16, 16, 20) if quick else (48, 512, 200)
    tasks, families = (["denoise 0.1"], COMPARED) if quick else (list(TASKS), FAMILIES)
    training, crops = datasets.patches(count, size=side), unseen_crops(side)
    truths = np.stack(list(crops.values()))
    # The table needs only the error of the mean, which is reported.
    warnings.simplefilter("ignore", gp.SamplingWarning)

    scores, losses = {}, []
    for task in tasks:
        scores[BASELINE, task] = tuned_map(training[:16], truths, task, 1 if quick else 0.1)
        print(BASELINE, task, scores[BASELINE, task].round(2), file=sys.stderr)
    for scale in ("random", "fixed"):
        for family in families if scale == "random" else COMPARED:
            prior = gp.fit(training, family, scale=scale)
            for task in tasks:
                A, y, noise = measured(truths, task)
                posterior = gp.Posterior(prior, A if TASKS[task][0] else 1.0, y, noise)
                result = posterior.summarize(draws, 1, warmup=draws // 2, thin=1)
                scores[f"{family}, {scale}", task] = psnr(result.mean, truths)
                shares = (result.mcse**2).sum((1, 2)) / ((result.mean - truths) ** 2).sum((1, 2))
                losses.append(-10 * np.log10(1 - shares).mean())
                print(family, scale, task, psnr(result.mean, truths).round(2), file=sys.stderr)

    scores = pd.DataFrame(scores, index=list(crops)).T
    means = scores.mean(axis=1).unstack(sort=False)
    details = scores.loc[[BASELINE, "tv, random", "filters, random", "tv, fixed", "filters, fixed"]]
    text = PAGE.format(
        hardware=hardware(),
        count=count,
        side=side,
        draws=draws,
        names=", ".join(crops),
        loss=max(losses),
        means=markdown(means, "Family, scale"),
        gains=markdown(gain_table(scores), "Comparison"),
        details=markdown(details.set_axis(details.index.map(": ".join)), "Prior: task"),
    )
    print(text)
    if not quick:
        (ROOT / "docs" / "benchmarks" / "image_families.md").write_text(text)


if __name__ == "__main__":
    main()
