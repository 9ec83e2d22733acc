"""Settings of the whole process, which the command line may make and the library may not."""

import contextlib
import gc
import importlib
import os
import platform
import time
from pathlib import Path
from types import ModuleType

_KEPT_SECONDS = 30 * 24 * 3600


def import_as_program(name: str) -> ModuleType:
    """Import a command's module, with JAX set to keep what it compiles for later runs."""
    # A home that cannot be found or written only costs the compilation.
    with contextlib.suppress(OSError, RuntimeError):
        keep_compiled_code()
    # Imports leave little garbage, yet would be searched for it many times, and again at exit.
    gc.disable()
    try:
        return importlib.import_module(name)
    finally:
        gc.freeze()
        gc.enable()


def keep_compiled_code() -> None:
    """Point JAX, before it is imported, at a private cache, unless the user has chosen."""
    is_off = os.environ.get("JAX_ENABLE_COMPILATION_CACHE", "").lower() in ("0", "false")
    if is_off or "JAX_COMPILATION_CACHE_DIR" in os.environ or os.name != "posix":
        return
    caches = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    # Machines that share a home may have different processors.
    folder = caches / "gibbsprior" / f"compiled-{platform.node()}"
    folder.parent.mkdir(0o700, parents=True, exist_ok=True)
    folder.mkdir(0o700, exist_ok=True)
    # The entries are machine code, so nobody else may be able to put one there.
    for status in (folder.lstat(), folder.parent.lstat()):
        if status.st_uid != os.getuid() or status.st_mode & 0o022:
            return
    for entry in folder.iterdir():
        if entry.stat().st_mtime < time.time() - _KEPT_SECONDS:
            entry.unlink()
    os.environ["JAX_COMPILATION_CACHE_DIR"] = str(folder)
    os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0")
