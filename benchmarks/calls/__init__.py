"""The calls that benchmarks/interfaces.py times. Each module here lists its own in `CALLS`."""

from collections.abc import Callable
from typing import NamedTuple


class Call(NamedTuple):
    """One row of the table.

    Attributes:
        name: What the user calls.
        size: The size of the input, in words.
        prepare: Builds the inputs, untimed, in an empty working folder. It returns what is timed:
            a function of no arguments, or a shell command as a list of words.
    """

    name: str
    size: str
    prepare: Callable[[], Callable[[], object] | list[str]]
