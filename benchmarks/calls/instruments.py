"""Trained priors, noise models, scanners, and the check of the model."""

from functools import partial

import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from skimage import data, transform

import gibbsprior as gp
from calls import Call
from calls.sampling import noisy, rows

SWEEPS = {"method": "summarize", "draws": 50, "chains": 2, "warmup": 50, "thin": 1}
operators = gp.operators


def photograph(side):
    return transform.resize(data.camera() / 255, (side, side), anti_aliasing=True)


def deblurring(side, noise=0.03, trained=False, **keywords):
    x = photograph(side)
    blur = operators.Convolution(operators.gaussian_kernel(1.2), x.shape)
    prior = gp.image_prior(x.shape) if trained else gp.total_variation_prior(x.shape, weight=10)
    return (prior, blur, noisy(blur(x), 1)[0], noise), keywords


def colour(side):
    x = transform.resize(data.astronaut() / 255, (side, side), anti_aliasing=True)
    return (gp.image_prior(x.shape, channel_axis=-1), 1.0, noisy(x, 1)[0], 0.03), {}


def sloped(side):
    return deblurring(side, baseline=np.moveaxis(np.indices((side, side)) / side - 0.5, 0, -1))


def camera(side):
    (prior, blur, y, _), _ = deblurring(side)
    raw = 2.2 * np.random.default_rng(0).poisson(100 * abs(y)) + 100
    noise = gp.PoissonCounts(gain=2.2, offset=100, read_noise=3.5)
    return (prior, blur.scaled(100.0), raw, noise), {"bounds": (0, None)}


def x_rays(side):
    x = photograph(side)
    scanner = operators.ParallelBeam(x.shape, np.arange(0, 180, 6)).scaled(2 / side)
    counts = np.random.default_rng(0).poisson(1e3 * np.exp(-scanner(x)))
    prior = gp.total_variation_prior(x.shape, weight=10)
    return (prior, scanner, counts, gp.TransmissionCounts(1e3)), {"bounds": (0, None)}


def unknown_width(side):
    squares = np.add.outer(np.fft.fftfreq(side) ** 2, np.fft.rfftfreq(side) ** 2)

    def blurred(x, width):
        return jnp.fft.irfft2(jnp.fft.rfft2(x) * jnp.exp(-2 * np.pi**2 * width**2 * squares))

    forward = gp.Forward(blurred, width=dist.LogNormal(0.2, 0.3))
    y = noisy(np.asarray(blurred(photograph(side), 1.2)), 1)[0]
    return (gp.total_variation_prior(y.shape, weight=10), forward, y, 0.03), {}


def coils(side):
    rng, x = np.random.default_rng(0), photograph(side)
    maps = np.exp(1j * np.arange(4)[:, None, None] * np.indices(x.shape)[0] / side) / 2
    scanner = operators.MultiCoil(rng.random(x.shape) < 0.4, maps)
    prior = gp.total_variation_prior(x.shape, weight=10, complex=True)
    return (prior, scanner, noisy(scanner(x + 0j), 1)[0], 0.03), {}


def check(side):
    posterior = gp.Posterior(*deblurring(side)[0])
    return partial(posterior.check, posterior.sample(100, 2, thin=1))


def scanner(name, side):
    options = {"source_distance": 2 * side} if name == "FanBeam" else {}
    return partial(getattr(operators, name), (side, side), np.arange(0, 180, 3), **options)


POSTERIORS = {
    "image_prior, deblurring": partial(deblurring, trained=True),
    "image_prior, colour denoising": colour,
    "RobustNoise": partial(deblurring, noise=gp.RobustNoise(0.03)),
    "a baseline": sloped,
    "a camera's counts": camera,
    "TransmissionCounts": x_rays,
    "Forward, a blur's width": unknown_width,
    "MultiCoil": coils,
}
CALLS = [
    *(
        call
        for name, pose in POSTERIORS.items()
        for call in rows(f"{name}, 2 × 100 sweeps", "{}²", (40, 128), pose, **SWEEPS)
    ),
    *rows(
        "summarize(of=), 2 × 100 sweeps", "{}²", (40, 128), deblurring, of={"sum": np.sum}, **SWEEPS
    ),
    *(Call("check", f"{side}²", partial(check, side)) for side in (40, 128)),
    *(
        Call(f"{name}, 60 angles", f"{side}²", partial(scanner, name, side))
        for name in ("ParallelBeam", "Radon", "FanBeam")
        for side in (128, 405)
    ),
]
