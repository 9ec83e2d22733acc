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
from pathlib import Path

import numpy as np
import pandas as pd
from numpyro.diagnostics import effective_sample_size
from pages import hardware, table
from scipy import fft
from skimage import data, transform

import gibbsprior as gp
from gibbsprior.operators.convolution import wrapped

HERE = Path(__file__).parent
PAGE = HERE.parent / "docs" / "benchmarks" / "imaging.md"
NOISE, BLUR = 0.02, 1.5
SECONDS = {32: 1, 64: 12, 128: 20, 256: 40}

# The runner, the label, and whether it targets the posterior exactly. The first two always run.
SAMPLERS = {
    "gibbsprior": ("gibbsprior", "gibbsprior", True),
    "reference": ("gibbsprior", "reference", True),
    "numpyro": ("numpyro", "NumPyro NUTS", True),
    "cuqipy-ugla": ("cuqipy", "CUQIpy UGLA", False),
    "cuqipy-nuts": ("cuqipy", "CUQIpy NUTS", True),
    "cuqipy-mala": ("cuqipy", "CUQIpy MALA", True),
    "skrock": ("deepinv", "DeepInverse SK-ROCK", False),
    "skrock-huber": ("deepinv", "SK-ROCK, hand-written Huber gradient", False),
}
# These fall far behind the others at 64², and further as images grow.
LARGEST_SIZE = {"cuqipy-ugla": 128, "cuqipy-nuts": 128, "cuqipy-mala": 64}


def write_problem(folder, size):
    truth = transform.resize(data.camera() / 255, (size, size), anti_aliasing=True)
    kernel = gp.operators.gaussian_kernel(BLUR)
    y = gp.operators.Convolution(kernel, truth.shape, "periodic")(truth)
    np.savez(
        folder / "problem.npz",
        truth=truth,
        kernel=kernel,
        transfer=fft.rfft2(wrapped(kernel, truth.shape)).real,
        y=y + NOISE * np.random.default_rng(0).standard_normal(y.shape),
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


def pixel_ess(draws):
    """Geyer's estimate over all chains, capped for antithetic chains as ArviZ caps it."""
    total = draws.shape[0] * draws.shape[1]
    rows = [effective_sample_size(draws[:, :, row].astype(float)) for row in range(draws.shape[2])]
    return total / np.maximum(total / np.concatenate(rows), 1 / np.log10(total))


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
    stride = max(r["stride"] for r in runs)
    chains = [r["draws"][:, :: stride // r["stride"]] for r in runs]
    length = min(chain.shape[1] for chain in chains)
    draws = np.concatenate([chain[:, :length] for chain in chains])
    # Chains are cut to one length, and the time with them.
    seconds *= len(draws) * length * stride / steps
    ess, reference = pixel_ess(draws), np.load(folder / "reference-0.npz")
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


def speed_row(size, sampler, row, ours):
    _, label, is_exact = SAMPLERS[sampler]
    return [
        f"{size}²",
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
    header = ["Size", "Sampler", "Exact", "ESS/s, 1st percentile", "min", "median", "Our lead"]
    header += ["sd / reference", "PSNR", "Draws", "Least ESS", "Set-up, s"]
    speeds = [
        speed_row(size, sampler, row, frame.loc[size, "gibbsprior"])
        for (size, sampler), row in frame.iterrows()
        if sampler != "reference"
    ]
    ours, reference = (frame.xs(name, level=1) for name in ("gibbsprior", "reference"))
    growth = [
        [
            f"{size}²",
            f"{ours.ms[size]:.3g}",
            f"{ours.ms[size] / ours.ms.iloc[0]:.1f}",
            f"{ours.gibibytes[size]:.2f}",
            f"{reference.gibibytes[size]:.2f}",
            f"{reference.least[size]:.0f}",
        ]
        for size in ours.index
    ]
    growth_header = ["Size", "ms per draw", "Growth", "Peak GiB, draws kept"]
    growth_header += ["Peak GiB, `summarize`", "Least ESS of the reference"]
    template = (HERE / "peers" / "page.md").read_text()
    return template.format(
        hardware=hardware(), speeds=table(header, speeds), growth=table(growth_header, growth)
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="32² for a second; only prints")
    parser.add_argument("--sizes", type=int, nargs="+", choices=SECONDS, default=[64, 128, 256])
    parser.add_argument("--cuqipy", help="the Python of CUQIpy's environment")
    parser.add_argument("--deepinv", help="the Python of DeepInverse's environment")
    parser.add_argument("--cache", type=Path, help="a folder that keeps results between calls")
    parser.add_argument("--redo", nargs="+", choices=SAMPLERS, default=[], help="ignore the cache")
    options = parser.parse_args()
    pythons = {"gibbsprior": sys.executable, "numpyro": sys.executable} | vars(options)
    results = {}
    with tempfile.TemporaryDirectory() as scratch:
        for size in [32] if options.quick else options.sizes:
            folder = (options.cache or Path(scratch)) / str(size)
            folder.mkdir(parents=True, exist_ok=True)
            write_problem(folder, size)
            for sampler, (runner, _, _) in SAMPLERS.items():
                is_done = (folder / f"{sampler}-0.npz").exists() and sampler not in options.redo
                if not is_done and pythons[runner] and size <= LARGEST_SIZE.get(sampler, size):
                    print(f"{sampler} at {size}²", file=sys.stderr)
                    (folder / f"{sampler}.json").unlink(missing_ok=True)
                    run(folder, sampler, pythons[runner], SECONDS[size])
            for sampler in SAMPLERS:
                cached = folder / f"{sampler}.json"
                if (folder / f"{sampler}-0.npz").exists():
                    if not cached.exists():
                        cached.write_text(json.dumps(measure(folder, sampler), default=float))
                    results[size, sampler] = json.loads(cached.read_text())
    print(text := page(results))
    if not options.quick and len(options.sizes) == 3:
        PAGE.parent.mkdir(exist_ok=True, parents=True)
        PAGE.write_text(text)


if __name__ == "__main__":
    main()
