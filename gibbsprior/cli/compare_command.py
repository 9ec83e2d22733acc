"""``gibbsprior compare``."""

from argparse import Namespace

import pandas as pd

from gibbsprior.bodies.image import ImageBody
from gibbsprior.cli.forward import measurement_order, read_forward
from gibbsprior.cli.report import Report, panels
from gibbsprior.evaluation.compare import compare
from gibbsprior.io.outputs import Outputs, output_folder
from gibbsprior.io.readers import is_image, read_signals
from gibbsprior.io.storage import load, saved_order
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
    are_distinct = len({path.stem for path in options.priors}) == len(options.priors)
    priors = {path.stem if are_distinct else str(path): load(path) for path in options.priors}
    # A prior of fixed size says how to fold flat rows; image priors take the signals' size.
    fixed = [p.event_shape for p in priors.values() if not isinstance(p.body, ImageBody)]
    shape = fixed[0] if fixed and not is_image(options.signals[0]) else None
    order = saved_order(options.priors)
    signals = read_signals(options.signals, shape, order)
    forward = read_forward(options, signals.shape[1:], order, measurement_order(options, order))
    report = Report("Comparison of priors")
    with report.noting_warnings():
        table = compare(
            priors,
            forward.operator,
            signals,
            forward.noise,
            draws=options.draws,
            chains=options.chains,
            warmup=options.warmup,
            level=options.level,
            bounds=forward.bounds,
            seed=options.seed,
        )
    scores = _formatted(table, _SCORES).rename(
        columns={"coverage": f"{options.level:.0%} coverage"}
    )
    notes = [f"{name}: {note}." for name, note in table["note"].items() if note]
    print(scores.to_string(index_names=False), *notes, sep="\n")

    report.facts(
        {"signals": f"{len(signals)}, from {', '.join(options.signals)}"} | forward.settings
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
        table.rename(index=_spreadsheet_text).to_csv(
            outputs.draft("comparison.csv"), float_format="%.8g", errors="replace"
        )


def _spreadsheet_text(name: str) -> str:
    """A name that a spreadsheet will not take for a formula."""
    return "'" + name if name.lstrip().startswith(("=", "+", "-", "@")) else name


def _formatted(table: pd.DataFrame, formats: dict[str, str]) -> pd.DataFrame:
    rows = table.to_dict("records")
    columns = {title: [text.format(**row) for row in rows] for title, text in formats.items()}
    return pd.DataFrame(columns, table.index).replace({r" ± nan%?": "", "^nan$": "–"}, regex=True)
