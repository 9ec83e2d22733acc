"""The commands and their options."""

import argparse
from importlib.metadata import version
from pathlib import Path
from typing import Any, NoReturn

SHIPPED = ("photograph", "piecewise", "spots", "tv")
"""The priors that need no file."""

_PRIOR = f"a file written by fit, or one of {', '.join(SHIPPED)}"
_FILES = """\
files:
  Tables (.csv .tsv .txt .dat) hold one signal in each row. Arrays (.npy .npz
  .mat) and images (.tif .png .jpg) are read too. Options follow a file's name,
  as in spectra.csv:labels,transpose.

  :NAME                 a variable of a .mat or .npz file, such as X or s.A
  :transpose            each column, or the last axis, is a signal
  :header, :no-header   skip or keep a first row of numbers
  :labels, :no-labels   skip or keep a first column; :labels=N skips N
  :lines=FIRST-LAST     read only these lines
  :gaps                 short and empty lines hold missing values
  :decimal-comma, :decimal-point
  :by-position          do not match columns by their names
  :by-columns, :by-rows how an image is flattened; MATLAB's X(:) is by columns
  :unscaled             do not scale a blur's kernel to sum to 1
  :series=N, :no-alpha  one series of a TIFF file; transparency is data"""


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: error: {message}. See {self.prog} --help.\n")


def build_parser() -> argparse.ArgumentParser:
    """The parser of every command."""
    parser = _Parser(
        prog="gibbsprior",
        description="Learn a prior from examples, and solve inverse problems with error bars.",
        epilog="To restore an image: gibbsprior sample photograph blurred.png --blur 1.5",
    )
    parser.add_argument("--version", action="version", version=version("gibbsprior"))
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def command(name: str, module: str, text: str, usage: str) -> argparse.ArgumentParser:
        sub = commands.add_parser(
            name,
            help=text,
            usage=f"%(prog)s {usage}[options]",
            description=text.capitalize() + ".",
            epilog=_FILES * (name != "demo"),
            formatter_class=argparse.RawDescriptionHelpFormatter,
        )
        sub.set_defaults(module=module)
        return sub

    demo = command("demo", "demo", "recover measured spectra from camera values", "")
    _add_output(demo, "folder (default: a new gibbsprior-demo)")

    fit = command("fit", "fit_command", "learn a prior from examples", "EXAMPLES... ")
    fit.add_argument("examples", nargs="+", help="files of example signals, or images")
    add = fit.add_argument_group("the prior").add_argument
    add("--family", default="auto", help="ellipsoid, union, experts, tv, ... (default: auto)")
    add("--components", type=int, metavar="N", help="the family's size")
    add("--clusters", type=_count_or_auto, default=1, metavar="N", help="a mixture of N, or auto")
    add("--convex", action="store_true", help="allow only convex bodies")
    add(
        "--scale",
        choices=["auto", "fixed", "random"],
        default="auto",
        help="random: the examples' contrast varies (default: auto)",
    )
    add("--noise", type=float, metavar="SD", help="the examples' noise; they may then have gaps")
    _add_signals(fit)
    _add_output(fit, "file for the prior (default: prior.npz); its report goes beside it")

    text = "recover signals from measurements"
    sample = command("sample", "sample_command", text, "PRIOR MEASUREMENTS ")
    sample.add_argument("prior", help=_PRIOR)
    sample.add_argument("measurements", help="one measurement, or one in each row; or an image")
    _add_instrument(sample).add_argument(
        "--baseline",
        metavar="KIND",
        help="add an unknown constant, linear, quadratic or cubic baseline, or a file's columns",
    )
    _add_noise(sample, " (default: inferred)")
    _add_signals(sample, has_bounds=True)
    add = _add_sampling(sample, None, "as many as pass the diagnostics").add_argument
    add("--thin", type=int, metavar="N", help="steps for each draw that is kept")
    add("--resume", type=Path, metavar="FOLDER", help="go on with the run that wrote this folder")
    _add_output(sample, "folder (default: a new gibbsprior-sample)").add_argument(
        "--reference",
        type=Path,
        metavar="PRIOR",
        help="bound the distance to the posterior under this saved prior",
    )

    text, usage = "rank priors on held-out signals", "PRIORS... --signals FILE... --noise SD "
    compare = command("compare", "compare_command", text, usage)
    compare.add_argument("priors", nargs="+", help=f"each {_PRIOR}")
    compare.add_argument(
        "--signals", nargs="+", required=True, metavar="FILE", help="signals that no prior has seen"
    )
    _add_instrument(compare)
    _add_noise(compare, "")
    _add_signals(compare, has_bounds=True)
    _add_sampling(compare, 250, "250")
    _add_output(compare, "folder (default: a new gibbsprior-compare)")
    return parser


def _count_or_auto(text: str) -> int | str:
    if text != "auto" and not text.isdecimal():
        raise argparse.ArgumentTypeError(f"expected a whole number or auto, but got {text!r}")
    return text if text == "auto" else int(text)


def _add_instrument(parser: argparse.ArgumentParser) -> Any:
    group = parser.add_argument_group("the instrument (by default it measures the signal itself)")
    add = group.add_argument
    add("--blur", metavar="SIGMA", help="a Gaussian's sd in pixels (1.5, 3x1x1), or a PSF's file")
    add("--boundary", choices=["reflect", "periodic"], default="reflect", help="of the blur")
    either = group.add_mutually_exclusive_group().add_argument
    either("--matrix", metavar="FILE", help="a row for each measured value")
    either(
        "--angles", metavar="DEGREES", help="of a sinogram's columns: START:STOP:COUNT or a file"
    )
    add("--mask", metavar="FILE", help="1 (white) where measured, 0 where missing")
    return group


def _add_noise(parser: argparse.ArgumentParser, default: str) -> None:
    group = parser.add_argument_group("the noise")
    add, either = group.add_argument, group.add_mutually_exclusive_group().add_argument
    either("--noise", metavar="SD", help=f"its standard deviation, or a file of them{default}")
    either("--counts", action="store_true", help="the measurements count photons")
    either("--flux", metavar="N", help="they count the X-rays that pass, of N; or a flat field")
    add("--robust", action="store_true", help="allow for outliers, such as hot pixels")
    add = parser.add_argument_group("the camera, with --counts").add_argument
    add("--background", metavar="X", help="photons with no signal, or a file (default: 0)")
    add("--gain", metavar="X", help="stored units for each photon (default: 1)")
    add("--offset", metavar="X", help="the stored value in the dark (default: 0)")
    add("--read-noise", metavar="SD", help="(default: 0)")


def _add_signals(parser: argparse.ArgumentParser, has_bounds: bool = False) -> None:
    add = parser.add_argument_group("the signal").add_argument
    add("--shape", type=int, nargs="+", metavar="N", help="its shape, if the file does not show it")
    add("--volume", action="store_true", help="a stack of images is one volume")
    add("--colour", "--color", action="store_true", help="an array's last axis holds channels")
    add("--grey", "--gray", action="store_true", help="convert colour images to grey")
    add("--raw", action="store_true", help="keep an image's stored values, not levels from 0 to 1")
    if has_bounds:
        add("--lower", type=float, metavar="X", help="a lower bound on it")
        add("--upper", type=float, metavar="X", help="an upper bound on it")


def _add_sampling(parser: argparse.ArgumentParser, draws: int | None, default: str) -> Any:
    group = parser.add_argument_group("sampling")
    add = group.add_argument
    add("--draws", type=int, default=draws, metavar="N", help=f"in each chain (default: {default})")
    add("--chains", type=int, default=4, metavar="N", help="(default: 4)")
    add("--warmup", type=int, metavar="N", help="steps that Markov chains discard")
    add("--level", type=float, default=0.9, help="of the intervals (default: 0.9)")
    return group


def _add_output(parser: argparse.ArgumentParser, out: str) -> Any:
    group = parser.add_argument_group("output")
    group.add_argument("--out", "-o", type=Path, metavar="PATH", help=out)
    group.add_argument("--force", action="store_true", help="replace the files of an earlier run")
    group.add_argument("--seed", type=int, default=0, metavar="N", help="(default: 0)")
    group.add_argument("--debug", action="store_true", help="show the traceback of an error")
    return group
