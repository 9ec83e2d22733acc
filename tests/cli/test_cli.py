import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from scipy import ndimage
from tolerances import assert_within_errors

import gibbsprior as gp
from gibbsprior.cli import sample_command
from gibbsprior.cli.main import main
from gibbsprior.cli.report import Report
from gibbsprior.inference.arviz_compat import arviz

pytestmark = pytest.mark.arviz
SAMPLE = "sample ball.npz y.csv --matrix A.csv --noise 0.1"


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch, rng):
    monkeypatch.chdir(tmp_path)
    shapes = {"examples": (80, 4), "held": (10, 4), "A": (2, 4), "y": (3, 2)}
    arrays = {name: rng.standard_normal(shape) for name, shape in shapes.items()}
    for name, array in arrays.items():
        np.savetxt(f"{name}.csv", array, delimiter=",")
    gp.save(gp.GibbsPrior(gp.LpBall(4, 2)), "ball.npz")
    return arrays


def listing():
    return {path: path.is_file() and path.read_bytes() for path in Path().rglob("*")}


def test_help_does_not_import_jax():
    command = [sys.executable, "-X", "importtime", "-m", "gibbsprior", "sample", "--help"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "--blur" in done.stdout
    assert "argparse" in done.stderr
    assert "jax" not in done.stderr


@pytest.mark.slow
def test_the_demo_recovers_spectra_and_leaves_an_earlier_run_alone(capsys):
    Path("gibbsprior-demo").mkdir()
    options = np.get_printoptions()
    assert main(["demo"]) == 0
    text = capsys.readouterr().out
    assert float(re.search(r"RMSE of the posterior mean: (\S+)", text)[1]) < 0.11
    assert float(re.search(r"intervals: (\S+)%", text)[1]) > 85
    assert all(words in text for words in ["exact", "Log-concave (proved)", "Proposition 7"])
    assert arviz().from_netcdf("gibbsprior-demo-2/posterior.nc").posterior["x"].shape[2:] == (
        24,
        81,
    )
    assert Image.open("gibbsprior-demo-2/spectra.png").width > 500
    assert not list(Path("gibbsprior-demo").iterdir())
    assert np.get_printoptions() == options


def test_the_demo_names_its_missing_package(monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "colour", None)
    assert main(["demo"]) == 1
    assert capsys.readouterr().err.endswith("pip install colour-science\n")
    assert not Path("gibbsprior-demo").exists()


def test_fit_and_sample_agree_with_the_library(files):
    assert main(["fit", "examples.csv", "--family", "ellipsoid"]) == 0
    assert main(SAMPLE.replace("ball", "prior").split()) == 0
    posterior = gp.Posterior(gp.fit(files["examples"], "ellipsoid"), files["A"], files["y"], 0.1)
    summary = pd.read_csv("gibbsprior-sample/summary.csv")
    assert_within_errors(summary["mean"], posterior.mean().ravel(), summary["sd"] / np.sqrt(4000))
    assert arviz().from_netcdf("gibbsprior-sample/posterior.nc").posterior["x"].shape[2:] == (3, 4)
    page = Path("gibbsprior-sample/report.html").read_text("utf-8")
    assert all(
        words in page for words in ["R-hat", "Log-concave (proved)", "Proposition 7", "<img"]
    )
    assert "Fitted ellipsoid" in Path("prior.html").read_text("utf-8")


def test_named_columns_in_any_order_give_the_same_result(files, capsys):
    def solve(signal, measured):
        examples = pd.DataFrame(files["examples"], columns=list("abcd"))
        examples[:40].to_csv("first.csv", index=False)
        examples[40:][signal].to_csv("second.csv", index=False)
        pd.DataFrame(files["A"], list("uv"), list("abcd"))[signal].to_csv("A.csv")
        pd.DataFrame(files["y"], columns=list("uv"))[measured].to_csv("y.csv", index=False)
        pd.Series([0.1, 0.5], list("uv"), name="sd").to_csv("sd.csv")
        assert main(["fit", "first.csv", "second.csv", "--family", "ellipsoid", "--force"]) == 0
        assert main([*SAMPLE.replace("ball", "prior").split(), "--noise=sd.csv", "--force"]) == 0
        return pd.read_csv("gibbsprior-sample/summary.csv")

    plain, shuffled = solve(list("abcd"), list("uv")), solve(list("cdba"), list("vu"))
    assert_within_errors(shuffled["mean"], plain["mean"], plain["sd"] / np.sqrt(2000))
    assert "Reordered A.csv to match the names in prior.npz" in capsys.readouterr().out
    assert main(["fit", "second.csv", "--family", "ellipsoid", "-o", "other.npz"]) == 0
    assert main(["compare", "prior.npz", "other.npz", "--signals", "held.csv", "--noise", "1"]) == 1
    assert "same columns in different orders" in capsys.readouterr().err


@pytest.mark.slow
def test_a_blurred_and_masked_image_of_a_new_size_is_restored(rng, monkeypatch):
    def smooth(*shape):
        return 0.5 + ndimage.gaussian_filter(rng.standard_normal(shape), 2, axes=(-2, -1))

    gp.save(gp.fit(smooth(20, 16, 16), "stationary"), "images.npz")
    truth, mask = smooth(12, 14), rng.random((12, 14)) < 0.6
    blurred = ndimage.gaussian_filter(truth, 0.7) * mask
    Image.fromarray(np.uint8(np.round(255 * blurred))).save("y.png")
    Image.fromarray(mask).save("mask.png")
    monkeypatch.setattr(sample_command, "KEPT_ENTRIES", 1000)
    Path("out").mkdir()
    Path("out/posterior.nc").write_text("from an earlier run")
    command = "sample images.npz y.png --blur 0.7 --mask mask.png --noise 0.002 -o out --force"
    assert main([*command.split(), "--draws", "100"]) == 0
    assert np.std(np.asarray(Image.open("out/mean.png")) / 255 - truth) < truth.std() / 4
    assert not Path("out/posterior.nc").exists()


def test_names_stay_text_in_a_comparison():
    names = ["=1+1", "<i>&$x^$", "先验"]
    for size, name in enumerate(names, 1):
        gp.save(gp.GibbsPrior(gp.LpBall(4, 2).dilate(0.45 * size**2)), f"{name}.npz")
    options = ["--signals", "held.csv", "--matrix", "A.csv", "--noise", "0.1"]
    assert main(["compare", *(f"{name}.npz" for name in names), *options]) == 0
    table = pd.read_csv("gibbsprior-compare/comparison.csv", index_col=0)
    assert list(table.index) == ["'=1+1", *names[1:]]
    page = Path("gibbsprior-compare/report.html").read_text("utf-8")
    assert "&lt;i&gt;&amp;$x^$" in page
    assert "<i>" not in page


def test_a_failed_diagnostic_heads_the_report(capsys):
    gp.save(gp.GibbsPrior(gp.SoftUnion([gp.LpBall(4, 2), gp.LpBall(4, 2).dilate(2)])), "ball.npz")
    assert main([*SAMPLE.split(), "--draws", "20"]) == 0
    assert "--draws" in capsys.readouterr().err
    page = Path("gibbsprior-sample/report.html").read_text("utf-8")
    assert page.index("raise --draws") < page.index("<h2>") < page.index("No bound was computed")


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("fit absent.csv", "absent.csv does not exist"),
        ("fit examples.csv --family cube", "'ellipsoid'"),
        ("fit examples.csv -o ball.npz", "--force"),
        ("fit examples.csv -o examples.csv", "ends in .npz"),
        ("fit examples.csv --shape 3 3", "9 values"),
        ("fit examples.csv:sideways", "no option 'sideways'"),
        ("sample y.csv y.csv --noise 1", "not a saved prior"),
        ("sample absent.npz y.csv --noise 1", "absent.npz: No such file"),
        ("sample ball.npz y.csv --noise 1", "4 values"),
        ("sample ball.npz y.csv:transpose --matrix A.csv --noise 1", "transpose"),
        ("sample ball.npz y.csv --matrix y.csv --noise 1", "4 columns"),
        (SAMPLE + " --noise 0", "--noise must be positive"),
        (SAMPLE + " --noise 0,1", "such as 0.05"),
        (SAMPLE + " --level 90", "between 0 and 1"),
        (SAMPLE + " -o A.csv/results", "not a folder"),
        ("compare ball.npz --signals y.csv --noise 1", "4 values"),
    ],
)
def test_a_mistake_gets_one_line_and_changes_no_file(command, message, capsys):
    before = listing()
    assert main(command.split()) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line
    assert listing() == before


def test_a_wrong_option_gets_one_line(capsys):
    with pytest.raises(SystemExit, match="2"):
        main(["sample", "ball.npz", "y.csv"])
    (line,) = capsys.readouterr().err.splitlines()
    assert "--noise" in line


@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX links and permissions")
def test_outputs_follow_links_and_keep_permissions():
    Path("link.npz").symlink_to("ball.npz")
    Path("link.html").touch(0o640)
    assert main(["fit", "examples.csv", "--family", "ellipsoid", "-o", "link.npz", "--force"]) == 0
    assert Path("link.npz").is_symlink()
    assert gp.load("ball.npz").report.examples == 80
    assert Path("link.html").stat().st_mode & 0o777 == 0o640


def test_a_failure_while_writing_leaves_the_earlier_files(monkeypatch):
    def fill_disk(self, path):
        path.write_text("half")
        raise OSError(28, "No space left on device")

    before = listing()
    monkeypatch.setattr(Report, "write", fill_disk)
    assert main(["fit", "examples.csv", "--family", "ellipsoid", "-o", "ball.npz", "--force"]) == 1
    assert listing() == before
