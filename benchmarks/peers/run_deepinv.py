"""DeepInverse's SK-ROCK in float32, with the step of Pereyra, Vargas-Mieles and Zygalakis (2020).

Total variation is smoothed until its gradient is as stiff as the likelihood's, as they advise.
"skrock" takes the Moreau envelope through DeepInverse's own proximal solver. "skrock-huber" smooths
each difference instead, which has a closed form. Small images run several chains in a batch, which
hides Python's overhead.
"""

import deepinv
import harness
import torch
from deepinv.sampling.sampling_iterators import SKRockIterator

# The quickest in trials at 64². With the proximal solver, 25 stages are no quicker and too wide.
STAGES = 10 if harness.SAMPLER == "skrock" else 25
DAMPING, PROX_STEPS = 0.05, 5

torch.manual_seed(harness.WORKER)
torch.set_num_threads(1)
torch.set_grad_enabled(False)
problem = harness.load("problem")
y, weight, variance = problem["y"], float(problem["weight"]), float(problem["noise"]) ** 2
transfer = torch.tensor(problem["transfer"], dtype=torch.float32)
gram = transfer**2 / variance
pull = torch.fft.irfft2(transfer * torch.fft.rfft2(torch.tensor(y).float())) / variance


class Misfit(deepinv.optim.DataFidelity):
    """L2 under a periodic blur, with one pair of FFTs where ``BlurFFT`` would take two."""

    def grad(self, x, *_):
        return torch.fft.irfft2(gram * torch.fft.rfft2(x)) - pull


class MoreauEnvelope(deepinv.optim.Prior):
    def grad(self, x, *_):
        # At the default tau of 0.01 the solver needs hundreds of steps.
        prox = deepinv.models.TVL1Denoiser(tau=0.5, rho=1.5, n_it_max=PROX_STEPS)
        return (x - prox(x, weight * variance)) / variance


class Huber(deepinv.optim.Prior):
    def grad(self, x, *_):
        result = torch.zeros_like(x)
        for axis in (-2, -1):
            slope = (x.diff(dim=axis) / (8 * variance)).clamp_(-weight, weight)
            result.narrow(axis, 1, slope.shape[axis]).add_(slope)
            result.narrow(axis, 0, slope.shape[axis]).sub_(slope)
        return result


stability = (STAGES - 0.5) ** 2 * (2 - 4 * DAMPING / 3) - 1.5
settings = {"step_size": stability * variance / 2, "inner_iter": STAGES, "eta": DAMPING}
iterator = SKRockIterator(settings | {"alpha": 1.0, "sigma": 0.0})
state = {"x": torch.tensor(harness.starts(4 if len(y) <= 64 else 1))[:, None]}
terms = Misfit(), MoreauEnvelope() if harness.SAMPLER == "skrock" else Huber()


def step():
    state.update(iterator(state, None, None, *terms, 0))
    return state["x"][:, 0].numpy()


harness.run(step)
