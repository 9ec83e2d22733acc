"""``gibbsprior fit``."""

from argparse import Namespace
from pathlib import Path

import gibbsprior as gp
from gibbsprior.cli.noise import view_of
from gibbsprior.cli.priors import given_shape
from gibbsprior.cli.report import Report, panels
from gibbsprior.fitting.families.table import FAMILIES
from gibbsprior.io.contents import Contents, times
from gibbsprior.io.names import Order
from gibbsprior.io.outputs import Outputs
from gibbsprior.io.readers import as_signals, read_files
from gibbsprior.io.storage import save_with_names


def run(options: Namespace) -> None:
    """Fit a prior, and write it with a report."""
    path = options.out or Path("prior.npz")
    if path.suffix != ".npz":
        raise ValueError(f"--out must name a file that ends in .npz, but got {path}.")
    page = path.with_suffix(".html").name
    outputs = Outputs(path.parent, [path.name, page], options.force)
    order, view = Order(), view_of(options)
    files = read_files(options.examples, view, order, allow_missing=options.noise is not None)
    has_channels = files[0].has_channels
    examples = as_signals(files, view, given_shape(options, has_channels))
    hint = _hint(files[0], options) if len(files) == 1 and options.shape is None else ""
    print(f"Examples: {len(examples):,}, each of {times(examples.shape[1:])} values.{hint}")
    report = Report(f"Prior {path.name}")
    with report.noting_warnings():
        prior = gp.fit(
            examples,
            options.family,
            convex=options.convex,
            scale=options.scale,
            components=options.components,
            clusters=options.clusters,
            noise=options.noise,
            channel_axis=-1 if has_channels else None,
            seed=options.seed,
        )
    print(prior.report)
    names = ", ".join(options.examples[:5]) + ", …" * (len(options.examples) > 5)
    units = {"units": files[0].units} if files[0].units else {}
    report.facts({"examples": f"{len(examples):,}, from {names}", **units, "prior": repr(prior)})
    report.heading("Fit")
    report.printed(prior.report)
    if isinstance(prior, gp.GibbsPrior):
        report.heading("Convexity")
        report.text(prior.body.convexity())
    if options.noise is None and len(examples) > 1:
        report.heading("Does the prior describe the examples?")
        figure, axes = panels(1, 1, 3.5)
        gp.plots.plot_gauges(prior, examples, ax=axes[0, 0])
        advice = " If it is much wider, try --scale random." * (options.scale == "fixed")
        report.figure(figure, "Under the prior, the histogram would follow the curve." + advice)
    with outputs:
        save_with_names(prior, outputs.draft(path.name), order.axis)
        report.write(outputs.draft(page))


def _hint(file: Contents, options: Namespace) -> str:
    """A lone matrix is taken as rows, but may be one image."""
    shape = file.values.shape
    if file.is_image:
        is_stack = len(shape) - file.has_channels > 2 and not options.volume
        return " If they are the slices of one volume, add --volume." * is_stack
    if len(shape) != 2 or min(shape) == 1 or file.is_table or file.has_channels:
        return ""
    hint = f" If {file.path} is one image, add --shape {shape[0]} {shape[1]}."
    family = FAMILIES.get(options.family)
    if file.is_matlab and family and not family.is_dense:
        raise ValueError(f"{hint} If each of its rows is a signal, add --shape {shape[1]}.")
    return hint
