"""Every python block of the README and the manual runs: a page's blocks share one namespace."""

import re
from pathlib import Path

import pytest
from matplotlib import pyplot

ROOT = Path(__file__).parents[1]
BLOCK = re.compile(r"^```python\n(.*?)^```", re.DOTALL | re.MULTILINE)
PAGES = [
    page.relative_to(ROOT).as_posix()
    for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
    if BLOCK.search(page.read_text("utf-8"))
]
QUICK = ("docs/tutorial.md", "docs/fitting.md")


def marks(page):
    arviz = [pytest.mark.arviz] if "import arviz" in (ROOT / page).read_text("utf-8") else []
    return arviz if page in QUICK else [*arviz, pytest.mark.slow]


@pytest.mark.parametrize("page", [pytest.param(page, marks=marks(page)) for page in PAGES])
def test_the_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    text, namespace = (ROOT / page).read_text("utf-8"), {"__name__": "__main__"}
    for block in BLOCK.finditer(text):
        # The padding makes a traceback give the page's own line numbers.
        code = "\n" * text.count("\n", 0, block.start(1)) + block[1]
        exec(compile(code, str(ROOT / page), "exec"), namespace)
    pyplot.close("all")


def test_every_page_is_in_the_navigation():
    listed = set(re.findall(r"[\w/-]+\.md", (ROOT / "mkdocs.yml").read_text("utf-8")))
    assert listed == {p.relative_to(ROOT / "docs").as_posix() for p in ROOT.glob("docs/**/*.md")}
