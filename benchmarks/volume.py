"""Accuracy, coverage and time of the routes for a body known only by its gauge."""

import argparse
import math
import time
from pathlib import Path

import numpy as np
from pages import hardware

import gibbsprior as gp

PAGE = """# Volumes and convexity from a gauge alone

Command: `python benchmarks/volume.py`. Hardware: {hardware}.

The gauge ‖x‖₁ + |Σx| in n dimensions is given as a `CustomBody`. Its volume is C(2n, n) / (2ⁿ n!).
Errors are those of `log_volume(seed)`. A first call includes compilation.

| n | seeds | RMS error | largest error | mean stderr | within 2 stderr | first call | later call |
|---|---|---|---|---|---|---|---|
{rows}

`convexity()` on the same gauge at n = 128 finds no witness, so it runs its whole search. That takes
{search:.2f} s with compilation.
"""


def gauge(x):
    return abs(x).sum() + abs(x.sum())


def timed(function, *args):
    start = time.perf_counter()
    return function(*args), time.perf_counter() - start


def row(n, seeds):
    body = gp.CustomBody(gauge, n)
    truth = math.log(math.comb(2 * n, n) / (2**n * math.factorial(n)))
    estimates, seconds = zip(*(timed(body.log_volume, seed) for seed in range(seeds)), strict=True)
    errors, stderrs = np.array([[abs(e.value - truth), e.stderr] for e in estimates]).T
    return (
        f"| {n} | {seeds} | {np.sqrt(np.mean(errors**2)):.3f} | {errors.max():.3f} | "
        f"{stderrs.mean():.3f} | {np.mean(errors < 2 * stderrs):.0%} | {seconds[0]:.1f} s | "
        f"{np.median(seconds[1:]):.2f} s |"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="a few seeds; print, do not write")
    quick = parser.parse_args().quick
    rows = [row(*size) for size in ([(20, 3)] if quick else [(20, 100), (64, 60)])]
    search = timed(gp.CustomBody(gauge, 128).convexity)[1]
    page = PAGE.format(hardware=hardware(), rows="\n".join(rows), search=search)
    print(page)
    if not quick:
        (Path(__file__).parents[1] / "docs/benchmarks/volume.md").write_text(page)


if __name__ == "__main__":
    main()
