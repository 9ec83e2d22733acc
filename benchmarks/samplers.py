"""Effective samples per second of ``Posterior.sample()`` beside NUTS, on the same posteriors.

    python benchmarks/samplers.py            # about 25 minutes; writes docs/benchmarks/samplers.md

Each sampler runs in a new process. With ``--keep DIR``, finished runs are kept and not repeated.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from importlib.metadata import version
from pathlib import Path

import numpy as np
import problems
from baselines import BASELINES, run_baseline
from pages import hardware

import gibbsprior as gp
from gibbsprior.inference import arviz_compat

OURS = "gibbsprior"
CASES = [
    # label, builder, (size, noise, seed), targets for a repeat and a first call
    ("ellipsoid, deconvolution, d = 128", "ellipsoid", (128, 0.02, 0), (200, 20)),
    ("ellipsoid, deconvolution, d = 96", "ellipsoid", (96, 0.05, 1), (200, 20)),
    ("union of 16, d = 63, m = 16, a draw of the prior", "union", (16, 0.01, 0, True), (200, 20)),
    ("union of 16, d = 63, m = 16, a real patch", "union", (16, 0.01, 0), (200, 20)),
    ("ℓ1, compressed sensing, d = 256, m = 64", "sparse", (256, 0.02, 0), (10, 5)),
    ("ℓ1, compressed sensing, d = 160, m = 40", "sparse", (160, 0.05, 1), (10, 5)),
    ("total variation, deconvolution, d = 128", "total_variation", (128, 0.02, 0), (5, 3)),
    ("total variation, deconvolution, d = 96", "total_variation", (96, 0.05, 1), (5, 3)),
    ("convex `CustomBody`, ill-conditioned A, d = 128", "custom", (128, 0.01, 0), (2, 2)),
    ("convex `CustomBody`, ill-conditioned A, d = 80", "custom", (80, 0.003, 1), (2, 2)),
]
ENOUGH_ESS, TIME_LIMIT, REFERENCE_DRAWS = 400, 40, 20_000


def least_ess(draws):
    columns = np.moveaxis(draws, 2, 0)
    return min(arviz_compat.ess(c, kind) for c in columns for kind in ("bulk", "tail"))


def measure(case, sampler):
    """One sampler's ESS, times and moments, on the first of the problem's two measurements."""
    _, builder, settings, _ = CASES[case]
    problem = getattr(problems, builder)(*settings)
    (y, other), A, noise = problem.measurements(0), problem.A, problem.noise
    arviz_compat.ess(np.random.default_rng(0).random((4, 100)))
    posterior_class, result = gp.Posterior, {}

    began = time.perf_counter()
    prior = problem.prior()
    if sampler == OURS:
        draws = posterior_class(prior, A, y, noise).sample(seed=0).posterior["x"].values
        first = time.perf_counter() - began
        result["first"] = least_ess(draws) / first
        rates = []
        for seed in (1, 2, 3):
            posterior_class(prior, A, other, noise).sample(seed=seed)
            began = time.perf_counter()
            draws = posterior_class(prior, A, y, noise).sample(seed=seed).posterior["x"].values
            rates.append(1 / (time.perf_counter() - began) * least_ess(draws))
        reference = posterior_class(prior, A, y, noise).summarize(REFERENCE_DRAWS, seed=9)
        result |= {"repeat": np.median(rates), "ess": least_ess(draws), "name": reference.sampler}
        result["reference"] = [reference.mean.tolist(), reference.sd.tolist()]
    else:
        building = time.perf_counter() - began
        draws, compiling, running = run_baseline(
            sampler, prior, A, y, noise, lambda draws: least_ess(draws) > ENOUGH_ESS, TIME_LIMIT
        )
        ess = least_ess(draws)
        result = {
            "first": ess / (building + compiling + running),
            "repeat": ess / running,
            "ess": ess,
        }
    return result | {"moments": [draws.mean((0, 1)).tolist(), draws.std((0, 1)).tolist()]}


def in_new_process(case, sampler, folder):
    path = folder / f"{case} {sampler}.json"
    if not path.exists():
        subprocess.run([sys.executable, __file__, "--one", str(case), sampler, path], check=True)
    return json.loads(path.read_text())


def tables(cases, folder):
    ratios = [
        "| Problem | Sampler | Repeat call | Target | First call | Target |",
        "|---|---|--:|--:|--:|--:|",
    ]
    details = [
        "| Problem | Sampler | ESS/s, repeat | ESS/s, first | ESS | Error of mean | Error of sd |",
        "|---|---|--:|--:|--:|--:|--:|",
    ]
    for case in cases:
        label, _, _, targets = CASES[case]
        runs = {name: in_new_process(case, name, folder) for name in (OURS, *BASELINES)}
        cells = [
            f"**{runs[OURS][call] / max(runs[n][call] for n in BASELINES):,.1f}×** | {target}×"
            for call, target in zip(("repeat", "first"), targets, strict=True)
        ]
        ratios.append(f"| {label} | {runs[OURS]['name']} | {' | '.join(cells)} |")
        print(ratios[-1], flush=True)
        true_mean, true_sd = np.array(runs[OURS]["reference"])
        for name, run in runs.items():
            mean, sd = np.array(run["moments"])
            details.append(
                f"| {label if name == OURS else ''} | {name} "
                f"| {run['repeat']:,.1f} | {run['first']:,.1f} "
                f"| {run['ess']:,.0f} | {abs((mean - true_mean) / true_sd).max():.2f} "
                f"| {abs(sd / true_sd - 1).max():.0%} |"
            )
    return "\n".join(ratios), "\n".join(details)


PAGE = """# Sampler speed

`python benchmarks/samplers.py` writes this page. Hardware: {hardware}. {versions}.

The measure is the smallest bulk or tail ESS over all coordinates, per wall second, through
`Posterior(...).sample()` at its defaults. A first call runs in a new process and includes building
the prior, compilation and warm-up. A repeat call follows one with another y (median of three).
Imports are excluded. The ratios are against the best of four NUTS baselines for that call.

{ratios}

Each baseline runs four chains in float64 on both cores, compiled once for any y, with 1,000
warm-up steps, and then in rounds of 1,000 draws until its ESS passes {enough} or {limit} s
are spent. An ESS below {enough} therefore marks a baseline that was not mixing.
The errors are the largest over all coordinates, in posterior standard deviations and relative,
against a separate run of 4 × {reference:,} draws of our sampler.
The problems are defined in `benchmarks/problems.py`.

{details}
"""


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", type=int, nargs="+", help="print only these rows")
    parser.add_argument("--keep", type=Path, help="a folder that keeps finished runs")
    parser.add_argument("--one", nargs=3, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.one:
        case, sampler, path = options.one
        Path(path).write_text(json.dumps(measure(int(case), sampler)))
        return
    with tempfile.TemporaryDirectory() as scratch:
        ratios, details = tables(options.cases or range(len(CASES)), options.keep or Path(scratch))
    if options.cases:
        print(details)
        return
    page = PAGE.format(
        hardware=hardware(),
        versions=", ".join(f"{name} {version(name)}" for name in ("jax", "numpyro", "blackjax")),
        ratios=ratios,
        details=details,
        enough=ENOUGH_ESS,
        limit=TIME_LIMIT,
        reference=REFERENCE_DRAWS,
    )
    (Path(__file__).parents[1] / "docs/benchmarks/samplers.md").write_text(page)


if __name__ == "__main__":
    main()
