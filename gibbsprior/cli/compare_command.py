"""``gibbsprior compare``."""

from argparse import Namespace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import gibbsprior as gp
from gibbsprior.cli import forward, noise, priors
from gibbsprior.cli.report import Report, panels
from gibbsprior.core.space import SignalSpace
from gibbsprior.io.contents import View
from gibbsprior.io.names import Order
from gibbsprior.io.outputs import Outputs, output_folder, spreadsheet_text
from gibbsprior.io.readers import as_signals, read_files
from gibbsprior.io.storage import saved_order
from gibbsprior.plots import plot_calibration, plot_comparison

_SCORES = {
    "CRPS": "{crps:#.3g}",
    "behind best": "{crps_diff:.2g} ± {crps_diff_se:.1g}",
    "RMSE": "{rmse:#.3g}",
    "RMSE of MAP": "{map_rmse:#.3g}",
    "coverage": "{coverage:.1%} ± {coverage_se:.1%}",
    "width": "{width:#.3g}",
    "log likelihood": "{log_likelihood:.2f}",
}
_DIAGNOSTICS = {
    "log-concave": "{log_concave}",
    "sampler": "{sampler}",
    "worst R-hat": "{rhat:.3f}",
    "least ESS": "{ess:,.0f}",
    "seconds": "{seconds:.1f}",
}


def run(options: Namespace) -> None:
    """Rank saved priors, and write the table and a report."""
    folder = output_folder(options.out, "gibbsprior-compare", options.force)
    outputs = Outputs(folder, ["report.html", "comparison.csv"], options.force)
    paths = {name: priors.saved_path(name) for name in options.priors}
    saved = {name: priors.load_prior(path) for name, path in paths.items() if path}
    order = saved_order({Path(name): prior for name, prior in saved.items()})
    signals, has_channels = _signals(options, noise.view_of(options), order, saved)
    are_distinct = len({Path(name).stem for name in paths}) == len(paths)
    rivals = {
        Path(name).stem if are_distinct else name: saved.get(name)
        or priors.shipped(name, signals.shape[1:], has_channels)
        for name in paths
    }
    operator, model = _measurement(options, signals.shape[1:], has_channels, order)
    report = Report("Comparison of priors")
    with report.noting_warnings():
        table = gp.compare(
            rivals,
            operator,
            signals,
            model,
            draws=options.draws,
            chains=options.chains,
            warmup=options.warmup,
            level=options.level,
            bounds=noise.bounds_of(options),
            seed=options.seed,
        )
    scores = _formatted(table, _SCORES).rename(
        columns={"coverage": f"{options.level:.0%} coverage"}
    )
    notes = [f"{name}: {note}." for name, note in table["note"].items() if note]
    print(scores.to_string(index_names=False), *notes, sep="\n")

    report.facts(
        {"signals": f"{len(signals)}, from {', '.join(options.signals)}"} | noise.described(options)
    )
    report.heading("Ranking")
    report.text(
        "Each prior recovered the same simulated measurements. The lowest CRPS, which rewards both "
        "accuracy and honest intervals, comes first. A prior that is behind by under two standard "
        "errors (±) is not clearly worse."
    )
    report.table(scores)
    figure, axes = panels(1, 2, max(3.8, 0.3 * len(table)))
    plot_comparison(table, ax=axes[0, 0])
    plot_calibration(table, ax=axes[0, 1])
    report.figure(
        figure,
        "Left: CRPS, with two standard errors of the difference from the best. Right: how often "
        "the intervals held the truth; a curve below the diagonal is overconfident.",
    )
    report.heading("Diagnostics")
    report.table(_formatted(table, _DIAGNOSTICS))
    for note in notes:
        report.text(note)
    with outputs:
        report.write(outputs.draft("report.html"))
        table.rename(index=spreadsheet_text).to_csv(
            outputs.draft("comparison.csv"), float_format="%.8g", errors="replace"
        )


def _signals(
    options: Namespace, view: View, order: Order, saved: dict[str, Any]
) -> tuple[np.ndarray, bool]:
    """The signals as the first saved prior sees them, and whether they have channels."""
    files = read_files(options.signals, view, order)
    has_channels = files[0].has_channels
    shape = priors.given_shape(options, has_channels)
    if saved:
        first = next(iter(saved.values()))
        has_channels = first.space.channel_axis is not None
        if files[0].is_image and not has_channels:
            files = [priors.fitted_to(first, file)[1] for file in files]
        elif not files[0].is_image and shape is None:
            shape = priors.fitted_to(first, files[0])[0].event_shape
    return as_signals(files, view, shape), has_channels


def _measurement(
    options: Namespace, shape: tuple[int, ...], has_channels: bool, signal: Order
) -> tuple[Any, Any]:
    """The operator, which ends with any mask, and the noise of the values that it keeps."""
    instrument = forward.read_instrument(
        options,
        SignalSpace.of(shape, -1 if has_channels else None),
        forward.read_blur(options.blur),
        None if options.angles is None else forward.read_angles(options.angles),
        signal,
        signal if options.matrix is None else Order(),
    )
    if options.mask is None:
        return instrument.operator, noise.read_noise(options, instrument.each_value, None)
    mask = forward.read_mask(options.mask, instrument)

    def each_kept(*arguments: Any) -> Any:
        values = instrument.each_value(*arguments)
        return values[mask] if np.ndim(values) else values

    operator: Any = gp.operators.Mask(mask)
    if options.blur or options.matrix or options.angles:
        operator = operator.after(instrument.operator)
    return operator, noise.read_noise(options, each_kept, None)


def _formatted(table: pd.DataFrame, formats: dict[str, str]) -> pd.DataFrame:
    rows = table.to_dict("records")
    columns = {title: [text.format(**row) for row in rows] for title, text in formats.items()}
    return pd.DataFrame(columns, table.index).replace({r" ± nan%?": "", "^nan$": "–"}, regex=True)
