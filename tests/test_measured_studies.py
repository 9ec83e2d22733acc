"""The studies of measured data and the recipes, on small simulated files in the same formats."""

import re
import runpy
import sys
from functools import partialmethod
from pathlib import Path

import h5py
import numpy as np
import pytest
import tifffile
from scipy import ndimage
from skimage.transform import radon
from tolerances import z_limit

import gibbsprior as gp

ROOT = Path(__file__).parents[1]
RECIPES = re.findall(r"```py\n(.*?)```", (ROOT / "docs" / "recipes.md").read_text("utf-8"), re.S)

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::gibbsprior.SamplingWarning")]


def ball(shape, radius):
    offsets = np.meshgrid(*(np.arange(n) - n // 2 for n in shape), indexing="ij")
    return 1.0 * (np.linalg.norm(offsets, axis=0) < radius)


def coil_scan(rng, shape):
    """A disc, the maps of two coils, and half of their k-space with all of its middle."""
    down, across = np.meshgrid(*(np.linspace(-1, 1, n) for n in shape), indexing="ij")
    truth = ball(shape, shape[1] / 3) * np.exp(0.5j * down)
    maps = np.stack([np.cos(0.8 + down / 2), np.sin(0.8 + down / 2) * np.exp(1j * across)])
    spectra = np.fft.fftshift(
        np.fft.fft2(np.fft.ifftshift(maps * truth, (1, 2)), norm="ortho"), (1, 2)
    )
    mask = (rng.random(shape) < 0.5) | (ball(shape, 0.45 * shape[1]) > 0)
    return truth, maps, mask * (spectra + 0.02 * rng.normal(size=(*maps.shape, 2)) @ [1, 1j])


def run_study(name, folder, monkeypatch):
    script = str(ROOT / "case_studies" / f"{name}.py")
    monkeypatch.syspath_prepend(ROOT / "case_studies")
    monkeypatch.setattr(sys, "argv", [script, str(folder), "--quick", "--out", str(folder)])
    study = runpy.run_path(script, run_name="__main__")
    assert (folder / f"{name}.png").exists()
    *_, usual, posterior = study["results"].values()
    assert posterior["error"] < usual["error"]
    count = study["prediction"].mean.size
    assert posterior["coverage"] > 0.9 - z_limit() * np.sqrt(0.9 * 0.1 / count)


def test_needle(rng, tmp_path, monkeypatch):
    tilts = np.arange(-76.0, 77, 4)
    clean = radon(ball((96, 96), 7), tilts).T
    noisy = clean + 0.01 * np.sqrt(clean.max() * (0.2 * clean.max() + clean)) * rng.normal(
        size=clean.shape
    )
    with h5py.File(tmp_path / "HAADF_Aligned.hspy", "w") as file:
        file["Experiments/needle/data"] = np.dstack([noisy] * 2)
        file["Experiments/needle/metadata/Tomography/_sig_tilts/data"] = tilts[:, None]
    run_study("needle", tmp_path, monkeypatch)


def test_bead(rng, tmp_path, monkeypatch):
    psf = ndimage.gaussian_filter(ball((20, 24, 24), 1), 1.0)
    stack = rng.poisson(100 + 3000 * ndimage.gaussian_filter(ball(psf.shape, 5), 1.0))
    tifffile.imwrite(tmp_path / "data.tif", stack.astype(np.float32))
    # Like the measured one, this kernel has more halo than the data.
    tifffile.imwrite(tmp_path / "kernel.tif", psf + ndimage.gaussian_filter(psf, 3.0))
    run_study("bead", tmp_path, monkeypatch)


def test_brain(rng, tmp_path, monkeypatch):
    np.save(tmp_path / "cartesian_ksp.npy", coil_scan(rng, (36, 32))[2])
    run_study("brain", tmp_path, monkeypatch)


@pytest.fixture
def short_runs(monkeypatch):
    short = partialmethod(gp.Posterior.summarize, 60, 2, warmup=60, thin=1)
    monkeypatch.setattr(gp.Posterior, "summarize", short)


def follow(recipes, **given):
    namespace = {"np": np, "gp": gp} | given
    for recipe in recipes:
        assert recipe.count("\n") < 10
        exec(recipe, namespace)
    return namespace


@pytest.mark.parametrize("job", range(4), ids=["slice", "stack", "coils", "mosaic"])
def test_the_recipes_for_images_recover_a_simple_object(rng, short_runs, job):
    disc, angles, (magnetisation, maps, k_space) = (
        ball((12, 12), 4),
        np.arange(0, 180, 15),
        coil_scan(rng, (12, 12)),
    )
    spot, psf = 500 * ball((6, 6, 6), 2), gp.operators.gaussian_kernel(0.5, 3)
    photons, scene = rng.poisson(ndimage.convolve(spot, psf)), 0.2 + 0.6 * np.dstack([disc] * 3)
    given = {
        "sinogram": radon(disc, angles) + 0.08 * rng.normal(size=(12, 12)),
        "stack": 2.2 * photons + 100 + 3.5 * rng.normal(size=spot.shape),
        "raw": scene[..., 0] + 0.01 * rng.normal(size=disc.shape),
    }
    found = follow([RECIPES[job]], angles=angles, psf=psf, maps=maps, k_space=k_space, **given)
    truth = (disc, spot, magnetisation, scene)[job]
    # Nine tenths of the object's variance is explained.
    assert np.mean(abs(found["summary"].mean - truth) ** 2) < truth.var() / 10


def test_the_recipes_for_a_spectrum_and_its_band(rng, short_runs):
    truth, line_shape = 3 * np.eye(60)[25], gp.operators.gaussian_kernel(1.5, 1)
    slope = np.linspace(1, 2, 60)
    spectrum = ndimage.convolve(truth, line_shape) + slope + 0.02 * rng.normal(size=60)
    spectrum[45] += 5
    found = follow(RECIPES[4:], spectrum=spectrum, line_shape=line_shape)
    assert found["outliers"].tolist() == [45]
    area = found["summary"].of["area"]
    assert abs(area.mean - 3) < z_limit() * area.sd
    assert (
        found["upper"] - found["lower"] > found["summary"].upper - found["summary"].lower
    ).mean() > 0.9
