"""Time and peak memory of everything that a user can call, each in a new process (Linux only)."""

import argparse
import importlib
import json
import os
import pkgutil
import re
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import calls
import jax
from pages import hardware, table

import gibbsprior as gp

PAGE = """# Time and memory of every call

Command: `python benchmarks/interfaces.py`. Hardware: {hardware}.

Each call runs twice in a new process, with its inputs built and the package imported beforehand.
The first call includes compilation. *Peak* is the process's largest resident memory, and *added*
is the part above what it held before the first call. A shell command is timed whole, imports
included: first with empty caches, then with those that the first run left, with
[JAX's cache](../cli.md#starting-sooner) turned on. A sampler makes
4 × 1,000 draws unless its row says otherwise. `benchmarks/calls/` defines each input.

{sections}
"""
HEADER = ["call", "size", "first", "repeat", "peak", "added"]

# A child's peak memory starts from its parent's, so a small process has to launch the command.
LAUNCHER = """
import resource, subprocess, sys, time
start = time.perf_counter()
subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL)
print(time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1024)
"""


def calls_of(area):
    return importlib.import_module(f"calls.{area}").CALLS


def mebibytes(field):
    return int(re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[1]) / 1024


def measure_function(function):
    Path("/proc/self/clear_refs").write_text("5")  # Resets the peak to what is held now.
    before, seconds = mebibytes("VmRSS"), []
    for _ in range(2):
        start = time.perf_counter()
        jax.block_until_ready(function())
        seconds.append(time.perf_counter() - start)
    return *seconds, mebibytes("VmHWM"), mebibytes("VmHWM") - before


def measure_command(words):
    os.environ["XDG_CACHE_HOME"] = str(Path("cache").resolve())
    os.environ["JAX_COMPILATION_CACHE_DIR"] = str(Path("cache", "jax").resolve())
    os.environ["JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS"] = "0"
    launch = [sys.executable, "-c", LAUNCHER, *words]
    first, repeat = ([*map(float, subprocess.check_output(launch).split())] for _ in range(2))
    peak = max(first[1], repeat[1])
    return first[0], repeat[0], peak, peak


def measure_here(area, index):
    for name in gp.__all__:
        getattr(gp, name)
    timed = calls_of(area)[int(index)].prepare()
    figures = measure_function(timed) if callable(timed) else measure_command(timed)
    Path("figures.json").write_text(json.dumps(figures))


def duration(seconds):
    return f"{seconds * 1000:.3g} ms" if seconds < 0.1 else f"{seconds:.2f} s"


def measure_in_new_process(area, index, limit):
    """The four cells of a call's row."""
    words = [sys.executable, Path(__file__).resolve(), "--one", area, str(index)]
    with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryFile("w+") as log:
        child = subprocess.Popen(words, cwd=folder, stdout=log, stderr=log, process_group=0)
        try:
            if child.wait(limit):
                log.seek(0)
                print(log.read(), file=sys.stderr)
                return ["failed", "", "", ""]
        except subprocess.TimeoutExpired:
            return [f"over {limit:g} s", "", "", ""]
        finally:
            if child.poll() is None:
                os.killpg(child.pid, signal.SIGKILL)
                child.wait()
        first, repeat, peak, added = json.loads(Path(folder, "figures.json").read_text())
    return [duration(first), duration(repeat), f"{peak:.0f} MiB", f"{added:.0f} MiB"]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("filter", nargs="?", default="", help="a regex on 'area: call, size'")
    parser.add_argument("--quick", action="store_true", help="the first call of each area")
    parser.add_argument("--limit", type=float, default=180, help="seconds allowed for each row")
    parser.add_argument("--one", nargs=2, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.one:
        return measure_here(*options.one)
    sections = {}
    for area in (module.name for module in pkgutil.iter_modules(calls.__path__)):
        for index, call in enumerate(calls_of(area)[: 1 if options.quick else None]):
            if re.search(options.filter, f"{area}: {call.name}, {call.size}"):
                row = [call.name, call.size, *measure_in_new_process(area, index, options.limit)]
                print(" | ".join(row), flush=True)
                sections.setdefault(area, []).append(row)
    if not options.filter and not options.quick:
        text = "\n\n".join(
            f"## {area.replace('_', ' ').capitalize()}\n\n{table(HEADER, rows)}"
            for area, rows in sections.items()
        )
        page = Path(__file__).parents[1] / "docs/benchmarks/interfaces.md"
        page.write_text(PAGE.format(hardware=hardware(), sections=text))
    return any(row[2] == "failed" for rows in sections.values() for row in rows)


if __name__ == "__main__":
    sys.exit(main())
