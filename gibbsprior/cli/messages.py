"""The library's messages, in the terms of the command line."""

import re
import sys
from typing import Any

_TERMS = {
    r"\b(draws|chains|thin|warmup|components|clusters|noise)=": r"--\1 ",
    r"gain, offset and read_noise": "--gain, --offset and --read-noise",
    r"`unmixed`": "unmixed",
    r"`noise`": "--noise",
    r"UnknownNoise infers it": "without --noise, it is inferred",
    r"set them to NaN or use RobustNoise": "mask them, or for Gaussian noise add --robust",
    r"RobustNoise": "--robust",
    r"call post\.extend\(result, \d+\)": "run the command again with --resume",
    r"post\.extend\(result\) goes on": "Run the command again with --resume to go on",
    r"see post\.check\(\), or ": "",
    r"pass those rows of y to with_measurements\(\) to finish": "sample those again",
    r"Use Posterior\.summarize\(\), which keeps no draws, or ask": "Ask",
    r"A probably does not describe": "The blur, matrix or angles probably do not describe",
    r"\b(and|check) A\b(?![.:]\w)": r"\1 the instrument",
    r"\. y ": ". The measurement ",
    r"\b(explain|fit|of|that) y\b(?![.:/-]\w)": r"\1 the measurement",
    r"(--\w+) (?=[ ,]|\.( |$))": r"\1",
}


def in_shell_terms(message: object) -> str:
    """A message on one line, naming options where it named arguments."""
    text = " ".join(str(message).split())
    for pattern, replacement in _TERMS.items():
        text = re.sub(pattern, replacement, text)
    return text


def show_warning(message: Any, *_: Any, **__: Any) -> None:
    """Print a warning without its place in the code."""
    print(f"warning: {in_shell_terms(message)}", file=sys.stderr)
