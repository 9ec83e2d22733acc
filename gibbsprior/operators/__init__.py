"""Linear maps: forward models and the transforms inside gauges."""

from gibbsprior.operators.base import Operator
from gibbsprior.operators.convert import as_operator
from gibbsprior.operators.convolution import Convolution, gaussian_kernel
from gibbsprior.operators.sampling import Downsampling, Mask, SubsampledFourier
from gibbsprior.operators.tomography import ParallelBeam
from gibbsprior.operators.wavelet import Wavelet

__all__ = [
    "Convolution",
    "Downsampling",
    "Mask",
    "Operator",
    "ParallelBeam",
    "SubsampledFourier",
    "Wavelet",
    "as_operator",
    "gaussian_kernel",
]
