"""Effective samples per second on a deblurring posterior, against other libraries' samplers.

Each peer runs from its own environment, made from a requirements file in ``peers/``; a peer whose
interpreter is not given is left out. Results are cached by sampler and size, so the table can be
made in pieces. It needs Linux, to pin processes to cores and to read their peak memory.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
from pages import hardware, table
from peers.mixing import least_ess
from scipy import fft
from skimage import data, transform

import gibbsprior as gp

HERE = Path(__file__).parent
PAGE = HERE.parent / "docs" / "benchmarks" / "imaging.md"
NOISE, BLUR = 0.02, 1.5
SECONDS = {32: 1, 64: 5, 128: 10, 256: 20}
LONGER = {"tv": 1, "photograph": 3}

# The runner, the label, and whether it targets the posterior exactly. The first two always run.
SAMPLERS = {
    "gibbsprior": ("gibbsprior", "gibbsprior", True),
    "reference": ("gibbsprior", "reference", True),
    "numpyro": ("numpyro", "NumPyro NUTS", True),
    "mclmc": ("blackjax", "BlackJAX MCLMC", False),
    "mclmc-adjusted": ("blackjax", "BlackJAX MCLMC, adjusted", True),
    "cuqipy-ugla": ("cuqipy", "CUQIpy UGLA", False),
    "cuqipy-nuts": ("cuqipy", "CUQIpy NUTS", True),
    "cuqipy-mala": ("cuqipy", "CUQIpy MALA", True),
    "skrock": ("deepinv", "DeepInverse SK-ROCK", False),
    "skrock-huber": ("deepinv", "SK-ROCK, hand-written Huber gradient", False),
}
# These fall far behind the others at 64², and further as images grow.
LARGEST_SIZE = {"numpyro": 128, "mclmc-adjusted": 128}
LARGEST_SIZE |= {"cuqipy-ugla": 64, "cuqipy-nuts": 64, "cuqipy-mala": 64}
# The runners that each prior has. The others are written for total variation.
PRIORS = {
    "tv": {runner for runner, _, _ in SAMPLERS.values()},
    "photograph": {"gibbsprior", "blackjax"},
}


def write_problem(folder, size, prior):
    truth = transform.resize(data.camera() / 255, (size, size), anti_aliasing=True)
    kernel = gp.operators.gaussian_kernel(BLUR)
    blur = gp.operators.Convolution(kernel, truth.shape, "periodic")
    np.savez(
        folder / "problem.npz",
        truth=truth,
        kernel=kernel,
        transfer=fft.rfft2(blur(np.eye(1, size**2))[0]).real,
        y=blur(truth) + NOISE * np.random.default_rng(0).standard_normal(truth.shape),
        prior=prior,
        noise=NOISE,
        weight=gp.fit(truth[None], "tv", scale="fixed").body.weight,
    )


def run(folder, sampler, python, seconds):
    """Run ours as one process on two cores, and a peer as one process on each of them."""
    runner, cores = SAMPLERS[sampler][0], sorted(os.sched_getaffinity(0))[:2]
    places = [str(cores[0]), str(cores[-1])]
    places = [",".join(places)] if runner == "gibbsprior" else places
    script = HERE / "peers" / f"run_{runner}.py"
    workers = [
        subprocess.Popen(
            ["taskset", "-c", place, python, script, folder, sampler, str(worker), str(seconds)],
            env=os.environ | {"TQDM_DISABLE": "1"},
        )
        for worker, place in enumerate(places)
    ]
    codes = [worker.wait() for worker in workers]
    if any(codes):
        raise SystemExit(f"{sampler} failed.")


def measure(folder, sampler):
    paths = sorted(folder.glob(f"{sampler}-?.npz"))
    runs = [dict(np.load(path)) for path in paths]
    seconds, steps = np.mean([r["seconds"] for r in runs]), sum(r["steps"] for r in runs)
    figures = {
        "draws": steps,
        "ms": 1000 * seconds / steps,
        "setup": max(r["setup"] for r in runs),
        "gibibytes": sum(r["gibibytes"] for r in runs),
    }
    if sampler == "reference":
        return figures | {"least": runs[0]["ess"].min()}
    length = min(r["draws"].shape[1] for r in runs)
    draws = np.concatenate([r["draws"][:, :length] for r in runs])
    # Chains are cut to one length, and the time with them.
    seconds *= len(draws) * length / steps
    pixels = draws.reshape(*draws.shape[:2], -1)
    chosen = np.random.default_rng(0).permutation(pixels.shape[2])[:4096]
    ess, reference = least_ess(pixels[:, :, chosen]), np.load(folder / "reference-0.npz")
    ratios = draws.std(axis=(0, 1), dtype=float) / reference["sd"]
    error = draws.mean(axis=(0, 1), dtype=float) - np.load(folder / "problem.npz")["truth"]
    return (
        figures
        | dict(
            zip(("min", "first", "median"), np.percentile(ess, (0, 1, 50)) / seconds, strict=True)
        )
        | dict(zip(("sd low", "sd", "sd high"), np.percentile(ratios, (1, 50, 99)), strict=True))
        | {"least": ess.min(), "psnr": -10 * np.log10((error**2).mean())}
    )


def speed_row(prior, size, sampler, row, ours):
    _, label, is_exact = SAMPLERS[sampler]
    return [
        f"{prior}, {size}²",
        label,
        "yes" if is_exact else "no",
        *(f"{row[name]:.3g}" for name in ("first", "min", "median")),
        f"{ours['first'] / row['first']:.1f}",
        f"{row['sd']:.2f} ({row['sd low']:.2f} to {row['sd high']:.2f})",
        f"{row['psnr']:.2f}",
        f"{row['draws']:,.0f}",
        f"{row['least']:.0f}",
        f"{row['setup']:.0f}",
    ]


def page(results):
    frame = pd.DataFrame.from_dict(results, orient="index")
    header = [
        "Prior, size",
        "Sampler",
        "Exact",
        "ESS/s, 1st percentile",
        "min",
        "median",
        "Our lead",
    ]
    header += ["sd / reference", "PSNR", "Draws", "Least ESS", "Set-up, s"]
    speeds = [
        speed_row(prior, size, sampler, row, frame.loc[prior, size, "gibbsprior"])
        for (prior, size, sampler), row in frame.iterrows()
        if sampler != "reference"
    ]
    ours, reference = (frame.xs(name, level=2) for name in ("gibbsprior", "reference"))
    growth = [
        [
            "{}, {}²".format(*key),
            f"{ours.ms[key]:.3g}",
            f"{ours.gibibytes[key]:.2f}",
            f"{reference.gibibytes[key]:.2f}",
            f"{reference.least[key]:.0f}",
        ]
        for key in ours.index
    ]
    growth_header = ["Prior, size", "ms per draw", "Peak GiB, draws kept"]
    growth_header += ["Peak GiB, `summarize`", "Least ESS of the reference"]
    template = (HERE / "peers" / "page.md").read_text()
    return template.format(
        hardware=hardware(), speeds=table(header, speeds), growth=table(growth_header, growth)
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="32² for a second; only prints")
    parser.add_argument("--sizes", type=int, nargs="+", choices=SECONDS, default=[64, 128, 256])
    parser.add_argument("--priors", nargs="+", choices=PRIORS, default=list(PRIORS))
    parser.add_argument("--cuqipy", help="the Python of CUQIpy's environment")
    parser.add_argument("--deepinv", help="the Python of DeepInverse's environment")
    parser.add_argument("--cache", type=Path, help="a folder that keeps results between calls")
    parser.add_argument("--redo", nargs="+", choices=SAMPLERS, default=[], help="ignore the cache")
    options = parser.parse_args()
    pythons = dict.fromkeys(["gibbsprior", "numpyro", "blackjax"], sys.executable) | vars(options)
    results = {}
    with tempfile.TemporaryDirectory() as scratch:
        for prior, size in product(options.priors, [32] if options.quick else options.sizes):
            folder = (options.cache or Path(scratch)) / prior / str(size)
            folder.mkdir(parents=True, exist_ok=True)
            write_problem(folder, size, prior)
            for sampler, (runner, _, _) in SAMPLERS.items():
                is_done = (folder / f"{sampler}-0.npz").exists() and sampler not in options.redo
                suits = runner in PRIORS[prior] and size <= LARGEST_SIZE.get(sampler, size)
                if suits and pythons[runner] and not is_done:
                    print(f"{sampler} at {size}²", file=sys.stderr)
                    (folder / f"{sampler}.json").unlink(missing_ok=True)
                    run(folder, sampler, pythons[runner], SECONDS[size] * LONGER[prior])
            for sampler in SAMPLERS:
                cached = folder / f"{sampler}.json"
                if (folder / f"{sampler}-0.npz").exists():
                    if not cached.exists():
                        cached.write_text(json.dumps(measure(folder, sampler), default=float))
                    results[prior, size, sampler] = json.loads(cached.read_text())
    print(text := page(results))
    if not options.quick and len(options.sizes) * len(options.priors) == 6:
        PAGE.parent.mkdir(exist_ok=True, parents=True)
        PAGE.write_text(text)


if __name__ == "__main__":
    main()
