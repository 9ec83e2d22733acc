"""What a run found, as arrays shaped like the user's file, and as files."""

from dataclasses import dataclass
from typing import Any

import numpy as np

import gibbsprior as gp
from gibbsprior.cli.problem import Problem
from gibbsprior.inference.routes.table import ROUTES
from gibbsprior.io.outputs import Outputs, spreadsheet_text
from gibbsprior.plots.posteriors import pointwise

FILES = ("summary.csv", "summary.npz", "mean.tif", "sd.tif", "mean.png", "sd.png")


@dataclass(frozen=True)
class Results:
    """The findings of one run.

    Attributes:
        problem: What was asked.
        arrays: The mean, sd, lower and upper, each a stack of signals with any channels last.
        unmixed: True where the diagnostics failed, shaped like those.
        level: The intervals' probability.
        checks: The check of each measurement, or none if the run is incomplete.
        facts: What was inferred besides the signal, in words.
        diagnostics: How the run went, in words.
    """

    problem: Problem
    arrays: dict[str, np.ndarray]
    unmixed: np.ndarray
    level: float
    checks: list[Any]
    facts: dict[str, str]
    diagnostics: dict[str, str]

    @staticmethod
    def of(problem: Problem, result: Any, level: float) -> "Results":
        """From draws or from a summary."""
        posterior, is_summary = problem.posterior, isinstance(result, gp.Summary)
        arrays, level = pointwise(result, level=None if is_summary else level)
        unmixed = np.zeros(arrays["mean"].shape, bool)
        if is_summary or hasattr(result, "diagnostics"):
            unmixed = np.asarray(result.unmixed if is_summary else result.diagnostics["unmixed"])

        def shaped(values: np.ndarray) -> np.ndarray:
            return problem.as_given(values.reshape(-1, *posterior.prior.event_shape))

        checks = [] if np.isnan(arrays["mean"]).any() else posterior.check(result)
        facts = {"typical uncertainty (sd)": f"{np.nanmedian(arrays['sd'].real):.3g}"}
        facts |= _other_unknowns(result, len(problem.stack))
        if posterior.missing:
            facts["missing values"] = f"{posterior.missing:,}"
        return Results(
            problem,
            {name: shaped(values) for name, values in arrays.items()},
            shaped(unmixed),
            level,
            checks if isinstance(checks, list) else [checks],
            facts,
            _diagnostics(result, unmixed),
        )

    @property
    def rank(self) -> int:
        """The axes of space."""
        return self.arrays["mean"].ndim - 1 - self.problem.has_channels

    def shades(self, image: np.ndarray) -> tuple[float, float]:
        """The values to show as black and as white. A well-lit picture keeps its own."""
        black, white = np.nanpercentile(image, [0.1, 99.9])
        if self.problem.has_same_units and self.problem.file.is_picture and 0.4 < white < 1.5:
            return 0.0, 1.0
        return (black, white) if black < white else (np.nanmin(image), np.nanmax(image))

    def write(self, outputs: Outputs) -> None:
        """A table for 1-D signals; otherwise an archive, and images."""
        if self.arrays["mean"].ndim == 2:
            return self._write_table(outputs)
        from gibbsprior.io.images import write_preview, write_tiff

        np.savez(outputs.draft("summary.npz"), unmixed=self.unmixed, **self.arrays)  # type: ignore[arg-type]
        if self.rank not in (2, 3):
            return None
        place = (0,) if self.rank == 2 else (0, busiest_slices(self.arrays["mean"][0])[0])
        for name in ("mean", "sd"):
            stack, image = self.arrays[name], visible(self.arrays[name][place])
            whole = stack[0] if len(stack) == 1 else stack
            write_tiff(outputs.draft(f"{name}.tif"), whole, self.problem.has_channels)
            black, white = self.shades(image) if name == "mean" else (0, image.max())
            write_preview(outputs.draft(f"{name}.png"), image, black, white)
            print(f"{name}.png runs from {black:.4g} (black) to {white:.4g} (white).")
        return None

    def _write_table(self, outputs: Outputs) -> None:
        import pandas as pd

        count, size = self.arrays["mean"].shape
        places = [range(1, count + 1), range(size)]
        index = pd.MultiIndex.from_product(places, names=["measurement", "coordinate"])
        table = pd.DataFrame({name: values.ravel() for name, values in self.arrays.items()}, index)
        if self.unmixed.any():
            table["unmixed"] = self.unmixed.ravel()
        if (labels := self.problem.signal.coordinates(size)) is not None:
            table["label"] = [spreadsheet_text(str(label)) for label in labels] * count
        table.to_csv(outputs.draft("summary.csv"), float_format="%.8g", errors="replace")


def visible(values: np.ndarray) -> np.ndarray:
    """Real values as they are, and the size of complex ones."""
    return abs(values) if np.iscomplexobj(values) else values


def busiest_slices(volume: np.ndarray) -> list[int]:
    """Along each of three axes, the slice that varies most."""
    slices = (np.moveaxis(volume, axis, 0).reshape(volume.shape[axis], -1) for axis in range(3))
    return [int(rows.std(axis=1).argmax()) for rows in slices]


def is_markov(sampler: str) -> bool:
    """Whether a sampler's draws are correlated, and so have diagnostics."""
    return ROUTES[sampler].warmup > 0


def draws_in(result: Any) -> int:
    """The draws in each chain."""
    return result.draws if isinstance(result, gp.Summary) else result.posterior.sizes["draw"]


def _other_unknowns(result: Any, count: int) -> dict[str, str]:
    if isinstance(result, gp.Summary):
        found = {name: (own.mean, own.sd) for name, own in result.of.items()}
    else:
        draws = {name: result.posterior[name].values for name in result.posterior if name != "x"}
        found = {name: (a.mean((0, 1)), a.std((0, 1))) for name, a in draws.items()}
    facts, scope = {}, " (first measurement)" * (count > 1)
    for name, title in {"noise": "inferred noise (sd)", "baseline": "baseline"}.items():
        if name in found:
            pairs = zip(*(a.reshape(count, -1)[0, :8] for a in found[name]), strict=True)
            facts[title + scope] = ", ".join(f"{mean:.4g} ± {sd:.2g}" for mean, sd in pairs)
    if "outlier" in found:
        facts["outliers"] = f"{np.sum(found['outlier'][0] > 0.5):,}"
    return facts


def _diagnostics(result: Any, unmixed: np.ndarray) -> dict[str, str]:
    if isinstance(result, gp.Summary):
        watched = [result, *result.of.values()]
        facts = {"sampler": result.sampler, "draws in each chain": f"{result.draws:,}, not kept"}
        figures = {
            "worst_rhat": max(np.nanmax(own.rhat) for own in watched),
            "worst_ess": min(np.nanmin(own.ess) for own in watched),
        }
    else:
        figures = result.posterior.attrs
        facts = {"sampler": figures["sampler"], "draws in each chain": f"{draws_in(result):,}"}
        if "diverging" in result.sample_stats:
            facts["divergences"] = f"{int(result.sample_stats['diverging'].sum()):,}"
    if "worst_rhat" in figures and is_markov(facts["sampler"]):
        facts["worst R-hat"] = f"{figures['worst_rhat']:.3f}"
        facts["least effective sample size"] = f"{figures['worst_ess']:,.0f}"
        facts["values not mixed"] = f"{unmixed.sum():,} of {unmixed.size:,}"
    return facts
