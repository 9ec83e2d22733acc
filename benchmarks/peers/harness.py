"""What the runners share. It needs NumPy alone, so that it loads in every peer's environment.

A runner is called as ``run_NAME.py FOLDER SAMPLER WORKER SECONDS``. It reads the problem from the
folder, samples for that long after its warm-up, and leaves its draws there.
"""

import sys
import time
from pathlib import Path

import numpy as np

STARTED = time.perf_counter()
FOLDER, SAMPLER, WORKER, SECONDS = (
    Path(sys.argv[1]),
    sys.argv[2],
    int(sys.argv[3]),
    float(sys.argv[4]),
)
MOST_ENTRIES = 2**26


def load(name):
    return dict(np.load(FOLDER / f"{name}.npz"))


def starts(count):
    """Draws of the posterior, so that no peer spends its time on finding the typical set."""
    return load("starts")["x"][WORKER::2][:count]


def run(step, in_batches=False):
    """Call ``step``, which returns an image for each chain or a batch of those, for a while."""
    deadline = time.perf_counter() + SECONDS / 10
    while time.perf_counter() < deadline:
        step()
    kept, start, size = [], time.perf_counter(), 0
    while len(kept) < 8 or (time.perf_counter() < start + SECONDS and size < MOST_ENTRIES):
        batch = np.array(step(), np.float32)
        kept.extend(batch if in_batches else [batch])
        size += batch.size
    seconds = time.perf_counter() - start
    save(seconds, len(kept) * len(kept[0]), draws=np.stack(kept, axis=1))


def peak_gibibytes():
    status = dict(line.split(":", 1) for line in Path("/proc/self/status").read_text().splitlines())
    return int(status["VmHWM"].split()[0]) / 2**20


def save(seconds, steps, gibibytes=None, **arrays):
    """Record a run of ``steps`` draws in all, by default with this process's peak memory."""
    np.savez(
        FOLDER / f"{SAMPLER}-{WORKER}.npz",
        seconds=seconds,
        steps=steps,
        setup=time.perf_counter() - STARTED - seconds,
        gibibytes=gibibytes or peak_gibibytes(),
        **arrays,
    )
