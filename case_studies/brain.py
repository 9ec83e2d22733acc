"""Reconstruct a measured 8-coil brain scan, with a tenth of its k-space samples held out.

The file cartesian_ksp.npy is in the folder data of github.com/mikgroup/sigpy-mri-tutorial.
"""

import numpy as np
from image_report import read_options
from measured import relative_error, report, save_panels, score
from numpy.lib.stride_tricks import sliding_window_view
from scipy.sparse.linalg import LinearOperator, lsqr

import gibbsprior as gp

CALIBRATION = (20, 20)


def middle(k_space, shape):
    starts = np.array(k_space.shape[1:]) // 2 - np.array(shape) // 2
    return k_space[:, *map(slice, starts, starts + shape)]


def espirit(calibration, shape, width=6):
    """The coils' sensitivities, by ESPIRiT (Uecker et al., 2014)."""
    coils = len(calibration)
    patches = sliding_window_view(calibration, (coils, width, width)).reshape(-1, coils * width**2)
    _, sizes, kernels = np.linalg.svd(patches, full_matrices=False)
    kernels = kernels[sizes > 0.02 * sizes[0]].reshape(-1, coils, width, width)
    images = np.fft.fftshift(np.fft.ifft2(kernels, shape), (2, 3))
    maps = np.linalg.eigh(np.einsum("kaij,kbij->ijab", images, images.conj()))[1][..., -1]
    # Each pixel's phase is free. That of the coils' main combination is smooth.
    main = np.linalg.svd(calibration.reshape(coils, -1), full_matrices=False)[0][:, 0]
    return np.moveaxis(maps * np.exp(-1j * np.angle(maps @ main.conj()))[..., None], -1, 0)


options = read_options(__doc__, has_data=True)
whole = np.load(options.data / "cartesian_ksp.npy").astype(complex)
k_space = middle(whole, np.minimum(whole.shape[1:], (96, 72)))
shape, is_sampled = k_space.shape[1:], k_space[0] != 0
maps = espirit(middle(k_space, CALIBRATION), shape)

is_held = is_sampled & (np.random.default_rng(0).random(shape) < 0.1)
middle(is_held[None], CALIBRATION)[:] = False
is_used = is_sampled & ~is_held
scanner, others = gp.operators.MultiCoil(is_used, maps), gp.operators.MultiCoil(is_held, maps)
y, held_out = k_space[:, is_used], k_space[:, is_held]


def parts(z):
    return np.stack([z.real, z.imag])


prior = gp.image_prior(shape, "photograph", complex=True)
posterior = gp.Posterior(prior, scanner, y, gp.UnknownNoise(np.median(abs(y)) / 4))
draws, of = 30 if options.quick else 600, {"held out": lambda x: parts(others(x)), "size": np.abs}
summary = posterior.summarize(draws, 2, warmup=draws // 2, thin=1, of=of)

A = posterior.operator
matrix = LinearOperator(A.shape, A.apply_rows, A.adjoint_rows, dtype=float)
solutions = [
    lsqr(matrix, parts(y).ravel(), damp, iter_lim=50)[0] for damp in (0.04, 0.06, 0.08, 0.1)
]
sense = min(
    map(prior.space.unflatten, solutions), key=lambda x: relative_error(others(x), held_out)
)
zero_filled = prior.space.unflatten(A.adjoint_rows(parts(y).ravel()))

prediction = summary.of["held out"]
results = {
    "Zero filling": {"error": relative_error(others(zero_filled), held_out)},
    "SENSE, at its best weight": {"error": relative_error(others(sense), held_out)},
    "Posterior": score(prediction, summary.noise, parts(held_out)),
}
report(results, summary)
images = {
    "Zero filling": abs(zero_filled),
    "SENSE": abs(sense),
    "Posterior mean": abs(summary.mean),
}
fit = prediction.mean, np.hypot(prediction.sd, summary.noise), parts(held_out)
fit = (values[0, 0, :60] for values in fit)
save_panels(options.out / "brain.png", images, summary.of["size"].sd, ("Held-out samples", *fit))
