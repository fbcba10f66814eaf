import csv
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from thc_nb import InputError, read_table
from thc_nb.io import tables
from thc_nb.io.tables import Sheet, categories, dates, numbers, read_sheet

CLEAN = pd.DataFrame(
    {
        "id": ["007", "008", "010"],
        "âge": [61.5, np.nan, 70.25],
        "nodes": [0, 3, 12],
        "note": ["arrêté, 2 ans", "a;b", "None"],
    }
)


def sheet(**columns):
    return Sheet("t.csv", pd.DataFrame(columns, dtype=object))


@given(
    st.sampled_from(",;\t|"),
    st.sampled_from(".,"),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "cp1252"]),
    st.sampled_from(["\n", "\r\n", "\r"]),
    st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    st.sampled_from(["", "NA", "n/a", "#N/A"]),
    st.sampled_from(["", "Registry export{n}{n}", "Exported{s}2024{s}{s}{n}{s}{s}{s}{n}", "sep={s}{n}"]),
)
def test_every_way_of_saving_reads_the_same(separator, decimal, encoding, newline, quoting, missing, title):
    text = CLEAN.to_csv(
        index=False, sep=separator, decimal=decimal, lineterminator=newline, quoting=quoting, na_rep=missing
    )
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "table.csv"
        path.write_bytes(
            (
                title.format(s=separator, n=newline)
                + text
                + separator * 3
                + newline
                + f"Total{separator}{separator}15{separator}"
            ).encode(encoding)
        )
        pd.testing.assert_frame_equal(read_table(path), CLEAN)


def test_workbook_with_a_cover_sheet_and_a_title(tmp_path):
    with pd.ExcelWriter(tmp_path / "t.xlsx") as book:
        pd.DataFrame({"column": ["id"], "meaning": ["the patient"]}).to_excel(
            book, sheet_name="cover", index=False
        )
        CLEAN.to_excel(book, sheet_name="data", index=False, startrow=2, startcol=1)
        book.sheets["data"]["A1"] = "Registry export"
    found = read_sheet(tmp_path / "t.xlsx", id="ID")
    assert found.text("id").to_dict() == {4: "007", 5: "008", 6: "010"}
    assert numbers(found, "âge").tolist() == pytest.approx(CLEAN["âge"].tolist(), nan_ok=True)


@pytest.mark.parametrize("name", ["lung1", "rotterdam", "gbsg", "hnscc", "radiogenomics", "radcure"])
def test_public_tables_agree_with_pandas(data, name):
    path = next((data / name).glob("clinical.*"))
    expected = pd.read_csv(path) if path.suffix == ".csv" else pd.read_excel(path, engine="openpyxl")
    table = read_table(path)
    assert table.shape == expected.shape
    for column, values in expected.select_dtypes("number").items():
        np.testing.assert_allclose(table[" ".join(column.split())], values, rtol=1e-12)


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["1,234", "0,5"], [1.234, 0.5]),
        (["1,234", "2,000.5"], [1234, 2000.5]),
        (["1.234", "61,5"], [1234, 61.5]),
        (["1.234", "2.345"], [1.234, 2.345]),
        (["61.5", "70,25", "−3", "1 200", "1e3"], [61.5, 70.25, -3, 1200, 1000]),
    ],
)
def test_numbers(cells, expected):
    assert numbers(sheet(x=cells), "x").tolist() == expected


@pytest.mark.parametrize(
    ("cell", "message"),
    [
        (">50", '">50", which is not a number'),
        ("inf", "not a number"),
        ("1,234", "decimal or thousands"),
        ("1.204", "decimal or thousands"),
    ],
)
def test_doubtful_numbers_are_refused(cell, message):
    with pytest.raises(InputError, match=message):
        numbers(sheet(x=["850", cell]), "x")


def test_a_broken_formula_is_not_a_blank(tmp_path):
    pd.DataFrame({"id": [1, 2, 3], "bmi": [20.5, "#N/A", "#DIV/0!"]}).to_excel(
        tmp_path / "t.xlsx", index=False
    )
    with pytest.raises(InputError, match=r'row 4: "bmi" is "#DIV/0!"'):
        numbers(read_sheet(tmp_path / "t.xlsx"), "bmi")


def test_a_dash_is_negative_beside_a_plus():
    assert categories(sheet(x=["+", "-", ""]), "x").tolist() == ["+", "-", ""]


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (["19-04-25", "20-01-02"], "year first"),
        (["2019-03-04", "2019-01-12", "2020-11-02", "25/04/2019"], "swapped"),
    ],
)
def test_doubtful_date_columns(cells, message):
    with pytest.raises(InputError, match=message):
        dates(sheet(x=cells), "x")


def test_one_category_has_many_spellings():
    assert categories(sheet(x=["Yes", "yes.", "YES", "2", "2.0", "2,0", "NA", "02"]), "x").tolist() == [
        *["Yes"] * 3,
        *["2"] * 3,
        "",
        "02",
    ]


@pytest.mark.parametrize(
    "form",
    ["%Y-%m-%d", "%d/%m/%Y", "%m/%d/%y", "%d.%m.%Y", "%d-%b-%y", "%B %d, %Y", "%Y%m%d", "%Y/%m/%d %H:%M"],
)
@pytest.mark.parametrize("order", [None, "dmy", "mdy"])
def test_dates(form, order):
    days = pd.Series(pd.to_datetime(["1998-04-03", "2007-12-25", "2011-01-02"]))
    assert dates(sheet(x=days.dt.strftime(form)), "x", order).tolist() == days.tolist()


def test_the_key_settles_an_ambiguous_column():
    column = sheet(x=["03/04/2019", "05/06/2019"])
    with pytest.raises(InputError, match="date_order"):
        dates(column, "x")
    assert [dates(column, "x", order)[0].month for order in ("dmy", "mdy")] == [4, 3]


@pytest.mark.parametrize("cell", ["04/25/2019", "2019", "March 2019", "43558", "31/02/2019", "lost"])
def test_bad_dates(cell):
    with pytest.raises(InputError, match=cell):
        dates(sheet(x=["25/04/2019", cell]), "x")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "no rows"),
        (b"id,age\n", "no rows"),
        (b"id,age,sex\n1,61,5,F\n2,70,M\n3,50,F\n", "row 2 has 4 cells"),
        (b"id,age,dose,note\n1,61,5,66,\n2,70,66,\n3,50,60,x\n", "row 2 has 5 cells"),
        (b"id,age,sex\n1,F\n2,70,M\n", "row 2 has 2 cells"),
        (b"id,age,sex\n1,F\n2,70,\n", "row 2 has 2 cells"),
        (b'id,age,note\n1,61,"open\n2,70,x\n3,50,y\n', "cannot be read"),
    ],
)
def test_broken_files(tmp_path, content, message):
    (tmp_path / "t.csv").write_bytes(content)
    with pytest.raises(InputError, match=message):
        read_table(tmp_path / "t.csv")


@pytest.mark.parametrize(
    ("text", "unit"),
    [("a,b\n" * (tables.MAX_ROWS + 1), "rows"), ("a," * (tables.MAX_COLUMNS + 1), "columns")],
    ids=["rows", "columns"],
)
def test_limits(tmp_path, text, unit):
    (tmp_path / "t.csv").write_text(text)
    with pytest.raises(InputError, match=f"{unit}, which is the limit"):
        read_table(tmp_path / "t.csv")
