"""Reconstruct the Shepp–Logan phantom from a quarter of k-space, with priors fitted to ellipses."""

import numpy as np
from image_report import coverage, psnr, read_options, save_figure, summarize
from skimage.data import shepp_logan_phantom
from skimage.draw import ellipse
from skimage.transform import resize

import gibbsprior as gp

options = read_options(__doc__)
side, draws = 128, 50 if options.quick else 500
rng, noise = np.random.default_rng(0), 0.01


def random_ellipses(size):
    image = np.zeros((4 * size, 4 * size))
    for _ in range(4):
        center, radii = size * rng.uniform(0, 4, 2), size * rng.uniform(0.2, 2, 2)
        image[ellipse(*center, *radii, image.shape, rng.uniform(0, np.pi))] = rng.random()
    return resize(image, (size, size))


examples = np.stack([random_ellipses(side // 2) for _ in range(100)])
truth = resize(shepp_logan_phantom(), (side, side))

# Frequencies are kept at random, the low ones more often.
radius = np.hypot(*np.ogrid[-side // 2 : side // 2, -side // 2 : side // 2])
priority = rng.random(truth.shape) * radius**2
mask = priority <= np.quantile(priority, 0.25)
scanner = gp.operators.SubsampledFourier(mask, centered=True)
y = scanner(truth) + noise * (rng.standard_normal((mask.sum(), 2)) @ [1, 1j])

summaries, results = {}, {}
for family in ("stationary", "tv"):
    posterior = gp.Posterior(gp.fit(examples, family, scale="random"), scanner, y, noise)
    summaries[f'"{family}"'] = summary = summarize(family, posterior, truth, draws)
    results[family] = {"psnr": psnr(summary.mean, truth), "coverage": coverage(summary, truth)}

k_space = np.zeros(truth.shape, complex)
k_space[mask] = y
zero_filled = np.fft.ifft2(np.fft.ifftshift(k_space), norm="ortho").real
results["zero filling"] = psnr(zero_filled, truth)
print(f"Zero filling: PSNR {results['zero filling']:.1f} dB")
save_figure(
    options.out / "mri.png", truth, "log |k-space|", np.log(abs(k_space) + noise), summaries
)
