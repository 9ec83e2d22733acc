"""How often the check of the model warns on real held-out signals: honest ones, and mistakes."""

import argparse
import sys
import warnings
from pathlib import Path

import numpy as np
from pages import table

import gibbsprior as gp
from gibbsprior.cli.spectra import load_spectra

sys.path.append(str(Path(__file__).parents[1] / "case_studies"))
import datasets

PAGE = """# Mistakes that the check catches

The share of real held-out signals for which [`check`](../checking.md) fails. In brackets is how
often the 90% intervals held the truth, which shows how much the mistake matters. Priors are `fit`'s
defaults, or `total_variation_prior` for the 48² crops of photographs. Run
`python benchmarks/misfit.py` to write this page.

{table}

- **Variance:** the square of the noise's standard deviation is given as `noise`.
- **× 100, ÷ 100:** y alone is in other units.
- **Outliers:** three measurements are raised by twice the largest size of any in the data set.
- **Wrong A:** a blur is taken to be twice as wide, or CT's angles are in radians.

In all, {false_alarms} honest problems gave a false alarm. Of the mistakes that brought a signal's
coverage under 50%, {caught} were caught.
"""


def signal_problems(rng, count):
    spectra, digits = load_spectra(), datasets.digits().reshape(-1, 64)
    shuffled = rng.permutation(spectra.training)
    sets = {
        "reflectances": (shuffled[:140], np.vstack([shuffled[140:], spectra.chart]), 0.01),
        "digits": (digits[:1500], digits[1500:], 0.05),
        "patches": (datasets.patches(4000), datasets.patches(count, datasets.UNSEEN), 0.02),
    }
    for name, (examples, held_out, sd) in sets.items():
        prior, truths = gp.fit(examples.reshape(len(examples), -1)), held_out[:count]
        truths = truths.reshape(len(truths), -1)
        dim = truths.shape[1]
        maps = {
            "denoising": np.eye(dim),
            "a quarter as many random sums": rng.normal(size=(dim // 4, dim)) / dim**0.5,
            "twice as many": rng.normal(size=(2 * dim, dim)) / dim**0.5,
        }
        for task, A in maps.items():
            yield f"{name}, {task}", prior, A, None, truths, sd


def image_problems(rng, count):
    shape, operators = (48, 48), gp.operators
    crops = datasets.patches(count, datasets.TRAINING + datasets.UNSEEN, size=48)
    prior, angles = gp.total_variation_prior(shape), np.linspace(0, 180, 30, endpoint=False)
    blurs = [operators.Convolution(operators.gaussian_kernel(width), shape) for width in (1, 2)]
    with warnings.catch_warnings(action="ignore"):
        beams = [operators.ParallelBeam(shape, turns) for turns in (angles, np.radians(angles))]
    yield "photographs, denoising", prior, operators.as_operator(1.0, shape), None, crops, 0.1
    yield "photographs, deblurring", prior, *blurs, crops, 0.02
    yield "photographs, CT", prior, *beams, crops, 0.3


def outcomes(prior, A, wrong, truths, sd, rng):
    """For each case, which signals failed the check, and each one's coverage."""
    clean = gp.operators.as_operator(A, prior.event_shape)(truths)
    y = clean + sd * rng.normal(size=clean.shape)
    spikes = rng.permuted(np.tile(np.arange(y[0].size) < 3, (len(y), 1)), axis=1)
    cases = {
        "Honest": (A, y, sd),
        "Variance": (A, y, sd**2),
        "× 100": (A, 100 * y, sd),
        "÷ 100": (A, y / 100, sd),
        "Outliers": (A, y + 2 * abs(y).max() * spikes.reshape(y.shape), sd),
        "Wrong A": (wrong, y, sd),
    }
    for case, arguments in cases.items():
        if arguments[0] is not None:
            posterior = gp.Posterior(prior, *arguments)
            summary = posterior.summarize(40, 2, warmup=60, thin=1)
            covered = (summary.lower <= truths) & (truths <= summary.upper)
            failed = [not check.ok for check in posterior.check(summary)]
            yield case, (np.array(failed), covered.reshape(len(y), -1).mean(axis=1))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--signals", type=int, default=200)
    parser.add_argument("--images", type=int, default=12)
    options, rng = parser.parse_args(), np.random.default_rng(0)
    warnings.simplefilter("ignore", gp.SamplingWarning)
    warnings.simplefilter("ignore", gp.MisfitWarning)
    header = ["Honest", "Variance", "× 100", "÷ 100", "Outliers", "Wrong A"]
    rows, honest, harmful = [], [], []
    problems = [*signal_problems(rng, options.signals)]
    problems += image_problems(rng, options.images) if options.images else []
    for name, *problem in problems:
        found = dict(outcomes(*problem, rng))
        cells = {case: f"{a.mean():.0%} ({b.mean():.0%})" for case, (a, b) in found.items()}
        rows.append([f"{name} ({len(problem[3])})", *(cells.get(case, "") for case in header)])
        print(*rows[-1], sep=" | ", flush=True)
        honest += [*found.pop("Honest")[0]]
        harmful += [
            fails for failed, coverage in found.values() for fails in failed[coverage < 0.5]
        ]
    page = PAGE.format(
        table=table(["Problem (signals)", *header], rows),
        false_alarms=f"{np.mean(honest):.1%} of {len(honest):,}",
        caught=f"{np.mean(harmful):.1%} of {len(harmful):,}",
    )
    print(page[page.index("In all") :])
    (Path(__file__).parents[1] / "docs/benchmarks/misfit.md").write_text(page)


if __name__ == "__main__":
    main()
