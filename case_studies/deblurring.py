"""Deblur a photograph with no examples, no tuned weight and an unknown noise level."""

import numpy as np
from datasets import photograph
from image_report import coverage, psnr, read_options, save_figure, summarize
from skimage.transform import resize

import gibbsprior as gp

options = read_options(__doc__)
side, draws = (64, 60) if options.quick else (128, 1000)

truth = resize(photograph("camera"), (256, 256))[24:, 72:][:side, :side]
blur = gp.operators.Convolution(gp.operators.gaussian_kernel(1.5), truth.shape)
y = blur(truth) + 0.02 * np.random.default_rng(0).standard_normal(truth.shape)

priors = {
    "Total variation": gp.total_variation_prior(truth.shape, isotropic=True),
    "Trained prior": gp.image_prior(truth.shape, "photograph"),
}
summaries, results = {}, {"data": psnr(y, truth)}
print(f"Data: PSNR {results['data']:.1f} dB")
for label, prior in priors.items():
    posterior = gp.Posterior(prior, blur, y, gp.UnknownNoise(0.05))
    summaries[label] = summary = summarize(label, posterior, truth, draws, thin=1)
    results[label] = {
        "psnr": psnr(summary.mean, truth),
        "coverage": coverage(summary, truth),
        "sd": np.median(summary.sd),
        "noise": summary.noise,
    }
    print(f"  Inferred noise {summary.noise:.4f}, median sd {results[label]['sd']:.4f}")
save_figure(options.out / "deblurring.png", truth, "Blurred, noisy", y, summaries)
