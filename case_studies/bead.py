"""Deconvolve a measured 3-D fluorescence stack of a bead, with a tenth of its voxels held out.

The stack and its point spread function are the folder flowdec/datasets/bead-25pct of Flowdec.
"""

import numpy as np
import tifffile
from image_report import read_options
from measured import relative_error, report, save_panels, score
from scipy import ndimage
from scipy.sparse.linalg import LinearOperator, lsqr

import gibbsprior as gp

BOX = np.array([16, 20, 20])

options = read_options(__doc__, has_data=True)
stack, psf = (tifffile.imread(options.data / f"{name}.tif") for name in ("data", "kernel"))


def around(array, middle):
    """The box that holds the bead."""
    return array[*map(slice, np.subtract(middle, BOX // 2), np.add(middle, BOX // 2))].astype(float)


brightest = np.unravel_index(ndimage.gaussian_filter(stack, 3).argmax(), stack.shape)
y, psf = around(stack, brightest) - stack.min(), around(psf, np.array(psf.shape) // 2)
# The bead is alone in the dark, so little light wraps around.
blur = gp.operators.Convolution(psf / psf.sum(), y.shape, "periodic")
is_held = np.random.default_rng(0).random(y.shape) < 0.1


def noise_shape(signal):
    """Noise grows with the light, as that of photons does."""
    return 0.02 * np.sqrt((signal.clip(0) + stack.min()) * y.max())


prior, noise = gp.image_prior(y.shape, "piecewise"), gp.UnknownNoise(noise_shape(y))
posterior = gp.Posterior(prior, blur, np.where(is_held, np.nan, y), noise)
draws, of = 120 if options.quick else 1000, {"held out": lambda x: blur(x)[is_held]}
summary = posterior.summarize(draws, 2, warmup=draws // 2, thin=1, of=of)

x, errors, iterates = np.full(y.shape, y.mean()), [], []
exposure = blur.adjoint_rows(1.0 * ~is_held.ravel())
for _ in range(500):
    x = x * (blur.adjoint_rows((~is_held * y / blur(x)).ravel()) / exposure).reshape(y.shape)
    errors.append(relative_error(blur(x)[is_held], y[is_held]))
    iterates.append(x)

# Unlike Richardson–Lucy, least squares may go below zero, as the posterior may.
A = gp.operators.Mask(~is_held) @ blur
matrix = LinearOperator(A.shape, A.apply_rows, A.adjoint_rows, dtype=float)
ridges = [lsqr(matrix, y[~is_held], damp, iter_lim=300)[0] for damp in (0.003, 0.01, 0.03, 0.1)]
ridge_errors = [relative_error(blur(x)[is_held], y[is_held]) for x in ridges]

prediction = summary.of["held out"]
sd = summary.noise * noise_shape(prediction.mean)
results = {
    "Tikhonov, at its best weight": {"error": min(ridge_errors)},
    "Richardson–Lucy, at its best iteration": {"error": min(errors)},
    "Posterior": score(prediction, sd, y[is_held]),
}
report(results, summary)
print(f"The mean runs from {summary.mean.min():.0f} to {summary.mean.max():.0f}")
volumes = {
    "Measured": y,
    "Richardson–Lucy": iterates[np.argmin(errors)],
    "Posterior mean": summary.mean,
}
cut = np.s_[:, y.shape[1] // 2]
in_plane = np.nonzero(is_held)[0] == len(y) // 2
fit = (a[in_plane] for a in (prediction.mean, np.hypot(prediction.sd, sd), y[is_held]))
images = {name: volume[cut] for name, volume in volumes.items()}
save_panels(
    options.out / "bead.png", images, summary.sd[cut], ("Held-out voxels in focus", *fit), False
)
