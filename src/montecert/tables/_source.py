"""The bytes of a file or of standard input, and what kind of table they hold."""

import io
import re
import sys
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path

from montecert.errors import InputError
from montecert.tables._limits import check_limits

# Titles and comments above the header are skipped, up to this many lines.
PREAMBLE = 100
_BLOCK = 1 << 24


def _decoded(content: bytes) -> str:
    """A mark or the place of the NULs tells UTF-16. Other text is UTF-8 if it can be, and else Windows-1252."""
    if content.startswith((b"\xff\xfe", b"\xfe\xff")):
        return content.decode("utf-32" if content[2:4] == b"\0\0" else "utf-16")
    even, odd = content[:1000:2].count(0), content[1:1000:2].count(0)
    if 10 * (even + odd) > len(content[:1000]):
        return content.decode("utf-16-be" if even > odd else "utf-16-le")
    try:
        return content.decode()
    except UnicodeError:
        # Damaged UTF-8 has few invalid bytes, and other scripts have whole words beyond ASCII.
        invalid = len(content) - len(content.decode(errors="ignore").encode())
        if 2 * invalid <= len(content.translate(None, bytes(range(128)))) or re.search(rb"[\x81-\xff]{5}", content):
            raise
        return content.decode("cp1252")


@dataclass(frozen=True)
class Source:
    """A file's content. `name` is what messages call it, and `sheet` is the one that its path asked for."""

    name: str
    content: bytes
    sheet: str | None

    @property
    def is_parquet(self) -> bool:
        """Whether it starts as Parquet does: its mark, and then no text."""
        return re.match(rb"PAR1[\x00-\x08\x0e-\x1f]", self.content) is not None

    @property
    def is_workbook(self) -> bool:
        """Whether it is a zip archive, as an xlsx file is."""
        return self.content.startswith(b"PK\x03\x04")

    def utf8(self, encoding: str | None) -> bytes:
        """Its text, in UTF-8."""
        try:
            content = (self.content.decode(encoding) if encoding else _decoded(self.content)).lstrip("\ufeff").encode()
        except (LookupError, UnicodeError) as error:
            raise InputError(
                f"Cannot read {self.name} as {encoding}: {error}."
                if encoding
                else f"{self.name} is not text in UTF-8, UTF-16 or Windows-1252. Save it as CSV, or name its encoding."
            ) from None
        if (at := content.find(b"\0")) >= 0:
            line = content.count(b"\n", 0, at) + 1
            raise InputError(f"{self.name} is not text: line {line} has a NUL. Save it as CSV, or name its encoding.")
        check_limits(self.name, rows=max(content.count(b"\n"), content.count(b"\r")) - 1)
        return content


def read_source(path: Path) -> Source:
    """The path `-` is standard input, and `book.xlsx#name` is one sheet."""
    named = re.fullmatch(r"(.+?\.xlsx)#(.+)", path.name, re.IGNORECASE)
    path, sheet = (path.with_name(named[1]), named[2]) if named else (path, None)
    piped = str(path) == "-"
    name, content = "Standard input" if piped else repr(str(path)), io.BytesIO()
    try:
        with nullcontext(sys.stdin.buffer) if piped else path.open("rb") as file:
            check_limits(name, bytes=0 if piped else path.stat().st_size)
            # A pipe has no size, and may have no end.
            while content.write(file.read(_BLOCK)):
                check_limits(name, bytes=content.tell())
    except OSError as error:
        raise InputError(f"Cannot read {str(path)!r}: {error.strerror or error}.") from None
    return Source(name, content.getvalue(), sheet)


def lines_of(content: bytes) -> io.TextIOWrapper:
    """The lines of UTF-8 text, with their ends as they stand."""
    return io.TextIOWrapper(io.BytesIO(content), encoding="utf-8", newline="")
