"""Reconstruct the Shepp–Logan phantom from 24 noisy X-ray projections."""

import numpy as np
from image_report import coverage, psnr, read_options, save_figure, summarize
from skimage.data import shepp_logan_phantom
from skimage.transform import iradon, resize

import gibbsprior as gp

options = read_options(__doc__)
side, draws = (49, 200) if options.quick else (81, 2000)
angles, noise = np.linspace(0, 180, 24, endpoint=False), 0.2

# The data come from a grid three times as fine, so that the model is not the one that made them.
fine = resize(shepp_logan_phantom(), (3 * side, 3 * side))
truth = gp.operators.Downsampling(3, fine.shape)(fine)
rays = gp.operators.ParallelBeam(fine.shape, angles, 3 * side)
clean = (gp.operators.Downsampling((1, 3), rays.output_shape) @ rays)(fine) / 3
y = clean + noise * np.random.default_rng(0).standard_normal(clean.shape)

scanner = gp.operators.ParallelBeam(truth.shape, angles, side)
trained = gp.image_prior(truth.shape, "piecewise")
models = {
    "Total variation": (gp.total_variation_prior(truth.shape, isotropic=True), noise),
    # The pixel model's own error is as large as the noise, so this infers their sum.
    "Trained prior": (trained, gp.UnknownNoise(noise)),
    "Trained prior, stated noise": (trained, noise),
}
summaries, results = {}, {"back-projection": psnr(iradon(y.T, angles), truth)}
print(f"Filtered back-projection: PSNR {results['back-projection']:.1f} dB")
print(f"The pixel model errs by {np.std(scanner(truth) - clean):.2f}")
modes = [
    gp.Posterior(
        gp.total_variation_prior(truth.shape, isotropic=True, weight=w),
        scanner,
        y,
        noise,
        bounds=(0, None),
    ).map()
    for w in ([20] if options.quick else [10, 20, 40])
]
results["tuned mode"] = max(psnr(mode, truth) for mode in modes)
print(f"The best mode under total variation: PSNR {results['tuned mode']:.1f} dB")
# No interval reaches the bound itself, so the air around the head is left out.
head, skull = truth > 0.01, truth > 0.45
for label, (prior, assumed) in models.items():
    posterior = gp.Posterior(prior, scanner, y, assumed, bounds=(0, None))
    summaries[label] = summary = summarize(label, posterior, truth, draws, thin=1)
    print(f"  Noise {summary.noise or noise:.2f}, {summary.unmixed.mean():.1%} of pixels unmixed")
    results[label] = {
        "psnr": psnr(summary.mean, truth),
        "head": coverage(summary, truth, head),
        "skull": coverage(summary, truth, skull),
        "sd": np.median(summary.sd[head]),
    }
    print(
        "  In the head {head:.1%}, in the skull {skull:.1%}, median sd {sd:.4f}".format(
            **results[label]
        )
    )
save_figure(options.out / "ct.png", truth, "Sinogram", y, dict(list(summaries.items())[:2]))
