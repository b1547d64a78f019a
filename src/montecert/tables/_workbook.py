"""One sheet of an xlsx workbook as tab-separated text, so that it is read by the same rules as any other table."""

import csv
import io
import re
import zlib
from collections.abc import Collection
from functools import reduce
from zipfile import BadZipFile, ZipFile

from python_calamine import CalamineError, CalamineSheet, CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

from montecert.errors import InputError, suggestion
from montecert.tables._factor import label_of
from montecert.tables._limits import check_limits
from montecert.tables._names import folded
from montecert.tables._source import PREAMBLE, Source

_MOST_SPANNED = 50_000_000


def _check_size(source: Source) -> None:
    """A sheet is loaded as a full rectangle, so one cell in a far corner could take all memory."""
    with ZipFile(io.BytesIO(source.content)) as archive:
        check_limits(f"{source.name}, unpacked,", bytes=sum(part.file_size for part in archive.infolist()))
        if "xl/workbook.xml" not in archive.namelist():
            raise InputError(f"{source.name} is a zip archive, but not an xlsx workbook. Unpack it, or save it as CSV.")
        shared = archive.read("xl/sharedStrings.xml") if "xl/sharedStrings.xml" in archive.namelist() else b""
        lengths, repeated = dict(enumerate(map(len, re.split(rb"<si\b", shared)[1:]))), 0
        for part in archive.namelist():
            if part.startswith("xl/worksheets/"):
                text = archive.read(part)
                # A text is stored once, but loaded for each cell that holds it.
                repeated += sum(lengths.get(int(at), 0) for at in re.findall(rb't="s"[^<>]*>\s*<v>(\d{1,18})', text))
                check_limits(f"{source.name}, unpacked,", bytes=repeated)
                rows = max(map(int, re.findall(rb'row r="(\d{1,18})', text)), default=0)
                letters = set(re.findall(rb' r="([A-Z]{1,9})', text))
                columns = max((reduce(lambda at, code: 26 * at + code - 64, one, 0) for one in letters), default=0)
                if rows * columns > _MOST_SPANNED:
                    raise InputError(
                        f"A sheet of {source.name} spans {rows:,} rows and {columns:,} columns, and the limit is "
                        f"{_MOST_SPANNED:,} cells. Delete the rows and columns outside the table."
                    )


def _matches(sheet: CalamineSheet, wanted: Collection[str]) -> int:
    """The most wanted names in any row that could be the header."""
    names = set(map(folded, wanted))
    return max(len(names & {folded(str(cell)) for cell in row}) for row in sheet.to_python(nrows=PREAMBLE))


def _sheet(book: CalamineWorkbook, source: Source, wanted: Collection[str]) -> CalamineSheet:
    if source.sheet is not None:
        if source.sheet not in book.sheet_names:
            hint = suggestion(source.sheet, book.sheet_names)
            raise InputError(f"{source.name} has no sheet {source.sheet!r}. {hint}")
        return book.get_sheet_by_name(source.sheet, load_merged_cells=False)
    shown = (SheetTypeEnum.WorkSheet, SheetVisibleEnum.Visible)
    sheets = (
        book.get_sheet_by_name(one.name, load_merged_cells=False)
        for one in book.sheets_metadata
        if (one.typ, one.visible) == shown
    )
    best, most, rivals = None, -1, list[str]()
    for sheet in sheets:
        if sheet.height and (matches := _matches(sheet, wanted)) >= most:
            best, most, rivals = sheet, matches, [*(rivals if matches == most else []), sheet.name]
    if best is None:
        raise InputError(f"{source.name} has no rows of data.")
    if len(rivals) > 1 and most == len(set(map(folded, wanted))):
        raise InputError(
            f"{source.name} has several sheets that could be the table: {', '.join(map(repr, rivals[:12]))}. "
            f"Name one after the path, as in {f'book.xlsx#{rivals[0]}'!r}."
        )
    return best


def sheet_text(source: Source, wanted: Collection[str] = (), decimal: str = ".") -> bytes:
    """The sheet that the path names, or else the only one with the wanted columns."""
    try:
        _check_size(source)
        with CalamineWorkbook.from_filelike(io.BytesIO(source.content)) as book:
            rows = _sheet(book, source, wanted).to_python(skip_empty_area=False)
    except (BadZipFile, CalamineError, EOFError, OSError, RuntimeError, zlib.error) as error:
        raise InputError(f"Cannot read {source.name} as an xlsx workbook: {error}.") from None
    text = io.StringIO()
    csv.writer(text, delimiter="\t").writerows(
        [label_of(cell).replace(".", decimal) if isinstance(cell, float) else label_of(cell) for cell in row]
        for row in rows
    )
    return text.getvalue().encode()
