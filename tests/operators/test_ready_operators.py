"""Each ready operator against an independent implementation, and the laws of its hooks."""

import jax
import numpy as np
import pytest
import pywt
from hypothesis import given
from hypothesis import strategies as st
from scipy import fft, ndimage
from skimage import measure, transform

from gibbsprior import operators as op
from gibbsprior.core.precision import to_jax
from gibbsprior.operators.convolution import FourierMultiplier, at_opposite_frequencies
from gibbsprior.operators.differences import Differences

SHAPE = (6, 9)
RNG = np.random.default_rng(0)
KERNEL, MASK, GAINS = RNG.normal(size=(3, 4)), RNG.random(SHAPE) < 0.4, RNG.random(SHAPE) + 1
BLUR = op.Convolution(KERNEL, SHAPE)

OPERATORS = {
    "periodic": BLUR,
    "reflect": op.Convolution(KERNEL, SHAPE, "reflect"),
    "mask": op.Mask(MASK),
    "mean": op.Downsampling((2, 3), SHAPE),
    "first": op.Downsampling(3, SHAPE, "first"),
    "fourier": op.SubsampledFourier(MASK),
    "centered": op.SubsampledFourier(MASK[:5, :8], centered=True),
    "ct": op.ParallelBeam(SHAPE, 5),
    "wavelet": op.Wavelet(SHAPE, "db2", 2),
    "multiplier": FourierMultiplier(GAINS + at_opposite_frequencies(GAINS)),
    "differences": Differences(np.array(2.0), np.array(0.1), SHAPE, True),
    "chain": Differences(np.array(2.0), np.array(0.1), (7,)),
    "blurred twice": BLUR @ BLUR.scaled(3.0),
    "blurred fourier": op.SubsampledFourier(MASK) @ BLUR,
    "blurred mask": op.Mask(MASK) @ BLUR,
}
CIRCULANT_GRAMS = {
    *("periodic", "fourier", "centered", "wavelet", "multiplier"),
    *("blurred twice", "blurred fourier"),
}


@pytest.mark.parametrize("name", OPERATORS)
def test_hooks_agree_with_the_matrix(name):
    A = OPERATORS[name]
    rows, columns = A.shape
    matrix = A.apply_rows(np.eye(columns)).T
    np.testing.assert_allclose(A.adjoint_rows(np.eye(rows)), matrix, atol=1e-12)
    np.testing.assert_allclose(A.dense(), matrix, atol=1e-12)
    x, y = RNG.normal(size=columns), RNG.normal(size=rows)
    both = jax.jit(lambda A, x, y: (A.apply(x), A.adjoint(y))).lower(to_jax(A), x, y)
    assert "callback" not in both.as_text()
    for product, expected in zip(
        both.compile()(to_jax(A), x, y), (matrix @ x, y @ matrix), strict=True
    ):
        np.testing.assert_allclose(product, expected, atol=1e-4 * abs(expected).max())
    assert (A.gram_spectrum() is not None) == (name in CIRCULANT_GRAMS)
    if name in CIRCULANT_GRAMS:
        x = RNG.normal(size=A.input_shape)
        gram = fft.ifftn(fft.fftn(x) * A.gram_spectrum()).ravel()
        np.testing.assert_allclose(gram, matrix.T @ matrix @ x.ravel(), atol=1e-9)
    if A.absolute() is not None:
        assert (A.absolute().dense() >= abs(matrix) - 1e-12).all()
    if (inverse := A.inverse()) is not None:
        np.testing.assert_allclose(inverse.apply_rows(matrix.T), np.eye(rows), atol=1e-10)
        np.testing.assert_allclose(inverse.adjoint_rows(matrix), np.eye(rows), atol=1e-10)
        assert A.log_abs_det() == pytest.approx(np.linalg.slogdet(matrix)[1], abs=1e-9)
        assert inverse.log_abs_det() == pytest.approx(-A.log_abs_det())


@pytest.mark.parametrize(("boundary", "mode"), [("periodic", "wrap"), ("reflect", "reflect")])
@pytest.mark.parametrize(
    ("shape", "size"), [((9,), (4,)), ((5, 7), (13, 2)), ((3, 4, 5), (3, 1, 2))]
)
def test_convolution_matches_scipy(rng, boundary, mode, shape, size):
    x, kernel = rng.normal(size=shape), rng.normal(size=size)
    expected = ndimage.convolve(x, kernel, mode=mode)
    np.testing.assert_allclose(op.Convolution(kernel, shape, boundary)(x), expected, atol=1e-12)


@given(st.floats(0.2, 4), st.floats(0.2, 4))
def test_gaussian_kernel_matches_scipy(down, across):
    x = np.random.default_rng(0).normal(size=SHAPE)
    blurred = ndimage.convolve(x, op.gaussian_kernel([down, across]), mode="wrap")
    expected = ndimage.gaussian_filter(x, (down, across), mode="wrap")
    np.testing.assert_allclose(blurred, expected, atol=1e-12)


def test_masks_and_downsampling_match_indexing(rng):
    x = rng.normal(size=SHAPE)
    np.testing.assert_array_equal(OPERATORS["mask"](x), x[MASK])
    np.testing.assert_array_equal(OPERATORS["first"](x), x[::3, ::3])
    np.testing.assert_allclose(OPERATORS["mean"](x), measure.block_reduce(x, (2, 3), np.mean))
    expected = ndimage.convolve(x, KERNEL, mode="wrap")[MASK]
    np.testing.assert_allclose(OPERATORS["blurred mask"] @ x, expected)


def test_subsampled_fourier_matches_scipy(rng):
    x = rng.normal(size=SHAPE)
    np.testing.assert_allclose(OPERATORS["fourier"](x), fft.fft2(x, norm="ortho")[MASK])
    expected = fft.fftshift(fft.fft2(x[:5, :8], norm="ortho"))[MASK[:5, :8]]
    np.testing.assert_allclose(OPERATORS["centered"](x[:5, :8]), expected)


def test_projections_match_strip_areas_and_scikit_image():
    down, across = np.mgrid[-16:17, -16:17]
    image = np.exp(-((down - 4) ** 2) / 12 - (across + 3) ** 2 / 20)
    angles = [0, 20, 45, 90, 133]
    expected = transform.radon(image * (down**2 + across**2 < 256), angles).T
    np.testing.assert_allclose(op.ParallelBeam(image.shape, angles, 33)(image), expected, atol=0.05)

    # One pixel at 45°: each outer strip cuts off a right triangle of height (√2 − 1)/2.
    tip = ((np.sqrt(2) - 1) / 2) ** 2
    areas = op.ParallelBeam((1, 1), [45], 3)(np.ones((1, 1)))
    np.testing.assert_allclose(areas, [[tip, 1 - 2 * tip, tip]])


def test_each_projection_keeps_the_mass(rng):
    x = rng.random(SHAPE)
    np.testing.assert_allclose(OPERATORS["ct"](x).sum(axis=1), x.sum())


@pytest.mark.filterwarnings("ignore:Level value")
@pytest.mark.parametrize(
    ("shape", "name"), [((16,), "sym4"), ((4, 80), "db2"), ((8, 12), "db2"), ((4, 4, 8), "haar")]
)
def test_wavelets_match_pywavelets(rng, shape, name):
    x = rng.normal(size=shape)
    expected = pywt.ravel_coeffs(pywt.wavedecn(x, name, "periodization", 2))[0]
    W = op.Wavelet(shape, name, 2)
    np.testing.assert_allclose(W(x), expected, atol=1e-12)
    np.testing.assert_allclose(jax.jit(W.apply)(x.ravel()), expected, atol=1e-5)
    np.testing.assert_allclose(jax.jit(W.adjoint)(expected), x.ravel(), atol=1e-5)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: op.Convolution(np.ones(3), SHAPE), "2 non-empty axes"),
        (lambda: op.Convolution(KERNEL, SHAPE, "zero"), "'periodic', 'reflect'"),
        (lambda: op.gaussian_kernel(0), "positive"),
        (lambda: op.Mask([0, 3, 5]), "only True and False"),
        (lambda: op.Mask(np.zeros(SHAPE, bool)), "at least one"),
        (lambda: op.Downsampling(2, SHAPE), "must divide"),
        (lambda: op.ParallelBeam((4,), 3), "2 axes"),
        (lambda: op.ParallelBeam((9000, 9000), 900), "fewer angles"),
        (lambda: op.Wavelet(SHAPE, "bior2.2"), "orthogonal"),
        (lambda: op.Wavelet(SHAPE, levels=3), "at least 8 samples"),
        (lambda: op.Mask(MASK.T) @ BLUR, "Cannot compose"),
        (lambda: BLUR @ OPERATORS["fourier"], "complex output"),
        (lambda: BLUR(np.ones((9, 6))), r"takes shape \(6, 9\)"),
    ],
)
def test_bad_input_is_refused(build, message):
    with pytest.raises(ValueError, match=message):
        build()
