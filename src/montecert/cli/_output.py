"""Results go to standard output, and everything else to standard error."""

import sys

from montecert.errors import printable


def show(text: str) -> None:
    """Print a result, spelling out any letter that the output's encoding lacks."""
    encoding = sys.stdout.encoding or "utf-8"
    if not "±".encode(encoding, "ignore"):
        text = text.replace("±", "+/-")
    print(text.encode(encoding, "backslashreplace").decode(encoding))


def tell(line: str) -> None:
    """Print one line of progress, a note or an error."""
    print(printable(line), file=sys.stderr)
