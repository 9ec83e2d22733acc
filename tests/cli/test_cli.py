import base64
import re
import signal
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from tolerances import assert_within_errors

import gibbsprior as gp
from gibbsprior.cli import sample_command
from gibbsprior.cli.main import main
from gibbsprior.cli.report import Report
from gibbsprior.inference import run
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
    assert all(words in text for words in ["exact", "Log-concave (proved)", "No misfit"])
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
    assert page.index("No misfit") < page.index("<img") < page.index("Log-concav")
    assert "Proposition 7" not in page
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
    assert "--resume gibbsprior-sample" in capsys.readouterr().err
    page = Path("gibbsprior-sample/report.html").read_text("utf-8")
    assert page.index("have not mixed") < page.index("<img")
    worst = arviz().from_netcdf("gibbsprior-sample/posterior.nc").posterior.attrs["worst_rhat"]
    assert f"{worst:.3f}" in page


def test_a_misfit_heads_the_console_and_the_report(capsys):
    np.savetxt("y.csv", [[300, 100]], delimiter=",")
    assert main(SAMPLE.split()) == 0
    out, err = capsys.readouterr()
    assert out.index("does not explain") < out.index("sampler")
    assert "--noise is a standard deviation" in err
    page = Path("gibbsprior-sample/report.html").read_text("utf-8")
    assert page.index('class="bad"><strong>The model does not explain') < page.index("<img")


def test_a_bound_is_shown_for_a_reference_that_was_given():
    gp.save(gp.GibbsPrior(gp.LpBall(4, 2).dilate(1.1)), "wider.npz")
    assert main([*SAMPLE.split(), "--reference", "wider.npz"]) == 0
    assert "Proposition 7" in Path("gibbsprior-sample/report.html").read_text("utf-8")


def test_a_files_labels_reach_the_results_as_text(files):
    names = ["=SUM(A:A)", "<i>&", "$x^$", "先验"]
    pd.DataFrame(files["examples"], columns=names).to_csv("examples.csv", index=False)
    assert main(["fit", "examples.csv", "--family", "ellipsoid"]) == 0
    assert main(SAMPLE.replace("ball", "prior").split()) == 0
    assert list(pd.read_csv("gibbsprior-sample/summary.csv")["label"][:2]) == ["'=SUM(A:A)", "<i>&"]
    page = Path("gibbsprior-sample/report.html").read_text("utf-8")
    picture = base64.b64decode(re.search(r'base64,([^"]+)', page)[1])
    assert set(names) <= set(ElementTree.fromstring(picture).itertext())


def interrupt(command):
    """Run a command, with Ctrl-C pressed as its first draws arrive."""

    def pressing(*arguments):
        patch.setattr(run, "_completed", completed)
        signal.raise_signal(signal.SIGINT)
        return completed(*arguments)

    # A job in the background starts with Ctrl-C ignored.
    completed, handler = run._completed, signal.signal(signal.SIGINT, signal.default_int_handler)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(run, "_completed", pressing)
        patch.setattr(run, "BLOCK_ENTRIES", 4800)
        status = main(command)
    signal.signal(signal.SIGINT, handler)
    assert status == 130


def test_an_interrupted_stack_keeps_its_finished_rows(rng, capsys):
    np.save("y.npy", rng.standard_normal((300, 4)))
    command = ["sample", "ball.npz", "y.npy", "--noise", "1", "--draws", "10"]
    interrupt(command)
    assert pd.read_csv("gibbsprior-sample/summary.csv")["mean"].isna().mean() == 0.5
    assert main([*command, "--resume", "gibbsprior-sample"]) == 1
    assert "left some measurements out" in capsys.readouterr().err


@pytest.mark.parametrize("kept", [2**25, 0])
def test_an_interrupted_run_is_resumed(kept, monkeypatch, capsys):
    monkeypatch.setattr(sample_command, "KEPT_ENTRIES", kept)
    interrupt(command := [*SAMPLE.split(), "--draws", "1000"])
    assert "Interrupted after 100 draws" in capsys.readouterr().err
    assert main([*command, "--noise=0.2", "--resume", "gibbsprior-sample"]) == 1
    assert "another posterior" in capsys.readouterr().err
    assert main([*command, "--resume", "gibbsprior-sample"]) == 0
    assert "draws in each chain: 1,000" in capsys.readouterr().out
    A, y = (np.loadtxt(f"{name}.csv", delimiter=",") for name in "Ay")
    exact = gp.Posterior(gp.load("ball.npz"), A, y, 0.1).mean().ravel()
    summary = pd.read_csv("gibbsprior-sample/summary.csv")
    assert_within_errors(summary["mean"], exact, summary["sd"] / np.sqrt(4000))
    assert Path("gibbsprior-sample/posterior.nc").exists() == bool(kept)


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
        ("sample photo y.csv", "one of the priors photograph"),
        ("sample tv y.csv --matrix A.csv", "needs --shape"),
        ("sample tv y.csv --angles 0:180:3", "y.csv:transpose"),
        (SAMPLE + " --gain 2", "add --counts"),
        (SAMPLE + " --resume .", "no run to resume"),
        ("compare ball.npz --signals held.csv", "Give the noise"),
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
        main([*SAMPLE.split(), "--counts"])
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
