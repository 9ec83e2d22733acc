"""Reconstruct a slice of a measured electron tomography series from a quarter of its tilts.

The series is NIST's needle, which ETSpy ships as etspy/tests/test_data/HAADF_Aligned.hspy.
"""

import h5py
import numpy as np
from image_report import read_options
from measured import relative_error, report, save_panels, score
from skimage.transform import iradon, iradon_sart

import gibbsprior as gp

options = read_options(__doc__, has_data=True)
with h5py.File(options.data / "HAADF_Aligned.hspy") as file:
    (experiment,) = file["Experiments"].values()
    tilts = experiment["metadata/Tomography/_sig_tilts/data"][:, 0].astype(float)
    height, width = experiment["data"].shape[1:]
    # The axis runs along the middle row. This slice crosses the needle near its tip.
    rows = slice(height // 2 - 3 * height // 32, height // 2 + 3 * height // 32)
    sinogram = experiment["data"][:, rows, 2 * width // 3].T.astype(float)

shape, is_used = (len(sinogram),) * 2, np.arange(len(tilts)) % 4 == 0
y, held_out = sinogram[:, is_used], sinogram[:, ~is_used]
scanner, others = (gp.operators.Radon(shape, tilts[part]) for part in (is_used, ~is_used))


def noise_shape(signal):
    """Bright rays are noisier. The floor allows for errors of alignment at the needle's edge."""
    return 0.01 * y.max() * np.sqrt(0.2 + signal.clip(0) / y.max())


prior, noise = gp.image_prior(shape, "piecewise"), gp.UnknownNoise(noise_shape(y))
posterior = gp.Posterior(prior, scanner, y, noise)
draws = 30 if options.quick else 1500
summary = posterior.summarize(draws, 2, warmup=draws // 2, thin=1, of={"held out": others})

filtered, sart = iradon(y, tilts[is_used]), None
errors, iterates = [], []
for _ in range(20):
    sart = iradon_sart(y, tilts[is_used], sart, clip=(0, np.inf))
    errors.append(relative_error(others(sart), held_out))
    iterates.append(sart.copy())

prediction = summary.of["held out"]
sd = summary.noise * noise_shape(prediction.mean)
results = {
    "Filtered back-projection": {"error": relative_error(others(filtered), held_out)},
    "SART, at its best iteration": {"error": min(errors)},
    "Posterior": score(prediction, sd, held_out),
}
report(results, summary)
images = {"Filtered back-projection": filtered, "SART": iterates[np.argmin(errors)]}
fit = (
    a[:, held_out.shape[1] // 2] for a in (prediction.mean, np.hypot(prediction.sd, sd), held_out)
)
images["Posterior mean"] = summary.mean
save_panels(options.out / "needle.png", images, summary.sd, ("A held-out tilt", *fit))
