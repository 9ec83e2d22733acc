"""What outliers and an unknown blur cost at 64², beside a model that knows them.

It prints the table of docs/noise.md. Name rows on the command line to run only those.
"""

import sys
import warnings

import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from pages import table
from skimage import data, transform

import gibbsprior as gp

SHAPE, WIDTH = (64, 64), 1.2
FREQUENCIES = np.add.outer(np.fft.fftfreq(SHAPE[0]) ** 2, np.fft.rfftfreq(SHAPE[1]) ** 2)
BLUR = gp.operators.Convolution(gp.operators.gaussian_kernel(WIDTH), SHAPE, "periodic")
PHOTOGRAPH = transform.resize(data.camera() / 255, SHAPE, anti_aliasing=True)
PHANTOM = transform.resize(data.shepp_logan_phantom(), SHAPE, order=0, anti_aliasing=False)


def blurred(x, width):
    return jnp.fft.irfft2(jnp.fft.rfft2(x) * jnp.exp(-2 * np.pi**2 * width**2 * FREQUENCIES))


def restored(prior, A, y, noise, truth):
    summary = gp.Posterior(prior, A, y, noise).summarize(200, 2, thin=1, warmup=200)
    return -10 * np.log10(np.mean((summary.mean - truth) ** 2)), summary


def outliers(prior, A, sd, share):
    rng = np.random.default_rng(0)
    y = gp.operators.as_operator(A, SHAPE)(PHOTOGRAPH) + sd * rng.standard_normal(SHAPE)
    is_bad = rng.random(SHAPE) < share
    spoiled = np.where(is_bad, rng.choice([0, 1.0, 50], SHAPE), y)
    known = restored(prior, A, y, sd, PHOTOGRAPH)[0]
    found, summary = restored(prior, A, spoiled, gp.RobustNoise(sd), PHOTOGRAPH)
    marked = summary.of["outlier"].mean > 0.5
    note = f"marks {np.sum(marked & is_bad)} of {is_bad.sum()}, and {np.sum(marked & ~is_bad)} good"
    return known, found, note


def width(prior, truth):
    y = BLUR(truth) + 0.02 * np.random.default_rng(0).standard_normal(SHAPE)
    forward = gp.Forward(blurred, width=dist.LogNormal(np.log(1.6), 0.3))
    found, summary = restored(prior, forward, y, 0.02, truth)
    note = f"width {summary.of['width'].mean:.2f} ± {summary.of['width'].sd:.2f}"
    return restored(prior, BLUR, y, 0.02, truth)[0], found, note


def main():
    warnings.simplefilter("ignore", gp.SamplingWarning)
    tv = gp.total_variation_prior(SHAPE, isotropic=True)
    problems = {
        "deblurring, no outliers": lambda: outliers(tv, BLUR, 0.02, 0),
        "deblurring, 1% outliers": lambda: outliers(tv, BLUR, 0.02, 0.01),
        "denoising, no outliers": lambda: outliers(tv, 1.0, 0.03, 0),
        "denoising, 1% outliers": lambda: outliers(tv, 1.0, 0.03, 0.01),
        "unknown width, phantom": lambda: width(tv, PHANTOM),
        "unknown width": lambda: width(tv, PHOTOGRAPH),
        "unknown width, `image_prior`": lambda: width(gp.image_prior(SHAPE), PHOTOGRAPH),
    }
    rows = []
    for name in sys.argv[1:] or problems:
        known, found, note = problems[name]()
        rows.append([name, f"{known:.2f}", f"{found:.2f}", note])
    print(table(["Problem", "Knowing it, dB", "Inferring it, dB", "The result"], rows))


if __name__ == "__main__":
    main()
