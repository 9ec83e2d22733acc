"""The command line. A command's module is imported only to run it, so that help comes at once."""

import argparse
import gc
import importlib
import re
import sys
import warnings
from collections.abc import Sequence
from importlib.metadata import version
from pathlib import Path
from types import ModuleType
from typing import Any, NoReturn

_FILES = """\
Arrays are read from .csv, .tsv, .txt, .npy, .npz and .mat files, and from images. A table holds
one signal in each row. Options follow the name after a colon: data.mat:X picks a variable;
data.csv:transpose reads one signal from each column; data.csv:header and data.csv:labels skip a
first row or column of numbers, and labels=N the first N columns; lines=FIRST-LAST reads only those
lines; gaps takes empty lines for missing values; decimal-comma and decimal-point set the decimal
mark. Columns with the same names in two files are matched by name, unless you add by-position."""
_MISTAKES = (ValueError, TypeError, OSError, ModuleNotFoundError, FloatingPointError, MemoryError)


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: error: {message}. See {self.prog} --help.\n")


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command, and return the exit status."""
    options = build_parser().parse_args(arguments)
    # Verdicts hold symbols such as ℓ, which not every console can encode.
    getattr(sys.stdout, "reconfigure", lambda **_: None)(errors="replace")
    try:
        with warnings.catch_warnings():
            warnings.showwarning = _show_warning
            # A caller who passes arguments is another program, whose settings are its own.
            load = _import_as_program if arguments is None else importlib.import_module
            load(f"gibbsprior.cli.{options.module}").run(options)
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
    return 0


def _import_as_program(name: str) -> ModuleType:
    """Imports leave little garbage, yet would be searched for it many times, and again at exit."""
    gc.disable()
    module = importlib.import_module(name)
    gc.freeze()
    gc.enable()
    return module


def in_shell_terms(message: object) -> str:
    """A message of the library on one line, naming options where it named arguments."""
    text = " ".join(str(message).split())
    return re.sub(r"\b(draws|chains|thin|warmup|components)=", r"--\1", text)


def _show_warning(message: Any, *_: Any, **__: Any) -> None:
    print(f"warning: {in_shell_terms(message)}", file=sys.stderr)


def build_parser() -> argparse.ArgumentParser:
    """The parser of every command."""
    parser = _Parser(
        prog="gibbsprior",
        description="Learn a prior from examples, and solve inverse problems with error bars.",
    )
    parser.add_argument("--version", action="version", version=version("gibbsprior"))
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def command(name: str, module: str, text: str) -> argparse.ArgumentParser:
        sub = commands.add_parser(
            name, help=text, description=text.capitalize() + ".", epilog=_FILES * (name != "demo")
        )
        sub.set_defaults(module=module)
        return sub

    demo = command("demo", "demo", "recover measured spectra from camera values")
    _add_output(demo, "folder (default: a new gibbsprior-demo)")

    fit = command("fit", "fit_command", "learn a prior from examples")
    fit.add_argument("examples", nargs="+", help="files of example signals, or images")
    fit.add_argument(
        "--family", default="auto", help="ellipsoid, lp, union, tv, wavelet, ... (default: auto)"
    )
    fit.add_argument("--components", type=int, metavar="N", help="the family's size")
    fit.add_argument("--convex", action="store_true", help="allow only convex bodies")
    fit.add_argument(
        "--scale", choices=["fixed", "random"], default="fixed", help="random: contrast varies"
    )
    fit.add_argument("--shape", type=int, nargs="+", metavar="N", help="the shape of one signal")
    _add_output(fit, "file for the prior (default: prior.npz); its report goes beside it")

    sample = command("sample", "sample_command", "recover signals from measurements")
    sample.add_argument("prior", type=Path, help="a file written by fit")
    sample.add_argument("measurements", help="one measurement, or one in each row; or an image")
    sampling = _add_problem(sample, draws=1000)
    sampling.add_argument("--thin", type=int, metavar="N", help="steps for each draw that is kept")
    sample.add_argument(
        "--reference",
        type=Path,
        metavar="PRIOR",
        help="bound the distance to the posterior under this saved prior",
    )
    _add_output(sample, "folder (default: a new gibbsprior-sample)")

    compare = command("compare", "compare_command", "rank priors on held-out signals")
    compare.add_argument("priors", type=Path, nargs="+", help="files written by fit")
    compare.add_argument(
        "--signals", nargs="+", required=True, metavar="FILE", help="signals that no prior has seen"
    )
    _add_problem(compare, draws=250)
    _add_output(compare, "folder (default: a new gibbsprior-compare)")
    return parser


def _add_problem(parser: argparse.ArgumentParser, draws: int) -> Any:
    group = parser.add_argument_group(
        "the measurement y = Ax + noise (by default A is the identity)"
    )
    group.add_argument(
        "--noise", required=True, metavar="SD", help="its standard deviation, or a file of them"
    )
    group.add_argument("--matrix", metavar="FILE", help="A, with a row for each measured value")
    group.add_argument(
        "--blur", metavar="SIGMA", help="a Gaussian blur in pixels, or a kernel file"
    )
    group.add_argument(
        "--boundary", choices=["reflect", "periodic"], default="reflect", help="of the blur"
    )
    group.add_argument("--mask", metavar="FILE", help="1 (white) where measured, 0 where missing")
    group.add_argument("--lower", type=float, metavar="X", help="a lower bound on the signal")
    group.add_argument("--upper", type=float, metavar="X", help="an upper bound on the signal")
    group = parser.add_argument_group("sampling")
    group.add_argument(
        "--draws", type=int, default=draws, metavar="N", help=f"in each chain (default: {draws})"
    )
    group.add_argument("--chains", type=int, default=4, metavar="N", help="(default: 4)")
    group.add_argument("--warmup", type=int, metavar="N", help="steps that Markov chains discard")
    group.add_argument("--level", type=float, default=0.9, help="of the intervals (default: 0.9)")
    return group


def _add_output(parser: argparse.ArgumentParser, out: str) -> None:
    parser.add_argument("--out", "-o", type=Path, metavar="PATH", help=out)
    parser.add_argument("--force", action="store_true", help="replace the files of an earlier run")
    parser.add_argument("--seed", type=int, default=0, metavar="N", help="(default: 0)")
    parser.add_argument("--debug", action="store_true", help="show the traceback of an error")
