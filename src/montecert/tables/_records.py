"""Where the header and the rows of delimited text are. Ragged rows are refused."""

import csv
import re
from collections.abc import Collection
from dataclasses import dataclass
from itertools import compress, islice

import numpy as np

from montecert.errors import InputError
from montecert.rounding import Integers
from montecert.tables._limits import check_limits
from montecert.tables._names import folded
from montecert.tables._source import PREAMBLE, lines_of

_NUMBER = re.compile(r"[-+]?\d[\d.,]*")


@dataclass(frozen=True)
class Records:
    """A table's text from its header on, without blank rows, and the line on which each row stood."""

    content: bytes
    separator: str
    header: list[str]
    lines: Integers
    widest: int


def _named(cells: list[str]) -> int:
    """The number of fields up to the last that is filled."""
    return max((at + 1 for at, cell in enumerate(cells) if cell.strip()), default=0)


def _find_header(content: bytes, wanted: Collection[str], separators: str) -> tuple[int, str]:
    """The line and the separator under which the most wanted columns appear.

    The earliest wins a tie, but a title can hold a name too, so it loses to a wider line of words.
    """
    names = set(map(folded, wanted))
    best, widest, choice = (-1, False), 0, (0, separators[0])
    for number, line in enumerate(islice(lines_of(content), PREAMBLE + 1)):
        if best[0] > 0 and not any(map(folded(line).replace('""', '"').__contains__, names)):
            continue
        for separator in separators:
            check_limits(f"Line {number + 1}", columns=line.count(separator) + 1)
            cells = list(map(folded, next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])))
            width = _named(cells)
            score = len(names.intersection(cells)), len(set(cells[:width])) > 1
            wider = score == best and score[0] and width > widest and not any(map(_NUMBER.fullmatch, cells))
            if width and (score > best or wider):
                best, widest, choice = score, width, (number, separator)
        if best == (len(names), True) and len(names) != 1:
            break
    return choice


def _regular_rows(content: bytes, separator: str, width: int) -> int | None:
    """The number of rows, if each is one line of `width` fields and none is blank. No row passes through Python."""
    mark = separator.encode()
    skeleton = content.translate(None, bytes(set(range(256)) - {*mark, *b'"\r\n'})).replace(b'""', b"")
    commas = mark * (width - 1)
    line = commas + (b"\r\n" if b"\r" in skeleton else b"\n")
    rows = len(skeleton) // len(line)
    if skeleton != line * rows + commas or re.search(rb'\n[ \t"%b]*(?:[\r\n]|\Z)' % re.escape(mark), content):
        return None
    return rows


def _survey(content: bytes, separator: str, skipped: int) -> Records:
    records = csv.reader(lines_of(content), delimiter=separator, skipinitialspace=True, strict=True)
    lines: list[int] = []
    blanks: list[int] = []
    start = 0
    try:
        header = next(records, [])
        widest, named = len(header), _named(header)
        start = records.line_num
        if start == 1 and (rows := _regular_rows(content, separator, widest)) is not None:
            return Records(content, separator, header, np.arange(rows) + skipped + 2, widest)
        for record in records:
            if not any(map(str.strip, record)):
                blanks += range(start, records.line_num)
            elif len(record) < named or any(map(str.strip, record[len(header) :])):
                raise InputError(
                    f"Line {skipped + start + 1} has {len(record)} fields, but the header has {named}: "
                    f"{separator.join(record)[:80]!r}."
                )
            else:
                lines.append(start)
                widest = max(widest, len(record))
            start = records.line_num
    except csv.Error as error:
        raise InputError(f"Line {skipped + start + 1} has a misplaced or unclosed quotation mark ({error}).") from None
    check_limits("The table", columns=widest)
    if blanks:
        content = "".join(compress(lines_of(content), np.isin(np.arange(start), blanks, invert=True))).encode()
    return Records(content, separator, header, np.array(lines, np.intp) + skipped + 1, widest)


def find_records(content: bytes, wanted: Collection[str], separators: str) -> Records:
    """The records under the header that names the most wanted columns."""
    try:
        skipped, separator = _find_header(content, wanted, separators)
    except csv.Error as error:
        raise InputError(f"The file is not a delimited table: {error}.") from None
    start = sum(len(line.encode()) for line in islice(lines_of(content), skipped))
    return _survey(content[start:].rstrip(b"\r\n"), separator, skipped)
