"""A user's distribution as a density, draws, closed forms and integrals along rays."""

from gibbsprior.projection.sources.builders import from_gauge, mix, uniform_on

__all__ = ["from_gauge", "mix", "uniform_on"]
