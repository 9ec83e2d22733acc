"""Work on every core. NumPy and JAX release the interpreter lock, so threads suffice."""

import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, ExitStack, nullcontext
from functools import cache
from typing import TypeVar

import scipy.linalg  # noqa: F401 (JAX calls its LAPACK, which must be loaded to be limited)
from threadpoolctl import ThreadpoolController

from gibbsprior.core.resources import cores

S = TypeVar("S")
T = TypeVar("T")

_controller = cache(ThreadpoolController)


class _OneThread:
    """BLAS's limit is the whole process's, so the first thread in sets it and the last restores."""

    def __init__(self) -> None:
        self.lock, self.users, self.limit = threading.Lock(), 0, ExitStack()

    def __enter__(self) -> None:
        with self.lock:
            if self.users == 0:
                self.limit.enter_context(_controller().limit(limits=1))
            self.users += 1

    def __exit__(self, *error: object) -> None:
        with self.lock:
            self.users -= 1
            if self.users == 0:
                self.limit.close()


_ONE_THREAD = _OneThread()


def one_blas_thread(wanted: bool = True) -> AbstractContextManager[object]:
    """Keep BLAS to one thread. Its idle threads spin, and would slow those of ``on_all_cores``."""
    return _ONE_THREAD if wanted else nullcontext()


def on_all_cores(function: Callable[[S], T], items: Sequence[S], wanted: bool = True) -> list[T]:
    """``function`` of each item, in order, on one thread for each core.

    With ``wanted=False`` it stays on the caller's thread.
    """
    if not wanted or len(items) <= 1 or cores() == 1:
        return [function(item) for item in items]
    with one_blas_thread(), ThreadPoolExecutor(min(len(items), cores())) as pool:
        return list(pool.map(function, items))
