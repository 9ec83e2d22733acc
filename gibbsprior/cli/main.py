"""The command line. A command's module is imported only to run it, so that help comes at once."""

import gc
import importlib
import signal
import sys
import warnings
from collections.abc import Sequence

from gibbsprior.cli.messages import in_shell_terms, show_warning
from gibbsprior.cli.parser import build_parser

_MISTAKES = (ValueError, TypeError, OSError, ModuleNotFoundError, FloatingPointError, MemoryError)


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command, and return the exit status."""
    options = build_parser().parse_args(arguments)
    # Verdicts hold symbols such as ℓ, which not every console can encode.
    getattr(sys.stdout, "reconfigure", lambda **_: None)(errors="replace")
    # A caller who passes arguments is another program, whose settings are its own.
    if is_program := arguments is None:
        # Imports leave little garbage, yet would be searched for it many times, and again at exit.
        gc.set_threshold(200_000)
        # A job that runs out of time keeps its draws, as it would on Ctrl-C.
        if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
            signal.signal(signal.SIGTERM, lambda *_: signal.raise_signal(signal.SIGINT))
    try:
        with warnings.catch_warnings():
            warnings.showwarning = show_warning
            importlib.import_module(f"gibbsprior.cli.{options.module}").run(options)
    except _MISTAKES as error:
        if options.debug:
            raise
        message = str(error)
        if isinstance(error, OSError) and error.filename:
            message = f"{error.filename}: {error.strerror}."
        print(f"gibbsprior {options.command}: error:", in_shell_terms(message), file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("Interrupted.", file=sys.stderr)
        return 130
    if is_program:
        gc.freeze()
    return 0
