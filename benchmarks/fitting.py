"""Held-out likelihood, time and memory of ``fit``, beside scikit-learn's Gaussian mixture."""

import argparse
import sys
import tempfile
import time
import tracemalloc
import warnings
from pathlib import Path

import numpy as np
import sklearn
from pages import hardware, table
from sklearn.mixture import GaussianMixture

import gibbsprior as gp
from gibbsprior.cli.spectra import load_spectra

sys.path.insert(0, str(Path(__file__).parents[1] / "case_studies"))
import datasets

OURS = "union of {}, random scale"
PEER = "Gaussian mixture of {}"


def models(components):
    """Each name with a function from examples to a log density and a remark."""

    def ours(family, **options):
        def train(X):
            prior = gp.fit(X, family, **options)
            size = f" of {prior.report.components}" if prior.report.components else ""
            return prior.log_density, f"chose {prior.report.family}{size}" * (family == "auto")

        return train

    def peer(count):
        def train(X):
            with warnings.catch_warnings(action="ignore"):
                mixture = GaussianMixture(count, random_state=0).fit(X)
            return mixture.score_samples, "stopped at its step limit" * (not mixture.converged_)

        return train

    return {
        "Gaussian": peer(1),
        PEER.format(components): peer(components),
        "ellipsoid": ours("ellipsoid", scale="fixed"),
        "ellipsoid, random scale": ours("ellipsoid", scale="random"),
        f"union of {components}": ours("union", components=components, scale="fixed"),
        OURS.format(components): ours("union", components=components, scale="random"),
        "auto, fixed scale": ours("auto", scale="fixed"),
        "auto": ours("auto"),
    }


def with_error(values):
    return f"{values.mean():,.2f} ± {values.std(ddof=1) / np.sqrt(len(values)):,.2f}"


def comparison(title, training, tests, components):
    rows, scores, seconds = [], {}, {}
    for name, train in models(components).items():
        start = time.perf_counter()
        log_density, remark = train(training)
        seconds[name] = time.perf_counter() - start
        scores[name] = [log_density(test) for test in tests.values()]
        rows.append([name, *map(with_error, scores[name]), f"{seconds[name]:.2f}", remark])
    ours, peer = OURS.format(components), PEER.format(components)
    leads = [with_error(a - b) for a, b in zip(scores[ours], scores[peer], strict=True)]
    speed = f"{seconds[peer] / seconds[ours]:.1f} times as fast"
    rows.append(["**union with a random scale over the mixture**", *leads, speed, "paired"])
    return [title, "", table(["model", *tests, "seconds", "remark"], rows), ""]


def patches(count, names=datasets.TRAINING, seed=0):
    return datasets.without_mean(datasets.patches(count, names, seed=seed))


def photographs(quick):
    count, held = (2000, 500) if quick else (40_000, 10_000)
    training, same = np.split(patches(count + held), [count])
    tests = {"same photographs": same, "unseen photographs": patches(held, datasets.UNSEEN)}
    title = f"{count:,} dequantised 8×8 patches with the mean removed (63 dimensions)"
    return comparison(title, training, tests, 2 if quick else 16)


def digits(quick):
    training, test = np.split(datasets.digits().reshape(-1, 64), [300 if quick else 1400])
    title = f"{len(training):,} digits (64 dimensions, some constant)"
    return comparison(title, training, {"other digits": test}, 2 if quick else 8)


def spectra(quick):
    data = load_spectra()
    training, test = np.split(np.random.default_rng(0).permutation(data.training), [150])
    tests = {"40 other spectra": test, "a chart from another instrument": data.chart}
    return comparison(
        "150 reflectance spectra (81 dimensions, nearly singular)", training, tests, 2
    )


def scaling(quick):
    counts, components = ([2000, 4000], 2) if quick else ([62_500, 250_000, 1_000_000], 16)
    rows, test = [], patches(10_000, seed=1000)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "patches.npy"
        file = np.lib.format.open_memmap(path, "w+", np.float32, (counts[-1], 63))
        for seed, block in enumerate(np.split(file, counts[-1] // counts[0])):
            block[:] = patches(len(block), seed=seed)
        file.flush()
        for count in counts:
            examples = np.load(path, mmap_mode="r")[:count]
            tracemalloc.start()
            start = time.perf_counter()
            prior = gp.fit(examples, "union", components=components, scale="random")
            seconds, peak = time.perf_counter() - start, tracemalloc.get_traced_memory()[1]
            tracemalloc.stop()
            figures = f"{seconds:.1f}", f"{1e6 * seconds / count:.0f}", f"{peak / 2**20:.0f}"
            rows.append([f"{count:,}", *figures, with_error(prior.log_density(test))])
    header = ["patches", "seconds", "µs per patch", "peak MiB allocated", "held out"]
    title = f"A union of {components} with a random scale, from a memory-mapped file"
    return [title, "", table(header, rows), ""]


SECTIONS = {section.__name__: section for section in (photographs, digits, spectra, scaling)}

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--quick", action="store_true", help="small sizes, printed and not saved")
parser.add_argument("--only", nargs="+", choices=SECTIONS, default=SECTIONS, help="tables to redo")
options = parser.parse_args()
gp.fit(np.random.default_rng(0).normal(size=(20, 2)))  # Imports stay out of the timings.
lines = [
    "# Fitting",
    "",
    f"Written by `python benchmarks/fitting.py`. Hardware: {hardware()}.",
    "",
    "Figures are log likelihoods in nats per held-out example, with standard errors; higher is",
    f"better. The peer is `GaussianMixture` of scikit-learn {sklearn.__version__}, as it comes.",
    "Our times include choosing the shrinkage. Memory is the peak that `tracemalloc` sees, which",
    "counts NumPy's arrays and not the mapped file. [Fitting](../fitting.md#measured-results)",
    "says how to read the tables.",
    "",
]
page = Path(__file__).parents[1] / "docs/benchmarks/fitting.md"
written = page.read_text().split("\n## ")[1:] if page.exists() else [""] * len(SECTIONS)
for index, (name, section) in enumerate(SECTIONS.items()):
    if name in options.only:
        written[index] = "\n".join(section(options.quick))
        print(written[index], flush=True)
        if not options.quick:
            page.write_text("\n## ".join(["\n".join(lines), *written]))
