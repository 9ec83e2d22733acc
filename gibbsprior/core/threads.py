"""Work on every core. NumPy and JAX release the interpreter lock, so threads suffice."""

import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager
from functools import cache
from typing import TypeVar

import scipy.linalg  # noqa: F401 (JAX calls its LAPACK, which must be loaded to be limited)
from threadpoolctl import ThreadpoolController

S = TypeVar("S")
T = TypeVar("T")

_controller = cache(ThreadpoolController)


def _cores() -> int:
    # A cluster's scheduler may allow this process only some of the machine's cores.
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def one_blas_thread(wanted: bool = True) -> AbstractContextManager[object]:
    """Keep BLAS to one thread. Its idle threads spin, and would slow those of ``on_all_cores``."""
    return _controller().limit(limits=1 if wanted else None)


def on_all_cores(function: Callable[[S], T], items: Sequence[S], wanted: bool = True) -> list[T]:
    """``function`` of each item, in order, on one thread for each core.

    With ``wanted=False`` it stays on the caller's thread.
    """
    workers = min(len(items), _cores())
    if workers <= 1 or not wanted:
        return [function(item) for item in items]
    with one_blas_thread(), ThreadPoolExecutor(workers) as pool:
        return list(pool.map(function, items))
