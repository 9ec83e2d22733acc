"""The m-projection of a distribution onto the Gibbs densities (Theorem 3)."""

from gibbsprior.projection.best import project

__all__ = ["project"]
