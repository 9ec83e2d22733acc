"""Linear maps: forward models and the transforms inside gauges."""

from gibbsprior.operators.base import Operator
from gibbsprior.operators.convert import as_operator

__all__ = ["Operator", "as_operator"]
