"""Columns' names, and when two spellings are one name."""

import unicodedata
from collections import Counter
from collections.abc import Collection, Iterable, Sequence

from montecert.errors import InputError, suggestion


class AbsentColumnError(InputError):
    """A table lacks a column that is needed."""

    def __init__(self, message: str, name: str = "") -> None:
        super().__init__(message)
        self.name = name


def tidy(text: str) -> str:
    """The text without outer spaces, and with its accents composed, so that what looks equal is equal."""
    return unicodedata.normalize("NFC", text.strip()).replace("\u00a0", " ")


def folded(name: str) -> str:
    """A column's name, whatever its letter case."""
    return tidy(name).casefold()


def respelled(header: Iterable[str], wanted: Collection[str]) -> list[str]:
    """The header with each wanted name in it once. An absent name takes the column that differs only in case."""
    names = list(map(tidy, header))
    spare: dict[str, list[int]] = {}
    present, needed = set(names), set(wanted)
    for at, name in enumerate(names):
        if name not in needed:
            spare.setdefault(name.casefold(), []).append(at)
    for name in [name for name in wanted if name not in present]:
        places = spare.pop(name.casefold(), [])
        if len(places) > 1:
            raise InputError(
                f"{name!r} could be the column {names[places[0]]!r} or {names[places[1]]!r}. Spell it as one of them."
            )
        for at in places:
            names[at] = name
    check_names(names, wanted)
    return names


def check_names(names: Sequence[str], wanted: Iterable[str]) -> None:
    """Refuse a wanted column that is absent or repeated."""
    counts = Counter(names)
    for name in wanted:
        if name not in counts:
            raise AbsentColumnError(f"The table has no column {name!r}. {suggestion(name, filter(None, names))}", name)
        if counts[name] > 1:
            raise InputError(f"The table has {counts[name]} columns named {name!r}. Rename all but one.")
