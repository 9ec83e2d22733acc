"""Each ready operator against an independent implementation, and the laws of its hooks."""

import jax
import numpy as np
import pytest
import pywt
from hypothesis import given
from hypothesis import strategies as st
from scipy import fft, ndimage, signal, sparse
from scipy.sparse.linalg import aslinearoperator
from skimage import measure, transform

import gibbsprior as gp
from gibbsprior import operators as op
from gibbsprior.core.precision import to_jax
from gibbsprior.core.space import SignalSpace
from gibbsprior.operators.convolution import FourierMultiplier, at_opposite_frequencies
from gibbsprior.operators.coupled import Coupled
from gibbsprior.operators.differences import Differences

SHAPE = (6, 9)
RNG = np.random.default_rng(0)
KERNEL, MASK, GAINS = RNG.normal(size=(3, 4)), RNG.random(SHAPE) < 0.4, RNG.random(SHAPE) + 1
BLUR = op.Convolution(KERNEL, SHAPE, "periodic")
EVEN = np.outer([1, -3, 1], [2, 1, 2])
MAPS = RNG.normal(size=(3, *SHAPE)) + 1j * RNG.normal(size=(3, *SHAPE))
FAN = {"source_distance": 12, "detector_distance": 6}
MIXING = np.array([[1.0, -0.5], [0.3, 2]])

OPERATORS = {
    "periodic": BLUR,
    "reflect": op.Convolution(KERNEL, SHAPE),
    "even": op.Convolution(EVEN, SHAPE).scaled(2.0),
    "open": op.Convolution(KERNEL, SHAPE, "open"),
    "colour": op.Convolution(KERNEL, (6, 2, 9), "periodic", channel_axis=1),
    "chromatic": op.Convolution(np.dstack([EVEN, EVEN**2]), (*SHAPE, 2), channel_axis=-1),
    "mri": op.SubsampledFourier(MASK, centered=True, origin="center"),
    "echoes": op.SubsampledFourier(np.dstack([MASK, ~MASK]), channel_axis=-1),
    "coils": op.MultiCoil(MASK, MAPS),
    "fan": op.FanBeam(SHAPE, 5, **FAN),
    "radon": op.Radon((2, *SHAPE), 5, channel_axis=0),
    "colour wavelet": op.Wavelet((*SHAPE, 2), "haar", channel_axis=-1),
    "complex blur": BLUR.complexified(),
    "complex mri": op.SubsampledFourier(MASK).complexified(),
    "complex coils": op.MultiCoil(MASK, MAPS).scaled(2.0).complexified(),
    "coupled chain": Coupled(
        Differences(np.array(2.0), np.array(0.1), (5,)),
        MIXING,
        SignalSpace((5, 2), 1, True),
        ((1, 5),),
    ),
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
    *("blurred twice", "blurred fourier", "colour", "mri", "colour wavelet", "complex blur"),
}


@pytest.mark.parametrize("name", OPERATORS)
def test_hooks_agree_with_the_matrix(name):
    A = OPERATORS[name]
    rows, columns = A.shape
    matrix = A.apply_rows(np.eye(columns)).T
    np.testing.assert_allclose(A.adjoint_rows(np.eye(rows)), matrix, atol=1e-12)
    np.testing.assert_allclose(A.dense(), matrix, atol=1e-12)
    x, y = RNG.normal(size=columns), RNG.normal(size=rows)
    both = jax.jit(lambda A, x, y: (A.apply(x), A.adjoint(y), A.gram(x))).lower(to_jax(A), x, y)
    assert "callback" not in both.as_text()
    for product, expected in zip(
        both.compile()(to_jax(A), x, y), (matrix @ x, y @ matrix, matrix @ x @ matrix), strict=True
    ):
        np.testing.assert_allclose(product, expected, atol=1e-4 * abs(expected).max())
    assert (A.gram_spectrum() is not None) == (name in CIRCULANT_GRAMS)
    if name in CIRCULANT_GRAMS:
        x = RNG.normal(size=(2,) * A.takes_complex + A.input_shape)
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


def test_a_convolution_mirrors_by_default_and_takes_a_shortcut_if_it_is_even(rng):
    x, kernel = rng.normal(size=(20, 31)), op.gaussian_kernel(1.0)
    blur = op.Convolution(kernel, x.shape)
    np.testing.assert_allclose(blur(x), ndimage.convolve(x, kernel), atol=1e-12)
    assert blur.gram_transfer is not None
    np.testing.assert_allclose(blur.gram(x.ravel()), blur(blur(x)).ravel(), atol=1e-5)


@pytest.mark.parametrize("size", [(3, 5), (4, 1)])
def test_an_open_convolution_is_a_crop_of_a_blurred_scene(rng, size):
    kernel = rng.normal(size=size)
    blur = op.Convolution(kernel, SHAPE, "open")
    scene = rng.normal(size=blur.input_shape)
    np.testing.assert_allclose(blur(scene), signal.convolve(scene, kernel, "valid"), atol=1e-12)
    np.testing.assert_allclose(blur(scene), ndimage.convolve(scene, kernel)[blur.frame], atol=1e-12)


@pytest.mark.parametrize("axis", [0, -1])
@pytest.mark.parametrize(
    "build",
    [
        lambda shape, **axis: op.Convolution(KERNEL, shape, "open", **axis),
        lambda shape, **axis: op.Downsampling(3, shape, **axis),
        lambda shape, **axis: op.Wavelet(shape, **axis),
        lambda shape, **axis: op.ParallelBeam(shape, 4, **axis),
        lambda shape, **axis: op.SubsampledFourier(np.ones(shape), centered=True, **axis),
    ],
)
def test_channels_are_measured_alike_and_apart(rng, build, axis):
    grey, colour = build(SHAPE), build(np.stack([MASK] * 2, axis).shape, channel_axis=axis)
    planes = rng.normal(size=(2, *grey.input_shape))
    expected = np.stack(grey(planes), axis)
    np.testing.assert_allclose(colour(np.stack(planes, axis)).ravel(), expected.ravel(), atol=1e-12)


def test_each_channel_can_have_its_own_kernel(rng):
    x = rng.normal(size=(*SHAPE, 2))
    expected = [ndimage.convolve(x[..., c], EVEN ** (c + 1)) for c in range(2)]
    np.testing.assert_allclose(OPERATORS["chromatic"](x), np.dstack(expected))


@pytest.mark.parametrize("is_complex", [False, True])
def test_mri_operators_use_the_centred_transform(rng, is_complex):
    x = rng.normal(size=SHAPE) + (1j * rng.normal(size=SHAPE) if is_complex else 0)
    expected = [
        fft.fftshift(fft.fft2(fft.ifftshift(m * x), norm="ortho"))[MASK] for m in (1, *MAPS)
    ]
    np.testing.assert_allclose(OPERATORS["mri"](x), expected[0])
    np.testing.assert_allclose(OPERATORS["coils"](x), expected[1:])


def test_every_form_of_a_map_takes_complex_signals(rng):
    z, matrix = MAPS[0, 0], MAPS[1]
    for A in (matrix, sparse.csr_array(matrix), aslinearoperator(matrix), lambda x: matrix @ x):
        np.testing.assert_allclose(op.as_operator(A, 9)(z), matrix @ z)
    np.testing.assert_allclose(op.as_operator(lambda x: x.conj(), 9)(z), z.conj())
    np.testing.assert_allclose(op.as_operator(2, 9)(z), 2 * z)
    expected = ndimage.convolve(MAPS[0], KERNEL, mode="wrap")[MASK]
    np.testing.assert_allclose(OPERATORS["blurred mask"](MAPS[0]), expected)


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


@pytest.mark.filterwarnings("ignore:Radon transform")
@pytest.mark.parametrize("circle", [True, False])
@pytest.mark.parametrize("shape", [(8, 8), (7, 7), (6, 9), (10, 7)])
def test_radon_is_that_of_scikit_image(rng, shape, circle):
    x, theta = rng.random(shape), [0, 20, 45, 90, 133.5, -200]
    expected = transform.radon(x, theta, circle)
    np.testing.assert_allclose(op.Radon(shape, theta, circle)(x), expected, atol=1e-10)


def test_the_axis_of_rotation_falls_on_the_given_detector():
    down, across = np.mgrid[-7.5:8, -7.5:8]
    blob = np.exp(-(down**2 + across**2) / 8)
    fan = op.FanBeam(blob.shape, 5, 30, center=12.3, source_distance=200)
    for A in (op.ParallelBeam(blob.shape, 5, 30, center=12.3), fan):
        np.testing.assert_allclose(A(blob) @ np.arange(30) / A(blob).sum(axis=1), 12.3, atol=1e-2)


def test_a_fan_beam_gives_the_line_integrals_of_a_gaussian():
    """The angles are oblique, since rays along the columns see the steps between pixels."""
    down, across = np.mgrid[-31.5:32, -31.5:32]
    image, angles = np.exp(-((down - 9) ** 2 + (across + 6) ** 2) / 50), np.array([20, 70, 200])
    A = op.FanBeam(image.shape, angles, 120, source_distance=60, detector_distance=30, spacing=0.9)
    # Each ray's distance from the blob's middle, in the frame where the source is at the top.
    cos, sin = np.cos(np.radians(angles))[:, None], np.sin(np.radians(angles))[:, None]
    lateral, depth, u = -6 * cos - 9 * sin, 60 - 6 * sin + 9 * cos, 0.9 * (np.arange(120) - 59.5)
    distance = (lateral * 90 - depth * u) / np.hypot(90, u)
    np.testing.assert_allclose(
        A(image), np.sqrt(50 * np.pi) * np.exp(-(distance**2) / 50), atol=0.15
    )
    far = op.FanBeam(SHAPE, angles, 11, source_distance=1e9)
    np.testing.assert_allclose(far.dense(), op.ParallelBeam(SHAPE, angles, 11).dense(), atol=1e-6)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: op.ParallelBeam(SHAPE, np.linspace(0, np.pi, 9)), "radians"),
        (lambda: op.Radon(SHAPE, np.linspace(-1.2, 1.2, 9)), r"np.degrees\(theta"),
        (lambda: op.Convolution(fft.ifftshift(op.gaussian_kernel(2.0)), SHAPE), "fftshift"),
        (lambda: op.Convolution(np.exp(-np.arange(20) / 2), 50), "pad it with zeros"),
    ],
)
def test_likely_mistakes_are_named(build, message):
    with pytest.warns(UserWarning, match=message):
        build()


@pytest.mark.filterwarnings("error")
def test_ordinary_kernels_and_angles_give_no_warning():
    ring = np.hypot(*np.mgrid[-4:5, -4:5]).round() == 4
    for kernel in (np.ones((7, 7)), np.eye(9), ring, KERNEL, op.gaussian_kernel(3.0), [[1, 0]]):
        op.Convolution(kernel, SHAPE)
    for angles in (3, [0], [-10, 0, 10]):
        op.ParallelBeam(SHAPE, angles)


def test_a_sinogram_from_scikit_image_is_pointed_to_radon():
    prior = gp.total_variation_prior((8, 8))
    with pytest.raises(ValueError, match=r"use gp\.operators\.Radon"):
        gp.Posterior(prior, op.ParallelBeam((8, 8), 5), np.ones((8, 5)), 0.1)
    with pytest.raises(ValueError, match=r"is \(detectors, angles\)"):
        gp.Posterior(prior, op.Radon((8, 8), 5), np.ones((5, 8)), 0.1)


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
        (lambda: op.Convolution(KERNEL, SHAPE, channel_axis=2), "one axis of the shape"),
        (lambda: op.MultiCoil(MASK, MAPS.T), r"shape \(coils, 6, 9\)"),
        (lambda: op.FanBeam(SHAPE, 3, source_distance=4), "in pixels"),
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
