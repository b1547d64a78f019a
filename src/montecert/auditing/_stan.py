"""Read a CSV file of draws, as CmdStan and RStan write it."""

import csv
import re
from collections import Counter
from collections.abc import Iterable
from pathlib import Path

import numpy as np
import pandas as pd

from montecert.errors import InputError
from montecert.rounding import Floats
from montecert.tables import read_source

_NO_DRAWS = "optimize", "diagnose", "log_prob"
_CHAIN_COLUMNS = ".chain", "chain"
# A spreadsheet's #N/A or #DIV/0! starts no comment.
_COMMENT = re.compile(r'\s*"?#(?![A-Z/0]+[!?]?[,;\t])')
_SETTING = re.compile(r'\s*"?#\s*(\w+)\s*=\s*(\w+)')


def _skipped(lines: list[str], rows: list[int]) -> int:
    """How many of the first rows are not draws: saved warm-up, or the mean of a variational fit."""
    settings = {found[1]: found[2] for line in lines[: rows[0]] if (found := _SETTING.match(line))}
    if (method := settings.get("method")) in _NO_DRAWS:
        raise InputError(f"It comes from Stan's method {method!r}, which makes no draws of the parameters.")
    if method == "variational":
        return 1
    # This algorithm has no warm-up, whatever the settings say.
    if settings.get("algorithm", "").lower() == "fixed_param":
        return 0
    for at, line in enumerate(lines):
        if _COMMENT.match(line) and "Adaptation terminated" in line:
            return sum(row < at for row in rows)
    if settings.get("save_warmup", "").lower() not in ("1", "true"):
        return 0
    warm_up, thin = settings.get("num_warmup", settings.get("warmup", "")), settings.get("thin", "1")
    if not (warm_up.isdecimal() and thin.isdecimal() and int(thin)):
        raise InputError("It holds warm-up, but its comments do not say how many rows.")
    return -(int(warm_up) // -int(thin))


def require_distinct(names: Iterable[object]) -> None:
    """Refuse a table in which a name is ambiguous."""
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise InputError(f"Two of its columns are named {repeated[0]!r}.")


def _columns(lines: list[str], first: int, rows: list[int], wanted: re.Pattern[str]) -> dict[str, Floats]:
    separator = next((one for one in "\t;" if one in lines[first]), ",")

    def cells(row: int) -> list[str]:
        return next(csv.reader([lines[row]], delimiter=separator, skipinitialspace=True))

    header = [name.strip() for name in cells(first)]
    used = [at for at, name in enumerate(header) if wanted.fullmatch(name) or name in _CHAIN_COLUMNS]
    require_distinct(header[at] for at in used)
    table = np.empty((len(rows), len(used)))
    for place, row in enumerate(rows):
        if len(record := cells(row)) != len(header):
            raise InputError(f"Line {row + 1} has {len(record)} fields, but the header has {len(header)}.")
        try:
            table[place] = [record[at] for at in used]
        except ValueError as error:
            raise InputError(f"Line {row + 1} holds something other than a number: {error}.") from None
    # The other names are kept for messages.
    unread = dict.fromkeys(header, np.full(len(rows), np.nan))
    return unread | dict(zip((header[at] for at in used), table.T, strict=True))


def by_chain(columns: dict[str, Floats]) -> dict[str, Floats]:
    """Columns shaped (chains, draws). A table is one chain, unless a column numbers the chains."""
    numbers = next((columns[name] for name in _CHAIN_COLUMNS if name in columns), None)
    if numbers is None:
        return {name: column[None] for name, column in columns.items()}
    chains = pd.factorize(numbers, sort=True)[0]
    if not chains.size or chains.min() < 0:
        raise InputError("A row lacks its chain's number." if chains.size else "The table has no draws.")
    lengths = np.bincount(chains)
    if np.ptp(lengths):
        raise InputError(f"The chains differ in length, from {lengths.min():,} to {lengths.max():,} draws.")
    order = np.argsort(chains, kind="stable").reshape(len(lengths), -1)
    return {name: column[order] for name, column in columns.items()}


def read_csv(path: Path, wanted: re.Pattern[str]) -> dict[str, Floats]:
    """Each column, shaped (chains, draws), without any warm-up. Only those with `wanted` names are read."""
    lines = re.split(r"\r\n?|\n", read_source(path).utf8(None).decode())
    filled = [at for at, line in enumerate(lines) if line.strip(",; \t") and not _COMMENT.match(line)]
    try:
        if not (rows := filled[1:]) or not (rows := rows[_skipped(lines, rows) :]):
            raise InputError("It has no draws.")
        return by_chain(_columns(lines, filled[0], rows, wanted))
    except (InputError, csv.Error) as error:
        raise InputError(f"Cannot read {str(path)!r} as draws. {error}") from None
