"""Every format gives the clean table's draws, and dates and limits are handled alike in all."""

import io
import sys
from datetime import date, datetime
from decimal import Decimal
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest
import xlsxwriter
from hypothesis import given, settings
from hypothesis import strategies as st

import montecert as mc
from montecert.auditing._subject import subject_of
from montecert.cli import main
from montecert.models.regression import build_regression
from montecert.tables import FileFormat, Source, load_table, read_edges
from montecert.tables._limits import MOST

GENERATOR = np.random.default_rng(3)
COLUMNS = {
    "y": GENERATOR.normal(size=24).round(12).tolist(),
    "day": [date(2023, 1 + at % 12, 1 + at) for at in range(24)],
    "town": ["Málaga", "None", "São Paulo"] * 8,
    "ill": (GENERATOR.random(24) < 0.5).tolist(),
    "count": GENERATOR.integers(1, 9, 24).tolist(),
}
FRAME, FORMULA = pd.DataFrame(COLUMNS), "y ~ day + town + ill + C(count)"


def digest(data, formula=FORMULA, **options):
    """Covers every name and number that a sampler sees."""
    return build_regression(formula, data, **options).description.data_digest


def saved(tmp_path, content):
    (path := tmp_path / "table.csv").write_text(content, encoding="utf-8", newline="")
    return path


def workbook(tmp_path, **sheets):
    with xlsxwriter.Workbook(path := tmp_path / "book.xlsx", {"default_date_format": "dd/mm/yy"}) as book:
        for name, columns in sheets.items():
            sheet = book.add_worksheet(name)
            sheet.write(0, 0, "A title")
            for at, (header, cells) in enumerate(columns.items()):
                sheet.write_column(2, 1 + at, [header, *cells])
    return path


def pipe(monkeypatch, content):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(content)))


def test_every_format_gives_the_same_draws(tmp_path, monkeypatch):
    polars, parquet = pl.DataFrame(COLUMNS), tmp_path / "table.parquet"
    polars.write_parquet(parquet)
    pipe(monkeypatch, parquet.read_bytes())
    typed = polars.with_columns(
        pl.col("town").cast(pl.Categorical), y=pl.Series([Decimal(str(value)) for value in COLUMNS["y"]])
    )
    forms = [saved(tmp_path, FRAME.to_csv()), polars, typed.lazy(), parquet, "-", FRAME.rename(columns=str.upper)]
    forms += [workbook(tmp_path, notes={"y": ["the outcome"]}, rows=COLUMNS), FRAME.astype({"day": "datetime64[ns]"})]
    expected = mc.fit(FORMULA, FRAME, seed=1, draws=20)
    assert "The dates in 'day' count as days since 1970-01-01." in expected.notes
    for data in forms:
        np.testing.assert_equal(dict(mc.fit(FORMULA, data, seed=1, draws=20).draws), dict(expected.draws))


def test_an_audit_reads_its_pipe_once(monkeypatch):
    pipe(monkeypatch, FRAME.to_csv(sep=";", decimal=",").encode() + b"24;n/a;;;;\n")
    subject = subject_of("y ~ count", None, {"data": "-", "decimal": ",", "drop_missing": True})
    for _ in range(2):
        posterior = subject.sample(seed=1, draws=20)
        assert posterior.data_digest == digest(FRAME, "y ~ count")
        assert "Dropped 1 of 25 rows for missing values." in posterior.notes


def test_a_piped_run_resumes_without_its_pipe(tmp_path, monkeypatch):
    options = [FORMULA, "--seed", "1", "--draws", "200"]
    pipe(monkeypatch, FRAME.to_csv(sep=";", decimal=",").encode("utf-16"))
    assert main(["fit", "-", *options, "--out", str(tmp_path / "run")]) == 0
    mc.fit(FORMULA, FRAME, seed=1, draws=200, out=tmp_path / "frame")
    np.testing.assert_equal(*(dict(mc.resume(tmp_path / name, draws=300).draws) for name in ("run", "frame")))


@pytest.mark.parametrize(
    "form",
    [
        "%d/%m/%Y",
        "%m/%d/%Y",
        "%d.%m.%Y",
        "%Y/%m/%d",
        "%d-%b-%Y",
        "%B %d, %Y",
        "%FT00:00Z",
        "%A, %B %d, %Y",
        "%d. %m. %Y",
        "%d.%m.%Y.",
        "%d.%m.%Y, 00:00",
        "%m/%d/%Y  12:00 AM",
        "%F 00:00:00 UTC",
    ],
)
def test_dates_are_read_in_any_clear_form(tmp_path, form):
    path = saved(tmp_path, FRAME.assign(day=[day.strftime(form) for day in COLUMNS["day"]]).to_csv())
    assert digest(path) == digest(FRAME.assign(day=[(day - date(1970, 1, 1)).days for day in COLUMNS["day"]]))


def test_times_are_fractions_of_a_day_in_utc():
    for days in (
        ["1970-01-02 06:00", "1970-01-03T14:00+02:00"],
        ["Jan 2, 1970 6:00 AM", "Jan 3, 1970 12:00:00 pm"],
        [datetime(1970, 1, 2, 6), datetime(1970, 1, 3, 12)],
    ):
        assert load_table({"day": days}, ["day"], [], FileFormat(), everything=False).column("day").tolist() == [
            1.25,
            2.5,
        ]


def test_dates_as_labels_are_in_order_of_time():
    table = load_table({"day": ["01/02/2024", "31/01/2024"]}, ["day"], [], FileFormat(), everything=False)
    assert table.labels("day").levels == ("31/01/2024", "01/02/2024")


def test_new_dates_are_on_the_fitted_scale(tmp_path):
    posterior = mc.fit("y ~ day", FRAME, seed=1, draws=50)
    expected = posterior.draws["Intercept"].mean() + 19753 * posterior.draws["day"].mean()
    assert posterior.predict(saved(tmp_path, "DAY\n31 Jan 2024\n"))["mean"].item() == pytest.approx(expected)
    with pytest.raises(mc.InputError, match=r"45322 .* fitted to dates"):
        posterior.predict(saved(tmp_path, "day\n45322\n"))


@pytest.mark.parametrize("words", [("TRUE", "false", "True"), ("yes", "no", "yes"), ("Yes", "NO", "yes"), "YNy"])
def test_words_for_yes_and_no_are_1_and_0(tmp_path, words):
    path = saved(tmp_path, FRAME.assign(ill=[*words] * 8).to_csv())
    options = {"formula": "ill ~ y", "family": "bernoulli"}
    np.testing.assert_array_equal(
        build_regression(data=path, **options).description.kept.outcome["values"], [1, 0, 1] * 8
    )


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("y,x\n1,01/02/2024\n2,03/04/2024\n", "'01/02/2024' .* the day or the month"),
        ("y,x\n1,13/02/2024\n2,14/02/2024\n3,02/15/2024\n", r"'02/15/2024' in row 3 \(line 4\): that is not a date"),
        ("y,x\n1,1/31/24\n2,2/28/24\n", "four-digit year"),
        ("y,x\n1,2024-13-01\n2,2024-02-01\n", "'2024-13-01'"),
        ("y;x\n1;1.200\n2;850\n", "'1.200' .* --decimal"),
        ("y\tx\tz\n1\t1.200\t0,5\n2\t850\t1\n", "'1.200' .* --decimal"),
        ("id,y,x\na,1,2\nb,2,5\nc,4,1\nTotal,7,8\n", "Line 5 is a row of totals"),
        ("y,x\n" + "1,2\n3,1\n" * 5 + "20,15\n", "Line 12 is a row of totals"),
        ("y,x\n" + "".join(f"{at},<5\n1,<5\n2,{at}.5\n" for at in range(30)), "'<5' .* not a number"),
        ("y,x\n" + "".join(f"{at},{at} kg\n" for at in range(30)), "'0 kg' .* not a number"),
        ("y,x\n" + "".join(f"{at},{at + 1} de enero de 2024\n" for at in range(30)), "looks like a date"),
        ("y,x\n" + "".join(f"{at},Jan-{at + 10}\n" for at in range(30)), "'Jan-10' .* looks like a date"),
        ("y,x\n1,a\n2,#DIV/0!\n3,b\n", "'#DIV/0!' .* missing"),
        ("y,x,z\n1,2,3\n4,5\n6,7,8,9\n", "Line 3 has 2 fields"),
        ("y,x\n\n1,2\n,\n3,oops\n4,5\n", r"row 2 \(line 5\)"),
        ("y,x" + "," * 30_000 + "\n1,2\n", "over 20,000 columns"),
        ("PAR1\x15\x04", "Cannot read"),
        ("PK\x03\x04", "as an xlsx workbook"),
    ],
    ids=lambda text: repr(text[:20]),
)
def test_doubtful_files_name_the_cause(tmp_path, content, cause):
    with pytest.raises(mc.InputError, match=cause):
        digest(saved(tmp_path, content), "y ~ x")


@pytest.mark.parametrize("title", ["Outcome:,y,\n,,\n", "y, 1996\n", "Y, by group\ny\n\n"])
def test_a_title_that_names_the_outcome_is_no_header(tmp_path, title):
    frame = FRAME[["y", "town", "count"]]
    assert digest(saved(tmp_path, title + frame.to_csv(index=False)), "y ~ .") == digest(frame, "y ~ .")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "cp1252", "utf-16", "utf-16-le", "utf-16-be", "utf-32"])
def test_encodings_are_told_however_dense_the_accents(encoding):
    for text in ("y,g\n1,±µ°\n2,b\n", "y,g\n" + "1,é\n2,€\n" * 500):
        assert Source("file", text.encode(encoding), None).utf8(None) == text.encode()


def test_other_encodings_must_be_named():
    for content in ("y,g\n1,Москва\n".encode("cp1251"), "y,g\n1,é\n2,é\n".encode() + b"3,\xe9\n"):
        with pytest.raises(mc.InputError, match="name its encoding"):
            Source("file", content, None).utf8(None)


def test_repeated_text_is_counted_before_it_is_copied(tmp_path, monkeypatch):
    columns = {"y": [1.0] * 100, "x": ["a" * 30_000] * 100}
    pl.DataFrame(columns).write_parquet(parquet := tmp_path / "table.parquet")
    monkeypatch.setitem(MOST, "bytes", 1_000_000)
    for path in (parquet, workbook(tmp_path, rows=columns)):
        with pytest.raises(mc.InputError, match="unpacked, has over 1,000,000 bytes"):
            digest(path, "y ~ x")


@pytest.mark.parametrize(
    ("prefix", "line"),
    [
        ("", "3,\N{FULLWIDTH DIGIT FOUR}"),
        ("", "3,#DIV/0!"),
        ("n", "n3,#REF!"),
        ("", "3,?"),
        ("", "Total,50"),
        ("n", "source,target"),
    ],
)
def test_a_stray_line_is_no_edge(tmp_path, prefix, line):
    ring = "source,target\n" + "".join(f"{prefix}{at},{prefix}{(at + 1) % 50}\n" for at in range(50))
    assert len(read_edges(saved(tmp_path, ring), source="SOURCE", target="Target")) == 50
    with pytest.raises(mc.InputError, match="Line 52"):
        read_edges(saved(tmp_path, ring + line))


@pytest.mark.parametrize("header", ["source,target", "i,j"])
def test_the_edge_0_1_under_a_header_is_kept(tmp_path, header):
    assert len(read_edges(saved(tmp_path, f"{header}\n0,1\n0,2\n1,2\n"))) == 3


@pytest.mark.parametrize("header", ["", "0,1\n"])
@pytest.mark.parametrize("edges", ["0,1 1,0 1,2 2,1", "0,1 0,2 1,0 2,0", "0,2 2,0 1,2 2,1 1,3 3,1"])
def test_edges_both_ways_tell_a_header_of_numbers(tmp_path, header, edges):
    found = read_edges(saved(tmp_path, header + edges.replace(" ", "\n")))
    assert list(map(",".join, found.to_numpy())) == edges.split()


def test_a_label_that_reads_like_a_caption_is_data(tmp_path):
    path = saved(tmp_path, "y,rating\n1,average\n3,good\n2,average\n")
    assert build_regression("y ~ rating", path).description.rows == 3


def test_an_exact_name_wins_over_another_case():
    columns = {"y": [1, 2, 4], "AGE": [1, 5, 2], "Age": [2, 2, 3]}
    assert digest(columns, "y ~ Age") == digest({"y": columns["y"], "age": columns["Age"]}, "y ~ Age")
    with pytest.raises(mc.InputError, match="'AGE' or 'Age'"):
        digest(columns, "y ~ age")


@settings(max_examples=40, deadline=None, derandomize=True)
@given(st.lists(st.text('a ,"\n', max_size=4), min_size=1, max_size=4), st.sampled_from(["\n", "\r\n"]))
def test_any_label_survives_quoting(tmp_path_factory, ends, newline):
    frame = pd.DataFrame({"g": [f"g{end}." for end in ends], "y": range(len(ends))})
    path = saved(tmp_path_factory.getbasetemp(), frame.to_csv(index=False, lineterminator=newline))
    table = load_table(path, ["g", "y"], ["g"], FileFormat(), everything=False)
    assert table.frame.to_numpy().tolist() == frame.to_numpy().tolist()


def test_a_sheet_must_be_named_if_several_fit(tmp_path):
    path = workbook(tmp_path, old=COLUMNS | {"y": COLUMNS["count"]}, new=COLUMNS)
    with pytest.raises(mc.InputError, match=r"'old', 'new'.*xlsx#old"):
        digest(path)
    assert digest(f"{path}#new") == digest(FRAME)


def test_text_among_a_sheets_numbers_is_not_guessed(tmp_path):
    path = workbook(tmp_path, rows={"y": [1, 2, 4], "x": [1.125, "2,5", 3]})
    with pytest.raises(mc.InputError, match=r"'2,5' in row 2 \(line 5\).* --decimal"):
        digest(path, "y ~ x")
    assert digest(path, "y ~ x", form=FileFormat(decimal=",")) == digest(
        {"y": [1, 2, 4], "x": [1.125, 2.5, 3]}, "y ~ x"
    )


def test_a_far_cell_is_refused_before_the_sheet_is_loaded(tmp_path):
    with xlsxwriter.Workbook(path := tmp_path / "far.xlsx") as book:
        sheet = book.add_worksheet()
        sheet.write("A1", "y")
        sheet.write("XFD1048576", 1)
    with pytest.raises(mc.InputError, match="1,048,576 rows and 16,384 columns"):
        digest(path)


@pytest.mark.parametrize("kind", MOST)
def test_each_limit_is_enforced(monkeypatch, kind):
    monkeypatch.setitem(MOST, kind, 2)
    pipe(monkeypatch, FRAME.to_csv().encode())
    with pytest.raises(mc.InputError, match=f"over 2 {kind}"):
        digest("-")


def test_edges_are_the_same_from_every_format(tmp_path, monkeypatch):
    edges = {"Source": [1, 2, 10, 10], "Target": [2, 10, 1, 2]}
    pl.DataFrame(edges).write_parquet(parquet := tmp_path / "edges.parquet")
    pipe(monkeypatch, pd.DataFrame(edges).to_csv(index=False).encode())
    for path in (parquet, workbook(tmp_path, edges=edges), Path("-")):
        assert read_edges(path).astype(int).to_numpy().T.tolist() == list(edges.values())
    for absent in ("", "n/a"):
        with pytest.raises(mc.InputError, match="Line 2 lacks"):
            read_edges(saved(tmp_path, f"source,target\n1,{absent}\n1,2\n2,1\n"))
