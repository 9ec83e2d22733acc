"""The same fit and the same sampling in one process and in two, each on its own core (Linux)."""

import argparse
import json
import os
import socket
import subprocess
import sys
import time
import warnings
from pathlib import Path

import jax
import numpy as np
import problems
from pages import hardware, table

import gibbsprior as gp

PAGE = """# Two processes

Command: `python benchmarks/devices.py`. Hardware: {hardware}.

Each process has one core, and they talk over the loopback interface. A repeat call is timed, with
the first call, which compiles, in brackets. Of the fits, only those that run Adam are shared.

{table}
"""


def jobs():
    rng = np.random.default_rng(0)
    factors = rng.standard_normal((8, 48, 48)) * np.geomspace(1, 0.05, 48)
    examples = np.concatenate(rng.standard_normal((8, 1000, 48)) @ factors.mT)
    sparse = problems.sparse(64, 0.03, 0)
    stack = sparse.signals[0] @ sparse.A.T + 0.03 * rng.standard_normal((100, len(sparse.A)))
    blur = gp.operators.Convolution(gp.operators.gaussian_kernel(1.5), (128, 128), "periodic")
    y = blur(np.kron(rng.random((8, 8)), np.ones((16, 16)))) + 0.02 * rng.normal(size=(128, 128))
    image = gp.Posterior(gp.total_variation_prior(y.shape, weight=20.0), blur, y, 0.02)
    signals = gp.Posterior(sparse.prior(), sparse.A, stack, 0.03)
    return {
        "fit an analysis prior, n = 8,000, d = 48": lambda: gp.fit(examples, "analysis"),
        "sample ℓ1, 100 y, d = 64": lambda: signals.summarize(250),
        "sample total variation, 128²": lambda: image.summarize(100, warmup=100),
    }


def work(address, count, rank):
    warnings.simplefilter("ignore", gp.SamplingWarning)
    if count > 1:
        options = {"coordinator_bind_address": address, "cluster_detection_method": "deactivate"}
        jax.distributed.initialize(address, count, rank, **options)
    seconds = {}
    for name, job in jobs().items():
        for _ in range(2):
            start = time.perf_counter()
            job()
            seconds.setdefault(name, []).append(time.perf_counter() - start)
    print(json.dumps(seconds))


def measure(count):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    command = [sys.executable, __file__, "--worker", address, str(count)]
    workers = [
        subprocess.Popen(["taskset", "-c", str(core), *command, str(rank)], stdout=subprocess.PIPE)
        for rank, core in enumerate(sorted(os.sched_getaffinity(0))[:count])
    ]
    outputs = [worker.communicate()[0] for worker in workers]
    return json.loads(outputs[0].splitlines()[-1])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--worker", nargs=3, help=argparse.SUPPRESS)
    if worker := parser.parse_args().worker:
        return work(worker[0], *map(int, worker[1:]))
    one, two = measure(1), measure(2)
    rows = [
        [
            name,
            *(f"{repeat:.1f} s ({first:.1f} s)" for first, repeat in (one[name], two[name])),
            f"{one[name][1] / two[name][1]:.2f}×",
        ]
        for name in one
    ]
    header = ["Job", "One process", "Two processes", "Gain"]
    print(page := PAGE.format(hardware=hardware(), table=table(header, rows)))
    return (Path(__file__).parents[1] / "docs/benchmarks/devices.md").write_text(page)


if __name__ == "__main__":
    main()
