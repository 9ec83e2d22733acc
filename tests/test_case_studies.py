"""Every case study runs in its quick mode."""

import runpy
import sys
from pathlib import Path

import pytest
from matplotlib import pyplot

FOLDER = Path(__file__).parents[1] / "case_studies"
SOURCES = {path.stem: path.read_text("utf-8") for path in sorted(FOLDER.glob("*.py"))}
# A module that the others import is not a study.
STUDIES = [
    name
    for name in SOURCES
    if not any(f"from {name} import" in s or f"\nimport {name}\n" in s for s in SOURCES.values())
]


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::gibbsprior.SamplingWarning")  # Quick chains are too short.
@pytest.mark.parametrize("name", STUDIES)
def test_the_study_runs(name, tmp_path, monkeypatch, capsys):
    script = str(FOLDER / f"{name}.py")
    monkeypatch.syspath_prepend(FOLDER)
    monkeypatch.setattr(sys, "argv", [script, "--quick", "--out", str(tmp_path)])
    runpy.run_path(script, run_name="__main__")
    pyplot.close("all")
    assert list(tmp_path.glob("*.png")) or capsys.readouterr().out
