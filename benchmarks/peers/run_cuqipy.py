"""CUQIpy's samplers for an LMRF prior, which is anisotropic total variation.

LMRF has no gradient, so NUTS and MALA get the same density as a user-defined distribution, with a
hand-written gradient and scaled by the reference's standard deviations.
"""

import cuqi
import harness
import numpy as np
from scipy import fft

np.random.seed(harness.WORKER)
problem = harness.load("problem")
y, weight, variance = problem["y"], float(problem["weight"]), float(problem["noise"]) ** 2
start, spread = harness.starts(1)[0].astype(float), harness.load("reference-0")["sd"]


def blur(x, power=1):
    return fft.irfft2(problem["transfer"] ** power * fft.rfft2(x.reshape(y.shape)), y.shape)


def laplace_approximation():
    def forward(x):
        return blur(x).ravel()

    model = cuqi.model.LinearModel(forward, forward, y.size, y.size)
    x = cuqi.distribution.LMRF(0, 1 / weight, "neumann", geometry=y.shape, name="x")
    data = cuqi.distribution.Gaussian(model(x), variance, name="y")
    target = cuqi.distribution.JointDistribution(x, data)(y=y.ravel())
    sampler = cuqi.sampler.UGLA(target, start.ravel())
    sampler.initialize()
    return sampler


def scaled_target():
    pull, last = blur(y) / variance, {}

    def evaluate(z):
        # The samplers ask for the density and the gradient at each point in turn.
        if not np.array_equal(z, last.get("z")):
            x = spread * z.reshape(y.shape)
            curved, down, across = blur(x, 2) / variance, np.diff(x, axis=0), np.diff(x, axis=1)
            value = np.vdot(x, pull - curved / 2) - weight * (abs(down).sum() + abs(across).sum())
            signs = np.diff(np.sign(down), axis=0, prepend=0, append=0)
            signs += np.diff(np.sign(across), axis=1, prepend=0, append=0)
            last.update(z=z.copy(), value=value, slope=spread * (pull - curved + weight * signs))
        return last

    return cuqi.distribution.UserDefinedDistribution(
        y.size, lambda z: evaluate(z)["value"], lambda z: evaluate(z)["slope"].ravel(), name="z"
    )


def nuts():
    sampler = cuqi.sampler.NUTS(scaled_target(), (start / spread).ravel(), 10, step_size=0.02)
    return sampler.warmup(30, tune_freq=0)


def mala():
    sampler = cuqi.sampler.MALA(scaled_target(), 1e-3, initial_point=(start / spread).ravel())
    sampler.initialize()
    # MALA does not tune itself, so its step is steered to the optimal acceptance of 0.574.
    for rate in np.geomspace(0.3, 0.02, 500):
        sampler.scale *= np.exp(rate * (sampler.step() - 0.574))
    return sampler


# Each sampler, and the units of its coordinates.
build, units = {
    "cuqipy-ugla": (laplace_approximation, 1),
    "cuqipy-nuts": (nuts, spread),
    "cuqipy-mala": (mala, spread),
}[harness.SAMPLER]
sampler = build()


def step():
    sampler.step()
    return [units * np.asarray(sampler.current_point).reshape(y.shape)]


harness.run(step)
