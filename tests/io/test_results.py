import json

import numpy as np
import pandas as pd
import pytest

import petbayes
from petbayes.core.image import Grid, Image
from petbayes.core.outputs import Record

NAMES = ["=1+1", "'quoted", "a\tb", 'say "x"', "007", "n/a", "NA", "-left", "<script>", "é"]


def make_result(value=1.0):
    table = pd.DataFrame({"region": NAMES, "=VT": np.r_[np.nan, np.arange(9) * value]})
    grid = Grid((2, 3, 4), np.diag([-2.0, 2.0, 3.0, 1.0]))
    image = Image(np.arange(24.0).reshape(grid.shape) * value, grid)
    return petbayes.Result(Record("test", "0"), {"table": table}, {"map": image})


def test_a_saved_result_loads_again(tmp_path):
    saved = make_result()
    saved.save(tmp_path / "out", report=False)
    loaded = petbayes.load(tmp_path / "out")
    pd.testing.assert_frame_equal(loaded.to_dataframe(), saved.to_dataframe())
    np.testing.assert_array_equal(loaded["map"], saved["map"])
    assert loaded.images["map"].grid.matches(saved.images["map"].grid)


def test_no_cell_starts_a_formula(tmp_path):
    make_result().save(tmp_path, report=False)
    cells = pd.read_csv(tmp_path / "table.tsv", sep="\t", header=None, keep_default_na=False)
    assert not any(cell.startswith(("=", "-", "+", "@")) for cell in cells.to_numpy().ravel())


def test_an_earlier_result_is_replaced_only_on_request_and_other_files_stay(tmp_path):
    make_result().save(tmp_path, report=False)
    (tmp_path / "notes.txt").write_text("mine")
    smaller = petbayes.Result(Record("test", "0"), make_result(2.0).tables)
    with pytest.raises(petbayes.InputError, match="--overwrite"):
        smaller.save(tmp_path, report=False)
    assert petbayes.load(tmp_path)["=VT"][-1] == 8
    smaller.save(tmp_path, overwrite=True, report=False)
    assert petbayes.load(tmp_path)["=VT"][-1] == 16
    assert {path.name for path in tmp_path.iterdir()} == {"notes.txt", "run.json", "table.tsv"}


def test_a_file_of_the_same_name_is_not_replaced(tmp_path):
    (tmp_path / "table.tsv").write_text("mine")
    with pytest.raises(petbayes.InputError, match=r"table\.tsv"):
        make_result().save(tmp_path, report=False)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]


def test_a_later_format_is_refused(tmp_path):
    make_result().save(tmp_path, report=False)
    manifest = json.loads((tmp_path / "run.json").read_text())
    (tmp_path / "run.json").write_text(json.dumps(manifest | {"format_version": 99}))
    with pytest.raises(petbayes.InputError, match="Upgrade"):
        petbayes.load(tmp_path)
