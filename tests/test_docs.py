"""The README and the tutorials are true: each command and snippet runs, in order, in one folder."""

import re
import shlex
import shutil
from pathlib import Path

import pandas as pd
import pytest
from matplotlib import pyplot

import petbayes
from petbayes.cli.app import build_app
from petbayes.kinetics.methods import METHODS
from petbayes.reconstruction.priors import PRIORS

ROOT = Path(__file__).parents[1]
PAGES = [
    ROOT / "README.md",
    ROOT / "docs" / "extending.md",
    ROOT / "docs" / "python.md",
    *sorted((ROOT / "docs" / "tutorials").glob("*.md")),
]
SET_UP = (".", "cd", "git", "make", "pip", "python3", "source")
"""Commands that fetch and install the package, which has been done."""


def blocks(page):
    """The language and the text of each block of code."""
    return re.findall(r"^```(sh|python)\n(.*?)^```", page.read_text("utf-8"), re.M | re.S)


def command_lines(text):
    lines = (shlex.split(line, comments=True) for line in text.replace("\\\n", "").splitlines())
    return [line for line in lines if line and line[0] not in SET_UP]


def write_pmod_files(folder):
    """The simulated table and blood, as PMOD writes them."""
    curves, blood = (pd.read_csv(folder / f"{name}.tsv", sep="\t") for name in ("tacs", "blood"))
    curves.iloc[:, 2:] /= 1e3
    curves.columns = ["start[seconds]", "end[kBq/cc]", "Pons", "Frontal", "Cerebellum", "Putamen"]
    curves.to_csv(folder / "scan.tac", sep="\t", index=False)
    for name, title, values in (
        ("plasma", "plasma[kBq/cc]", blood["plasma_radioactivity"] / 1e3),
        ("blood", "whole-blood[kBq/cc]", blood["whole_blood_radioactivity"] / 1e3),
        ("parent", "parent-fraction[1/1]", blood["metabolite_parent_fraction"]),
    ):
        table = pd.DataFrame({"sample-time[minutes]": blood["time"] / 60, title: values})
        table.to_csv(folder / f"{name}.bld", sep="\t", index=False)


@pytest.fixture(scope="module")
def own_files(tmp_path_factory):
    """What the pages take the reader to have: a table, an image, blood and a sinogram."""
    root = tmp_path_factory.mktemp("own")
    petbayes.simulate(image=True, scanner="small", out=root / "files", report=False)
    petbayes.simulate(static=True, scanner="small", counts=2e5, out=root / "counts", report=False)
    for path in (root / "counts").glob("*.*s"):
        shutil.copy(path, root / "files")
    write_pmod_files(root / "files")
    return root / "files"


@pytest.fixture
def folder(own_files, tmp_path, monkeypatch):
    """A working folder. What a page adds to the package is taken out again."""
    for pattern in ("*.tac", "*.bld", "*.*s", "blood.*", "labels.*", "pet.*"):
        for path in own_files.glob(pattern):
            shutil.copy(path, tmp_path)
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
            if arguments[0] == "demo":  # it takes a minute, and has a test of its own
                continue
            if arguments[0] == "bids" and not Path("study").exists():
                exec(blocks(ROOT / "docs" / "tutorials" / "study.md")[0][1], {})
            status, printed = command(*arguments)
            assert status == 0, printed
    for path in re.findall(r"`([\w/-]+/report\.html)`", page.read_text("utf-8")):
        assert "demo" in path or (folder / path).exists()
    if page.parent.name == "tutorials":  # which name the reports' sections in bold
        reports = "".join(path.read_text("utf-8") for path in folder.rglob("report.html"))
        for title in re.findall(r"\*\*(.+?)\*\*", page.read_text("utf-8")):
            assert f"<h2>{title}</h2>" in reports


def test_each_command_in_the_reference_pages_parses():
    pages = (page.read_text("utf-8") for page in (ROOT / "docs").glob("*.md"))
    lines = re.findall(r"^ *(petbayes [a-z]+ .*)", "".join(pages).replace("\\\n", ""), re.M)
    examples = [line for line in lines if " --" in line and not re.search(r"\[|\.\.\.", line)]
    assert len(examples) > 5
    for line in examples:
        arguments = shlex.split(line, comments=True)[1:]
        build_app(arguments).parse_args(arguments, exit_on_error=False)
