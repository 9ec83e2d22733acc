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
MOST_KEPT = 2000


def load(name):
    return dict(np.load(FOLDER / f"{name}.npz"))


def starts(count):
    """Draws of the posterior, so that no peer spends its time on finding the typical set."""
    return load("starts")["x"][WORKER::2][:count]


def run(step):
    """Call ``step``, which returns an image for each chain, for the allotted time."""
    deadline = time.perf_counter() + SECONDS / 10
    while time.perf_counter() < deadline:
        step()
    kept, steps, stride, start = [], 0, 1, time.perf_counter()
    while time.perf_counter() < start + SECONDS or steps < 8:
        x = step()
        if steps % stride == 0:
            kept.append(np.array(x, np.float32))
        if len(kept) > MOST_KEPT:
            kept, stride = kept[::2], 2 * stride
        steps += 1
    seconds = time.perf_counter() - start
    save(seconds, steps * len(x), draws=np.stack(kept, axis=1), stride=stride)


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
