"""Measured reflectance spectra and a camera, as the package colour-science ships them.

- The 190 training spectra are those of RAW to ACES v1 (Dyer et al., 2017).
- The Nikon 5100's sensitivities were measured at the UK's National Physical Laboratory (Darrodi,
  Finlayson, Goodman and Mackiewicz, 2015).
- The test chart is the ColorChecker as measured by Ohta (1997). The package's other charts cover
  fewer wavelengths.
"""

import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np

CREDIT = (
    "Data from colour-science: RAW to ACES training spectra (Dyer et al.), Nikon 5100 "
    "sensitivities (Darrodi et al.), ColorChecker (Ohta)."
)


@dataclass(frozen=True)
class Spectra:
    """The problem of recovering a spectrum from three camera values.

    Attributes:
        wavelengths: 380 to 780 nm in 81 steps.
        training: Reflectances, of shape (190, 81).
        camera: The Nikon 5100 under daylight D65, of shape (3, 81). Each row sums to 1.
        chart: The reflectances of the test chart's patches, of shape (24, 81).
        names: The patches' names.
    """

    wavelengths: np.ndarray
    training: np.ndarray
    camera: np.ndarray
    chart: np.ndarray
    names: tuple[str, ...]


def load_spectra() -> Spectra:
    """Read the data from colour-science."""
    # Importing colour changes NumPy's print options and the warning filters.
    with np.printoptions(), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        try:
            import colour
        except ModuleNotFoundError:
            raise ModuleNotFoundError(
                "The spectra come with colour-science. Install it: pip install colour-science"
            ) from None
        training = colour.characterisation.read_training_data_rawtoaces_v1()
    wavelengths = np.array(training.wavelengths)

    def sampled(spectrum: Any) -> np.ndarray:
        return spectrum.values[np.isin(spectrum.wavelengths, wavelengths)].T

    camera = sampled(colour.MSDS_CAMERA_SENSITIVITIES["Nikon 5100 (NPL)"])
    camera = camera * sampled(colour.SDS_ILLUMINANTS["D65"])
    chart = colour.SDS_COLOURCHECKERS["ColorChecker N Ohta"]
    return Spectra(
        wavelengths,
        sampled(training),
        camera / camera.sum(axis=1, keepdims=True),
        np.stack([sampled(patch) for patch in chart.values()]),
        tuple(name.split(" (")[0] for name in chart),
    )
