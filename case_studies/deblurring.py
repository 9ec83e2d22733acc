"""Deblur a photograph with no examples, no tuned weight and an unknown noise level."""

import numpy as np
from datasets import photograph
from image_report import coverage, psnr, read_options, save_figure, summarize
from skimage.transform import resize

import gibbsprior as gp

options = read_options(__doc__)
side, draws = (64, 50) if options.quick else (256, 300)

truth = resize(photograph("camera"), (side, side))
blur = gp.operators.Convolution(gp.operators.gaussian_kernel(1.5), truth.shape, "periodic")
y = blur(truth) + 0.02 * np.random.default_rng(0).standard_normal(truth.shape)

prior = gp.total_variation_prior(truth.shape, isotropic=True)
posterior = gp.Posterior(prior, blur, y, gp.UnknownNoise(0.05))

summary = summarize("Total variation", posterior, truth, draws)
results = {
    "psnr": psnr(summary.mean, truth),
    "coverage": coverage(summary, truth),
    "data": psnr(y, truth),
    "noise": summary.noise,
}
print(f"Data: PSNR {results['data']:.1f} dB")
print(f"Inferred noise {summary.noise:.4f}, inferred weight {1 / summary.scale:.1f}")
save_figure(options.out / "deblurring.png", truth, "Blurred, noisy", y, {"Isotropic TV": summary})
