"""Whole images with a trained prior and every default, each in a new process (Linux only)."""

import argparse
import resource
import subprocess
import sys
import time
import warnings

import numpy as np
from pages import hardware, table
from scipy import ndimage
from skimage import data, transform

import gibbsprior as gp

operators = gp.operators


def grey():
    x = data.camera() / 255
    return x, gp.image_prior(x.shape), operators.as_operator(1.0, x.shape), 0.1


def colour():
    x = transform.resize(data.astronaut(), (256, 256))
    blur = operators.Convolution(operators.gaussian_kernel(1.0), x.shape, channel_axis=-1)
    return x, gp.image_prior(x.shape, channel_axis=-1), blur, 0.03


def ct():
    x = transform.resize(data.shepp_logan_phantom(), (256, 256))
    return x, gp.image_prior(x.shape, "piecewise"), operators.Radon(x.shape, np.arange(180)), 1.0


def stack():
    centres = np.random.default_rng(0).random((64,) * 3) < 4e-4
    x = ndimage.gaussian_filter(1.0 * centres, 1.5)
    blur = operators.Convolution(operators.gaussian_kernel((1.5, 1, 1)), x.shape)
    return x / x.max(), gp.image_prior(x.shape, "spots"), blur, 0.05


PROBLEMS = {
    "grey": ("512² photograph, denoising at 0.1", grey),
    "colour": ("256² colour photograph, blur of 1 pixel, noise 0.03", colour),
    "ct": ("256² phantom, 180 angles, noise 1", ct),
    "stack": ("64³ blurred spots, noise 0.05", stack),
}
HEADER = ["Problem", "Time", "Peak memory", "PSNR", "Unmixed entries", "Warning"]


def measure(name):
    label, pose = PROBLEMS[name]
    start, (x, prior, A, noise) = time.perf_counter(), pose()
    y = A(x) + noise * np.random.default_rng(1).standard_normal(A.output_shape)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", UserWarning)
        summary = gp.Posterior(prior, A, y, noise).summarize()
    print(summary, *(own.message for own in caught), sep="\n", file=sys.stderr)
    return [
        label,
        f"{(time.perf_counter() - start) / 60:.1f} min",
        f"{resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20:.1f} GiB",
        f"{-10 * np.log10(np.mean((summary.mean - x) ** 2)):.1f} dB",
        f"{summary.unmixed.mean():.2%}",
        ", ".join(f"`{own.category.__name__}`" for own in caught) or "none",
    ]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=PROBLEMS)
    if only := parser.parse_args().only:
        return print(*measure(only), sep="|")
    commands = ([sys.executable, __file__, "--only", name] for name in PROBLEMS)
    rows = [subprocess.check_output(words, text=True).strip().split("|") for words in commands]
    return print(hardware(), table(HEADER, rows), sep="\n\n")


if __name__ == "__main__":
    main()
