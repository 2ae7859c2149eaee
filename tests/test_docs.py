"""The manual's code and the examples run, and print what the manual says they print."""

import contextlib
import io
import re
import runpy
from pathlib import Path

import matplotlib.pyplot
import pytest

import biasvar as bv

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
# A Python block, and the block of output that may follow it at once.
BLOCK = re.compile(r"```python\n(.*?)```\n(?:\n```text\n(.*?)```)?", re.DOTALL)


def words_and_numbers(text):
    numbers = re.findall(r"\d[\d,]*\.?\d*", text)
    return re.findall(r"[^\W\d]+", text), [float(number.replace(",", "")) for number in numbers]


@pytest.fixture(autouse=True)
def scratch_folder(tmp_path, monkeypatch):
    matplotlib.use("Agg")
    monkeypatch.chdir(tmp_path)
    yield
    matplotlib.pyplot.close("all")


@pytest.mark.parametrize(
    "page", [p for p in PAGES if "```python" in p.read_text()], ids=lambda p: p.name
)
def test_code_in_the_manual(page):
    names = {"__name__": "__main__"}
    for code, shown in BLOCK.findall(page.read_text()):
        with contextlib.redirect_stdout(io.StringIO()) as printed:
            exec(compile(code, page.name, "exec"), names)
        if shown:
            # Other processors round differently, which can move a tree's split.
            words, numbers = words_and_numbers(shown)
            assert words_and_numbers(printed.getvalue()) == (words, pytest.approx(numbers, 0.02))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:|#)([^)#]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []


@pytest.mark.parametrize("example", sorted(ROOT.glob("examples/*.py")), ids=lambda path: path.name)
def test_example(example, capsys):
    runpy.run_path(str(example), run_name="__main__")
    assert capsys.readouterr().out.strip()


def test_api_page_lists_every_public_name():
    page = (ROOT / "docs/api.md").read_text()
    assert [name for name in bv.__all__ if not re.search(rf"`(biasvar\.)?{name}\b", page)] == []
