"""One pass through every dependency. CI also runs this at their lowest versions."""

import pickle
import shlex

import numpy as np
import pytest
from PIL import Image

import gibbsprior as gp
from gibbsprior.cli.main import main

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::gibbsprior.SamplingWarning")]


def test_from_examples_to_a_saved_result(rng, tmp_path):
    examples, A = rng.laplace(size=(300, 3)), rng.normal(size=(30, 3))
    prior = pickle.loads(pickle.dumps(gp.fit(examples, "analysis", components=4)))
    posterior = gp.Posterior(prior, A, A @ examples[0] + 0.01 * rng.normal(size=30), 0.01)
    for sampler in ("gibbs", "nuts"):
        result = posterior.sample(100, 2, sampler=sampler, thin=1)
        np.testing.assert_allclose(
            result.posterior["x"].mean(("chain", "draw")), examples[0], atol=0.02
        )
    result.to_netcdf(tmp_path / "draws.nc")
    np.testing.assert_allclose(posterior.map(), examples[0], atol=0.02)
    table = gp.compare({"ellipsoid": gp.fit(examples, "ellipsoid")}, A, examples[:5], 0.01)
    assert table.rmse["ellipsoid"] < 0.01


def test_the_shell_from_a_table_and_from_an_image(rng, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.savetxt("examples.csv", rng.normal(size=(50, 4)), delimiter=",")
    assert main(shlex.split("fit examples.csv --family ellipsoid --out prior.npz")) == 0
    assert gp.load("prior.npz").event_shape == (4,)
    image = rng.normal(128, 10, (16, 16)).astype(np.uint8)
    Image.fromarray(image).save("y.tif")
    gp.save(gp.fit(image[None] / 255, "wavelet"), "wavelet.npz")
    assert (
        main(shlex.split("sample wavelet.npz y.tif --noise 0.02 --draws 20 --thin 1 --out out"))
        == 0
    )
    assert "<html" in (tmp_path / "out" / "report.html").read_text("utf-8")
