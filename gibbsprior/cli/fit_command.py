"""``gibbsprior fit``."""

from argparse import Namespace
from pathlib import Path

from gibbsprior.cli.report import Report, panels
from gibbsprior.fitting.fit import fit
from gibbsprior.io.names import Order
from gibbsprior.io.outputs import Outputs
from gibbsprior.io.readers import is_image, read_signals
from gibbsprior.io.storage import save_with_names
from gibbsprior.plots import plot_gauges

_LARGEST_PATCH = 1024


def run(options: Namespace) -> None:
    """Fit a prior, and write it with a report."""
    path = options.out or Path("prior.npz")
    if path.suffix != ".npz":
        raise ValueError(f"--out must name a file that ends in .npz, but got {path}.")
    page = path.with_suffix(".html").name
    outputs = Outputs(path.parent, [path.name, page], options.force)
    order, family = Order(), options.family
    examples = read_signals(options.examples, options.shape, order)
    if family == "auto" and is_image(options.examples[0]) and examples[0].size > _LARGEST_PATCH:
        family = "tv"
    report = Report(f"Prior {path.name}")
    with report.noting_warnings():
        prior = fit(
            examples,
            family,
            convex=options.convex,
            scale=options.scale,
            components=options.components,
            seed=options.seed,
        )
    print(prior.report)
    report.facts({"examples": ", ".join(options.examples), "prior": repr(prior)})
    report.heading("Fit")
    report.printed(prior.report)
    report.heading("Convexity")
    report.text(prior.body.convexity())
    report.heading("Does the prior describe the examples?")
    figure, axes = panels(1, 1, 3.5)
    plot_gauges(prior, examples, ax=axes[0, 0])
    advice = "" if prior.scale.is_random else " If it is much wider, try --scale random."
    report.figure(figure, "Under the prior, the histogram would follow the curve." + advice)
    with outputs:
        save_with_names(prior, outputs.draft(path.name), order.names)
        report.write(outputs.draft(page))
