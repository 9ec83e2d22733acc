"""Costly facts about immutable objects, computed once."""

import functools
import weakref
from collections.abc import Callable
from typing import Any, TypeVar

T = TypeVar("T")


def remembered(function: Callable[..., T]) -> Callable[..., T]:
    """Cache ``function(owner, *hashables)`` for as long as ``owner`` lives.

    Owners hold arrays and cannot be hashed, so they are told apart by identity.
    """
    answers: dict[int, dict[tuple[Any, ...], T]] = {}

    @functools.wraps(function)
    def wrapper(owner: Any, *args: Any) -> T:
        if id(owner) not in answers:
            answers[id(owner)] = {}
            weakref.finalize(owner, answers.pop, id(owner), None)
        known = answers[id(owner)]
        if args not in known:
            known[args] = function(owner, *args)
        return known[args]

    return wrapper
