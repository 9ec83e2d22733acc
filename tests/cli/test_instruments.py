"""Files as instruments write them, through the whole command."""

import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import tifffile
from PIL import Image
from scipy import ndimage, sparse
from scipy.io import savemat
from skimage.transform import iradon, radon
from tolerances import assert_within_errors

import gibbsprior as gp
from gibbsprior.cli import sample_command
from gibbsprior.cli.main import main
from gibbsprior.cli.noise import rough_noise

pytestmark = [pytest.mark.arviz, pytest.mark.slow]
BRIEFLY = "--draws 60 --warmup 60 --thin 1 --chains 2"


@pytest.fixture(autouse=True)
def in_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def blocks():
    image = np.full((16, 18), 0.2)
    image[4:9, 4:12], image[10:13, 5:9] = 0.8, 0.5
    return image


def sample(line, settings=BRIEFLY):
    assert main(f"sample {line} {settings} -o out --force --debug".split()) == 0
    if Path("out/summary.csv").exists():
        return pd.read_csv("out/summary.csv")["mean"].to_numpy()
    return tifffile.imread("out/mean.tif")


def rms(values):
    return np.sqrt(np.mean(np.square(values)))


def smooth(rng, *shape):
    return 0.5 + ndimage.gaussian_filter(rng.standard_normal(shape), 2, axes=(-2, -1))


def test_one_command_restores_a_picture_and_infers_its_noise(blocks, rng, capsys):
    y = ndimage.gaussian_filter(blocks, 1.0) + 0.02 * rng.standard_normal(blocks.shape)
    Image.fromarray(np.uint8(np.round(255 * y))).save("y.png")
    mean = sample("photograph y.png --blur 1")
    assert rms(mean - blocks) < 0.8 * rms(y - blocks)
    noise, sd = re.search(r"noise \(sd\): (\S+) ± (\S+)", capsys.readouterr().out).groups()
    assert_within_errors(float(noise), 0.02, float(sd))
    np.testing.assert_allclose(Image.open("out/mean.png"), 255 * mean.clip(0, 1), atol=0.51)


def test_a_blurred_and_masked_image_of_a_new_size_is_restored(rng, monkeypatch):
    gp.save(gp.fit(smooth(rng, 20, 16, 16), "stationary"), "images.npz")
    truth, mask = smooth(rng, 12, 14), rng.random((12, 14)) < 0.6
    Image.fromarray(np.uint8(255 * ndimage.gaussian_filter(truth, 0.7) * mask + 0.5)).save("y.png")
    Image.fromarray(mask).save("mask.png")
    monkeypatch.setattr(sample_command, "KEPT_ENTRIES", 1000)
    Path("out").mkdir()
    Path("out/posterior.nc").write_text("from an earlier run")
    mean = sample("images.npz y.png --blur 0.7 --mask mask.png --noise 0.002")
    assert rms(mean - truth) < truth.std() / 4
    assert not Path("out/posterior.nc").exists()


def test_counts_stay_counts_under_a_measured_psf(blocks, rng, capsys):
    kernel = gp.operators.gaussian_kernel(0.8)
    tifffile.imwrite("psf.tif", np.uint16(60000 * kernel / kernel.max()))
    photons = rng.poisson(ndimage.convolve(1000 * blocks, kernel))
    tifffile.imwrite("y.tif", np.uint16(2 * photons + 100), byteorder=">", compression="zlib")
    mean = sample("tv y.tif --blur psf.tif --counts --gain 2 --offset 100")
    assert_within_errors(mean.sum(), 1000 * blocks.sum(), np.sqrt(photons.sum()))
    assert re.search("(?s)sum to 1.*uint16 values as stored", capsys.readouterr().out)
    preview = np.asarray(Image.open("out/mean.png"))
    assert (preview.min(), preview.max()) == (0, 255)
    np.testing.assert_allclose(
        tifffile.imread("out/sd.tif"), np.load("out/summary.npz")["sd"][0], 1e-6
    )


@pytest.mark.parametrize("prior", ["tv", "grey.npz", "colour.npz"])
def test_colour_stays_colour_and_transparent_pixels_are_filled_in(prior, blocks, rng):
    truth = np.dstack([blocks, 1 - blocks, blocks[:, ::-1]])
    example = truth + 0.01 * rng.standard_normal(truth.shape)
    Image.fromarray(np.uint8(255 * example)).save("x.png")
    if prior != "tv":
        assert main(f"fit x.png --family tv -o {prior} {'--grey' * ('grey' in prior)}".split()) == 0
    y = np.dstack([truth + 0.02 * rng.standard_normal(truth.shape), np.ones(blocks.shape)])
    y[5:7, 7:10] = 0
    Image.fromarray(np.uint8(255 * y.clip(0, 1) + 0.5)).save("y.png")
    mean = sample(f"{prior} y.png --noise 0.02")
    assert rms(mean - truth) < 0.02
    assert Image.open("out/mean.png").mode == "RGB"


def test_a_stack_is_one_volume_when_asked(blocks, rng, capsys):
    truth = np.stack([blocks[2:12, 2:12]] * 5)
    tifffile.imwrite("y.tif", truth + 0.1 * rng.standard_normal(truth.shape))
    for option, shape in [("", truth.shape), ("--volume", (1, *truth.shape))]:
        assert rms(sample(f"tv y.tif --noise 0.1 {option}") - truth) < 0.1
        assert np.load("out/summary.npz")["mean"].shape == shape
        assert ("add --volume" in capsys.readouterr().out) == (not option)


@pytest.mark.parametrize("noise", ["--noise 0.05", "--flux 20000"])
def test_a_sinogram_is_laid_out_as_by_scikit_image(noise, blocks, rng):
    truth, theta = np.pad(blocks[2:14, 2:14] - 0.2, 2) / 4, np.arange(0, 180, 12)
    sinogram = radon(truth, theta)
    y = sinogram + 0.05 * rng.standard_normal(sinogram.shape)
    counts = np.uint16(rng.poisson(20000 * np.exp(-sinogram)))
    tifffile.imwrite("y.tif", (counts if "flux" in noise else y).T)
    np.savetxt("angles.txt", theta)
    angles = "angles.txt" if "flux" in noise else "0:180:15"
    mean = sample(f"tv y.tif:transpose --angles {angles} {noise}")
    assert rms(mean - truth) < rms(iradon(y, theta) - truth)


def test_a_spike_and_a_baseline_are_taken_out_of_a_spectrum(rng, capsys):
    u = np.linspace(-1, 1, 40)
    peaks = np.exp(-(((u - np.c_[[-0.4, 0.3]]) / 0.1) ** 2))
    examples = rng.uniform(0, 1, (61, 2)) @ peaks + 0.003 * rng.standard_normal((61, 40))
    gp.save(gp.fit(examples[1:], "ellipsoid"), "peaks.npz")
    y = examples[0] + 2 + u + 0.01 * rng.standard_normal(40)
    y[5] += 3
    np.savetxt("y.txt", y)
    mean = sample("peaks.npz y.txt --noise 0.01 --robust --baseline linear")
    assert rms(mean - examples[0]) < 0.01
    assert "outliers: 1\n" in capsys.readouterr().out


def test_the_order_of_a_matlab_matrix_is_settled(rng, capsys):
    images, A = rng.standard_normal((301, 3, 4)), rng.standard_normal((20, 12))
    b = (A @ images[0].ravel("F")).reshape(4, 5, order="F")
    savemat("m.mat", {"X": np.moveaxis(images[1:], 0, -1), "A": sparse.csc_array(A), "b": b})
    assert main(["fit", "m.mat:X,transpose", "--family", "ellipsoid"]) == 0
    line = "prior.npz m.mat:b --noise 0.001 --matrix m.mat:A"
    assert main(["sample", *line.split()]) == 1
    assert "m.mat:A,by-columns" in capsys.readouterr().err
    assert rms(sample(f"{line},by-columns") - images[0]) < 0.001


def test_one_matlab_image_is_not_taken_for_rows(blocks, capsys):
    savemat("i.mat", {"image": blocks})
    assert main(["fit", "i.mat", "--family", "tv"]) == 1
    assert "--shape 16 18" in capsys.readouterr().err
    assert main(["fit", "i.mat", "--family", "tv", "--shape", "16", "18"]) == 0
    assert gp.load("prior.npz").event_shape == blocks.shape


def test_clusters_are_fitted_and_sampled(rng):
    clean = rng.choice([-5, 5], (200, 1)) + 0.3 * rng.standard_normal((200, 3))
    np.save("x.npy", clean + 0.2 * rng.standard_normal(clean.shape))
    assert main(["fit", "x.npy", "--clusters", "2"]) == 0
    Path("y.csv").write_text("a,b,c\n5,,\n")
    np.testing.assert_allclose(sample("prior.npz y.csv --noise 0.1", ""), 5, atol=0.3)


def test_the_examples_noise_is_left_out_of_the_prior(rng):
    examples = np.c_[rng.standard_normal(400), np.zeros(400)] + 0.3 * rng.standard_normal((400, 2))
    examples[::7, 0] = np.nan
    pd.DataFrame(examples, columns=["a", "b"]).to_csv("x.csv", index=False)
    assert main(["fit", "x.csv", "--family", "ellipsoid"]) == 1
    assert main(["fit", "x.csv", "--family", "ellipsoid", "--noise", "0.3"]) == 0
    Path("y.csv").write_text("a,b\n0.5,\n")
    sample("prior.npz y.csv --noise 0.1", "")
    assert pd.read_csv("out/summary.csv")["sd"][1] < 0.2


def test_with_no_count_a_run_stops_once_it_has_mixed(rng, capsys):
    np.save("y.npy", np.repeat([0, 1], 6) + 0.1 * rng.standard_normal(12))
    sample("tv y.npy --noise 0.1", "")
    out, err = capsys.readouterr()
    assert "draws in each chain: 250" in out
    assert not err
    sample("tv y.npy --noise 0.1 --resume out", "--draws 300")
    assert "draws in each chain: 300" in capsys.readouterr().out


def test_shipped_priors_are_compared_on_masked_images(blocks, rng):
    Image.fromarray(np.uint8(255 * blocks)).save("x.png")
    Image.fromarray(rng.random(blocks.shape) < 0.7).save("mask.png")
    gp.save(gp.total_variation_prior((4, 4), weight=0.01), "weak.npz")
    line = "compare weak.npz tv --signals x.png --mask mask.png --noise 0.05 --draws 50 --warmup 50"
    assert main(line.split()) == 0
    assert list(pd.read_csv("gibbsprior-compare/comparison.csv", index_col=0).index) == [
        "tv",
        "weak",
    ]


@pytest.mark.parametrize("shape", [(4000,), (64, 64)])
def test_the_first_guess_of_the_noise_ignores_smooth_signal(shape, rng):
    signal = 100 * np.sin(np.indices(shape).sum(axis=0) / 400)
    guess = rough_noise((signal + 0.3 * rng.standard_normal(shape))[None], (1, 2)[: len(shape)])
    # The median of n correlated sizes errs by under 2/√n.
    assert_within_errors(guess, 0.3, 0.3 * 2 / np.sqrt(4000))
