"""Reconstruct the Shepp–Logan phantom from 24 noisy X-ray projections."""

import numpy as np
from image_report import coverage, psnr, read_options, save_figure, summarize
from skimage.data import shepp_logan_phantom
from skimage.transform import iradon, resize

import gibbsprior as gp

options = read_options(__doc__)
side, draws = (65, 50) if options.quick else (81, 500)
angles, noise = np.linspace(0, 180, 24, endpoint=False), 0.2

# The data come from a grid three times as fine, so that the model is not the one that made them.
fine = resize(shepp_logan_phantom(), (3 * side, 3 * side))
truth = gp.operators.Downsampling(3, fine.shape)(fine)
rays = gp.operators.ParallelBeam(fine.shape, angles, 3 * side)
clean = (gp.operators.Downsampling((1, 3), rays.output_shape) @ rays)(fine) / 3
y = clean + noise * np.random.default_rng(0).standard_normal(clean.shape)

scanner = gp.operators.ParallelBeam(truth.shape, angles, side)
posterior = gp.Posterior(gp.total_variation_prior(truth.shape), scanner, y, noise)

summary = summarize("Total variation", posterior, truth, draws)
results = {
    "psnr": psnr(summary.mean, truth),
    "coverage": coverage(summary, truth),
    "back-projection": psnr(iradon(y.T, angles), truth),
}
print(f"Filtered back-projection: PSNR {results['back-projection']:.1f} dB")
print(f"Inferred weight {1 / summary.scale:.1f}")
save_figure(options.out / "ct.png", truth, "Sinogram", y, {"Total variation": summary})
