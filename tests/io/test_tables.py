import zipfile

import numpy as np
import openpyxl
import pandas as pd
import pytest

from petbayes.core.errors import InputError
from petbayes.io import text
from petbayes.io.tables import read_table

CLEAN = "time\tRégion\n0\t0.5\n30\t1234.25\n1200\tn/a\n"
FORMS = {
    "clean": CLEAN,
    "commas": CLEAN.replace("\t", ", "),
    "spaces": CLEAN.replace("\t", "   "),
    "decimal commas": CLEAN.replace("\t", ";").replace(".", ","),
    "thousands commas": CLEAN.replace("1234", "1,234").replace("1200", "1,200"),
    "thousands points": "time;Région\n0;0,5\n30;1.234,25\n1.200;\n",
    "thousands spaces": CLEAN.replace("1234", "1\xa0234"),
    "quotes": '"time","Région"\n"0","0.5"\n"30","1234.25"\n"1200",""\n',
    "old Mac": CLEAN.replace("\n", "\r"),
    "title and details": f"My scan\nTime:\t12:00\n\n{CLEAN}",
    "empty rows and a comment": CLEAN.replace("\n30", "\n\t\n\n# paused\n30") + "\t\n",
    "trailing tabs": CLEAN.replace("\n", "\t\t\n"),
    "capitals and units": CLEAN.replace("time", "TIME [s]"),
    "row of units": CLEAN.replace("\n0", "\ns\tkBq/mL\n0"),
    "row of units with dashes": CLEAN.replace("\n0", "\nsec\t-\n0"),
    "full-width brackets": CLEAN.replace("time", "time （s）"),
    "decomposed accent": CLEAN.replace("é", "e\u0301"),
}


def assert_is_the_clean_table(source):
    table = read_table(source, ["time"])
    assert [column.key for column in table.columns] == ["time", "région"]
    values = [table.numbers(column) for column in table.columns]
    np.testing.assert_array_equal(values, [[0, 30, 1200], [0.5, 1234.25, np.nan]])


@pytest.mark.parametrize("form", FORMS)
def test_ordinary_forms_read_alike(tmp_path, form):
    (tmp_path / "t.txt").write_bytes(FORMS[form].encode())
    assert_is_the_clean_table(tmp_path / "t.txt")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_encodings_read_alike(tmp_path, encoding):
    (tmp_path / "t.txt").write_bytes(CLEAN.encode(encoding))
    assert_is_the_clean_table(tmp_path / "t.txt")


def test_a_workbook_under_any_name_and_on_any_sheet(tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["Notes"])
    sheet = book.create_sheet()
    for row in [[], [None, "time", "Région"], [None, 0, 0.5], [None, 30, 1234.25], [None, 1200]]:
        sheet.append(row)
    book.save(tmp_path / "t.bld")
    assert_is_the_clean_table(tmp_path / "t.bld")


def test_a_dataframe():
    frame = pd.DataFrame({"time": [0, 30, 1200], "Région": [0.5, 1234.25, np.nan]})
    assert_is_the_clean_table(frame)
    assert_is_the_clean_table(frame.set_index("time"))


def test_rows_that_only_look_like_units_or_comments_are_data(tmp_path):
    (tmp_path / "t.tsv").write_text("colour\tid\tgenotype\n#ff0000\tsub-a\tH\n#00ff00\tsub-b\ts\n")
    assert read_table(tmp_path / "t.tsv", ["id"]).require("genotype").cells == ["H", "s"]


@pytest.mark.parametrize("group", ["MS", "HR"])
def test_a_group_named_like_a_unit_is_data(tmp_path, group):
    (tmp_path / "t.tsv").write_text(f"id\tgroup\nsub-a\t{group}\nsub-b\tHC\n")
    assert read_table(tmp_path / "t.tsv", ["id"]).require("group").cells == [group, "HC"]


def test_one_stray_comma_does_not_make_thousands_of_a_column(tmp_path):
    (tmp_path / "t.tsv").write_text("time\tx\n1\t12.345\n2\t13,5\n3\t14.125\n")
    table = read_table(tmp_path / "t.tsv", ["time"])
    with pytest.raises(InputError, match=r"may mean 12\.345 or 12345"):
        table.numbers(table.require("x"))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "empty"),
        (b"time\tx\n", "no rows"),
        (b"a\tb\n1\t2\n", "No header with a column 'time'"),
        (b"time\tx\ty\n1\t2\t3\n4\t5", "Line 3 has 2 cells"),
        (b"time,x\n1,2,5\n", "Line 2 has 3 cells"),
        (b"time\tx\n1\t1,234\n", "may mean 1.234 or 1234"),
        (b"time\tx\n1\tinf\n", "Line 2, column 'x': 'inf' is not a number"),
        (b"time\tx\n1\t#DIV/0!\n", "is not a number"),
        (b"time\tx\tX\n1\t2\t3\n", "2 columns named"),
        pytest.param(b"x" + b"\n" * 500_001, "500,000 lines", id="lines"),
        pytest.param(b"x\t" * 50_001, "50,000 cells", id="columns"),
        pytest.param(b'time\tx\n"' + b"1\t2\n" * 50_000, "left open", id="quote"),
        (b"\x1f\x8b\x08", "gunzip"),
        (b"PK\x03\x04broken", "workbook is damaged"),
        (b"\xd0\xcf\x11\xe0", "old Excel"),
    ],
)
def test_faults_are_named(tmp_path, content, message):
    def read():
        table = read_table(tmp_path / "t.tsv", ["time"])
        table.numbers(table.require("x"))

    (tmp_path / "t.tsv").write_bytes(content)
    with pytest.raises(InputError, match=message):
        read()


def test_oversized_files_are_refused(tmp_path):
    with (tmp_path / "t.tsv").open("wb") as file:
        file.truncate(text.MAX_TABLE_BYTES + 1)
    with pytest.raises(InputError, match="larger than 64 MB"):
        read_table(tmp_path / "t.tsv", ["time"])
    with zipfile.ZipFile(tmp_path / "t.xlsx", "w", zipfile.ZIP_DEFLATED, compresslevel=1) as book:
        book.write(tmp_path / "t.tsv", "xl/sharedStrings.xml")
    with pytest.raises(InputError, match="unpacks to more"):
        read_table(tmp_path / "t.xlsx", ["time"])


def test_a_small_workbook_that_unpacks_to_millions_of_cells_is_refused(tmp_path):
    with zipfile.ZipFile(tmp_path / "t.xlsx", "w", zipfile.ZIP_DEFLATED) as book:
        book.writestr("xl/worksheets/sheet1.xml", b"<c/>" * 2_000_000)
    with pytest.raises(InputError, match="unpacks to more than 1 MB"):
        read_table(tmp_path / "t.xlsx", ["time"])
