"""Real data for the case studies and benchmarks, from packages that ship it.

The photographs are those bundled with scikit-image (van der Walt et al., 2014), whose
documentation gives the source and licence of each. The digits are the UCI optical digits of
Alpaydin and Kaynak, as bundled with scikit-learn. Nothing is downloaded.
"""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy import fft

TRAINING = ("astronaut", "brick", "camera", "chelsea", "coffee", "grass", "gravel", "rocket")
UNSEEN = ("clock", "coins", "immunohistochemistry", "moon")


def photograph(name):
    """One of scikit-image's bundled photographs in grey: multiples of 1/255 from 0 to 1."""
    from skimage import color, data

    image = getattr(data, name)()
    return (np.round(255 * color.rgb2gray(image)) if image.ndim == 3 else image) / 255


def patches(count, names=TRAINING, *, size=8, seed=0, part=(0, 1)):
    """Dequantised patches of shape (count, size, size), equally many from each photograph.

    ``part`` is the range of each photograph's width that they are cut from, so that two calls
    can give patches that share no pixel.
    """
    rng, pieces = np.random.default_rng(seed), []
    for name in names:
        image = photograph(name)
        left, right = (round(edge * image.shape[1]) for edge in part)
        windows = sliding_window_view(image[:, left:right], (size, size))
        rows, columns = rng.integers(windows.shape[:2], size=(-(-count // len(names)), 2)).T
        pieces.append(windows[rows, columns])
    chosen = rng.permutation(np.concatenate(pieces))[:count]
    return (255 * chosen + rng.uniform(size=chosen.shape)) / 256


def without_mean(patches):
    """Orthonormal coordinates of patches with their mean removed: all cosines but the constant."""
    return fft.dctn(patches, axes=(1, 2), norm="ortho").reshape(len(patches), -1)[:, 1:]


def digits(seed=0):
    """The 1,797 images of 8×8 digits in random order, from 0 to 1. Some pixels are always 0."""
    from sklearn.datasets import load_digits

    return np.random.default_rng(seed).permutation(load_digits().images) / 16
