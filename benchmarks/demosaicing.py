"""Demosaic scikit-image's photographs, by bilinear interpolation and by posterior means."""

import argparse
import warnings

import numpy as np
from scipy import ndimage
from skimage import data

import gibbsprior as gp

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--side", type=int, default=40, help="that of the central crops")
parser.add_argument("--draws", type=int, default=60)
options = parser.parse_args()
warnings.simplefilter("ignore", gp.SamplingWarning)
side, noise, rng = options.side, 0.01, np.random.default_rng(0)


def crop(name):
    """The middle of a photograph at half its size, which undoes its own camera's mosaic."""
    image = getattr(data, name)() / 255
    top, left = np.array(image.shape[:2]) // 2 - side
    middle = image[top : top + 2 * side, left : left + 2 * side]
    return gp.operators.Downsampling(2, middle.shape, channel_axis=-1)(middle)


def bilinear(mosaic):
    tent = np.outer([1, 2, 1], [1, 2, 1])[..., None]
    sums, weights = (ndimage.convolve(a, tent, mode="mirror") for a in (mosaic, 1.0 * mask))
    return np.where(mask, mosaic, sums / weights)


def report(name, estimates, extra=""):
    psnrs = -10 * np.log10(((estimates - truths) ** 2).mean(axis=(1, 2, 3)))
    print(f"{name}: {psnrs.mean():.1f} dB {psnrs.round(1)}{extra}", flush=True)


truths = np.stack([crop(name) for name in ("astronaut", "chelsea", "coffee")])
mask = np.tile([[0, 1], [1, 2]], (side // 2,) * 2)[..., None] == np.arange(3)
mosaics = mask * (truths + noise * rng.standard_normal(truths.shape))
report("Bilinear", np.stack([bilinear(mosaic) for mosaic in mosaics]))

examples = np.stack([crop(name) for name in ("rocket", "immunohistochemistry", "colorwheel")])
priors = {
    "total_variation_prior": gp.total_variation_prior(mask.shape, isotropic=True, channel_axis=-1),
    '"isotropic_tv", fitted': gp.fit(examples, "isotropic_tv", channel_axis=-1),
    "image_prior": gp.image_prior(mask.shape, channel_axis=-1),
}
for name, prior in priors.items():
    posterior = gp.Posterior(prior, gp.operators.Mask(mask), mosaics[:, mask], noise)
    summary = posterior.summarize(options.draws, 1, warmup=options.draws // 2, thin=1)
    covered = np.mean((summary.lower <= truths) & (truths <= summary.upper))
    report(name, summary.mean, f", 90% intervals cover {covered:.0%}")
