"""Exports of instruments and spreadsheets give the names and numbers that were saved, or name the doubt."""

import bz2
import gzip
import lzma
import zipfile
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ccrl_avalanche import InputError
from ccrl_avalanche.data import delimited, limits
from ccrl_avalanche.data.columns import choose_columns
from ccrl_avalanche.data.tables import Table

X = np.random.default_rng(0).normal(size=(20, 3)).round(4)
NAMES = ["temp", "flow", "pH"]
HEADER = "temp,flow,pH\n"
LINES = [f"{a:.4f},{b:.4f},{c:.4f}\n" for a, b, c in X]
BODY, EARLY, LATE = "".join(LINES), "".join(LINES[:5]), "".join(LINES[5:])
TIMED = "".join(f"2024-01-01 10:{i:02}:00,{line}" for i, line in enumerate(LINES))
LABELLED = "".join(f"north,{line}" for line in LINES)
FRAME = pd.DataFrame(X, columns=NAMES)
TOA5 = (
    '"TOA5","mast","CR1000","1234","CR1000.Std.32","CPU:met.CR1","5521","Hourly"\n'
    '"TIMESTAMP","temp","flow","pH"\n"TS","Deg C","furlongs",""\n"","Avg","Avg","Smp"\n'
)


def read(content, name="a.csv", **asked):
    Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return Table.read(Path(name), **asked)


def assert_holds(table, names=NAMES, values=X):
    assert choose_columns([table], [], None) == names
    np.testing.assert_allclose(table.numbers(names, allow_missing=True), values, rtol=1e-14)


EXPORTS = {
    "units": HEADER + "degC,l/s,-\n" + BODY,
    "units in brackets": HEADER + "[K],[bushels],[]\n" + BODY,
    "device": "north mast,logger 7,hourly,rev B\n" + HEADER + BODY,
    "device as wide as the table": "north mast,logger 7,rev B\n" + HEADER + "K,l/s,1\n" + BODY,
    "TOA5": TOA5 + TIMED,
    "TOA5 twice": TOA5 + TIMED.replace("2024-01-01 10:09", TOA5 + "2024-01-01 10:09"),
    "long preamble": "".join(f"Setting {i},{i}\n" for i in range(60)) + "[Data]\ntime," + HEADER + TIMED,
    "preamble with spaces": "Made by: some device of ours\n" * 30 + HEADER + BODY,
    "comments": "# logger 5, site A, v2\n" + HEADER + EARLY + "# restart, 1, 2, 3, 4\n#9.9,9.9,9.9\n" + LATE,
    "comment under the header": HEADER + "# checked, by, Ann\n" + BODY,
    "row commented out": "time," + HEADER + TIMED + "#2024-01-02 10:00:00,9.9,9.9,9.9\n",
    "header as a comment": "# Made by a script\n# " + HEADER + BODY,
    "labels with a hash": "sample," + HEADER + "".join(f"#{i},{line}" for i, line in enumerate(LINES)),
    "note": HEADER + EARLY + "Logger restarted\n" + LATE,
    "header again": HEADER + EARLY + "\ufeff" + HEADER + LATE,
    "footer": HEADER + BODY + "\nRows,20\nExported by,Ann\nEnd of data\n",
    "totals": "site," + HEADER + LABELLED + "Total,1.5,2.5,3.5\nMean,1.5,2.5,3.5\n",
    "totals under numbers": HEADER + BODY + "Average:,1.5,2.5\n",
    "a site called Max": "site," + HEADER + LABELLED.replace("north", "Max"),
    "a last row for SD": "state," + HEADER + LABELLED.replace("north," + LINES[-1], "SD," + LINES[-1]),
    "blocks with titles": HEADER + EARLY + "\nRun 2,started at ten\n" + HEADER + LATE,
    "dashes for units": HEADER + "-,-,-\n" + BODY,
    "details as long as a row": "Samples,20,20,20\nUnit,Volts,Volts,Volts\ntime,temp,flow,pH,Comment\n" + TIMED,
    "aligned labels with spaces": ("site name," + HEADER + LABELLED.replace("north", "New York")).replace(",", "   "),
    "padded rows": HEADER + BODY.replace("\n", ",,,\n"),
    "padded header": HEADER.replace("\n", ",,,\n") + BODY,
    "empty last column": HEADER.replace("\n", ",note\n") + BODY,
    "R": FRAME.set_axis(range(1, 21)).to_csv(index_label=False),
    "R with spaces": FRAME.set_axis(range(1, 21)).to_csv(index_label=False, sep=" ", quoting=2),
    "aligned": FRAME.to_string(index=False),
    "aligned with an index": FRAME.to_string(),
    "aligned with times": ("time," + HEADER + TIMED).replace(",", "   "),
    "NumPy": ("# " + HEADER + BODY).replace(",", " "),
    "Fortran": HEADER + "".join(f"{a:.5e},{b:.5e},{c:.5e}\n" for a, b, c in X).replace("e", "D"),
}


@pytest.mark.parametrize("kind", EXPORTS)
def test_an_export_gives_the_clean_table(kind):
    assert_holds(read(EXPORTS[kind]))


@given(
    kind=st.sampled_from([kind for kind, text in EXPORTS.items() if "," in text and kind != "Fortran"]),
    dialect=st.sampled_from([",.", ";,", ";.", "\t.", "\t,", "|."]),
    newline=st.sampled_from(["\n", "\r\n", "\r"]),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
    asked=st.sampled_from([(), NAMES]),
)
def test_an_export_is_read_in_any_dialect(kind, dialect, newline, encoding, asked):
    text = EXPORTS[kind].translate(str.maketrans(",.", dialect)).replace("\n", newline)
    assert_holds(read(text.encode(encoding), numbers=asked))


def test_rows_keep_their_numbers_and_skipped_ones_are_counted(caplog):
    table = read("Title\n" + HEADER + "K,l/s,-\n" + EARLY + "# restart\n\n1,oops,2\n" + LATE + "End\n")
    assert "skipped 2 rows of comments, repeated headers or footers, the first at row 9" in caplog.text
    with pytest.raises(InputError, match=r"a\.csv, row 11, column flow: 'oops'"):
        table.numbers(NAMES)


def test_two_rows_that_could_be_the_header_are_named_and_the_user_can_choose(caplog):
    text = HEADER + "first,second,third\n" + BODY
    assert_holds(read(text), ["first", "second", "third"])
    assert "rows 1 and 2 could each be the header" in caplog.text
    assert_holds(read(text, numbers=NAMES))


@pytest.mark.parametrize(
    "names", ["4000,3998,3996", "4000.12,3998.2,3995.1", "400,532,1064", "T,t,P", "NO,NO2,CO", "%RH,b,c"]
)
@pytest.mark.parametrize("above", ["", "Spectra of 1 March\n"])
def test_wavenumbers_gases_and_names_that_differ_in_case_are_columns(names, above):
    assert_holds(read(f"{above}{names}\n{BODY}"), names.split(","))
    assert_holds(read(f"{above}{names}\n{EARLY}{names}\n{LATE}"), names.split(","))
    assert_holds(read(f"{above}site,{names}\n{LABELLED}"), names.split(","))


@pytest.mark.parametrize(
    ("name", "encoding"),
    [
        *[("T °C", encoding) for encoding in ("cp1252", "utf-8", "utf-16", "utf-16-le", "utf-16-be", "utf-32")],
        ("温度", "utf-16-le"),
        *[(name, "cp1252") for name in ("µS/cm", "Größe", "débit m³", "Tromsø", "señal €", "São Paulo", "±x")],
    ],
)
def test_names_survive_their_encoding(name, encoding):
    assert_holds(read(f"a,b,{name}\n{BODY}".encode(encoding)), ["a", "b", name])


@pytest.mark.parametrize("content", [bytes(500), np.random.default_rng(0).bytes(3000)], ids=["zeros", "random"])
def test_what_is_not_text_is_refused(content):
    with pytest.raises(InputError, match="is not text"):
        read(content)


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
def test_the_first_accent_may_come_late(encoding):
    text = "site," + HEADER + LABELLED * 150 + "Zürich,1,2,3\n"
    assert read(text.encode(encoding), text=["site"]).labels("site").iloc[-1] == "Zürich"


def test_every_spelling_of_a_gap_is_a_gap():
    gaps = ["", " ", "NAN", "nan", "?", "-", "---", "#DIV/0!", "#N/A", "N/A", "NULL", "-1.#IND", ".", "<NA>", "n.a."]
    table = read(HEADER + BODY + "".join(f"{gap},1,{gap}\n" for gap in gaps))
    np.testing.assert_array_equal(table.numbers(NAMES, True)[20:], [[np.nan, 1, np.nan]] * len(gaps))


def test_case_is_ignored_only_where_it_leaves_no_doubt():
    both, one = read("T,t,Pa\n" + BODY, text=["t"]), read("T,x,PA\n" + BODY, "b.csv")
    np.testing.assert_array_equal(both.numbers(["t", "T", "pa"]), X[:, [1, 0, 2]])
    assert one.has("t") and not one.has("y")
    assert choose_columns([one, both], [], None) == ["T", "x", "PA", "t"]
    assert choose_columns([both], ["t"], None) == ["T", "Pa"]
    assert not one.has("t") and not Table.read(Path("b.csv"), numbers=["T", "t"]).has("t")
    with pytest.raises(InputError, match="2 columns named pa: Pa"):
        read("Pa,PA,x\n" + BODY).column("pa")


def test_a_clean_file_is_never_read_row_by_row(monkeypatch):
    monkeypatch.setattr(delimited, "tidy", None)
    frame = FRAME.assign(note=[None] * 19 + ["checked"], ok=[None] + [True] * 19)
    frame.insert(0, "site", "north")
    frame.loc[3, "temp"] = frame.loc[4, "pH"] = np.nan
    for options in ({}, {"sep": ";", "decimal": ","}, {"sep": "\t", "na_rep": "NA"}):
        assert_holds(read("Title\n" + frame.to_csv(index=False, **options) + "\n"), values=frame[NAMES])


def test_a_column_that_is_empty_in_one_file_is_still_chosen():
    dead = read(FRAME.assign(flow=np.nan).to_csv(index=False))
    assert dead.has("flow") and np.isnan(dead.numbers(["flow"], True)).all()
    assert choose_columns([dead, read(HEADER + BODY, "b.csv")], [], None) == NAMES


@pytest.mark.parametrize(
    ("rows", "values"),
    [
        ("3.185,7\n432,8\n", [3.185, 432]),
        ("3.185;7,5\n432;8\n", [3185, 432]),
        ("3.185;7.5\n432;8\n", [3.185, 432]),
        ("3.185;1.234.567\n432;8\n", [3185, 432]),
        ("3,185;7,123\n4,320;8,456\n", [3.185, 4.32]),
        ("3.185\t7\n-999\t8\n", [3.185, -999]),
        ('"3,185",7.5\n432,8\n', [3185, 432]),
        ("3.185;7\n432;8\n", None),
        ("3,185;7\n432;8\n", None),
        ('"3,185",7\n432,8\n', None),
    ],
)
@pytest.mark.parametrize("before", [0, 2100])
def test_three_digits_after_a_mark_are_read_right_or_doubted(rows, values, before):
    separator = next(mark for mark in ";\t," if mark in rows)
    text = f"a{separator}b\n" + f"0{separator}0\n" * before + rows * 9
    if values is None:
        with pytest.raises(InputError, match=f"row {before + 2}, column a: .* could mark decimals or thousands"):
            read(text)
    else:
        assert read(text).numbers(["a"])[-2:, 0].tolist() == values


@given(
    labels=st.lists(
        st.sampled_from(["007", "NA", "-", "1.50", " x ", "a,b", 'say "hi"', "two\r\nlines", "1e3", str(2**60), ""]),
        min_size=20,
        max_size=20,
    ),
    footer=st.sampled_from(["", "# end\n"]),
)
def test_kept_text_comes_through_exactly(labels, footer):
    table = read(FRAME.assign(id=labels).to_csv(index=False) + footer, text=["id"])
    assert table.labels("id").tolist() == labels


def test_compressed_files_feather_and_text_called_xls_give_the_clean_table():
    for ending, module in {"gz": gzip, "bz2": bz2, "xz": lzma}.items():
        assert_holds(read(module.compress(EXPORTS["comments"].encode("utf-16")), f"a.csv.{ending}"))
    FRAME.to_csv("a.csv.zip")
    FRAME.to_feather("a.feather")
    FRAME.to_csv("a.xls", sep="\t")
    for name in ("a.csv.zip", "a.feather", "a.xls"):
        assert_holds(Table.read(Path(name)))


@pytest.mark.parametrize("name", ["a.csv.gz", "a.zip", "a.npz", "a.parquet", "a.feather", "a.xlsx"])
def test_a_file_that_grows_too_much_or_is_cut_short_is_refused(name, monkeypatch):
    zeros = pd.DataFrame(np.zeros((20_000, 3)), columns=NAMES)
    if name == "a.xlsx":
        with zipfile.ZipFile(name, "w", zipfile.ZIP_DEFLATED) as archive:
            archive.writestr("xl/workbook.xml", " " * 10**6)
    elif name == "a.npz":
        np.savez_compressed(name, x=zeros)
    else:
        {".parquet": zeros.to_parquet, ".feather": zeros.to_feather}.get(
            Path(name).suffix, lambda path: zeros.to_csv(path, index=False)
        )(name)
    monkeypatch.setattr(limits, "ALWAYS_UNPACKED", 2**16)
    monkeypatch.setattr(limits, "MOST_GROWTH", 20)
    with pytest.raises(InputError, match="unpacks to over"):
        Table.read(Path(name))
    with pytest.raises(InputError, match=f"{name} cannot be read"):
        read(Path(name).read_bytes()[:60], name)


def workbook(**sheets):
    book = openpyxl.Workbook(write_only=True)
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    book.save("a.xlsx")
    return Path("a.xlsx")


def test_a_sheet_is_read_past_its_title_units_totals_and_notes(caplog):
    rows = [[None, "007", *row] for row in X.tolist()]
    above = [[], [None, "Plant 7"], [None, "site", *NAMES], [None, None, "°C", "l/s", "-"]]
    path = workbook(About=[["Made by", "Ann"], ["Serial", 12]], Data=[*above, *rows, [None, "Total", 1, 2, 3]])
    table = Table.read(path, text=["site"])
    np.testing.assert_array_equal(table.numbers(NAMES), X)
    assert table.labels("site").to_dict() == dict.fromkeys(range(5, 25), "007")
    assert "read the sheet Data, and left out About" in caplog.text


def test_numbers_in_a_sheet_are_never_in_doubt_and_errors_are_gaps():
    table = Table.read(workbook(Data=[["a", "b"], [3.185, "1,5"], [432, "#DIV/0!"], [7, 2.5]]))
    np.testing.assert_array_equal(table.numbers(["a", "b"], True), [[3.185, 1.5], [432, np.nan], [7, 2.5]])


def test_several_sheets_of_data_are_named_unless_the_columns_settle_it():
    path = workbook(May=[["a", "b", "c"], *(2 * X).tolist()], June=[NAMES, *X.tolist()])
    with pytest.raises(InputError, match="a table in each of the sheets May, June"):
        Table.read(path)
    assert_holds(Table.read(path, numbers=NAMES))
