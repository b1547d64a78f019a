"""Read a list of a graph's edges from a file."""

import csv
import io
from collections.abc import Sequence
from decimal import Decimal
from itertools import combinations, islice
from pathlib import Path

import pandas as pd

from montecert.errors import InputError
from montecert.tables._factor import to_factor
from montecert.tables._limits import check_limits
from montecert.tables._names import folded, respelled, tidy
from montecert.tables._source import PREAMBLE, lines_of, read_source
from montecert.tables._table import FAILED, MISSING

_SOURCES = frozenset({"source", "from", "src", "node"})
_TARGETS = frozenset({"target", "to", "dst", "neighbour", "neighbor"})
_WEIGHTS = frozenset({"weight", "distance", "dist"})
# On a tie the earlier wins, since the later ones are likelier to be part of an id.
_SEPARATORS = "\t;,| "


def edge_columns(names: Sequence[str]) -> tuple[int, int] | None:
    """Where a header has each edge's node and its neighbour, if its names tell."""
    names = list(map(folded, names))
    found = [[at for at, name in enumerate(names) if name in known] for known in (_SOURCES, _TARGETS)]
    if all(len(places) == 1 for places in found):
        return found[0][0], found[1][0]
    rest = [at for at, name in enumerate(names) if name and name not in _WEIGHTS]
    return (rest[0], rest[1]) if len(rest) == 2 else None


def _cell(text: str) -> str:
    if "\n" in text:
        raise InputError(f"A quotation mark joins several lines, at {text[:40]!r}. Quote each id that holds one.")
    return tidy(text)


def _text(path: Path, encoding: str | None) -> bytes:
    """The file as delimited text, whatever its format."""
    source = read_source(path)
    if source.is_workbook:
        from montecert.tables._workbook import sheet_text

        return sheet_text(source)
    if source.is_parquet:
        from montecert.tables._polars import from_polars

        return from_polars(source).to_csv(sep="\t", index=False).encode()
    return source.utf8(encoding)


def _cells(path: Path, encoding: str | None) -> pd.DataFrame:
    """Every cell as text, with a row for each line that is not blank, indexed by its number."""
    content = _text(path, encoding)
    head = list(islice(lines_of(content), 2 * PREAMBLE))
    check_limits("The file", columns=max((line.count(mark) + 1 for line in head for mark in _SEPARATORS), default=0))
    try:
        widths = {
            mark: [len(next(csv.reader([line], delimiter=mark, skipinitialspace=True), [])) for line in head]
            for mark in _SEPARATORS
        }
        separator = max(widths, key=lambda mark: sum(width > 1 for width in widths[mark]) / (1 + (mark == " ")))
        # The first record may span lines, and pandas would cut it short.
        first = next(csv.reader(lines_of(content), delimiter=separator, skipinitialspace=True), [])
        widest = max([2, len(first), *widths[separator]])
        check_limits("The file", cells=widest * max(map(content.count, b"\r\n")))
        frame = pd.read_csv(
            io.BytesIO(content),
            sep=separator,
            names=range(widest),
            dtype=object,
            index_col=False,
            skipinitialspace=True,
            skip_blank_lines=False,
            na_filter=False,
        )
    except (csv.Error, pd.errors.ParserError, pd.errors.EmptyDataError) as error:
        raise InputError(f"{str(path)!r} is not a list of edges: {error}") from None
    # Each distinct text is tidied once.
    frame = frame.apply(lambda column: column.astype("category").map(_cell)).set_axis(frame.index + 1)
    # A comment starts with a word that no line names as a neighbour.
    marks = [text for text in frame[0].unique() if text.partition(" ")[0] in ("#", "%", "%%MatrixMarket")]
    frame = frame[~frame[0].isin([text for text in marks if not frame.iloc[:, 1:].isin([text]).any(axis=None)])]
    filled = frame != ""
    return pd.DataFrame(frame.loc[filled.any(axis=1), filled.any(axis=0)])


def _numbers_columns(cells: pd.DataFrame) -> bool:
    """Whether a first row of 0 and 1 is pandas' header for unnamed columns, and not an edge."""
    leaving, entering = (cells.iloc[:, at].astype(str).value_counts() for at in (0, 1))
    surplus = {node: count for node, count in leaving.sub(entering, fill_value=0).items() if count}
    # Where edges are listed both ways, only a header upsets the balance. Elsewhere it sets node 0's degree apart.
    return surplus == {"0": 1, "1": -1} or (bool(surplus) and leaving["0"] in (1, leaving.drop("0").max() + 1))


def _first_edge(cells: pd.DataFrame) -> int:
    """The position of the first row that is an edge: titles and headers hold words that occur only once."""
    headed = worded = False
    for at, row in enumerate(cells.head(PREAMBLE).itertuples(index=False)):
        if _SOURCES & (words := {*map(str.casefold, row)}) and _TARGETS & words:
            headed = worded = True
            continue
        # Under a header, a row that lacks one end is no title.
        if len(row) < 2 or not (headed or all(row[:2])):
            continue
        if not worded and row == tuple(map(str, range(len(row)))) and _numbers_columns(cells.iloc[at:]):
            continue
        numbers = pd.to_numeric(pd.Series(row[:2]), errors="coerce").notna().all()
        if numbers or cells.iloc[at + 1 :].isin([cell for cell in row if cell]).any(axis=None):
            return at
        worded = True
    raise InputError("The file has no edges. Each line should name a node and one of its neighbours.")


def _unnamed_ends(edges: pd.DataFrame) -> tuple[int, int] | None:
    """The only two columns, or the adjacent two of three that clearly hold the same ids."""
    ids = [set(column.unique()) - {""} for _, column in edges.items()]
    filled = [at for at, found in enumerate(ids) if found]
    if len(filled) != 3:
        return (filled[0], filled[1]) if len(filled) == 2 else None
    likeness = {(a, b): len(ids[a] & ids[b]) / len(ids[a] | ids[b]) for a, b in combinations(filled, 2)}
    *_, second, best = sorted(likeness, key=likeness.__getitem__)
    return best if filled[1] in best and likeness[best] > 2 * likeness[second] else None


def _check_ids(edges: pd.DataFrame) -> None:
    """Refuse what would pass for a node: a missing value, a second header, or a stray word among numbers."""
    first, second = (set(column.unique()) for _, column in edges.items())
    words = {text for text in (first | second) - MISSING if not (text.isascii() and text.isdecimal())}
    # Among words, NA can be an id.
    if (blank := edges.isin(FAILED | {""} if words else MISSING).any(axis=1)).any():
        raise InputError(f"Line {blank.idxmax()} lacks one of an edge's two nodes.")
    lone = words & (first ^ second)
    if len(words) > 0.05 * len(first | second):
        lone = {text for text in lone if text.casefold() in _SOURCES | _TARGETS}
        stray = edges.isin(lone).all(axis=1)
    else:
        counts = edges[edges.isin(lone).any(axis=1)].astype(str).stack().value_counts()
        stray = edges.isin(lone.intersection(counts.index[counts == 1])).any(axis=1)
    if stray.any():
        shown = edges[stray].iloc[0].tolist()
        raise InputError(f"Line {stray.idxmax()} has {shown!r:.80}, unlike the other edges. Correct or delete it.")


def _ids(edges: pd.DataFrame) -> pd.DataFrame:
    """Both columns with the same levels. Whole numbers that were saved with a point, as 3.0 or 3e+00, lose it."""
    columns = []
    for _, column in edges.items():
        codes, found = pd.factorize(column)
        texts = pd.Index(found.tolist(), dtype=str)
        if texts.str.fullmatch(r"\d+\.0+|\d(?:\.\d+)?e\+\d\d?|0", case=False).all():
            numbers = [Decimal(text) for text in texts]
            if all(number == int(number) for number in numbers):
                texts = pd.Index([str(int(number)) for number in numbers])
        columns.append((codes, texts))
    levels = pd.Index(to_factor(pd.Series(columns[0][1].append(columns[1][1]))).levels)
    source, target = (pd.Categorical.from_codes(levels.get_indexer(texts)[codes], levels) for codes, texts in columns)
    return pd.DataFrame({"source": source, "target": target})


def read_edges(
    path: Path, *, source: str | None = None, target: str | None = None, encoding: str | None = None
) -> pd.DataFrame:
    """Each edge's `source` and `target`. Ids are text, and a header is optional."""
    if (source is None) != (target is None):
        raise InputError("Name both the source and the target column, or neither.")
    cells = _cells(path, encoding)
    start = _first_edge(cells)
    header = list(cells.iloc[start - 1]) if start else []
    if header and not header[-1] and (cells.iloc[start:, -1] != "").all() and cells.iloc[start:, 0].is_unique:
        # R gives its column of row numbers no place in the header.
        header = ["", *header[:-1]]
    if source is not None and target is not None:
        if {folded(source), folded(target)} <= set(map(folded, header)):
            header = respelled(header, (source, target))
        if source == target or header.count(source) != 1 or header.count(target) != 1:
            raise InputError(f"The header {header} does not have the two columns {source!r} and {target!r}.")
        ends = header.index(source), header.index(target)
    elif named := edge_columns(header):
        ends = named
    elif unnamed := _unnamed_ends(cells.iloc[start:]):
        ends = unnamed
    else:
        raise InputError(
            "The file has more than two columns. Call those of each node and its neighbour 'source' and 'target', "
            "or name them with --source and --target."
        )
    edges = cells.iloc[start:, list(ends)]
    _check_ids(edges)
    return _ids(edges)
