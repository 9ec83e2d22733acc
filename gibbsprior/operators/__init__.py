"""Linear maps: forward models and the transforms inside gauges."""

from gibbsprior.operators.base import Operator
from gibbsprior.operators.coils import MultiCoil
from gibbsprior.operators.convert import as_operator
from gibbsprior.operators.convolution import Convolution, gaussian_kernel
from gibbsprior.operators.sampling import Downsampling, Mask, SubsampledFourier
from gibbsprior.operators.tomography import FanBeam, ParallelBeam, Radon
from gibbsprior.operators.wavelet import Wavelet

__all__ = [
    "Convolution",
    "Downsampling",
    "FanBeam",
    "Mask",
    "MultiCoil",
    "Operator",
    "ParallelBeam",
    "Radon",
    "SubsampledFourier",
    "Wavelet",
    "as_operator",
    "gaussian_kernel",
]
