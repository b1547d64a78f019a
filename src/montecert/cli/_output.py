"""Results go to standard output, and everything else to standard error."""

import csv
import io
import math
import os
import re
import sys
import time
from collections.abc import Iterable
from itertools import chain

from montecert.errors import printable
from montecert.progress import Progress

# The cells of a progress bar, and the seconds after which a log gets a line however little has been done.
_BAR, _SILENCE = 24, 60


class _Status:
    """Progress on standard error: a bar that redraws itself on a terminal, and a few plain lines in a log."""

    def __init__(self) -> None:
        self._drawn, self._tenth, self._logged = 0, -1, -math.inf

    def clear(self) -> None:
        """Take the bar off its line."""
        if self._drawn:
            print("\r" + " " * self._drawn, end="\r", file=sys.stderr, flush=True)
            self._drawn = 0

    def update(self, event: Progress) -> None:
        """Show one event."""
        tenth = 10 * event.done // event.total
        if not sys.stderr.isatty():
            if tenth != self._tenth or time.monotonic() - self._logged >= _SILENCE:
                self._tenth, self._logged = tenth, time.monotonic()
                print(event, file=sys.stderr)
        elif event.done < event.total:
            self._draw(event)
        else:
            self.clear()

    def _draw(self, event: Progress) -> None:
        # A line that wrapped could not be redrawn. A terminal that does not know its width says 0.
        width = (os.get_terminal_size(sys.stderr.fileno()).columns or 80) - 1
        words = f"{100 * event.done // event.total:2}%  {event}"
        cells = min(_BAR, width - len(words) - 3)
        bar = f"[{'#' * (cells * event.done // event.total):-<{cells}}] " if cells > 4 else ""
        line = (bar + words).ljust(self._drawn)[:width]
        print("\r" + line, end="", file=sys.stderr, flush=True)
        self._drawn = len(line)


_status = _Status()


def show(text: str) -> None:
    """Print a result, spelling out any letter that the output's encoding lacks."""
    _status.clear()
    encoding = sys.stdout.encoding or "utf-8"
    if not "±".encode(encoding, "ignore"):
        text = text.replace("±", "+/-")
    print(text.encode(encoding, "backslashreplace").decode(encoding))


def tell(line: str) -> None:
    """Print one line of progress, a note or an error."""
    if isinstance(line, Progress):
        _status.update(line)
    else:
        _status.clear()
        print(printable(line), file=sys.stderr)


def _cell(value: object) -> object:
    """A missing number is empty, and text is such that neither a terminal nor a spreadsheet will run it."""
    if not isinstance(value, str):
        return "" if isinstance(value, float) and math.isnan(value) else value
    runs = value.lstrip().startswith(("=", "+", "-", "@")) and not re.fullmatch(r"[-+]?[0-9.]+", value)
    return "'" * runs + printable(value)


def show_csv(header: Iterable[str], rows: Iterable[Iterable[object]]) -> None:
    """Print a table as CSV, with every digit of its numbers."""
    writer = csv.writer(text := io.StringIO(), lineterminator="\n")
    writer.writerows(map(_cell, row) for row in chain([header], rows))
    show(text.getvalue().removesuffix("\n"))
