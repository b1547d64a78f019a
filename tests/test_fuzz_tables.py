"""Any file gives a table, a list of edges or an InputError. A valid file is never misread."""

import csv
import io

import numpy as np
import pandas as pd
import pytest
from fuzzing import examples, mutated, result_or_refusal
from hypothesis import example, given
from hypothesis import strategies as st

from montecert.tables import Factor, FileFormat, load_table, read_edges

KINDS = [
    ["0", "1", "2", "17", "-3"],
    ["0.5", "1.250", "-2.75", "1e3", "1,5", "1.234,5", "1,234", "1e999", "9" * 30, "9" * 400, "NA", ".", "5%", "TRUE"],
    ["a", "y", "x", "Total", "b c", "é", 'say "hi"', "u,v", "p;q", "two\nlines", " ", "#", "None"],
    ["2024-01-31", "1/2/2024", "31 Jan 2024", "0000-01-01", "9999-12-31 23:59+01:00", "2024-02-30", "1.2.24 5:30 PM"],
]
FRAGMENTS = st.sampled_from([b"", *(bytes([code]) for code in b"\"',;\t|\r\n .#\0\x1a\x0c\xff\xe9")]) | st.binary(
    max_size=2
)


def delimited(rows, separator, ending, quoting):
    csv.writer(text := io.StringIO(), delimiter=separator, lineterminator=ending, quoting=quoting).writerows(rows)
    return text.getvalue()


@st.composite
def files(draw, rows):
    form = draw(st.sampled_from(",;\t|")), draw(st.sampled_from(["\n", "\r\n", "\r"])), draw(st.sampled_from([0, 1]))
    text = draw(st.sampled_from(["", "", "A survey\n\n", "# y\n"])) + delimited(draw(rows), *form)
    return text.encode(draw(st.sampled_from(["utf-8", "utf-8", "utf-8-sig", "utf-16", "cp1252"])))


@st.composite
def cells(draw, kinds=KINDS):
    header = draw(st.sampled_from([["y", "x"], ["", "y"], ["y"], ["x", "note", "y"], ["", "y", "x"]]))
    row = st.tuples(*(st.sampled_from(draw(st.sampled_from(kinds))) for _ in header))
    return [header, *draw(st.lists(row, min_size=1, max_size=5))]


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return tmp_path_factory.mktemp("fuzz") / "table"


def check_columns(path, wanted, form):
    with result_or_refusal():
        table = load_table(path, wanted, (), form, everything=True)
        table.settle_missing(table.names, drop=True)
        for column in map(table.column, table.names):
            values = column.codes if isinstance(column, Factor) else column
            assert values.shape == (len(table),)
            assert np.isfinite(values).all()


FORMS = st.sampled_from([FileFormat(), FileFormat(), FileFormat(decimal=","), FileFormat(" "), FileFormat(".")])


@examples(80)
@given(mutated(files(cells()), FRAGMENTS) | st.binary(max_size=40), st.sampled_from([["y"], ["y", "x"], []]), FORMS)
def test_any_bytes_as_a_table(path, content, wanted, form):
    path.write_bytes(content)
    check_columns(path, wanted, form)


@examples(80)
@given(cells([KINDS[0], ["y", "n", "x", "note", "u,v", "p;q", 'say "hi"']]), st.data())
def test_a_valid_file_gives_back_its_cells(path, rows, data):
    path.write_bytes(data.draw(files(st.just(rows))))
    wanted = data.draw(st.sampled_from([["y"], list(filter(None, rows[0]))]))
    with result_or_refusal():
        table = load_table(path, wanted, wanted, FileFormat(), everything=False)
        for name in wanted:
            assert table.frame[name].tolist() == [row[rows[0].index(name)] for row in rows[1:]]


@pytest.fixture(scope="module")
def packed():
    import polars as pl

    frame, workbook, parquet = pl.DataFrame({"y": [1.5, 2, 4], "x": ["a", "b", None]}), io.BytesIO(), io.BytesIO()
    frame.write_excel(workbook)
    frame.write_parquet(parquet, compression="uncompressed")
    return [workbook.getvalue(), parquet.getvalue()]


@examples(30)
@given(st.data())
def test_a_damaged_workbook_or_parquet_file(path, packed, data):
    content = bytearray(packed[data.draw(st.integers(0, 1))])
    for share, code in data.draw(st.lists(st.tuples(st.integers(0, 999), st.integers(0, 255)), max_size=3)):
        content[len(content) * share // 1000] = code
    path.write_bytes(content)
    check_columns(path, ["y", "x"], FileFormat())


IDS = st.sampled_from(["0", "1", "2", "3", "1", "2", "a", "b", "3.0", "1e+00", "NA", "", "#", "to", "0.5"])
HEADERS = st.sampled_from([[], [["source", "target"]], [["", "from", "to"]], [["0", "1"]], [["a", "b", "weight"]]])
EDGES = st.builds(list.__add__, HEADERS, st.lists(st.tuples(IDS, IDS)) | st.lists(st.tuples(IDS, IDS, IDS)))


@examples(50)
@example(b'a;b;"c\nd";e\n', False)
@given(mutated(files(EDGES), FRAGMENTS) | st.binary(max_size=40), st.booleans())
def test_any_bytes_as_edges(path, content, named):
    path.write_bytes(content)
    with result_or_refusal():
        edges = read_edges(path, **({"source": "from", "target": "to"} if named else {}))
        assert len(edges)
        assert not pd.isna(edges).any(axis=None)
