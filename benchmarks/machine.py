"""The hardware that a benchmark ran on."""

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
