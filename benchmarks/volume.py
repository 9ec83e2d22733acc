"""Accuracy, coverage and time of the routes for a body known only by its gauge."""

import argparse
import math
import time
from pathlib import Path

import jax.numpy as jnp
import numpy as np
from pages import hardware

import gibbsprior as gp

PAGE = """# Volumes and convexity from a gauge alone

Command: `python benchmarks/volume.py`. Hardware: {hardware}.

Each gauge is given as a `CustomBody` in n dimensions. The volume of ‖x‖₁ + |Σx| is
C(2n, n) / (2ⁿ n!). The ℓ½ ball has cusps, which slow the moves. Errors are those of
`log_volume(seed)`. A first call includes compilation.

| gauge | n | seeds | RMS error | largest | mean stderr | within 2 stderr | first call | later |
|---|---|---|---|---|---|---|---|---|
{rows}

`convexity()` on ‖x‖₁ + |Σx| at n = 128 finds no witness, so it runs its whole search. That takes
{search:.2f} s with compilation.
"""


def tied(n):
    truth = math.log(math.comb(2 * n, n) / (2**n * math.factorial(n)))
    return r"‖x‖₁ + \|Σx\|", gp.CustomBody(lambda x: abs(x).sum() + abs(x.sum()), n), truth


def cusped(n):
    body = gp.CustomBody(lambda x: jnp.sqrt(abs(x)).sum() ** 2, n)
    return "ℓ½", body, gp.LpBall(n, 0.5).log_volume().value


CASES = [(tied, 20, 200), (tied, 64, 100), (cusped, 8, 60)]


def timed(function, *args):
    start = time.perf_counter()
    return function(*args), time.perf_counter() - start


def row(case, n, seeds):
    name, body, truth = case(n)
    estimates, seconds = zip(*(timed(body.log_volume, seed) for seed in range(seeds)), strict=True)
    errors, stderrs = np.array([[abs(e.value - truth), e.stderr] for e in estimates]).T
    return (
        f"| {name} | {n} | {seeds} | {np.sqrt(np.mean(errors**2)):.3f} | {errors.max():.3f} | "
        f"{stderrs.mean():.3f} | {np.mean(errors < 2 * stderrs):.0%} | {seconds[0]:.1f} s | "
        f"{np.median(seconds[1:]):.2f} s |"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="a few seeds; print, do not write")
    quick = parser.parse_args().quick
    rows = [row(*case) for case in ([(tied, 20, 3)] if quick else CASES)]
    search = timed(tied(128)[1].convexity)[1]
    page = PAGE.format(hardware=hardware(), rows="\n".join(rows), search=search)
    print(page)
    if not quick:
        (Path(__file__).parents[1] / "docs/benchmarks/volume.md").write_text(page)


if __name__ == "__main__":
    main()
