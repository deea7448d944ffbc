"""Delimited text: quotes, skipped rows, thousands separators, summary rows and wide tables."""

from pathlib import Path

import numpy as np
import pytest

from sb3_latent import load_states
from sb3_latent.data import state_dataset
from sb3_latent.data.readers import column_selection, csv_reader
from sb3_latent.data.readers.line_splitting import SingleLineRowStream


def load_text(text, columns=None, **options):
    Path("log.csv").write_text(text, encoding="utf-8", newline="")
    return load_states("log.csv", columns, **options)


@pytest.fixture(params=["one chunk", "many chunks"])
def chunking(request, monkeypatch):
    if request.param == "many chunks":
        monkeypatch.setattr(csv_reader, "_SAMPLE_LINE_COUNT", 7)
        monkeypatch.setattr(csv_reader, "_CELLS_PER_CHUNK", 1)
        read = SingleLineRowStream.read
        monkeypatch.setattr(SingleLineRowStream, "read", lambda stream, size: read(stream, 30))


def format_log(notes, note_index=2, sep=",", newline="\n"):
    """Return 60 rows in which ``x`` is the row's index plus 0.5. ``notes`` maps row indices to raw cells."""
    rows = [["x", "u"], *([f"{index}.5", "0.1"] for index in range(60))]
    for index, row in enumerate(rows, -1):
        row.insert(note_index, notes.get(index, "ok" if index >= 0 else "note"))
    return "".join(sep.join(row) + "\n" for row in rows).replace("\n", newline)


NOTES = {
    "two ditto marks": {10: '"', 40: '"'},
    "adjacent ditto marks": {0: '"', 1: '"', 2: '"', 58: '"', 59: '"'},
    "one open quote": {30: '"open'},
    "open quote in the last row": {59: '"open'},
    "open quote and inch mark": {10: '"open', 11: '5"'},
    "ditto mark and quoted cells": {5: '"a, b; c"', 10: '"', 20: '"a, ""b"""'},
    "line breaks in quoted cells": dict.fromkeys(range(9, 60, 3), '"first\n\nsecond, ""third""\nlast"'),
    "line break and ditto marks": {3: '"a\nb"', 10: '"', 40: '"'},
    "line break in the header": {-1: '"operator\nnote"'},
}


@pytest.mark.parametrize(("sep", "newline"), [(",", "\n"), (";", "\r\n"), (" ", "\r")])
@pytest.mark.parametrize("note_index", [0, 1, 2])
@pytest.mark.parametrize("name", NOTES)
def test_quotes_in_an_unused_column_drop_no_rows(name, note_index, sep, newline, chunking):
    states = load_text(format_log(NOTES[name], note_index, sep, newline), ["x", "u"])
    np.testing.assert_array_equal(states, np.float32([[index + 0.5, 0.1] for index in range(60)]))


def test_open_quote_in_a_title_drops_no_rows():
    assert len(load_text('"Rig 3\n' + format_log({40: '5"'}), ["x"])) == 60


@pytest.mark.parametrize(("cell", "message"), [("?", "row 54, column 'x'"), ("1,2,3,4", "row 54, saw 6")])
def test_row_numbers_count_lines_after_a_multiline_cell(cell, message, chunking):
    with pytest.raises(ValueError, match=message):
        load_text(format_log({3: '"a\nb\nc"'}).replace("50.5", cell), ["x"])


@pytest.mark.parametrize("sep", [",", " "])
def test_chunks_of_blank_lines(sep, chunking):
    text = format_log({}, sep=sep).replace("30.5", "\n" * 300 + "30.5")
    assert len(load_text(text, ["x"])) == 60
    with pytest.raises(ValueError, match="row 352, column 'x'"):
        load_text(text.replace("50.5", "?"), ["x"])


@pytest.mark.parametrize("line", ["\0\0\0\0", "12\0\0,1"])
def test_nul_characters_are_bad_cells(line):
    with pytest.raises(ValueError, match="row 3, column 'a'"):
        load_text(f"a,b\n1.5,2\n{line}\n2.5,3\n", ["a", "b"])


@pytest.mark.parametrize(
    ("preamble", "columns", "expected"),
    [
        ("a,b,c\nERR,ERR,ERR\n", ["a"], "row 2 ['ERR', 'ERR', 'ERR']"),
        ("7.5,8,9\na,b,c\n", ["a"], "row 1 ['7.5', '8', '9']"),
        ("7.5,ERR\n", [0], "row 1 ['7.5', 'ERR']"),
        ("0,1,2\n", [0], "row 1 ['0', '1', '2']"),
        ("Rig 3\nRun,7\na,b,c\n", ["a"], None),
    ],
)
def test_skipped_rows_that_could_be_data_are_printed(preamble, columns, expected, capsys):
    assert load_text(preamble + "1.5,2,3\n0.5,1,2\n", columns).tolist() == [[1.5], [0.5]]
    output = capsys.readouterr().out
    assert expected in output if expected else not output


@pytest.mark.parametrize(("sep", "first_value"), [(";", 980), (",", 980), ("\t", -500), (";", 1000), ("\t", 2500)])
def test_points_that_may_separate_thousands_require_decimal(sep, first_value):
    values = first_value + np.arange(2000) * (-1 if first_value > 1000 else 1)  # some cross 1000 after the sample
    text = f"x{sep}u\n" + "".join(f"{value:,}".replace(",", ".") + f"{sep}{value % 3}\n" for value in values)
    with pytest.raises(ValueError, match=r"'\d\.\d00'.*thousands.*--decimal \.\).*decimal=',' to read \d\d00"):
        load_text(text, ["x", "u"])
    np.testing.assert_array_equal(load_text(text, ["x", "u"], decimal=",")[:, 0], values)
    expected = np.float32(np.where(values < 1000, values, values / 1000))
    np.testing.assert_array_equal(load_text(text, ["x", "u"], decimal=".")[:, 0], expected)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("x,u\n1.579,1\n2.500,2\n", [1.579, 2.5]),
        ("x\tu\n1.579\t1\n2.500\t2\n", [1.579, 2.5]),
        ("x;u\n1.579;0.5\n2;2\n", [1.579, 2]),
        ("x;u\n" + "1.579;1\n" * 1500 + "0.25;1\n", [1.579] * 1500 + [0.25]),
        ("x;u\n" + "1,579;1\n" * 1500 + "0,25;1\n", [1.579] * 1500 + [0.25]),
        ("x;u\n1.579,5;1\n980,25;2\n1.000.000;1\n", [1579.5, 980.25, 1e6]),
        ('x,u\n"1,579.5",1\n"-2,000.25",2\n', [1579.5, -2000.25]),
        ("x;u\n1\u00a0579,5;1\n2 000;2\n", [1579.5, 2000]),
        ("x;u\n1'579.5;1\n2'000;2\n", [1579.5, 2000]),
    ],
    ids=range(9),
)
def test_decimal_mark_is_detected_if_unambiguous(text, expected):
    np.testing.assert_array_equal(load_text(text, ["x"])[:, 0], np.float32(expected))


def test_one_thousands_separator_beside_decimal_commas_requires_decimal():
    text = "x;u\n1.579;0,5\n980;1,25\n"
    for columns in (["x"], ["x", "u"]):
        with pytest.raises(ValueError, match=r"'1\.579'.*--decimal"):
            load_text(text, columns)
    assert load_text(text, ["x", "u"], decimal=",").tolist() == [[1579, 0.5], [980, 1.25]]


SUMMARY_BODY = "mode,x,u\nauto,1.5,0\nmanual,2.25,2\nauto,4.5,1\n"


@pytest.mark.parametrize("last_rows", ["mean,3.5,1\n", "Total,3.5,2\n", "mean,3.5,1\nmean,2.5,1\n"])
def test_summary_label_in_a_text_column_is_data(last_rows):
    assert len(load_text(SUMMARY_BODY + last_rows, ["x", "u"])) == 3 + last_rows.count("\n")


@pytest.mark.parametrize(
    "text",
    [
        SUMMARY_BODY + "mean,2.75,1\n",
        SUMMARY_BODY + "Average,2.8,1\n",
        SUMMARY_BODY + "Total,8.25,0\n",
        SUMMARY_BODY + "Sum,8.25,3\nMean,2.75,1\nMax,4.5,2\n",
        "t,x,u\n10:00,1.5,0\n10:01,2.25,2\n10:02,4.5,1\nTotal,7,7\n",
    ],
)
def test_summary_row_is_rejected(text):
    with pytest.raises(ValueError, match="row 5 is a summary"):
        load_text(text, ["x", "u"])


def format_wide_log(column_count, quote=""):
    names = [f"sensor {index}" for index in range(column_count)]
    rows = [names, *([f"{index}.25"] * column_count for index in (1, 3, 2))]
    return "".join(",".join(f"{quote}{cell}{quote}" for cell in row) + "\n" for row in rows), names


def test_name_lookups_are_linear_in_the_number_of_columns(monkeypatch):
    calls = []
    for module in (csv_reader, column_selection):
        monkeypatch.setattr(module, "normalize_column_name", lambda name: calls.append(name) or name.lower())
    text, names = format_wide_log(500)
    assert load_text(text, [name.upper() for name in names]).columns == tuple(names)
    assert len(calls) < 20 * len(names)


@pytest.mark.parametrize("quote", ["", '"'])
def test_only_selected_columns_count_toward_the_limit(quote):
    text, names = format_wide_log(20_001, quote)
    assert load_text(text, names[-2:]).tolist() == [[1.25] * 2, [3.25] * 2, [2.25] * 2]
    with pytest.raises(ValueError, match=r"log\.csv has 20,001 selected columns.*20,000 channels"):
        load_text(text, names)
    with pytest.raises(ValueError, match=r"no columns 'flow'.*19,941 more") as error:
        load_text(text, ["flow"])
    assert len(str(error.value)) < 2000


def test_ditto_marks_in_lines_longer_than_the_csv_field_limit():
    lines = ["note,x" + ",unused" * 50, *(f'",{index}.5' + f",{'a' * 3000}" * 50 for index in range(4))]
    assert load_text("\n".join(lines), ["x"]).tolist() == [[0.5], [1.5], [2.5], [3.5]]


def test_too_many_unnamed_columns_report_the_limit(monkeypatch):
    monkeypatch.setattr(state_dataset, "MAX_CHANNELS", 10)
    with pytest.raises(ValueError, match="11 selected columns"):
        load_text(format_wide_log(11)[0].partition("\n")[2])


def test_preamble_longer_than_the_sample_requires_skiprows():
    text = "note\n" * 1200 + "x,u\n0.5,1\n"
    with pytest.raises(ValueError, match="--skiprows"):
        load_text(text, ["x"])
    assert load_text(text, ["x"], skiprows=1200).tolist() == [[0.5]]
