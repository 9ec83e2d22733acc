"""What a fit says about itself."""

from dataclasses import dataclass

from gibbsprior.core.estimate import Estimate


@dataclass(frozen=True)
class Candidate:
    """A family of one size that ``fit`` tried.

    Attributes:
        family: Its name.
        components: Its size, where it has one.
        convex: Whether it is convex by construction.
        shrinkage: The shrinkage that it was trained with.
        held_out: Its log likelihood in nats per held-out example.
        behind_best: The best candidate's lead, whose standard error is of paired differences.
        chosen: Whether it is the one that was refitted.
    """

    family: str
    components: int | None
    convex: bool
    shrinkage: float
    held_out: Estimate
    behind_best: Estimate
    chosen: bool


@dataclass(frozen=True, repr=False)
class FitReport:
    """The ``report`` of a fitted prior. Print it.

    Attributes:
        family: The family that was fitted.
        examples: The number of examples.
        dim: The number of entries in a signal.
        components: The family's size, where it has one.
        converged: Whether the optimiser met its tolerance.
        iterations: Its steps in the final fit.
        shrinkage: The noise on the examples, as a part of each column's standard deviation.
        widening: The factor by which held-out gauges enlarged the dilate.
        held_out: The log likelihood in nats per held-out example, where the volume is exact.
        candidates: Everything that was compared.
        convexity_price: The nats per example by which the best convex candidate trails the best.
        scale_gain: The nats per held-out example that a random scale gains over a fixed one.
            It is near 0 when the gauges follow Gamma(d, 1).
        notes: Bounds that were reached, and whatever else needs saying.
        gauge_range: The least and greatest gauges of held-out examples under this prior, but for a
            stray 1% at each end. The image families and a given body use all the examples.

    Example:
        >>> report = gp.fit(np.random.default_rng(0).normal(size=(50, 2)), "ellipsoid").report
        >>> report.family, report.examples, report.converged
        ('ellipsoid', 50, True)
    """

    family: str
    examples: int
    dim: int
    components: int | None = None
    converged: bool = True
    iterations: int = 0
    shrinkage: float | None = None
    widening: float = 1.0
    held_out: Estimate | None = None
    candidates: tuple[Candidate, ...] = ()
    convexity_price: Estimate | None = None
    scale_gain: Estimate | None = None
    notes: tuple[str, ...] = ()
    gauge_range: tuple[float, float] | None = None

    def __repr__(self) -> str:
        name = _name(self.family, self.components)
        lines = [f"Fitted {name} to {self.examples:,} examples of dimension {self.dim:,}."]
        if self.iterations or not self.converged:
            ending = "Converged" if self.converged else "Did NOT converge"
            lines.append(f"{ending} in {self.iterations:,} steps.")
        if self.shrinkage is not None:
            lines.append(f"Shrinkage: noise of {self.shrinkage:.2g} × each column's spread.")
        if self.widening > 1.005:
            lines.append(f"Held-out gauges widened the prior by {self.widening - 1:.0%}.")
        figures = {
            "Held-out log likelihood": self.held_out,
            "Price of convexity": self.convexity_price,
            "Gain of a random scale over a fixed one": self.scale_gain,
        }
        lines += [
            f"{k}: {_brief(v)} nats per example." for k, v in figures.items() if v is not None
        ]
        if len(self.candidates) > 1:
            lines.append(
                _ROW.format("", "candidate", "convex", "shrinkage", "held out", "behind best")
            )
            lines += [_row(candidate) for candidate in self.candidates]
        return "\n".join([*lines, *self.notes])


_ROW = "{:2}{:<14}{:<8}{:>9}{:>20}{:>18}"


def _row(candidate: Candidate) -> str:
    return _ROW.format(
        "*" if candidate.chosen else "",
        _name(candidate.family, candidate.components),
        "yes" if candidate.convex else "no",
        f"{candidate.shrinkage:.2g}",
        _brief(candidate.held_out),
        _brief(candidate.behind_best),
    )


def _name(family: str, components: int | None) -> str:
    return family if components is None else f"{family} of {components}"


def _brief(estimate: Estimate) -> str:
    digits = 3 if 0 < estimate.stderr < 0.02 else 2
    return f"{estimate.value:z.{digits}f} ± {estimate.stderr:.{digits}f}"
