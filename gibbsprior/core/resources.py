"""The cores and memory that this process may use, which a container or Slurm can limit."""

import math
import os
from functools import cache
from pathlib import Path

import psutil

_MEMBERSHIP, _GROUPS = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")


@cache
def cores() -> int:
    """The number of cores."""
    from joblib import cpu_count  # It is slow to import, and small jobs never ask.

    return min(count := cpu_count(), int(os.environ.get("SLURM_CPUS_PER_TASK", count)))


def available_memory() -> float:
    """The bytes of memory that are left."""
    return min(psutil.virtual_memory().available, _limit() - psutil.Process().memory_info().rss)


@cache
def _limit() -> float:
    """The least limit of Slurm, and of this process's control groups and their parents."""
    per_core = int(os.environ.get("SLURM_MEM_PER_CPU", 0))
    mebibytes = int(os.environ.get("SLURM_MEM_PER_NODE", 0)) or (per_core and per_core * cores())
    limits = [2**20 * mebibytes or math.inf]
    for line in _MEMBERSHIP.read_text().splitlines() if _MEMBERSHIP.exists() else []:
        _, controller, path = line.split(":", 2)
        name, group = "memory.limit_in_bytes" if controller else "memory.max", Path(path[1:])
        files = [_GROUPS / controller / folder / name for folder in (group, *group.parents)]
        texts = [file.read_text().strip() for file in files if os.access(file, os.R_OK)]
        limits += [int(text) for text in texts if text.isdigit()]
    return min(limits)
