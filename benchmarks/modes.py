"""`map` under total variation, beside PyProximal's primal-dual solver taken to the same energy."""

import argparse
import time
from pathlib import Path

import numpy as np
import pylops
import pyproximal
from pages import hardware, table
from pyproximal.optimization.cls_primaldual import PrimalDual
from scipy import fft
from skimage import data, transform

import gibbsprior as gp

PAGE = """# The mode under total variation

Command: `python benchmarks/modes.py`. Hardware: {hardware}.

Each image has a periodic blur of 1.5 pixels, and a weight of 10 on anisotropic total variation.
PyProximal's `PrimalDual` runs until it reaches the energy of `map`. It is given the data term's
exact proximal map, by one pair of FFTs, and the best of {count} ratios of its two steps. Its time
leaves out that tuning, and the test for stopping. Our first call includes compilation.

{table}
"""
HEADER = ["Image", "`map`, first call", "`map`, repeat", "PyProximal", "Our lead on a repeat"]
WEIGHT, RATIOS, MOST_STEPS = 10.0, (100, 300, 1000, 3000), 10_000


class Misfit(pyproximal.ProxOperator):
    def __init__(self, transfer, y, noise):
        super().__init__(None, False)
        self.transfer, self.y, self.noise = transfer, y, noise
        self.gram, self.back = (transfer / noise) ** 2, transfer * fft.rfft2(y) / noise**2

    def __call__(self, x):
        blurred = fft.irfft2(self.transfer * fft.rfft2(x.reshape(self.y.shape)))
        return np.sum((blurred - self.y) ** 2) / (2 * self.noise**2)

    def prox(self, x, tau):
        moved = fft.rfft2(x.reshape(self.y.shape)) + tau * self.back
        return fft.irfft2(moved / (1 + tau * self.gram)).ravel()


def peer_seconds(misfit, mode):
    gradient = pylops.Gradient(mode.shape, kind="forward")
    norm = pyproximal.L1(sigma=WEIGHT)

    def energy(x):
        return misfit(x) + norm(gradient @ x)

    best, goal = np.inf, energy(mode.ravel())
    for ratio in RATIOS[::-1]:
        solver, seconds = PrimalDual(), 0
        state = solver.setup(misfit, norm, gradient, misfit.y.ravel(), 1 / (8 * ratio), ratio)
        for _ in range(MOST_STEPS // 20):
            start = time.perf_counter()
            for _ in range(20):
                state = solver.step(*state)
            seconds += time.perf_counter() - start
            if seconds > best or energy(state[0]) <= goal:
                best = min(best, seconds)
                break
    return best


def row(name, truth, noise):
    blur = gp.operators.Convolution(gp.operators.gaussian_kernel(1.5), truth.shape, "periodic")
    y = blur(truth) + noise * np.random.default_rng(1).standard_normal(truth.shape)
    prior, seconds = gp.total_variation_prior(truth.shape, weight=WEIGHT), []
    for _ in range(2):
        start = time.perf_counter()
        mode = gp.Posterior(prior, blur, y, noise).map()
        seconds.append(time.perf_counter() - start)
    transfer = fft.rfft2(blur(np.eye(1, truth.size))[0]).real
    seconds.append(peer_seconds(Misfit(transfer, y, noise), mode))
    label = f"{name}, {len(truth)}², noise {noise}"
    return [label, *(f"{own:.2f} s" for own in seconds), f"{seconds[2] / seconds[1]:.1f}×"]


def main():
    argparse.ArgumentParser(description=__doc__).parse_args()
    blocks = np.kron(np.random.default_rng(0).random((8, 8)), np.ones((26, 26)))
    camera = transform.resize(data.camera() / 255, (256, 256), anti_aliasing=True)
    rows = table(HEADER, [row("blocks", blocks, 0.05), row("camera", camera, 0.02)])
    print(rows)
    page = PAGE.format(hardware=hardware(), count=len(RATIOS), table=rows)
    (Path(__file__).parents[1] / "docs/benchmarks/modes.md").write_text(page)


if __name__ == "__main__":
    main()
