"""Dates as days since 1970-01-01. The origin is fixed, so that new rows are on the fitted rows' scale."""

import re

import numpy as np
import pandas as pd

from montecert.rounding import Floats, Mask

_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_MONTH = f"(?:{'|'.join(_MONTHS)})[a-z]*"
_YEAR_FIRST = r"^(\d{4})[-/.](\d\d?)[-/.](\d\d?)"
_YEAR_LAST = r"^(\d\d?)[-/.] ?(\d\d?)[-/.] ?(\d{4})\.?"
_WEEKDAY = r"(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? "
_HALF_DAY = r" (0?[1-9]|1[0-2])(:[\d:.]+) ?([ap])m$"
_NAMED = (
    rf"^(?P<day>\d\d?)[-/. ]*(?P<month>{_MONTH})[-/., ]*(?P<year>\d{{4}})",
    rf"^(?P<month>{_MONTH})[-/. ]*(?P<day>\d\d?)[-/., ]+(?P<year>\d{{4}})",
)
# Two-digit years count too, so that they are refused and not taken for labels.
_SHAPE = (
    rf"(?:{_WEEKDAY})?(?:\d{{1,4}}[-/.] ?\d\d?[-/.] ?|\d\d?[-/. ]*{_MONTH}[-/., ]*|{_MONTH}[-/. ]*\d\d?[-/., ]+)"
    r"\d{1,4}\.?(?:,?[T ].*)?"
)


def look_like_dates(texts: pd.Series[str]) -> Mask:
    """Which texts have a date's shape, whether or not they can be read."""
    shaped = texts.str.fullmatch(_SHAPE, case=False)
    # These are likelier to be versions or sections, such as 1.2.3.
    return (shaped & ~texts.str.fullmatch(r"\d{1,3}[-/.] ?\d\d?[-/.] ?(?:\d|\d{3})\.?")).to_numpy(bool)


def to_days(moments: pd.Series) -> Floats:
    """Timestamps as days, or NaN. Those without a time zone count as UTC."""
    ticks = pd.to_datetime(moments, utc=True).dt.tz_localize(None).to_numpy("datetime64[us]")
    return np.asarray((ticks - np.datetime64(0, "us")) / np.timedelta64(1, "D"))


def _from_name(match: re.Match[str]) -> str:
    return f"{match['year']}-{_MONTHS.index(match['month'][:3].lower()) + 1}-{match['day']}"


def _full_day(match: re.Match[str]) -> str:
    return f" {int(match[1]) % 12 + 12 * (match[3].lower() == 'p')}{match[2]}"


def _standard(texts: pd.Series[str]) -> Floats:
    return to_days(pd.to_datetime(texts, format="ISO8601", utc=True, errors="coerce"))


def _read(texts: pd.Series[str]) -> Floats:
    """Texts that start with a year, a month and a day. Only those that are not in ISO form are respelled."""
    days = _standard(texts)
    rest = texts[unread := np.isnan(days)].str.removesuffix(" UTC").str.replace(r",?\s+", " ", regex=True)
    days[unread] = _standard(rest.str.replace(_HALF_DAY, _full_day, case=False, regex=True))
    return days


def read_dates(texts: pd.Series[str]) -> tuple[Floats, Floats]:
    """Each text as days, or NaN, by two readings: day first and month first. The one that reads more comes first."""
    if texts.str.match(_YEAR_FIRST).sum() == (texts != "").sum():
        return (days := _read(texts)), days
    texts = texts.str.replace(f"^{_WEEKDAY}", "", case=False, regex=True)
    for pattern in _NAMED:
        texts = texts.str.replace(pattern, _from_name, case=False, regex=True)
    turned = (texts.str.replace(_YEAR_LAST, order, regex=True) for order in (r"\3-\2-\1", r"\3-\1-\2"))
    one, other = (_read(dates.where(dates.str.match(_YEAR_FIRST), "")) for dates in turned)
    return (one, other) if np.isnan(one).sum() <= np.isnan(other).sum() else (other, one)
