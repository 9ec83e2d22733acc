"""The HTML report: one file, with no script and nothing to fetch."""

import base64
import io
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from importlib.metadata import version
from pathlib import Path
from typing import Any

import jinja2
import matplotlib
from matplotlib.figure import Figure

from gibbsprior.cli.messages import in_shell_terms


class Report:
    """A title, a verdict, warnings, and then blocks in order. All text is escaped."""

    def __init__(self, title: str) -> None:
        self.title = title
        self.verdict, self.tone = "", "plain"
        self.blocks: list[tuple[str, Any]] = []
        self.warnings: list[str] = []

    def heading(self, text: str) -> None:
        """Start a section."""
        self.blocks.append(("heading", text))

    def text(self, text: object) -> None:
        """Add a paragraph."""
        self.blocks.append(("text", str(text)))

    def printed(self, value: object) -> None:
        """Add what ``print`` shows, with its alignment."""
        self.blocks.append(("printed", str(value)))

    def facts(self, facts: Mapping[str, object]) -> None:
        """Add named values."""
        self.blocks.append(("facts", facts))

    def table(self, table: Any) -> None:
        """Add a DataFrame of text."""
        self.blocks.append(("table", table))

    def figure(self, figure: Figure, caption: str) -> None:
        """Add a figure. Its text is set by the browser, which has fonts for every script."""
        svg = io.BytesIO()
        with matplotlib.rc_context({"svg.fonttype": "none"}), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not")
            figure.savefig(svg, format="svg", dpi=150)
        self.blocks.append(("figure", (base64.b64encode(svg.getvalue()).decode(), caption)))

    @contextmanager
    def noting_warnings(self) -> Iterator[None]:
        """Show the block's warnings as usual, and also at the top of the report."""
        with warnings.catch_warnings():
            show = warnings.showwarning

            def note(message: Any, *details: Any) -> None:
                self.warnings.append(in_shell_terms(message))
                show(message, *details)

            warnings.showwarning = note  # type: ignore[assignment]
            yield

    def write(self, path: Path) -> None:
        """Write the page."""
        templates = jinja2.Environment(
            loader=jinja2.PackageLoader(__package__, "."), autoescape=True
        )
        page = templates.get_template("report.html").render(
            report=self, version=version("gibbsprior")
        )
        path.write_text(page, "utf-8", errors="replace")


def panels(rows: int, columns: int, height: float = 3.0) -> tuple[Figure, Any]:
    """A figure about as wide as the page, and its axes in a 2-D array."""
    figure = Figure(figsize=(min(5.5 * columns, 10), height * rows), layout="constrained")
    return figure, figure.subplots(rows, columns, squeeze=False)
