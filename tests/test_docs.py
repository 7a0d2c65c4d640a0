"""The README and the tutorials are true: each command and snippet runs, in order, in one folder."""

import re
import shlex
from pathlib import Path

import pytest
from matplotlib import pyplot

from petbayes.kinetics.methods import METHODS
from petbayes.reconstruction.priors import PRIORS

ROOT = Path(__file__).parents[1]
PAGES = [
    ROOT / "docs" / "extending.md",
    ROOT / "docs" / "python.md",
    *sorted((ROOT / "docs" / "tutorials").glob("*.md")),
]
SET_UP = ("cd", "git", "make", "pip")
"""Commands that fetch and install the package, which has been done."""


def blocks(page):
    """The language and the text of each block of code."""
    return re.findall(r"^```(sh|python)\n(.*?)^```", page.read_text("utf-8"), re.M | re.S)


def command_lines(text):
    lines = (shlex.split(line, comments=True) for line in text.replace("\\\n", "").splitlines())
    return [line for line in lines if line and line[0] not in SET_UP]


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """An empty working folder. What a page adds to the package is taken out again."""
    monkeypatch.chdir(tmp_path)
    known = [(table, set(table)) for table in (METHODS, PRIORS)]
    yield tmp_path
    pyplot.close("all")
    for table, names in known:
        for name in set(table) - names:
            del table[name]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_page_runs(page, folder, command):
    names = {}
    assert blocks(page)
    for language, text in blocks(page):
        if language == "python":
            exec(compile(text, page.name, "exec"), names)
            continue
        for program, *arguments in command_lines(text):
            assert Path(program).name == "petbayes"
            status, printed = command(*arguments)
            assert status == 0, printed
    for path in re.findall(r"`([\w/-]+/report\.html)`", page.read_text("utf-8")):
        assert (folder / path).exists()
