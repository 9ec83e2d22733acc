"""What a saved summary holds, with the checkpoint that continues it. See ``schema``."""

import pkgutil
from typing import Any

from gibbsprior.io.schema import Entry


def _record(path: str, names: str) -> Entry:
    """For a class whose constructor takes its fields."""

    def build(**fields: Any) -> Any:
        return pkgutil.resolve_name(f"gibbsprior.{path}")(**fields)

    return Entry(path, names, build=build)


def _running(moments: Any, quantiles: Any) -> Any:
    running = SUMMARY_SCHEMA["running.summary"].kind(moments.planned)
    running.moments, running.quantiles = moments, quantiles
    return running


SUMMARY_SCHEMA = {
    "summary": _record(
        "inference.summary.Summary",
        "mean sd lower upper mcse ess rhat unmixed level sampler draws scale noise of "
        "axes checkpoint:_checkpoint",
    ),
    "checkpoint": _record("inference.summary.Checkpoint", "run sums divergences origin misfit"),
    "run": _record(
        "inference.run.Run", "sampler chains seed warmup thin joins kept state is_interrupted"
    ),
    "origin": _record("inference.origin.Origin", "y x lp bounds u"),
    "running.summary": Entry("inference.summary.RunningSummary", "moments quantiles", {}, _running),
    "running.moments": Entry("numerics.running.RunningMoments", "planned sizes origin sums"),
    "running.quantiles": Entry("numerics.running.RunningQuantiles", "median spread counts"),
}
