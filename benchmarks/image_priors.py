"""The trained "photograph" prior on Set12, beside the best mode under total variation."""

import argparse
import warnings
from pathlib import Path
from typing import NamedTuple

import numpy as np
from pages import table
from PIL import Image
from scipy import fft, optimize

import gibbsprior as gp


class Task(NamedTuple):
    side: int | None  # Of the central crop; None is the whole image.
    noise: float
    blur: float = 0
    missing: float = 0


CROPS = {
    "Denoising, 25/255, 96² crops": Task(96, 25 / 255),
    "Deblurring, 1.5 pixels, noise 0.02, 48² crops": Task(48, 0.02, blur=1.5),
    "Inpainting 70%, noise 0.02, 48² crops": Task(48, 0.02, missing=0.7),
}
WHOLE = {f"Denoising, {level}/255, whole images": Task(None, level / 255) for level in (15, 25, 50)}
SHORT = (12, 24)  # The draws and the warm-up for whole images.
HEADER = ["Task", "TV mode", "Mean of the draws", "Posterior mean", "Gain", "Coverage", "On edges"]

PAGE = """# The photograph prior on Set12

```sh
python benchmarks/image_priors.py SET12 --draws {draws}{whole}
```

`SET12` is a folder of the twelve standard grey test images, from github.com/cszn/DnCNN. The prior
was not trained on them. `--whole` adds denoising of the whole images at 15, 25 and 50 out of 255.

{results}

- The first three columns of figures are PSNR in dB, averaged over the images.
- **TV mode** is the mode under isotropic total variation, with the one weight for each task that
  does best on the truth. The prior of `image_prior` is not tuned: it infers its scale.
- **Mean of the draws** averages two chains of {draws} sweeps of the exact sampler, after {warmup}
  of warm-up; on whole images, 12 after 24. That is far shorter than a default run, so it has a
  visible Monte Carlo error. At 50/255 such short chains have not settled, so that row is rough.
- **Posterior mean** removes that error, by taking the product of the two chains' errors in place
  of a square. **Gain** is its lead over the TV mode, with a standard error over the images.
- **Coverage** is the share of pixels inside their 90% interval, and **on edges** that of the tenth
  with the steepest true gradient. Intervals from so few draws are a little too narrow.
"""


def central(image, side):
    return image[*(slice((n - side) // 2, (n + side) // 2) for n in image.shape)] if side else image


def measure(truth, task, rng):
    """The operator and the measurement."""
    if task.blur:
        A = gp.operators.Convolution(gp.operators.gaussian_kernel(task.blur), truth.shape)
    elif task.missing:
        A = gp.operators.Mask(rng.random(truth.shape) > task.missing)
    else:
        return 1.0, truth + task.noise * rng.standard_normal(truth.shape)
    return A, A(truth) + task.noise * rng.standard_normal(A.output_shape)


def normal_equations(A, y, task, shape):
    """Aᵀy, and the diagonal of AᵀA: over cosines for a blur, and otherwise over pixels."""
    if not (task.blur or task.missing):
        return y, 1.0

    def adjoint(values):
        return np.reshape(A.adjoint_rows(values.ravel()), shape)

    if task.missing:
        return adjoint(y), adjoint(np.ones_like(y))
    return adjoint(y), fft.dctn(A(fft.idctn(np.ones(shape)))) ** 2


def total_variation_mode(pull, diagonal, task, limit):
    """Chambolle and Pock's iteration for ½‖Ax − y‖² + limit·TV(x)."""
    dual_step = 15 * limit
    step = 1 / (8 * dual_step)
    x = ahead = pull
    dual = np.zeros((2, *x.shape))
    for _ in range(300 if task.blur or task.missing else 100):
        dual[0, :-1] += dual_step * np.diff(ahead, axis=0)
        dual[1, :, :-1] += dual_step * np.diff(ahead, axis=1)
        dual /= np.maximum(np.sqrt((dual**2).sum(0)) / limit, 1)
        divergence = dual.sum(0) - np.roll(dual[0], 1, 0) - np.roll(dual[1], 1, 1)
        moved, gains = x + step * (divergence + pull), 1 / (1 + step * diagonal)
        previous, x = x, fft.idctn(gains * fft.dctn(moved)) if task.blur else gains * moved
        ahead = 2 * x - previous
    return x


def decibels(first, second, truth):
    return -10 * np.log10(np.mean((first - truth) * (second - truth)))


def tuned_modes(truths, measurements, task):
    """Each image's PSNR at the weight that is best on average."""
    pairs = list(zip(truths, measurements, strict=True))
    systems = [(truth, normal_equations(A, y, task, truth.shape)) for truth, (A, y) in pairs]
    tried = []

    def loss(log_weight):
        limit = np.exp(log_weight) * task.noise**2
        modes = [(total_variation_mode(*system, task, limit), truth) for truth, system in systems]
        tried.append(np.array([decibels(mode, mode, truth) for mode, truth in modes]))
        return -tried[-1].mean()

    optimize.minimize_scalar(loss, bounds=np.log([1, 64]), options={"xatol": 0.2})
    return max(tried, key=np.mean)


def posterior_figures(truth, A, y, task, draws, warmup):
    posterior = gp.Posterior(gp.image_prior(truth.shape), A, y, task.noise)
    chains = posterior.sample(draws, 2, warmup=warmup, thin=1).posterior["x"].values
    mean = chains.mean(axis=(0, 1))
    lower, upper = np.quantile(chains, [0.05, 0.95], axis=(0, 1), method="weibull")
    inside, slope = (lower <= truth) & (truth <= upper), np.hypot(*np.gradient(truth))
    on_edges = inside[slope >= np.quantile(slope, 0.9)]
    scores = decibels(mean, mean, truth), decibels(*chains.mean(axis=1), truth)
    return *scores, inside.mean(), on_edges.mean()


def row(images, task, draws, warmup):
    rng, truths = np.random.default_rng(0), [central(image, task.side) for image in images]
    measurements = [measure(truth, task, rng) for truth in truths]
    modes = tuned_modes(truths, measurements, task)
    pairs = zip(truths, measurements, strict=True)
    figures = np.array([posterior_figures(x, A, y, task, draws, warmup) for x, (A, y) in pairs])
    raw, exact, coverage, edges = figures.mean(axis=0)
    gains = figures[:, 1] - modes
    gain = f"{gains.mean():+.2f} ± {gains.std(ddof=1) / np.sqrt(len(gains)):.2f}"
    return [
        *(f"{v:.2f}" for v in (modes.mean(), raw, exact)),
        gain,
        f"{coverage:.0%}",
        f"{edges:.0%}",
    ]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("set12", type=Path, help="a folder of grey PNG files")
    parser.add_argument("--draws", type=int, default=200, help="sweeps that each chain keeps")
    parser.add_argument("--whole", action="store_true", help="also denoise the whole images")
    arguments = parser.parse_args()
    paths = sorted(arguments.set12.glob("*.png"))
    if len(paths) < 2:
        parser.error(f"{arguments.set12} holds fewer than two PNG files.")
    images = [np.asarray(Image.open(path).convert("L")) / 255 for path in paths]
    draws, warmup, rows = arguments.draws, max(arguments.draws // 2, 40), []
    # The table reports the Monte Carlo error.
    warnings.simplefilter("ignore", gp.SamplingWarning)
    for name, task in (CROPS | WHOLE if arguments.whole else CROPS).items():
        rows.append([name, *row(images, task, *((draws, warmup) if task.side else SHORT))])
        print(rows[-1], flush=True)
    whole = " --whole" * arguments.whole
    page = PAGE.format(draws=draws, warmup=warmup, whole=whole, results=table(HEADER, rows))
    (Path(__file__).parents[1] / "docs" / "benchmarks" / "image_priors.md").write_text(page)


if __name__ == "__main__":
    main()
