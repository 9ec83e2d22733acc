"""Linear maps: forward models and the transforms inside gauges."""

from gibbsprior.operators.base import Operator
from gibbsprior.operators.convert import as_operator
from gibbsprior.operators.convolution import Convolution, gaussian_kernel

__all__ = ["Convolution", "Operator", "as_operator", "gaussian_kernel"]
