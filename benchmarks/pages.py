"""What the benchmarks' pages share: the hardware line, and Markdown tables."""

import os
import platform
import re
from pathlib import Path

import jax


def hardware():
    details = Path("/proc/cpuinfo")
    named = re.search(r"model name\s*: (.+)", details.read_text()) if details.exists() else None
    processor = named[1] if named else platform.processor()
    return f"{os.cpu_count()} cores of {processor}, JAX on {jax.default_backend().upper()}"


def table(header, rows):
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join("| " + " | ".join(line) + " |" for line in lines)
