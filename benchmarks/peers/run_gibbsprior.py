"""This library, through its public calls. "reference" is a longer run with another seed."""

import time
import warnings

import harness
import numpy as np

import gibbsprior as gp

CHAINS, PILOT = 2, 32

warnings.simplefilter("ignore", gp.SamplingWarning)
problem = harness.load("problem")
shape = problem["y"].shape
is_tv = problem["prior"] == "tv"
prior = (
    gp.total_variation_prior(shape, weight=problem["weight"]) if is_tv else gp.image_prior(shape)
)
THIN = 4 if is_tv else 1
blur = gp.operators.Convolution(problem["kernel"], shape, "periodic")
posterior = gp.Posterior(prior, blur, problem["y"], problem["noise"])


def timed(call, *args, **options):
    start = time.perf_counter()
    return call(*args, progress=False, **options), time.perf_counter() - start


if harness.SAMPLER == "reference":
    ours = harness.load("gibbsprior-0")
    count = max(int(harness.SECONDS * ours["steps"] / ours["seconds"] / CHAINS), PILOT)
    summary, seconds = timed(posterior.summarize, count, CHAINS, seed=1, thin=THIN)
    harness.save(seconds, count * CHAINS, mean=summary.mean, sd=summary.sd, ess=summary.ess)
else:
    warm, _ = timed(posterior.sample, PILOT, CHAINS, thin=THIN)
    count, seconds = PILOT // 2, 0
    while seconds < harness.SECONDS / 16:
        count *= 2
        seconds = timed(posterior.extend, warm, count)[1]
    most = harness.MOST_ENTRIES // problem["y"].size
    count = int(np.clip(harness.SECONDS / seconds * count, PILOT, most))
    result, seconds = timed(posterior.extend, warm, count)
    peak = harness.peak_gibibytes()  # Before the copies that only this script makes.
    draws = result.posterior["x"].values[:, -count:].astype(np.float32)
    starts = np.concatenate(draws.swapaxes(0, 1)[:: count // 8])
    contrast = 1 if is_tv else result.sample_stats["contrast"].values.mean()
    np.savez(harness.FOLDER / "starts.npz", x=starts, contrast=contrast)
    harness.save(seconds, count * CHAINS, peak, draws=draws)
